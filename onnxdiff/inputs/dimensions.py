"""Sizes for the dimensions that a model leaves open."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from onnxdiff.inputs import formulas
from onnxdiff.inputs.required_shapes import Requirement
from onnxdiff.opsets.types import Shape, is_placeholder


@dataclass(frozen=True, slots=True)
class Sizing:
    """One guess at sizes that a model accepts."""

    first: int
    """For the first open dimension, which is usually the batch."""
    others: tuple[int, ...]
    rank: int
    """For an input that does not state its own."""
    by_axis: bool = False
    """Dimensions of different names get the same size when they lie on the same axis."""


_PRIMES = (7, 5, 3, 11, 13, 17, 19, 23, 29, 31)
_STRIDED = (64, 96, 32, 128, 160, 192)

# Sizes that are above 1 and all different expose the most mistakes, so they come first. The rest
# suit models that downsample, that tie dimensions together without saying so, or that take no batch.
SIZINGS = (
    Sizing(2, _PRIMES, 4),
    Sizing(2, _PRIMES, 3, by_axis=True),
    Sizing(2, _STRIDED, 4),
    Sizing(1, _PRIMES, 2, by_axis=True),
    Sizing(1, _STRIDED, 4, by_axis=True),
    Sizing(4, (4,), 2),
    Sizing(6, (6,), 1),
    Sizing(2, (3, 224, 256), 4, by_axis=True),
    Sizing(1, (1600,), 5),
    Sizing(1, (1,), 0),
)

# Exporters of language models give the mask one of these names; it spans the cache and the new tokens.
_WHOLE_SEQUENCE = re.compile(r"total_\w+|past_\w+ \+ 1")
_SEQUENCE_PARTS = (re.compile(r"past(_\w+)?"), re.compile(r"seq(uence)?(_?len(gth)?)?"))


def is_derived(name: str) -> bool:
    """Whether a dimension follows from others. PyTorch names such a one by its formula."""
    return bool(_WHOLE_SEQUENCE.fullmatch(name)) or isinstance(formulas.parsed(name), ast.BinOp)


class Dimensions:
    def __init__(self, sizing: Sizing, fixed: Mapping[str, int], names: set[str]) -> None:
        """`names` are those of all the inputs' dimensions."""
        self._sizing = sizing
        self._parts = [min(filter(part.fullmatch, names), default="") for part in _SEQUENCE_PARTS]
        self._sizes: dict[str | int, int] = dict(fixed.items())
        self._handed_out = 0

    def shape(self, declared: Shape | None, required: Requirement) -> tuple[int, ...]:
        if declared is None:
            declared = (None,) * (self._sizing.rank if required.rank is None else required.rank)
        sizes = []
        for axis, dim in enumerate(declared):
            exactly, least = (
                by_axis.get(axis, by_axis.get(axis - len(declared)))
                for by_axis in (required.exactly, required.at_least)
            )
            if isinstance(dim, int):
                sizes.append(dim)
            elif dim is None or (is_placeholder(dim) and dim not in self._sizes):
                sizes.append(max(self._size(axis, axis), least or 0) if exactly is None else exactly)
            else:
                if dim not in self._sizes:
                    self._sizes[dim] = max(self._named(dim, axis), least or 0) if exactly is None else exactly
                sizes.append(self._sizes[dim])
        return tuple(sizes)

    def known(self, dim: int | str | None) -> int | None:
        return dim if isinstance(dim, int) or dim is None else self._sizes.get(dim)

    def _named(self, name: str, axis: int) -> int:
        if name not in self._sizes:
            is_whole = _WHOLE_SEQUENCE.fullmatch(name) and all(self._parts)
            formula, size = formulas.parsed(" + ".join(self._parts) if is_whole else name), 0
            with suppress(ValueError, ZeroDivisionError):
                if isinstance(formula, ast.BinOp):
                    size = formulas.evaluate(formula, lambda part: self._named(part, axis))
            self._sizes[name] = size if size > 0 else self._size(axis if self._sizing.by_axis else name, axis)
        return self._sizes[name]

    def _size(self, key: str | int, axis: int) -> int:
        if key not in self._sizes:
            if axis == 0 and self._sizing.first not in self._sizes.values():
                self._sizes[key] = self._sizing.first
            else:
                self._sizes[key] = self._sizing.others[self._handed_out % len(self._sizing.others)]
                self._handed_out += 1
        return self._sizes[key]
