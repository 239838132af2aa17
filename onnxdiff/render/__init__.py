"""A `Report` as text, JSON, Markdown, HTML, GitHub annotations or JUnit XML."""

from __future__ import annotations

import errno
import io
import os
from importlib import import_module
from typing import TextIO

from onnxdiff.errors import InputError
from onnxdiff.findings import Report

# Each loads on first use, so that no format pays for another's libraries.
_DOCUMENTS = {
    "json": "json_report",
    "markdown": "markdown",
    "html": "page",
    "github": "github",
    "junit": "junit",
}


def write(report: Report, output_format: str, stream: TextIO, *, verbose: bool = False) -> None:
    """Write the report. A reader that stops early, as `head` does, is no error."""
    try:
        if output_format == "text":
            from onnxdiff.render.text import write_text

            write_text(report, stream, verbose=verbose)
        else:
            document = import_module(f"{__name__}.{_DOCUMENTS[output_format]}").render(report, verbose)
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8")
            stream.write(document)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # The latter is a closed pipe on Windows.
            raise InputError(f"the report cannot be written: {error.strerror}") from error
        # Python flushes once more on exit, which would fail again and change the exit code.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
