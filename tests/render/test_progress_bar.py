import re
import sys
import threading
import time

import pytest

from onnxdiff.render import progress_bar as bars
from tests.render.samples import Terminal


@pytest.fixture
def open_terminal(monkeypatch):
    # pytest sets sys.stderr anew between a fixture and its test.
    def open_it(delay):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(bars, "DELAY_SECONDS", delay)
        monkeypatch.setattr(sys, "stderr", Terminal())
        return sys.stderr

    return open_it


def wait_for(pattern, terminal):
    deadline = time.monotonic() + 30
    while not re.search(pattern, terminal.getvalue()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def final_screen(output):
    """What stays on a terminal that knows new line, cursor up and erase line."""
    lines, row = {}, 0
    for token in re.findall(r"\x1b\[[?0-9;]*[A-Za-z]|\s|[^\x1b\s]+", output):
        row += {"\n": 1, "\x1b[1A": -1}.get(token, 0)
        if token == "\x1b[2K":
            lines[row] = ""
        elif token[0] not in "\x1b\r\n":
            lines[row] = lines.get(row, "") + token
    return "".join(lines.values()), row


def test_quick_work_prints_nothing(open_terminal):
    terminal = open_terminal(delay=60)
    for _ in range(3):
        with bars.progress_bar("quick", 2) as advance:
            advance(2)
    assert terminal.getvalue() == ""


def test_nested_tasks_show_together_and_leave_nothing_behind(open_terminal, capsys):
    terminal, threads = open_terminal(delay=0.01), threading.active_count()
    with bars.progress_bar("outer [/bold]\x1b[2J", 4) as advance:
        advance(1)
        with bars.progress_bar("inner", 0):
            wait_for(r"outer \[/bold\]\\x1b\[2J.* 25%.*\ninner", terminal)
        advance(2)
        wait_for("75%", terminal)
    assert final_screen(terminal.getvalue()) == ("", 0)
    assert threading.active_count() == threads
    assert capsys.readouterr().out == ""


def test_an_interruption_erases_the_bar(open_terminal):
    terminal = open_terminal(delay=0.01)
    with pytest.raises(KeyboardInterrupt), bars.progress_bar("working", 1):
        wait_for("working", terminal)
        raise KeyboardInterrupt
    assert final_screen(terminal.getvalue()) == ("", 0)
