"""A `Report` as text, JSON, Markdown, HTML, GitHub annotations or JUnit XML."""

from __future__ import annotations

import io
from importlib import import_module
from typing import TextIO

from onnxdiff.findings import Report


def write(report: Report, output_format: str, stream: TextIO, *, verbose: bool = False) -> None:
    # Each format loads on first use, so that none pays for another's libraries.
    module = import_module(f"{__name__}.{output_format}_report")
    if output_format == "text":
        module.write_text(report, stream, verbose=verbose)
    else:
        document = module.render(report, verbose)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
        stream.write(document)
    stream.flush()
