"""A set of nodes, and the nodes that stand for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.model.index import Node
from onnxdiff.opsets.types import Shape


@dataclass(frozen=True, eq=False)
class Assumption:
    """What only a declaration says of a value: its rank, and perhaps one of its sizes or its elements."""

    name: str
    rank: int
    axis: int | None = None
    size: int | None = None
    value: NDArray[Any] | None = None

    @property
    def is_only_rank(self) -> bool:
        return self.axis is None and self.value is None

    def applied_to(self, known: Shape | None) -> Shape:
        shape = (None,) * self.rank if known is None else known
        return tuple(self.size if axis == self.axis else size for axis, size in enumerate(shape))

    def is_true_of(self, actual: Any) -> bool:
        if getattr(actual, "ndim", None) != self.rank:
            return False
        if self.value is not None:
            return np.array_equal(actual, self.value)
        return self.axis is None or actual.shape[self.axis] == self.size

    def __str__(self) -> str:
        if self.value is not None:
            return f"{self.name} is {self.value.tolist()}"
        if self.axis is None:
            return f"{self.name} has rank {self.rank}"
        return f"axis {self.axis} of {self.name} has size {self.size}"


@dataclass(frozen=True, eq=False)
class Rewrite:
    """Both sets are in running order, and give their boundary values the same names."""

    old: Sequence[Node]
    """Of one scope. An adapter rewrites one node, and a fusion many."""
    new: Sequence[Node]
    descriptions: tuple[str, ...] = ()
    """Empty for a fusion, and for a node that stays as it is although its operator's semantics changed."""
    assumptions: tuple[Assumption, ...] = ()
    """It is right only if these are."""
    fused_into: str = ""
    """The operator that a fusion makes."""

    @property
    def node(self) -> Node:
        """The one that reports name."""
        return self.old[-1]

    @cached_property
    def inputs(self) -> list[str]:
        """What either set reads of the source."""
        inner = {"", *(name for node in self.old for name in node.outputs)}
        read = [name for node in self.old for name in node.reads]
        if self.fused_into:
            read += [name for node in self.new for name in node.reads if self.node.scope.home(name)]
        return [name for name in dict.fromkeys(read) if name not in inner]

    @cached_property
    def outputs(self) -> list[str]:
        produced = {name for node in self.new for name in node.outputs}
        return [name for node in self.old for name in node.outputs if name and name in produced]
