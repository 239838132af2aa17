"""The least that a rewrite has to take from declarations, where the graph's inputs do not tell it enough."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from onnx import helper

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.edit import Context, Refusal
from onnxdiff.conversion.reinference import Reinference
from onnxdiff.model import Node, Scope
from onnxdiff.model.edit.overlay import Overlay, rename_values
from onnxdiff.model.edit.rewrite import Assumption
from onnxdiff.model.index import SMALL_ELEMENTS

_Result = TypeVar("_Result")


class Declarations:
    def __init__(self) -> None:
        self._folder = ConstantFolder(Scope.declared_type)
        self._reinference = Reinference(self._folder)

    def offered(self, node: Node, context: Context) -> list[Assumption]:
        """What only declarations say of the node's values. Each implies a rank; the boldest come last."""
        ranks, sizes, values = [], [], []
        for name in dict.fromkeys(filter(None, (*node.inputs, *node.outputs))):
            if (declared := self._reinference.shape(node.scope, name)) is None:
                continue
            inferred, rank = context.reinference.shape(node.scope, name), len(declared)
            if inferred is None:
                ranks.append(Assumption(name, rank))
            elif len(inferred) != rank:
                continue
            sizes += [
                Assumption(name, rank, axis=axis, size=size)
                for axis, size in enumerate(declared)
                if isinstance(size, int) and not (inferred and isinstance(inferred[axis], int))
            ]
            if name in node.inputs and rank <= 1 and context.folder.value(node.scope, name) is None:
                value = self._folder.value(node.scope, name)
                if value is not None and value.size <= SMALL_ELEMENTS:
                    values.append(Assumption(name, rank, value=value))
        return [*ranks, *sizes, *values]


def with_fewest(
    offered: Sequence[Assumption], attempt: Callable[[Sequence[Assumption]], _Result]
) -> tuple[_Result, tuple[Assumption, ...]] | None:
    """The result under a set of assumptions of which none can go, unless the node is refused under all."""

    def tried(assumptions: Sequence[Assumption]) -> _Result | None:
        try:
            return attempt(assumptions)
        except Refusal:
            return None

    kept = [assumption for assumption in offered if assumption.is_only_rank]
    if (result := tried(kept) if kept else None) is None and len(kept) < len(offered):
        result = tried(kept := list(offered))
    if result is None:
        return None
    for assumption in reversed(kept):
        fewer = [other for other in kept if other is not assumption]
        if fewer and (plainer := tried(fewer)) is not None:
            kept, result = fewer, plainer
    return result, tuple(kept)


@contextmanager
def assuming(assumptions: Sequence[Assumption], node: Node, overlay: Overlay) -> Iterator[Node]:
    """Make the overlay's types say so. The node that it gives reads each assumed value as a constant."""
    constants = {
        a.name: overlay.add_constant(np.asarray(a.value)) for a in assumptions if a.value is not None
    }
    for assumption in assumptions:
        name, shape = assumption.name, assumption.applied_to(overlay.shape(assumption.name))
        overlay.assumed[name] = helper.make_tensor_type_proto(overlay.elem_type(name), shape)
    try:
        yield Node(rename_values(node.proto, constants), overlay, node.opset) if constants else node
    finally:
        for assumption in assumptions:
            overlay.assumed.pop(assumption.name, None)
