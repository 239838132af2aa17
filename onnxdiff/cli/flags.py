"""The options that several commands share."""

from __future__ import annotations

import os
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
    Path | None,
    typer.Option("--inputs", metavar="FILE", help="An .npz of inputs by name, or an .npy of the only one."),
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=N", help="The size of a named dimension.")
]
Seed = Annotated[int, typer.Option("--seed", help="Seeds generated inputs and random operators.")]
Rtol = Annotated[float | None, typer.Option("--rtol", help="Relative tolerance.")]
Atol = Annotated[float | None, typer.Option("--atol", help="Absolute tolerance.")]
Device = Annotated[str, typer.Option("--device", metavar="cpu|cuda|cuda:N", help="Where models run.")]
Runtime = Annotated[str, typer.Option("--runtime", metavar="bundled|onnxruntime", help="What runs them.")]
Jobs = Annotated[int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Models to work on at a time.")]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="A Dask scheduler whose workers see the same files."),
]


def workers(jobs: int, scheduler: str | None) -> int | str | None:
    """Call it before NumPy is imported."""
    if jobs == 1:
        return scheduler
    if scheduler is not None:
        raise InputError(
            "--jobs and --scheduler do not go together: the cluster has its own number of workers"
        )
    # Workers that each start a thread per core only wait for one another.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // jobs)))
    return jobs


def parse_dims(dims: list[str] | None) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for dim in dims or ():
        name, _, size = (part.strip() for part in dim.rpartition("="))
        if not name or not size.isdecimal():
            raise InputError(f"--dim {dim}: expected NAME=N, such as batch=2")
        if sizes.setdefault(name, int(size)) != int(size):
            raise InputError(f"--dim {name} is given two sizes, {sizes[name]} and {size}")
    return sizes
