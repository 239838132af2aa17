"""Dropout and Bernoulli."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.tensors import cast, is_used, keep_outputs
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("Dropout", to=22, below=22, why="only the description and types differ")


def _with_a_constant_mask(node: Node, edit: Edit, value: str) -> None:
    """For a node that passes its input through. The versions differ in what they leave in the mask."""
    (y, _) = edit.variant(node)
    edit.replace(node, y, edit.op.Expand(value, edit.op.Shape(node.inputs[0])))


@adapter("Dropout", to=7, does="is_test is dropped")
def drop_is_test(node: Node, edit: Edit) -> None:
    x, ratio = node.inputs[0], node.attribute("ratio")
    if node.attribute("is_test"):
        edit.set_attributes(node, is_test=None)
    else:
        edit.note("Without is_test=1 an old Dropout trains, so the result drops values at random too.")
        y, mask = edit.op.Dropout(x, np.float32(ratio), np.True_, outputs=2)
        edit.replace(node, y, cast(edit, mask, edit.dtype(x)) if is_used(node, edit, 1) else None)


@adapter("Dropout", below=7, does="is_test is set")
def set_is_test(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, is_test=1)
    if is_used(node, edit, 1):
        _with_a_constant_mask(node, edit, edit.like(0, node.inputs[0]))


@adapter("Dropout", to=10, below=10, does="the mask is cast to its former type, or dropped if unused")
def cast_mask(node: Node, edit: Edit) -> None:
    if is_used(node, edit, 1):
        y, mask = edit.variant(node)
        to = TensorProto.BOOL if node.version == 10 else edit.elem_type(node.inputs[0])
        edit.replace(node, y, edit.op.Cast(mask, to=to))
    else:
        # Whatever the model declares about the mask would be wrong now.
        keep_outputs(node, 1)


@adapter("Dropout", to=12, does="ratio becomes an input, and a used mask a constant")
def ratio_to_input(node: Node, edit: Edit) -> None:
    if "ratio" in node.attribute_protos():
        edit.attribute_to_input(node, "ratio", dtype=np.float32)
    if is_used(node, edit, 1):
        edit.note(
            "Before opset 12 the text leaves open what Dropout's mask holds outside training; "
            "it stays all false, as in onnxruntime."
        )
        _with_a_constant_mask(node, edit, edit.constant(np.False_))


@adapter("Dropout", below=12, does="ratio becomes an attribute, or it is decomposed if it may train")
def ratio_to_attribute(node: Node, edit: Edit) -> None:
    x, ratio, training = map(node.input, range(3))
    known_ratio = edit.known_value(ratio) if ratio else np.float32(0.5)
    known_training = edit.known_value(training) if training else np.False_
    if not ((known_training is not None and not known_training) or known_ratio == 0):
        _decompose_dropout(node, edit, ratio or edit.constant(np.float32(0.5)), training)
        return
    edit.set_inputs(node, x)
    fixed = known_ratio.item() if ratio and known_ratio is not None else None
    edit.set_attributes(node, seed=None, ratio=fixed)
    if is_used(node, edit, 1):
        _with_a_constant_mask(node, edit, edit.constant(np.True_))


def _decompose_dropout(node: Node, edit: Edit, ratio: str, training: str) -> None:
    op, x, seed = edit.op, node.inputs[0], node.attribute("seed")
    if seed is not None and int(np.float32(seed)) != seed:
        raise Refusal("the seed is too large for the float attribute that older random operators have")
    dtype = edit.dtype(x)
    wide = np.float64 if dtype == np.float64 else np.float32
    rate = op.Mul(cast(edit, ratio, wide), cast(edit, training, wide))
    x = cast(edit, x, wide)
    mask = op.Not(op.Less(op.RandomUniformLike(x, seed=seed), rate))
    kept = op.Div(op.Mul(x, cast(edit, mask, wide)), op.Sub(edit.like(1, x), rate))
    edit.replace(node, cast(edit, kept, dtype), mask)


@adapter("Bernoulli", below=15, does=DECOMPOSED)
def decompose_bernoulli(node: Node, edit: Edit) -> None:
    """The schema's own body compares the wrong way round, which gives a one with probability 1 - p."""
    op, (p,) = edit.op, node.inputs
    edit.note("It gives 1 with probability p, as the spec says; onnxruntime does with 1 - p.")
    is_one = op.Less(op.RandomUniformLike(p, seed=node.attribute("seed")), p)
    edit.replace(node, op.Cast(is_one, to=node.attribute("dtype") or edit.elem_type(p)))
