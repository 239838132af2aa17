"""The linear models of ai.onnx.ml and their scaling, in standard operators, for a target that lacks them."""

from __future__ import annotations

from functools import partial

import numpy as np

from onnxdiff.conversion.adapters.ml.features import listed
from onnxdiff.conversion.adapters.ml.trees import transformed
from onnxdiff.conversion.builders.tensors import cast, is_integer, take
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.version_steps import NO_VERSION
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets.domains import ML_DOMAIN

_equivalent = partial(adapter, below=NO_VERSION, domain=ML_DOMAIN, does=DECOMPOSED)
_NORMS = {"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}


def _floats(node: Node, edit: Edit) -> str:
    x = node.inputs[0]
    return cast(edit, x, np.float32) if is_integer(edit, x) else x


@_equivalent("Scaler")
def scaler(node: Node, edit: Edit) -> None:
    x = _floats(node, edit)
    for op_type, name in ("Sub", "offset"), ("Mul", "scale"):
        if values := node.attribute(name):
            x = getattr(edit.op, op_type)(x, edit.like(np.squeeze(values), x))
    edit.replace(node, cast(edit, x, np.float32))


@_equivalent("Normalizer")
def normalizer(node: Node, edit: Edit) -> None:
    if node.attribute("norm") not in _NORMS:
        raise Refusal("its norm is none of MAX, L1 and L2")
    edit.note("The norm of a row with a NaN or an infinity is undefined.", on=EdgeCase.NON_FINITE)
    op, x = edit.op, _floats(node, edit)
    norm = getattr(op, _NORMS[node.attribute("norm")])(x, [edit.rank(x) - 1])
    # A row whose norm is zero stays as it is.
    is_zero = cast(edit, op.Equal(norm, edit.like(0, x)), edit.elem_type(x))
    edit.replace(node, cast(edit, op.Div(x, op.Add(norm, is_zero)), np.float32))


def _scores(node: Node, edit: Edit, count: int) -> str:
    coefficients, x = node.attribute("coefficients", ()), _floats(node, edit)
    if not count or not coefficients or len(coefficients) % count:
        raise Refusal("its coefficients are not one row for each score")
    if node.attribute("post_transform") == "PROBIT":
        raise Refusal("no standard operator has the inverse of Erf")
    rows = edit.op.Unsqueeze(x, [0]) if edit.rank(x) == 1 else x
    y = edit.op.MatMul(rows, edit.like(np.reshape(coefficients, (count, -1)).T, x))
    if intercepts := node.attribute("intercepts"):
        y = edit.op.Add(y, edit.like(intercepts, x))
    return cast(edit, y, np.float32)


@_equivalent("LinearRegressor")
def linear_regressor(node: Node, edit: Edit) -> None:
    targets, transform = node.attribute("targets"), node.attribute("post_transform")
    if targets == 1 and transform != "NONE":
        edit.note(f"A single target goes through {transform}, as the spec says; onnxruntime skips that.")
    edit.replace(node, transformed(edit, _scores(node, edit, targets), transform, targets))


@_equivalent("LinearClassifier")
def linear_classifier(node: Node, edit: Edit) -> None:
    labels = listed(node, "classlabels")
    count = len(node.attribute("intercepts") or labels)
    if count != len(labels) or count < 2:
        raise Refusal("onnxdiff builds it from other operators only with a score for each class")
    edit.note("Which class has the highest of scores with a NaN is undefined.", on=EdgeCase.NON_FINITE)
    scores = _scores(node, edit, count)
    chosen = take(edit, labels, edit.op.ArgMax(scores, axis=1, keepdims=0))
    edit.replace(node, chosen, transformed(edit, scores, node.attribute("post_transform"), count))
