"""The options that several commands share."""

from __future__ import annotations

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from onnxdiff.errors import InputError
from onnxdiff.options import THRESHOLDS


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
    list[Path] | None,
    typer.Option(
        "--inputs",
        metavar="PATH",
        help="An .npz of inputs by name, an .npy of the only one, or a folder of those. May be repeated.",
    ),
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=N", help="The size of a named dimension.")
]
Seed = Annotated[int, typer.Option("--seed", help="Seeds generated inputs and random operators.")]
Rtol = Annotated[float | None, typer.Option("--rtol", help="Relative tolerance.")]
Atol = Annotated[float | None, typer.Option("--atol", help="Absolute tolerance.")]
Device = Annotated[str, typer.Option("--device", metavar="cpu|cuda|cuda:N", help="Where models run.")]
_RUNTIMES = (
    "bundled, onnxruntime, onnxruntime-optimized, openvino, opencv, tract, onnx or backend:MODULE. "
    "Add ==VERSION to install that release into the cache, or @PYTHON for another interpreter's."
)
Runtime = Annotated[str, typer.Option("--runtime", metavar="RUNTIME", help=_RUNTIMES)]
Runtimes = Annotated[
    list[str] | None,
    typer.Option("--runtime", metavar="RUNTIME", help=f"{_RUNTIMES} Given twice: one for each side."),
]
Thresholds = Annotated[
    list[str] | None,
    typer.Option(
        "--threshold", metavar="NAME=X", help=f"In place of the tolerance: {', '.join(THRESHOLDS)}."
    ),
]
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


def parse_thresholds(thresholds: list[str] | None) -> dict[str, float]:
    bounds: dict[str, float] = {}
    for text in thresholds or ():
        name, _, number = (part.strip() for part in text.partition("="))
        try:
            bound = float(number)
        except ValueError:
            raise InputError(f"--threshold {text}: expected NAME=X, such as min-cosine=0.99") from None
        if name in bounds and bounds[name] != bound:
            raise InputError(f"--threshold {name} is given two bounds, {bounds[name]:g} and {number}")
        bounds[name] = bound
    return bounds


def parse_dims(dims: list[str] | None) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for dim in dims or ():
        name, _, size = (part.strip() for part in dim.rpartition("="))
        if not name or not size.isdecimal():
            raise InputError(f"--dim {dim}: expected NAME=N, such as batch=2")
        if sizes.setdefault(name, int(size)) != int(size):
            raise InputError(f"--dim {name} is given two sizes, {sizes[name]} and {size}")
    return sizes
