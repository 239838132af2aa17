"""What commands print: the report on standard output, progress and errors on standard error."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager
from typing import NoReturn

import typer

from onnxdiff.errors import OnnxdiffError
from onnxdiff.findings import Report
from onnxdiff.util import progress


def finish(report: Report, output_format: str, *, verbose: bool = False) -> NoReturn:
    """Print the report and exit with its outcome."""
    from onnxdiff.render import write

    write(report, output_format, sys.stdout, verbose=verbose)
    raise typer.Exit(int(report.outcome))


def error_text(error: Exception) -> str:
    """An error that was not raised on purpose is a bug of ours, and is named as one."""
    if isinstance(error, OnnxdiffError):
        return str(error)
    if os.environ.get("ONNXDIFF_TRACEBACK"):
        raise error
    return f"onnxdiff failed with {error!r}; set ONNXDIFF_TRACEBACK=1 to see where"


def showing_progress() -> AbstractContextManager[None]:
    def bar(description: str, total: int) -> AbstractContextManager[progress.Advance]:
        from onnxdiff.render.progress_bar import progress_bar

        return progress_bar(description, total)

    return progress.listening(bar if sys.stderr.isatty() else None)
