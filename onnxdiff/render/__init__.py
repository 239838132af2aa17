"""A `Report` as text, JSON, Markdown, HTML, GitHub annotations or JUnit XML."""

from __future__ import annotations

import errno
import io
import os
from importlib import import_module
from typing import TextIO

from onnxdiff.errors import InputError
from onnxdiff.findings import Report


def write(report: Report, output_format: str, stream: TextIO, *, verbose: bool = False) -> None:
    """Write the report. A reader that stops early, as `head` does, is no error."""
    # Each format loads on first use, so that none pays for another's libraries.
    module = import_module(f"{__name__}.{output_format}_report")
    try:
        if output_format == "text":
            module.write_text(report, stream, verbose=verbose)
        else:
            document = module.render(report, verbose)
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
