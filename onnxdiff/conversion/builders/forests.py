"""The two encodings of a tree ensemble, written a level of all trees at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxdiff.conversion.edit import Refusal

if TYPE_CHECKING:
    from onnxdiff.runtime.kernels.ml.forest import Forest

Integers = NDArray[np.int64]

_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
MODES = (*(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")), "LEAF")
# A model file holds 2 GB, and a node takes some 40 bytes of it.
_MAX_NODES = 50_000_000


class _Unrolled(NamedTuple):
    """Trees that share no node, with an entry for each node and leaf. The roots come first."""

    sources: Integers
    """What the entry copies, as `Forest` refers to it."""
    trees: Integers
    children: Integers
    """For each entry that is no leaf, the entries that a failed and a passed test lead to."""


def _unrolled(forest: Forest, roots: Integers) -> _Unrolled:
    sources, trees, total = [roots], [np.arange(len(roots))], len(roots)
    while (branches := sources[-1] >= 0).any():
        if (total := total + 2 * int(branches.sum())) > _MAX_NODES:
            raise Refusal("the trees would be too large for a model file in the other encoding")
        trees.append(trees[-1][branches].repeat(2))
        sources.append(forest.children[sources[-1][branches]].ravel())
    return _Unrolled(
        np.concatenate(sources), np.concatenate(trees), np.arange(len(roots), total).reshape(-1, 2)
    )


def by_positions(forest: Forest, dtype: Any, base: NDArray[Any], *, adds_up: bool) -> dict[str, Any]:
    """The attributes of TreeEnsemble.

    Its leaves have one vote each, so a tree is copied once for every vote of its fullest leaf.
    Each of the `base` values becomes a tree of one leaf.
    """
    counts = forest.vote_weights != 0 if adds_up else np.ones(len(forest.vote_weights), bool)
    bounds = np.append(0, counts.cumsum())[forest.vote_bounds]
    # The vote of nothing, at the end, is for the leaves that have run out.
    targets, weights = (np.append(column[counts], 0) for column in (forest.vote_targets, forest.vote_weights))
    sources, trees, _ = _unrolled(forest, forest.roots)
    votes, copies = np.diff(bounds)[~sources[sources < 0]], np.ones(len(forest.roots), np.int64)
    if not adds_up and not votes.all():
        raise Refusal("TreeEnsemble cannot leave a leaf without a vote out of a minimum or maximum")
    np.maximum.at(copies, trees[sources < 0], votes)
    turns = np.arange(copies.sum()) - (copies.cumsum() - copies).repeat(copies)

    sources, trees, children = _unrolled(forest, forest.roots.repeat(copies))
    is_leaf = sources < 0
    nodes, leaves = sources[~is_leaf], ~sources[is_leaf]
    vote = bounds[leaves] + turns[trees[is_leaf]]
    vote = np.where(vote < bounds[leaves + 1], vote, -1 if adds_up else bounds[leaves])
    links = np.where(is_leaf, ~(is_leaf.cumsum() - 1), (~is_leaf).cumsum() - 1)
    based = np.flatnonzero(base)
    roots = np.append(links[: len(turns)], ~(len(leaves) + np.arange(len(based))))
    # A root must be a node, so a lone leaf gets one whose branches both lead to it.
    lone = roots[roots < 0]
    roots[roots < 0] = len(nodes) + np.arange(len(lone))
    failed, passed = (np.append(links[side], lone) for side in children.T)

    def column(values: NDArray[Any]) -> NDArray[Any]:
        return np.append(values[nodes], np.zeros(len(lone), values.dtype))

    tracks = forest.missing_is_true
    return {
        "tree_roots": roots,
        "nodes_featureids": column(forest.features),
        "nodes_modes": column(forest.modes).astype(np.uint8),
        "nodes_splits": column(forest.thresholds).astype(dtype),
        "nodes_missing_value_tracks_true": column(tracks).astype(np.int64) if tracks.any() else None,
        "nodes_falseleafs": (failed < 0).astype(np.int64),
        "nodes_falsenodeids": np.maximum(failed, ~failed),
        "nodes_trueleafs": (passed < 0).astype(np.int64),
        "nodes_truenodeids": np.maximum(passed, ~passed),
        "leaf_targetids": np.append(targets[vote], based),
        "leaf_weights": np.append(weights[vote], base[based]).astype(dtype),
        "n_targets": forest.targets,
    }


def by_ids(forest: Forest, dtype: Any, *, tells_leaves: bool) -> dict[str, Any]:
    """The attributes of TreeEnsembleRegressor-3, for a forest with one vote in each leaf.

    With `tells_leaves` each tree is a target, and its score is the position of the leaf that was reached.
    """
    sources, trees, links = _unrolled(forest, forest.roots)
    leaves, branches = np.flatnonzero(sources < 0), np.flatnonzero(sources >= 0)

    def column(values: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        return np.append(values, fill)[np.maximum(sources, -1)]

    modes, thresholds = column(forest.modes, _LEAF), column(forest.thresholds)
    failed, passed = np.zeros((2, len(sources)), np.int64)
    failed[branches], passed[branches] = links.T

    # A set becomes a chain of tests for equality. The node itself tests the first member.
    sets = np.flatnonzero(modes == _MEMBER)
    first, stop = (forest.member_nodes.searchsorted(sources[sets], side) for side in ("left", "right"))
    members, extra = np.append(forest.member_values, np.nan), np.maximum(stop - first - 1, 0)
    modes[sets], thresholds[sets] = _EQ, members[np.where(stop > first, first, -1)]
    starts, added = extra.cumsum() - extra, np.arange(extra.sum())
    following = len(sources) + added + 1
    following[(starts + extra - 1)[extra > 0]] = failed[sets[extra > 0]]
    failed[sets[extra > 0]] = len(sources) + starts[extra > 0]
    copied = np.append(np.arange(len(sources)), sets.repeat(extra))
    thresholds = np.append(thresholds, members[added + (first + 1 - starts).repeat(extra)])
    failed = np.append(failed, following)

    order = trees[copied].argsort(kind="stable")
    copied, ids = copied[order], np.empty_like(order)
    ids[order] = np.arange(len(order)) - trees[copied].searchsorted(trees[copied])
    votes, suffix = ~sources[leaves], "_as_tensor" if dtype == np.float64 else ""
    tracks = forest.missing_is_true
    return {
        "nodes_treeids": trees[copied],
        "nodes_nodeids": ids[order],
        "nodes_featureids": column(forest.features)[copied],
        "nodes_modes": np.array(MODES, object)[modes[copied]],
        f"nodes_values{suffix}": thresholds[order],
        "nodes_missing_value_tracks_true": column(tracks)[copied].astype(np.int64) if tracks.any() else None,
        "nodes_falsenodeids": ids[failed[order]],
        "nodes_truenodeids": ids[passed[copied]],
        "target_treeids": trees[leaves],
        "target_nodeids": ids[leaves],
        "target_ids": trees[leaves] if tells_leaves else forest.vote_targets[votes],
        f"target_weights{suffix}": votes.astype(dtype) if tells_leaves else forest.vote_weights[votes],
        "n_targets": len(forest.roots) if tells_leaves else forest.targets,
    }


def as_float32(thresholds: NDArray[Any], modes: list[str]) -> NDArray[np.float32]:
    """Thresholds that send every float32 value the same way as these doubles do."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
    below = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
    above = np.where(nearest < thresholds, np.nextafter(nearest, np.inf), nearest)
    rounds_down, rounds_up = (
        np.isin(modes, [MODES[mode] for mode in pair]) for pair in ((_LEQ, _GT, _LEAF), (_LT, _GTE))
    )
    return np.select([rounds_down | (below == above), rounds_up], [below, above], np.float32(np.nan))


def may_lack_a_vote(forest: Forest) -> NDArray[np.bool_]:
    """For each target, whether every tree has a leaf that does not vote for it."""
    sources, trees, _ = _unrolled(forest, forest.roots)
    leaves, trees = ~sources[sources < 0], trees[sources < 0]
    is_voted = np.zeros((len(forest.vote_bounds) - 1, forest.targets), bool)
    is_voted[np.arange(len(is_voted)).repeat(np.diff(forest.vote_bounds)), forest.vote_targets] = True
    always = np.ones((len(forest.roots), forest.targets), bool)
    np.logical_and.at(always, trees, is_voted[leaves])
    return np.asarray(~always.any(axis=0))
