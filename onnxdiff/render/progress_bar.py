"""Progress bars on standard error, for work that turns out to be long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onnxdiff.render.screen import Screen
from onnxdiff.util.progress import Advance

if TYPE_CHECKING:
    from rich.table import Table

DELAY_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


@dataclass(slots=True, eq=False)
class _Task:
    description: str
    total: int
    done: int = 0
    started: float = field(default_factory=time.monotonic)

    def advance(self, amount: int) -> None:
        self.done += amount


class _Display(threading.Thread):
    """Draws the open tasks. As a thread it shows even when one step is long, and advancing is an addition."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.tasks: list[_Task] = []
        self.closed = threading.Event()

    def run(self) -> None:
        if self.closed.wait(DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(file=sys.stderr)
        with Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        ) as live:
            # A process that is killed could not show the cursor again.
            console.show_cursor(True)
            while not self.closed.is_set():
                live.update(self._bars(Screen(encoding=console.encoding)), refresh=True)
                self.closed.wait(_REDRAW_SECONDS)

    def _bars(self, screen: Screen) -> Table:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 1))
        for task in self.tasks.copy():
            seconds = time.monotonic() - task.started
            if seconds >= DELAY_SECONDS:
                share = f"{min(task.done / task.total, 1):4.0%}" if task.total else ""
                label = Text(screen.safe(task.description), no_wrap=True, overflow="crop")
                bar = ProgressBar(task.total or None, task.done, width=30)
                grid.add_row(label, bar, Text(f"{share} {seconds:.0f} s", no_wrap=True))
        return grid


_lock = threading.Lock()
_display = _Display()


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Advance]:
    """A bar for one task, under those of the tasks around it. The last to end erases them all."""
    global _display
    task = _Task(description, total)
    with _lock:
        _display.tasks.append(task)
        if _display.ident is None:
            _display.start()
    try:
        yield task.advance
    finally:
        with _lock:
            _display.tasks.remove(task)
            if not _display.tasks:
                finished, _display = _display, _Display()
                finished.closed.set()
                finished.join()
