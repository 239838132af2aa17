"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxdiff.conversion.adapters.ml.features import listed
from onnxdiff.conversion.builders import forests
from onnxdiff.conversion.builders.precision import fits_float32, narrowed, widened
from onnxdiff.conversion.builders.tensors import cast, take
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets.domains import ML_DOMAIN

if TYPE_CHECKING:
    from onnxdiff.runtime.kernels.ml.forest import Forest

_OLD = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
# In the order of TreeEnsemble's numbers for them.
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")

no_rewrite(*_OLD, to=3, domain=ML_DOMAIN, why="attributes of doubles are optional")
no_rewrite(*_OLD, below=5, domain=ML_DOMAIN, why="it is only deprecated from 5")


def _forest(node: Node, votes: str = "", targets: int = 0) -> Forest:
    from onnxdiff.runtime.kernels.ml.trees import forest_by_ids, forest_by_positions

    attributes = {name: node.attribute(name) for name in node.attribute_protos()}
    try:
        return forest_by_ids(attributes, votes, targets) if votes else forest_by_positions(attributes)
    except (ValueError, IndexError) as error:
        raise Refusal(f"its trees are malformed: {error}") from error


@adapter(*_OLD, below=3, domain=ML_DOMAIN, does="float64 tensors become lists of floats")
def tensors_to_lists(node: Node, edit: Edit) -> None:
    for name in [name for name in node.attribute_protos() if name.endswith("_as_tensor")]:
        values = np.ravel(node.attribute(name))
        if name == "nodes_values_as_tensor" and not fits_float32(values):
            if edit.elem_type(node.inputs[0]) != TensorProto.FLOAT:
                raise Refusal("before opset 3 thresholds are float32, and rounding them could flip a branch")
            values = forests.as_float32(values, node.attribute("nodes_modes"))
        edit.set_attributes(node, **{name: None, name.removesuffix("_as_tensor"): values})


def _base_values(node: Node) -> NDArray[np.float64]:
    return np.ravel(node.attribute("base_values_as_tensor", node.attribute("base_values", []))).astype(float)


def _ensemble(node: Node, edit: Edit, forest: Forest, base: NDArray[Any], aggregate: str = "SUM") -> str:
    """Raw scores in float32, or in double where the input or the thresholds need that.

    The post transform stays outside, because onnxruntime swaps TreeEnsemble's numbers for two of them.
    """
    x = node.inputs[0]
    is_float = edit.elem_type(x) == TensorProto.FLOAT and fits_float32(forest.thresholds)
    dtype = np.float32 if is_float else np.float64
    if len(edit.known_shape(x) or ()) == 1:
        x = edit.op.Unsqueeze(x, [0])
    base = np.broadcast_to(base, forest.targets) if len(base) == 1 else base
    return edit.at(5, ML_DOMAIN).TreeEnsemble(
        cast(edit, x, dtype),
        aggregate_function=_AGGREGATES.index(aggregate),
        **forests.by_positions(forest, dtype, base, adds_up=aggregate == "SUM"),
    )


def transformed(edit: Edit, scores: str, transform: str, columns: int) -> str:
    op = edit.op
    match transform:
        case "LOGISTIC":
            return op.Sigmoid(scores)
        case "SOFTMAX":
            return op.Softmax(scores, axis=-1)
        case "SOFTMAX_ZERO":
            is_zero = op.Less(op.Abs(scores), edit.like(1e-7, scores))
            return op.Softmax(op.Where(is_zero, edit.like(-math.inf, scores), scores), axis=-1)
        case "PROBIT":
            # No plain operator has the inverse of Erf, so a regression that changes nothing lends its own.
            unit = {"coefficients": np.eye(columns).ravel(), "intercepts": [0] * columns, "targets": columns}
            return edit.at(1, ML_DOMAIN).LinearRegressor(scores, post_transform=transform, **unit)
    return scores


@adapter("TreeEnsembleRegressor", to=5, removed=True, domain=ML_DOMAIN, does="replaced by TreeEnsemble")
def regressor_to_tree_ensemble(node: Node, edit: Edit) -> None:
    forest, base = _forest(node, "target", node.attribute("n_targets", 1)), _base_values(node)
    aggregate, transform = node.attribute("aggregate_function"), node.attribute("post_transform")
    if aggregate == "AVERAGE":
        # Copies of trees, and those for the base values, must not count in the divisor.
        forest.vote_weights, aggregate = forest.vote_weights / len(forest.roots), "SUM"
    y = _ensemble(node, edit, forest, base if aggregate == "SUM" else base[:0], aggregate)
    if aggregate != "SUM" and base.any():
        y = edit.op.Add(y, edit.like(base, y))
    if forest.targets > 1 and base.any() and np.any(forests.may_lack_a_vote(forest) * base):
        edit.note("A target without a vote gets its base value, as the spec says; onnxruntime gives 0.")
    if forest.targets == 1 and transform not in ("NONE", "PROBIT"):
        edit.note(f"A single target goes through {transform}, as the spec says; onnxruntime skips that.")
    edit.replace(node, transformed(edit, cast(edit, y, np.float32), transform, forest.targets))


@adapter("TreeEnsembleClassifier", to=5, removed=True, domain=ML_DOMAIN, does="replaced by TreeEnsemble")
def classifier_to_tree_ensemble(node: Node, edit: Edit) -> None:
    op, labels, transform = edit.op, listed(node, "classlabels"), node.attribute("post_transform")
    forest, base = _forest(node, "class", len(labels)), _base_values(node)
    voted = np.unique(forest.vote_targets).tolist()
    if len(labels) == 2 and (voted != [0] or len(base) > 1 or transform not in ("NONE", "LOGISTIC")):
        edit.note(
            "onnxruntime has rules of its own for this kind of two-class ensemble: compare the outputs."
        )
    if len(labels) == 2 and len(voted) == 1:
        # Exporters give votes for one class only, and mean the score of the second.
        single = dataclasses.replace(forest, vote_targets=np.zeros_like(forest.vote_targets), targets=1)
        score = cast(edit, _ensemble(node, edit, single, base[:1]), np.float32)
        is_probability = (forest.vote_weights >= 0).all()
        first = op.Sub(np.float32(1), score) if is_probability else op.Neg(score)
        is_second = op.Greater(op.Squeeze(score, [1]), np.float32(0.5 if is_probability else 0))
        chosen = cast(edit, is_second, np.int64)
        scores = op.Concat(op.Neg(score) if transform == "LOGISTIC" else first, score, axis=1)
    else:
        scores = cast(edit, _ensemble(node, edit, forest, base), np.float32)
        chosen = op.ArgMax(scores, axis=1, keepdims=0)
    edit.replace(node, take(edit, labels, chosen), transformed(edit, scores, transform, len(labels)))


@adapter("TreeEnsemble", below=5, domain=ML_DOMAIN, does="replaced by TreeEnsembleRegressor")
def tree_ensemble_to_regressor(node: Node, edit: Edit) -> None:
    forest, x = _forest(node), widened(edit, node.inputs[0])
    aggregate = _AGGREGATES[node.attribute("aggregate_function")]
    transform = _TRANSFORMS[node.attribute("post_transform")]
    regressor, is_double = edit.at(3, ML_DOMAIN).TreeEnsembleRegressor, edit.dtype(x) == np.float64
    if transform in ("SOFTMAX", "LOGISTIC"):
        edit.note("onnxruntime swaps SOFTMAX and LOGISTIC in TreeEnsemble; this conversion follows the spec.")
    if forest.member_values.size:
        edit.note("A set holds only its members, as the spec says; onnxruntime may drop an input's fraction.")
    attributes = forests.by_ids(forest, edit.dtype(x), tells_leaves=is_double)
    if not is_double:
        y = regressor(x, aggregate_function=aggregate, **attributes)
        edit.replace(node, narrowed(edit, transformed(edit, y, transform, forest.targets), node.inputs[0]))
        return
    # A regressor gives only float32, so it finds the leaves, and their weights are looked up as doubles.
    if transform == "PROBIT" or len(forest.vote_weights) > 2**24:
        raise Refusal("before opset 5 these trees can only give float32, not doubles")
    scores = _tallied(edit, forest, cast(edit, regressor(x, **attributes), np.int64), aggregate)
    edit.replace(node, transformed(edit, scores, transform, forest.targets))


def _tallied(edit: Edit, forest: Forest, leaves: str, aggregate: str) -> str:
    op, no_vote = edit.op, {"MIN": math.inf, "MAX": -math.inf}.get(aggregate, 0)
    is_voted = forest.vote_targets[:, None] == np.arange(forest.targets)
    votes = take(edit, np.where(is_voted, forest.vote_weights[:, None], no_vote), leaves)
    reductions = {"AVERAGE": op.ReduceMean, "SUM": op.ReduceSum, "MIN": op.ReduceMin, "MAX": op.ReduceMax}
    scores = reductions[aggregate](votes, [1], keepdims=0)
    return op.Where(op.Equal(scores, np.float64(no_vote)), np.float64(0), scores) if no_vote else scores
