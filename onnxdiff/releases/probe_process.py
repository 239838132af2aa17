"""Running a probe: a script, in a process of its own, that writes what it finds as JSON."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Any

from onnxdiff.errors import RunError

TIME_LIMIT_SECONDS = 60


@contextmanager
def started_probe(command: Sequence[str | Path], folder: Path | None = None) -> Iterator[Callable[[], Any]]:
    """What it yields waits for the result. The probe gets a path to write to, since loaded code may print."""
    with tempfile.TemporaryDirectory() as scratch:
        # Errors go to a file too: a pipe that a stray child keeps open would outlast the time limit.
        output, errors = Path(scratch, "output.json"), Path(scratch, "errors.log")
        with (
            errors.open("wb") as log,
            Popen([*command, output], cwd=folder, stdin=DEVNULL, stdout=DEVNULL, stderr=log) as process,
        ):
            try:
                yield lambda: _result(process, output, errors)
            finally:
                process.kill()


def _result(process: Popen[bytes], output: Path, errors: Path) -> Any:
    try:
        exit_code = process.wait(TIME_LIMIT_SECONDS)
    except TimeoutExpired:
        raise RunError(f"loading took more than {TIME_LIMIT_SECONDS} seconds") from None
    if exit_code or not output.exists():
        last_line = errors.read_text(errors="replace").strip().rpartition("\n")[2]
        raise RunError(last_line or f"loading stopped with exit code {exit_code}")
    return json.loads(output.read_bytes())
