"""The inputs that choose between the branches of an If, and the values that choose otherwise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.model import Model, Node
from onnxdiff.opsets import traits

_MOST_VALUES = 6
_MOST_NODES = 32
_ON_THE_WAY = traits.RESHAPING | traits.CASTS | traits.COMPARISONS | traits.GATHERING | {"And", "Not", "Or"}


def other_flags(models: Sequence[Model], values: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Of the inputs that hold one value. Any boolean counts, since Where and Loop branch too."""

    def each() -> Iterator[tuple[str, NDArray[Any]]]:
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
                numbers = [0, 1] if value.dtype.kind == "b" else _telling_apart(models, name)
                for number in dict.fromkeys(np.array(numbers).astype(value.dtype).tolist()):
                    if number != value.item():
                        yield name, np.full_like(value, number)

    return islice(each(), _MOST_VALUES)


def _telling_apart(models: Sequence[Model], name: str) -> list[float]:
    """Numbers on either side of what the conditions compare it with."""
    numbers: list[float] = []
    for model in models:
        for node in model.graph.executed() if name in model.graph.input_positions else ():
            if node.op_type == "If":
                numbers += _compared_with(node, name)
    return numbers


def _compared_with(branching: Node, name: str) -> list[float]:
    """Empty if the condition does not follow from that input in a few simple steps."""
    pending, numbers, is_reached = [(branching.scope, branching.input(0))], [], False
    for scope, value in islice(pending, _MOST_NODES):
        if not (origin := scope.origin(value)):
            continue
        is_reached |= origin[0].owner is None and origin[1] == name
        if (node := scope.producer(value)) and node.op_type in _ON_THE_WAY:
            pending += [(node.scope, read) for read in node.inputs]
            for read in node.inputs if node.op_type in traits.COMPARISONS else ():
                bound = node.scope.constant(read, 1)
                if bound is not None and bound.size and bound.dtype.kind in "iuf":
                    numbers += [bound.item() + step for step in (0, 1, -1)]
    return (numbers or [0, 1]) if is_reached else []
