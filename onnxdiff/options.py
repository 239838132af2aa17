"""How models are converted and executed, and how close their values must be."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

from onnxdiff.errors import InputError

RUNTIMES = ("bundled", "onnxruntime", "onnxruntime-optimized", "openvino", "opencv", "tract", "onnx")
"""The names that stand alone. There is also `backend:MODULE`."""

THRESHOLDS = ("max-error", "max-p95-error", "max-median-error", "min-cosine", "min-top1")
"""Bounds on an output's figures over all samples."""

Sample = str | PathLike[str] | Mapping[str, Any]
"""An `.npz` or `.npy` file, a folder of them, or arrays by name."""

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

    parts = re.fullmatch(r"([a-z-]+?)[-=<>~: ]*v?(\d[\d.]*)", typed.lower())
    if parts and parts[1] in RUNTIMES[1:]:
        return f"a release is named as {parts[1]}=={parts[2]}"
    guess = "".join(f"did you mean {name}? " for name in get_close_matches(typed.lower(), RUNTIMES, 1))
    return f"{guess}{'Choose' if guess else 'choose'} {', '.join(RUNTIMES)} or backend:MODULE"


@dataclass(frozen=True, slots=True)
class ConvertOptions:
    verify: bool = True
    inline_functions: bool = False
    fuse: bool = False
    static: bool = False
    for_runtime: str | None = None

    def __post_init__(self) -> None:
        if self.for_runtime is not None:
            parse_runtime(self.for_runtime)
            if not self.verify:
                raise InputError("--for works by running the model, so it cannot go with --no-verify")


class OnePass:
    """An iterator of samples. The first may be read any number of times, and the others once."""

    def __init__(self, samples: Iterator[Sample]) -> None:
        self._rest = samples
        self._first: list[Sample] = []
        self._is_spent = False

    def __iter__(self) -> Iterator[Sample]:
        # It may fill the same arrays again.
        self._first = self._first or deepcopy(list(islice(self._rest, 1)))
        return chain(self._first, self._others())

    def _others(self) -> Iterator[Sample]:
        if self._is_spent:
            raise InputError(_ONE_PASS)
        for sample in self._rest:
            self._is_spent = True
            yield sample

    def __reduce__(self) -> Any:
        raise InputError(_ONE_PASS)


_ONE_PASS = "inputs: an iterator serves only one model: give a list, a folder or another iterable"


@dataclass(frozen=True, slots=True)
class RunOptions:
    inputs: Sample | Iterable[Sample] | None = None
    """One sample or many. Inputs that a sample leaves out are generated."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """Sizes for named dimensions of generated inputs."""
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    """With `rtol`: None means exact for weights, and the element type's default for computed values."""
    device: str = "cpu"
    runtime: str = "bundled"
    new_runtime: str | None = None
    """What runs the new model of a comparison, if not `runtime`."""
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """By their names in `THRESHOLDS`. They take the place of the default tolerance."""
    save_repro: str | PathLike[str] | None = None
    """A folder for the smallest model that shows why two runs differ."""
    folder: Path = Path()
    """Where the relative paths among the inputs start."""

    @property
    def samples(self) -> Iterable[Sample]:
        if isinstance(self.inputs, str | PathLike | Mapping):
            return [self.inputs]
        return () if self.inputs is None else self.inputs

    def __post_init__(self) -> None:
        parse_runtime(self.runtime)
        parse_runtime(self.new_runtime or self.runtime)
        if isinstance(self.inputs, Iterator):
            object.__setattr__(self, "inputs", OnePass(self.inputs))
        for name, bound in self.thresholds.items():
            if name not in THRESHOLDS:
                raise InputError(f"unknown threshold {name!r}: choose {', '.join(THRESHOLDS)}")
            if not 0 <= bound <= (1 if name.startswith("min") else math.inf):
                span = "from 0 to 1" if name.startswith("min") else "of 0 or more"
                raise InputError(f"{name} must be a number {span}, not {bound}")
        for name, value in {"seed": self.seed, "rtol": self.rtol, "atol": self.atol, **self.dims}.items():
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be a number of 0 or more, not {value}")
