"""A set of nodes, and the nodes that stand for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from onnxdiff.model.index import Node


@dataclass(frozen=True, eq=False)
class Rewrite:
    """Both sets are in running order, and give their boundary values the same names."""

    old: Sequence[Node]
    """Of one scope. An adapter rewrites one node, and a fusion many."""
    new: Sequence[Node]
    descriptions: tuple[str, ...] = ()
    """Empty for a node that stays as it is although its operator's semantics changed."""

    @property
    def node(self) -> Node:
        """The one that reports name."""
        return self.old[-1]

    @cached_property
    def inputs(self) -> list[str]:
        inner = {"", *(name for node in self.old for name in node.outputs)}
        return [
            name for name in dict.fromkeys(n for node in self.old for n in node.reads) if name not in inner
        ]

    @cached_property
    def outputs(self) -> list[str]:
        produced = {name for node in self.new for name in node.outputs}
        return [name for node in self.old for name in node.outputs if name and name in produced]
