"""The options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from onnxdiff.errors import InputError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"
    GITHUB = "github"
    JUNIT = "junit"


OutputFormat = Annotated[
    Format | None, typer.Option("--format", case_sensitive=False, help="The report's format. Default: text.")
]
ReportFile = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="FILE", help="Write the report there, in --format or else as its suffix says."
    ),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every finding, not one screen.")]
Inputs = Annotated[
    Path | None, typer.Option("--inputs", metavar="FILE.npz", help="Inputs by name; the rest are generated.")
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=N", help="The size of a named dimension.")
]
Seed = Annotated[int, typer.Option("--seed", help="Seeds generated inputs and random operators.")]
Rtol = Annotated[float | None, typer.Option("--rtol", help="Relative tolerance.")]
Atol = Annotated[float | None, typer.Option("--atol", help="Absolute tolerance.")]
Device = Annotated[str, typer.Option("--device", metavar="cpu|cuda|cuda:N", help="Where models run.")]
Runtime = Annotated[str, typer.Option("--runtime", metavar="bundled|onnxruntime", help="What runs them.")]


def parse_dims(dims: list[str] | None) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for dim in dims or ():
        name, _, size = (part.strip() for part in dim.rpartition("="))
        if not name or not size.isdecimal():
            raise InputError(f"--dim {dim}: expected NAME=N, such as batch=2")
        if sizes.setdefault(name, int(size)) != int(size):
            raise InputError(f"--dim {name} is given two sizes, {sizes[name]} and {size}")
    return sizes
