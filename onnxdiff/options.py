"""How models are converted and executed, and how close their values must be."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from onnxdiff.errors import InputError

RUNTIMES = ("bundled", "onnxruntime")


@dataclass(frozen=True, slots=True)
class ConvertOptions:
    verify: bool = True
    inline_functions: bool = False


@dataclass(frozen=True, slots=True)
class RunOptions:
    inputs: str | PathLike[str] | Mapping[str, Any] | None = None
    """An `.npz` file or arrays by name. Inputs that it leaves out are generated."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """Sizes for named dimensions of generated inputs."""
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    """With `rtol`: None means exact for weights, and the element type's default for computed values."""
    device: str = "cpu"
    runtime: str = "bundled"

    def __post_init__(self) -> None:
        if self.runtime not in RUNTIMES:
            raise InputError(f"unknown runtime {self.runtime!r}: choose {' or '.join(RUNTIMES)}")
        for name, value in {"seed": self.seed, "rtol": self.rtol, "atol": self.atol, **self.dims}.items():
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be a number of 0 or more, not {value}")
