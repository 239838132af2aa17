"""Running a probe: a script, in a process of its own, that writes what it finds as JSON."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnxdiff.errors import RunError

TIME_LIMIT_SECONDS = 60


def run_probe(command: Sequence[str | Path], folder: Path | None = None) -> Any:
    """The path to write to is added as the last argument, since the code that it loads may print."""
    with tempfile.TemporaryDirectory() as scratch:
        # Errors go to a file too: a pipe that a stray child keeps open would outlast the time limit.
        output, errors = Path(scratch, "output.json"), Path(scratch, "errors.log")
        try:
            with errors.open("wb") as log:
                finished = subprocess.run(
                    [*command, output],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    timeout=TIME_LIMIT_SECONDS,
                )
        except subprocess.TimeoutExpired:
            raise RunError(f"loading took more than {TIME_LIMIT_SECONDS} seconds") from None
        if finished.returncode or not output.exists():
            last_line = errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RunError(last_line or f"loading stopped with exit code {finished.returncode}")
        return json.loads(output.read_bytes())
