"""Telling at a glance whether a tool may have rewritten a model, so that most comparisons need no more."""

from __future__ import annotations

from collections import Counter

from onnxdiff.diff.graph.dataflow import Dataflow
from onnxdiff.model import Node
from onnxdiff.opsets import traits

FEW_EDITS = 8
_FOLDED = ("Add", "BatchNormalization", "Concat", "Div", "Gemm", "Mul", "Split", "Sub", "Transpose")


def may_be_rewritten(old: Dataflow, new: Dataflow) -> bool:
    odd = odd_nodes(old, new)
    if len(odd) > FEW_EDITS or any(is_fused(node) or node.op_type in traits.FLOAT_FORMS for node in odd):
        return True
    alphas = (node.attribute_protos().get("alpha") for node in odd if node.op_type == "Gemm")
    if any(alpha and alpha.f != 1 for alpha in alphas):
        return True
    if not any(node.op_type in _FOLDED for node in odd):
        return False
    ours, theirs = ({constant.fingerprint for constant in flow.constants} for flow in (old, new))
    return not (ours <= theirs or theirs <= ours)


def odd_nodes(old: Dataflow, new: Dataflow) -> list[Node]:
    """One for each node by which one model has more of an operator with its attributes than the other."""
    counts = Counter(vertex.label for vertex in old.vertices)
    counts.subtract(vertex.label for vertex in new.vertices)
    examples = {v.label: v.node for flow in (old, new) for v in flow.vertices if counts[v.label] and v.node}
    return [node for label, node in examples.items() for _ in range(abs(counts[label]))]


def is_fused(node: Node) -> bool:
    if node.op_type in traits.FLOAT_FORMS or node.function:
        return False
    return node.definition is not None or (not node.domain and node.op_type in traits.FUSED)
