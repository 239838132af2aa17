"""How models are converted and executed, and how close their values must be."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from onnxdiff.errors import InputError

RUNTIMES = ("bundled", "onnxruntime", "onnxruntime-optimized", "openvino", "opencv", "tract", "onnx")
"""The names that stand alone. There is also `backend:MODULE`."""

_VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*", re.ASCII)


@dataclass(frozen=True, slots=True)
class RuntimeName:
    """A runtime as the user names it: NAME, NAME==VERSION or NAME@PYTHON."""

    name: str
    """One of `RUNTIMES`, or "backend"."""
    module: str = ""
    version: str = ""
    python: str = ""

    def __str__(self) -> str:
        parts = (":", self.module), ("==", self.version), ("@", self.python)
        return self.name + "".join(mark + part for mark, part in parts if part)


def parse_runtime(text: str) -> RuntimeName:
    """Only the spelling is checked: nothing is imported, installed or looked for."""
    head, at, python = (part.strip() for part in str(text).partition("@"))
    head, equals, version = (part.strip() for part in head.partition("=="))
    name, _, module = (part.strip() for part in head.partition(":"))
    name, version = name.lower(), version.lower().removeprefix("v").removesuffix(".*")
    if name != "backend" and (name not in RUNTIMES or module):
        raise InputError(f"unknown runtime {text!r}: {_runtime_advice(head)}")
    is_module = all(part.isidentifier() for part in module.split("."))
    faults = {
        "expected backend:MODULE, such as backend:onnx_tensorrt.backend": name == "backend" and not is_module,
        "a backend has no ==VERSION: name its interpreter, as backend:MODULE@PYTHON": module and equals,
        "the bundled runtime takes no version and no interpreter": name == "bundled" and (equals or at),
        "give ==VERSION or @PYTHON, not both": equals and at,
        "expected a version after ==, such as 1.18": equals and not _VERSION.fullmatch(version),
        "expected an interpreter after @": at and not python,
    }
    if fault := next(filter(faults.get, faults), None):
        raise InputError(f"runtime {text!r}: {fault}")
    return RuntimeName(name, module, version, python)


def _runtime_advice(typed: str) -> str:
    from difflib import get_close_matches

    if (parts := re.fullmatch(r"([a-z-]+?)[-=<>~: ]*v?(\d[\d.]*)", typed.lower())) and parts[1] in RUNTIMES[
        1:
    ]:
        return f"a release is named as {parts[1]}=={parts[2]}"
    guess = "".join(f"did you mean {name}? " for name in get_close_matches(typed.lower(), RUNTIMES, 1))
    return f"{guess}{'Choose' if guess else 'choose'} {', '.join(RUNTIMES)} or backend:MODULE"


@dataclass(frozen=True, slots=True)
class ConvertOptions:
    verify: bool = True
    inline_functions: bool = False
    fuse: bool = False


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
        parse_runtime(self.runtime)
        for name, value in {"seed": self.seed, "rtol": self.rtol, "atol": self.atol, **self.dims}.items():
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be a number of 0 or more, not {value}")
