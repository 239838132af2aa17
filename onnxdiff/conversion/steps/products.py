"""Matrix products."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.formulas import FLOAT_TYPES, permuted, scaled
from onnxdiff.conversion.idioms import cast, narrowed, widened
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.model import Node

no_rewrite("Gemm", to=6, below=6, why="only the text changes")
no_rewrite("Gemm", to=11, why="C becomes optional")
no_rewrite("Gemm", to=13, below=13, why="only the text and the allowed types change")
no_rewrite("Gemm", to=29, why="A may have any rank")


@step("Gemm", to=7)
def broadcasting_becomes_implicit(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, broadcast=None)


@step("Gemm", below=7)
def broadcasting_becomes_explicit(node: Node, edit: Edit) -> None:
    a, b, c = node.inputs
    shape = edit.shape(c)
    if len(shape) < 2 or shape == (1, 1):
        edit.set_attributes(node, broadcast=1)
    elif shape[0] == 1:
        edit.set_input(node, 2, edit.op.Squeeze(c, [0]))
        edit.set_attributes(node, broadcast=1)
    elif None in shape or shape != edit.known_shape(node.outputs[0]):
        [product] = edit.variant(node, a, b, edit.like([0], a), broadcast=1)
        edit.replace(node, edit.op.Add(product, scaled(edit, c, node.attribute("beta"))))


@step("Gemm", below=11)
def a_missing_bias_becomes_zero(node: Node, edit: Edit) -> None:
    if not node.input(2):
        edit.set_input(node, 2, edit.like([0], node.inputs[0]))


@step("Gemm", below=29)
def other_ranks_go_through_matmul(node: Node, edit: Edit) -> None:
    a, b = node.inputs[:2]
    alpha, beta = node.attribute("alpha"), node.attribute("beta")
    if beta == 0 and node.input(2):
        edit.set_input(node, 2, None)
    if (shape := edit.known_shape(a)) is not None and len(shape) == 2:
        return
    left, right, c = (widened(edit, name) for name in (a, b, node.input(2)))
    if node.attribute("transA") and (rank := edit.rank(a)) > 1:
        left = permuted(edit, left, [*range(rank - 2), rank - 1, rank - 2])
    product = edit.op.MatMul(left, permuted(edit, right, [1, 0]) if node.attribute("transB") else right)
    elem_type = edit.elem_type(a)
    if elem_type not in FLOAT_TYPES and not all(np.mod([alpha, beta], 1) == 0):
        product, c = (cast(edit, name, TensorProto.DOUBLE) for name in (product, c))
    y = scaled(edit, product, alpha)
    edit.replace(node, cast(edit, edit.op.Add(y, scaled(edit, c, beta)) if c else y, elem_type))


@step("GroupedMatMul", below=29)
def the_weights_are_gathered_for_matmul(node: Node, edit: Edit) -> None:
    x, weights, groups = node.inputs[:3]
    chosen = widened(edit, edit.op.Gather(weights, groups))
    if node.attribute("transB"):
        chosen = permuted(edit, chosen, [0, 1, 3, 2])
    y = edit.op.Squeeze(edit.op.MatMul(edit.op.Unsqueeze(widened(edit, x), [1, 2]), chosen), [2])
    if bias := node.input(3):
        y = edit.op.Add(y, widened(edit, edit.op.Gather(bias, groups)))
    edit.replace(node, narrowed(edit, y, x))
