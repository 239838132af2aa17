"""What commands print: the report on standard output, progress and errors on standard error."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TextIO

import typer

from onnxdiff.errors import InputError
from onnxdiff.findings import Report
from onnxdiff.render.escaping import printable
from onnxdiff.util import progress


def fill_closed_streams() -> None:
    """Otherwise the next file to be opened gets a closed one's descriptor, and what is printed there."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115


def print_report(report: Report, output_format: str, *, verbose: bool) -> None:
    from onnxdiff.render import write

    with printing():
        write(report, output_format, sys.stdout, verbose=verbose)


def print_document(text: str) -> None:
    """As bytes, so that its encoding and line ends are the same on every system."""
    with printing():
        typer.echo(text.encode(), nl=False)


def print_error(text: str) -> None:
    try:
        typer.echo(f"error: {printable(text)}", err=True)
    except OSError:
        _give_up(sys.stderr)


@contextmanager
def printing() -> Iterator[None]:
    """A reader that stops early, as `head` does, is no error."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        _give_up(sys.stdout)
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # The latter is a closed pipe on Windows.
            raise InputError(f"standard output cannot be written: {error.strerror}") from error


def _give_up(stream: TextIO) -> None:
    """Python flushes once more on exit, which would fail again and change the exit code."""
    with open(os.devnull, "wb") as nowhere, suppress(OSError):  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def showing_progress() -> AbstractContextManager[None]:
    def bar(description: str, total: int) -> AbstractContextManager[progress.Advance]:
        from onnxdiff.render.progress_bar import progress_bar

        return progress_bar(description, total)

    return progress.listening(bar if sys.stderr.isatty() else None)
