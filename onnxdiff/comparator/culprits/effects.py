"""Running the new model with some of its changes undone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.culprits.examination import Examination
from onnxdiff.comparator.culprits.own_error import cast
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.parts import Part
from onnxdiff.comparator.tolerance import in_one_type, is_float, measure
from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Node
from onnxdiff.model.dependencies import is_random
from onnxdiff.options import RunOptions

NO_EFFECT = 0.002
"""A share of the output error that chance can remove."""


class OutputError(NamedTuple):
    """Of the outputs that differ, added up over samples."""

    lost: float = 0.0
    """The share of the elements that are newly NaN or infinite, or have no counterpart."""
    relative: float = 0.0
    """Of the outputs that have none of those, as the root of the sum of their squares."""

    def plus(self, other: OutputError) -> OutputError:
        return OutputError(self.lost + other.lost, self.relative + other.relative)


class Case(NamedTuple):
    """One sample, ready to be replayed."""

    old_feeds: Feeds
    new_feeds: Feeds
    expected: Feeds
    error: OutputError
    """Of the new model run whole."""


def case_of(examination: Examination, feeds: Feeds, outputs: Sequence[ValuePair]) -> Case:
    comparator, (old, new) = examination.comparator, examination.cutters
    old_feeds, new_feeds = comparator.old.feeds(feeds), comparator.new.feeds(feeds)
    if feeds is examination.run.feeds:
        values = examination.run.values
    else:
        ours, theirs = old.session.run(old_feeds), new.session.run(new_feeds)
        values = {pair: (ours[pair.old[1]], theirs[pair.new[1]]) for pair in outputs}
    expected, actual = ({pair.new[1]: values[pair][side] for pair in outputs} for side in (0, 1))
    return Case(old_feeds, new_feeds, expected, error_of(expected, actual))


def error_of(expected: Feeds, actual: Feeds) -> OutputError:
    lost, errors = 0.0, []
    for name, old in expected.items():
        found = measure(*in_one_type(old, actual[name]), RunOptions())
        if found.max_abs < math.inf:
            # The expected value may be all zero.
            errors.append(
                found.unmasked if 0 < found.unmasked < math.inf else min(found.relative, found.max_abs)
            )
        elif is_float(old) and not found.mismatch:
            lost += max(float(np.mean(np.isfinite(old) != np.isfinite(actual[name]))), 1 / old.size)
        else:
            lost += 1
    return OutputError(lost, math.hypot(*errors))


def share_removed(whole: OutputError, before: OutputError, after: OutputError) -> float:
    """`before` is of the model in pieces, where a runtime may fuse less than in the whole."""
    if whole.lost:
        return max((before.lost - after.lost) / whole.lost, -1.0)
    if after.lost or not whole.relative:
        return -1.0 if after.lost else 0.0
    return min((before.relative - after.relative) / whole.relative, 1.0)


def _sources(region: Region, names: Iterable[str], elsewhere: Mapping[str, str]) -> dict[str, str | None]:
    """The new value that stands for each of those old ones, if any does."""
    read = {ours: theirs for theirs, ours in region.reads.items()}
    return {name: read.get(name) or elsewhere.get(name) for name in names}


class Replay:
    """The new model in pieces, each ending with one of the regions. Only the later pieces run again."""

    def __init__(self, examination: Examination, regions: Iterable[Region]) -> None:
        self._examination, cutter = examination, examination.cutters[1]
        self._old_parts = {region: region.parts()[0] for region in regions}
        counterparts = {ours: theirs for theirs, ours in reversed(examination.cuts.items())}
        self._sources = {
            region: _sources(region, part.inputs, counterparts) for region, part in self._old_parts.items()
        }
        # A piece would not draw the numbers that the whole does.
        self._drawn = [name for node in cutter.nodes if is_random(node) for name in node.outputs if name]
        nodes = [node for node in cutter.nodes if not (self._drawn and is_random(node))]
        self._pieces = self._pieces_of(nodes)
        self._case: Case | None = None
        self._base: Feeds = {}

    def _pieces_of(self, nodes: Sequence[Node]) -> list[tuple[Part, list[Region]]]:
        """Each with the regions that end there."""
        cutter, pieces = self._examination.cutters[1], []
        after = {name: index for index, node in enumerate(nodes, 1) for name in node.outputs}
        ends = defaultdict(list)
        for region in self._old_parts:
            ends[max(after.get(name, len(nodes)) for name in region.gives)].append(region)
        shown = {name for sources in self._sources.values() for name in sources.values()}
        for start, end in pairwise([0, *sorted({*ends, len(nodes)})]):
            piece = nodes[start:end]
            more = [name for node in piece for name in node.outputs if name in shown]
            more += cutter.constants.intersection(cutter.graph.outputs) if end == len(nodes) else ()
            pieces.append((cutter.part(piece, [*cutter.leaving(piece), *more]), ends[end]))
        return pieces

    def start(self, case: Case) -> OutputError:
        """The error with nothing undone. Raises `RunError`."""
        cutter = self._examination.cutters[1]
        self._case, self._base = case, dict(case.new_feeds)
        self._base.update(cutter.session.trace(case.new_feeds, names=self._drawn) if self._drawn else ())
        for part, _ in self._pieces:
            self._base.update(part.run(self._base) if part.outputs else ())
        return error_of(case.expected, self._base)

    def undo(self, regions: Collection[Region], *, saturates: bool = True) -> OutputError | None:
        """None if the model then fails. Without `saturates`, what float16 cannot hold is infinite again."""
        assert self._case
        values, stale, unrounded = dict(self._base), set[str](), dict[str, Any]()
        old_types, new_types = self._examination.old_types, self._examination.new_types
        try:
            for part, ending in self._pieces:
                if part.outputs and not stale.isdisjoint(part.inputs):
                    values.update(part.run(values, limited=True))
                    stale.update(part.outputs)
                for region in (region for region in ending if region in regions):
                    fed = dict(self._case.old_feeds)
                    for ours, theirs in self._sources[region].items():
                        if theirs in values:
                            fed[ours] = cast(unrounded.get(theirs, values[theirs]), old_types.get(ours))
                        elif ours not in fed:
                            return None
                    results = self._old_parts[region].run(fed, limited=True)
                    for theirs, ours in region.gives.items():
                        unrounded[theirs] = results[ours]
                        values[theirs] = cast(results[ours], new_types.get(theirs), saturates=saturates)
                    stale.update(region.gives)
        except RunError:
            return None
        return error_of(self._case.expected, values)
