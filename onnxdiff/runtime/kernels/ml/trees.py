"""The tree ensembles of ai.onnx.ml, in both encodings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.estimates import nbytes
from onnxdiff.runtime.kernels.ml.features import as_rows, ml_kernel, typed_list
from onnxdiff.runtime.kernels.ml.forest import AGGREGATES, BRANCHES, MEMBER, Forest
from onnxdiff.runtime.kernels.ml.scores import POST_TRANSFORMS, transformed, two_classes
from onnxdiff.runtime.registry import Array, Call, Namespace

_LEAF = -1
_MODES = {"LEAF": _LEAF} | {name: number for number, name in enumerate(BRANCHES[:MEMBER])}


def _integers(attributes: Mapping[str, Any], name: str) -> Array:
    return np.asarray(attributes.get(name, ()), np.int64)


def _reals(attributes: Mapping[str, Any], name: str) -> Array:
    return np.asarray(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), np.float64).ravel()


def _missing_is_true(attributes: Mapping[str, Any], nodes: int) -> Array:
    flags = _integers(attributes, "nodes_missing_value_tracks_true")
    return flags != 0 if flags.size else np.zeros(nodes, bool)


def forest_by_ids(attributes: Mapping[str, Any], votes: str, targets: int) -> Forest:
    """The old encoding lists leaves among the nodes, and refers to each by a tree id and a node id."""
    trees, ids = _integers(attributes, "nodes_treeids"), _integers(attributes, "nodes_nodeids")
    for mode in set(names := attributes.get("nodes_modes", ())):
        check_choice("a node's mode", mode, _MODES)
    modes = np.fromiter(map(_MODES.get, names), np.int64, len(names))
    branches = modes != _LEAF
    references = np.where(branches, branches.cumsum() - 1, ~((~branches).cumsum() - 1))
    keys = trees << 32 | ids
    order = keys.argsort(kind="stable")
    in_order = keys[order]

    def found(tree_ids: Array, node_ids: Array) -> Array:
        wanted = tree_ids << 32 | node_ids
        positions = order[in_order.searchsorted(wanted).clip(max=len(keys) - 1)]
        if (keys[positions] != wanted).any():
            raise ValueError("a tree refers to a node that does not exist")
        return references[positions]

    sides = (_integers(attributes, f"nodes_{side}nodeids")[branches] for side in ("false", "true"))
    leaves = ~found(_integers(attributes, f"{votes}_treeids"), _integers(attributes, f"{votes}_nodeids"))
    # Old converters also gave weights to inner nodes, where they count for nothing.
    by_leaf = leaves.argsort(kind="stable")[(leaves < 0).sum() :]
    return Forest(
        roots=references[np.unique(trees, return_index=True)[1]],
        features=_integers(attributes, "nodes_featureids")[branches],
        thresholds=_reals(attributes, "nodes_values")[branches],
        modes=modes[branches],
        missing_is_true=_missing_is_true(attributes, len(modes))[branches],
        children=np.stack([found(trees[branches], side) for side in sides], axis=1),
        vote_bounds=leaves[by_leaf].searchsorted(np.arange((~branches).sum() + 1)),
        vote_targets=_integers(attributes, f"{votes}_ids")[by_leaf],
        vote_weights=_reals(attributes, f"{votes}_weights")[by_leaf],
        targets=targets,
    )


def forest_by_positions(attributes: Mapping[str, Any]) -> Forest:
    def side(name: str) -> Array:
        positions = _integers(attributes, f"nodes_{name}nodeids")
        if (positions < 0).any():
            raise ValueError(f"nodes_{name}nodeids holds a negative position")
        return np.where(_integers(attributes, f"nodes_{name}leafs"), ~positions, positions)

    modes, targets = _integers(attributes, "nodes_modes"), _integers(attributes, "leaf_targetids")
    members, set_nodes = _reals(attributes, "membership_values"), np.flatnonzero(modes == MEMBER)
    is_member = ~np.isnan(members)
    sets = (~is_member).cumsum()[is_member]
    if sets.size and sets[-1] >= len(set_nodes):
        raise ValueError("membership_values has more sets than there are BRANCH_MEMBER nodes")
    return Forest(
        roots=_integers(attributes, "tree_roots"),
        features=_integers(attributes, "nodes_featureids"),
        thresholds=_reals(attributes, "nodes_splits"),
        modes=modes,
        missing_is_true=_missing_is_true(attributes, len(modes)),
        children=np.stack([side("false"), side("true")], axis=1),
        vote_bounds=np.arange(len(targets) + 1),
        vote_targets=targets,
        vote_weights=_reals(attributes, "leaf_weights"),
        targets=attributes.get("n_targets", int(targets.max(initial=0)) + 1),
        member_nodes=set_nodes[sets],
        member_values=members[is_member],
    )


def _base_values(attributes: Mapping[str, Any], count: int) -> Array:
    values = _reals(attributes, "base_values")
    if len(values) not in (0, count):
        raise ValueError(f"base_values must have {count} values")
    return values if values.size else 0


def _scores_size(x: Array, *, n_targets: int, **_: Any) -> float:
    return nbytes([*x.shape[:-1], n_targets])


@ml_kernel("TreeEnsemble", size=_scores_size)
def tree_ensemble(
    xp: Namespace, x: Array, *, aggregate_function: int, post_transform: int, call: Call, **attributes: Any
) -> Array:
    check_choice("aggregate_function", aggregate_function, range(len(AGGREGATES)))
    check_choice("post_transform", post_transform, range(len(POST_TRANSFORMS)))
    forest = call.once(lambda: forest_by_positions(attributes))
    scores = forest.scores(as_rows(x), AGGREGATES[aggregate_function])
    return transformed(scores, POST_TRANSFORMS[post_transform]).astype(x.dtype)


@ml_kernel("TreeEnsembleRegressor", size=_scores_size)
def tree_regressor(
    xp: Namespace, x: Array, *, aggregate_function: str, post_transform: str, call: Call, **attributes: Any
) -> Array:
    forest = call.once(lambda: forest_by_ids(attributes, "target", attributes.get("n_targets", 1)))
    scores = forest.scores(as_rows(x), aggregate_function) + _base_values(attributes, forest.targets)
    return transformed(scores, post_transform).astype(np.float32)


@ml_kernel("TreeEnsembleClassifier")
def tree_classifier(
    xp: Namespace, x: Array, *, post_transform: str, call: Call, **attributes: Any
) -> tuple[Array, Array]:
    labels = typed_list(attributes, "classlabels")
    forest = call.once(lambda: forest_by_ids(attributes, "class", len(labels)))
    scores = forest.scores(as_rows(x), "SUM")
    if len(labels) != 2 or forest.vote_targets.any() or len(_reals(attributes, "base_values")) == 2:
        scores += _base_values(attributes, len(labels))
        chosen = scores.astype(np.float32).argmax(axis=1)
        return labels[chosen], transformed(scores, post_transform).astype(np.float32)
    # Exporters write a two-class model with votes for the first class only, and mean the second.
    score = scores[:, 0] + _base_values(attributes, 1)
    is_probability = bool((forest.vote_weights >= 0).all())
    chosen = score.astype(np.float32) > (0.5 if is_probability else 0)
    pair = two_classes(score, post_transform, is_probability=is_probability and post_transform != "LOGISTIC")
    return labels[chosen.astype(np.intp)], pair.astype(np.float32)
