"""The stretches that an optimizer has pushed a Transpose through, so that their values have other axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np

from onnxdiff.diff.graph.canonical.graph import Edge, Operation
from onnxdiff.diff.graph.canonical.operation_pairs import corresponding_edges
from onnxdiff.diff.graph.canonical.steps import Step
from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.opsets import traits
from onnxdiff.util.partition import Partition

_Permutation = tuple[int, ...]
"""Empty for one that changes nothing."""


def permuted_stretches(operations: Iterable[tuple[Operation, Operation]]) -> list[list[Vertex]]:
    """The nodes from where two layouts part to where they meet again. If they never do, it is an edit."""
    permuted: dict[Operation, _Permutation] = {}
    stretches: Partition[Vertex] = Partition()
    exits: list[tuple[Vertex, bool]] = []
    for old, new in operations:
        for edges in corresponding_edges(old, new):
            source = edges[0].source
            before = permuted.get(source, ())
            ours, theirs = (list(takewhile(_keeps_axes, edge.steps)) for edge in edges)
            after = _carried(before, ours, theirs)
            if after and _takes_any_layout(old, new, edges):
                permuted[old] = after
                steps = [*ours, *theirs] if before else [*_from_transpose(ours), *_from_transpose(theirs)]
                stretches.join(*old.members, *source.members * bool(before), *(step.vertex for step in steps))
            elif before:
                exits.append((source.members[0], after == ()))
                steps = [*_from_transpose(ours[::-1]), *_from_transpose(theirs[::-1])]
                stretches.join(*source.members, *(step.vertex for step in steps))
    met, missed = (
        {stretches.leader(v) for v, is_met in exits if is_met == wanted} for wanted in (True, False)
    )
    met -= missed
    return [stretch for stretch in stretches if stretches.leader(stretch[0]) in met]


def _keeps_axes(step: Step) -> bool:
    return step.kind == "Transpose" or not step.only_moves


def _takes_any_layout(old: Operation, new: Operation, edges: tuple[Edge, Edge]) -> bool:
    is_free = old.op_type.startswith("Reduce") or old.op_type in traits.ELEMENTWISE | traits.BROADCASTING
    return is_free and old.kind == new.kind and all(_keeps_axes(s) for edge in edges for s in edge.steps)


def _carried(before: _Permutation, old: Sequence[Step], new: Sequence[Step]) -> _Permutation | None:
    """The Transpose that makes the new value of the old one, after these steps. None if it is not known."""
    ours, theirs = ([_permutation(step) for step in side if step.kind == "Transpose"] for side in (old, new))
    if not before and ours == theirs:
        return ()
    chain = [
        *(tuple(np.argsort(each).tolist()) for each in reversed(ours)),
        *[before] * bool(before),
        *theirs,
    ]
    axes = unmoved = tuple(range(len(chain[0])))
    if not axes or any(tuple(sorted(each)) != unmoved for each in (*ours, *chain)):
        return None
    for each in chain:
        axes = tuple(axes[axis] for axis in each)
    return () if axes == unmoved else axes


def _permutation(step: Step) -> _Permutation:
    perm = step.node.attribute_protos().get("perm")
    return tuple(perm.ints) if perm else ()


def _from_transpose(steps: Sequence[Step]) -> Sequence[Step]:
    return steps[next((at for at, step in enumerate(steps) if step.kind == "Transpose"), len(steps)) :]
