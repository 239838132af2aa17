"""A tree ensemble as flat arrays, walked for all rows and all trees at once."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from onnxdiff.runtime.kernels.common.checks import check_below, check_choice
from onnxdiff.runtime.registry import Array

AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
BRANCHES = tuple(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
"""Both in the order of TreeEnsemble's numbers for them."""
MEMBER = BRANCHES.index("BRANCH_MEMBER")

_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
# Pairs of a row and a tree that are walked together: few enough to stay in the CPU's cache.
_WALKERS = 1 << 15


@dataclass
class Forest:
    """A reference to a node is its position; one to a leaf is the complement of its position."""

    roots: Array
    features: Array
    thresholds: Array
    modes: Array
    missing_is_true: Array
    children: Array
    """For each node, where a failed test leads, then where a passed one does."""
    vote_bounds: Array
    """Where the votes of each leaf start, then where the last one's end."""
    vote_targets: Array
    vote_weights: Array
    targets: int
    member_nodes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    member_values: Array = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        nodes, leaves = len(self.children), len(self.vote_bounds) - 1
        if set(map(len, (self.features, self.thresholds, self.modes, self.missing_is_true))) != {nodes}:
            raise ValueError("the nodes_* attributes must have one length")
        if any(((links >= nodes) | (links < -leaves)).any() for links in (self.roots, self.children)):
            raise ValueError("a tree refers to a node or leaf that does not exist")
        check_below("nodes_modes", self.modes, len(BRANCHES))
        check_below("the list of targets", self.vote_targets, self.targets)
        self._refuse_cycles()
        self._modes_in_use = np.unique(self.modes).tolist()
        self._feature_range = np.unique(self.features)
        self._tracks_missing = self.missing_is_true.any()
        self._has_single_votes = (np.diff(self.vote_bounds) == 1).all()
        # A pair of a node and a value becomes one integer, so that one search tests every set.
        self._known_values = np.append(np.unique(self.member_values), np.nan)
        self._members = np.append(np.sort(self._pairs(self.member_nodes, self.member_values)), 2**62)

    def _refuse_cycles(self) -> None:
        """Peel off the nodes that nothing leads to. What is left lies on a cycle."""
        parents = np.bincount(self.children[self.children >= 0], minlength=len(self.children))
        free = np.flatnonzero(parents == 0)
        while free.size:
            below = self.children[free].ravel()
            below, counts = np.unique(below[below >= 0], return_counts=True)
            parents[below] -= counts
            free = below[parents[below] == 0]
        if parents.any():
            raise ValueError("a tree has a cycle")

    def scores(self, rows: Array, aggregate: str) -> Array:
        """In float64. A target without a vote scores 0."""
        check_choice("aggregate_function", aggregate, AGGREGATES)
        check_below("nodes_featureids", self._feature_range, rows.shape[1])
        scores = np.zeros((len(rows), self.targets))
        step = max(_WALKERS // max(len(self.roots), 1), 1)
        for start in range(0, len(rows), step):
            block = rows[start : start + step].astype(np.float64)
            scores[start : start + step] = self._tally(self._leaves(block), len(block), aggregate)
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores

    def _leaves(self, rows: Array) -> Array:
        """The leaf that each row reaches in each tree, tree by tree."""
        reached = np.repeat(self.roots, len(rows))
        walkers = np.flatnonzero(reached >= 0)
        nodes, offsets = reached[walkers], walkers % len(rows) * rows.shape[1]
        while nodes.size:
            passed = self._test(nodes, rows.take(offsets + self.features.take(nodes)))
            nodes = self.children.take(2 * nodes + passed)
            if nodes.min() < 0:
                reached[walkers] = nodes
                going = np.flatnonzero(nodes >= 0)
                walkers, nodes, offsets = walkers.take(going), nodes.take(going), offsets.take(going)
        return ~reached

    def _test(self, nodes: Array, values: Array) -> Array:
        thresholds, passed = self.thresholds.take(nodes), np.zeros(len(nodes), bool)
        for mode in self._modes_in_use:
            met = self._is_member(nodes, values) if mode == MEMBER else _COMPARISONS[mode](values, thresholds)
            passed |= met if len(self._modes_in_use) == 1 else met & (self.modes.take(nodes) == mode)
        if self._tracks_missing:
            passed |= np.isnan(values) & self.missing_is_true.take(nodes)
        return passed

    def _pairs(self, nodes: Array, values: Array) -> Array:
        ranks = self._known_values.searchsorted(values)
        return np.where(self._known_values[ranks] == values, nodes * len(self._known_values) + ranks, -1)

    def _is_member(self, nodes: Array, values: Array) -> Array:
        pairs = self._pairs(nodes, values)
        return self._members[self._members.searchsorted(pairs)] == pairs

    def _tally(self, leaves: Array, rows: int, aggregate: str) -> Array:
        votes, voters = leaves, np.tile(np.arange(rows), len(self.roots))
        if not self._has_single_votes:
            starts = self.vote_bounds[leaves]
            counts = self.vote_bounds[leaves + 1] - starts
            votes = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
            voters = np.repeat(voters, counts)
        cells, weights = voters * self.targets + self.vote_targets[votes], self.vote_weights[votes]
        if aggregate in ("SUM", "AVERAGE"):
            return np.bincount(cells, weights, rows * self.targets).reshape(rows, self.targets)
        extremes = np.zeros(rows * self.targets)
        extremes[cells] = weights
        (np.minimum if aggregate == "MIN" else np.maximum).at(extremes, cells, weights)
        return extremes.reshape(rows, self.targets)
