"""One sample looked into: the regions in which two models differ, and the error that each makes itself."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from onnxdiff.comparator.comparator import Comparator, Comparison
from onnxdiff.comparator.culprits.boundaries import Cuts, Region, Regions, fit_to_quantized_nodes
from onnxdiff.comparator.culprits.edits import unreached_limit
from onnxdiff.comparator.culprits.flattening import flattened
from onnxdiff.comparator.culprits.own_error import OwnError, Trial
from onnxdiff.comparator.culprits.splitting import inner_cuts
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.parts import Cutter
from onnxdiff.comparator.tolerance import Closeness, is_float, peak
from onnxdiff.errors import RunError
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Node, Scope
from onnxdiff.model.likeness import likeness
from onnxdiff.model.places import MAIN
from onnxdiff.opsets import traits
from onnxdiff.runtime.weight_cache import cache_for
from onnxdiff.util import progress

MOST_UNCHANGED = 32
"""On two runtimes any node may differ. So many run alone: those at which the error grows most."""
KEPT_WEIGHT_BYTES = 128 << 20
"""For each model. The search reads every weight a few times, which would keep both models whole in memory."""

_MERGES, _SPLITS, _LONGEST_JOIN = 4, 4, 8
_SAME_VALUES = 1e-4


class Examination:
    """All is in terms of the flattened models. Raises `RunError` if one of those does not run."""

    def __init__(self, comparator: Comparator, feeds: Feeds, run: Comparison | None = None) -> None:
        """`run` is of the same sample, with inner values."""
        self.flat = flattened(comparator, feeds)
        self.comparator = flat = self.flat.comparator
        self.run = run if run and flat is comparator else flat.compare(feeds, inner=True)
        if self.run.failure:
            raise RunError(self.run.failure)
        self.feeds = flat.old.feeds(feeds), flat.new.feeds(feeds)
        old, new = (
            Cutter(side, flat.options, flat.limited, own)
            for side, own in zip((flat.old, flat.new), self.feeds, strict=True)
        )
        self.cutters = old, new
        old.session, new.session = flat.sessions
        for side in (flat.old, flat.new):
            cache_for(side.model.weights).keep_only_within(KEPT_WEIGHT_BYTES)
        self.old_types, self.new_types = (
            {name: value.dtype for name, value in own.items() if isinstance(value, np.ndarray)}
            for own in self.feeds
        )
        for pair, types in self.run.types.items():
            if pair.old[0] == pair.new[0] == MAIN:
                self.old_types[pair.old[1]], self.new_types[pair.new[1]] = types
        self.seen: dict[str, Closeness] = {}
        """How the new value at each cut compares when both models run whole."""
        self.cuts = self._first_cuts()
        self.served = fit_to_quantized_nodes(self.cuts, old, new)
        retyped = self._retyped()
        self.halved = {name for name, pair in retyped.items() if _is_halved(*pair)}
        """The new values at cuts that are float16 or bfloat16, and were wider."""
        self.peaks: dict[str, float] = {}
        """For those in float16, the largest magnitude in the old model."""
        self.sizes: dict[Region, int] = {}
        """The bytes that each reads."""
        self.own: dict[Region, OwnError] = {}
        self._ranges = Ranges(old.graph, self.feeds[0], flat.options.seed)
        self._maker = Regions(old, new, flat.pairing.equal_weights if flat.pairing else (), retyped)
        self.regions: list[Region] = []

    def _first_cuts(self) -> Cuts:
        (old, new), pairing = self.cutters, self.comparator.pairing
        renamed, cuts = pairing.inputs if pairing else {}, {}
        for name in new.graph.inputs:
            if name in self.feeds[1] and renamed.get(name, name) in old.graph.input_positions:
                cuts[name] = renamed.get(name, name)
        inner = sorted(self.run.inner, key=lambda item: -item[1].unmasked)
        # Another layout is no error if it ends before the outputs. Its start and end belong together.
        if not any(pair.is_output for pair in self.run.rearranged):
            inner = [(pair, found) for pair, found in inner if pair not in self.run.rearranged]
        for pair, found in (*inner, *self.run.outputs):
            ours, theirs = pair.old[1], pair.new[1]
            is_computed = ours not in old.constants and theirs not in new.constants
            if pair.old[0] == pair.new[0] == MAIN and (pair.is_output or is_computed):
                cuts[theirs], self.seen[theirs] = ours, found
        return cuts

    def _retyped(self) -> dict[str, tuple[np.dtype[Any] | None, np.dtype[Any] | None]]:
        """The cuts whose types differ. One that has moved takes the type of a value beside it."""
        for name in self.cuts.keys() - self.new_types.keys():
            twins = (self.new_types.get(other) for other in self._beside(name))
            if (dtype := next((found for found in twins if found is not None), None)) is not None:
                self.new_types[name] = dtype
        both = {n: (self.old_types.get(ours), self.new_types.get(n)) for n, ours in self.cuts.items()}
        return {name: pair for name, pair in both.items() if str(pair[0]) != str(pair[1])}

    def _beside(self, name: str) -> Iterator[str]:
        """The values up to two nodes away, as on either side of a quantizer."""
        graph = self.cutters[1].graph
        if (node := graph.producers.get(name)) and node.op_type == "DequantizeLinear":
            yield graph.producers[node.input(0)].input(0)
        for reader in graph.consumers.get(name, ()):
            yield from (later.output(0) for later in graph.consumers.get(reader.output(0), ()))

    @cached_property
    def changes(self) -> list[Region]:
        """The regions that have run alone, in running order."""
        self._drop_unread_cuts()
        self._recut()
        for _ in range(_MERGES):
            if not (false := self._false_cuts()):
                break
            self.cuts = {theirs: ours for theirs, ours in self.cuts.items() if theirs not in false}
            self._recut()
        return [region for region in self.regions if region in self.own]

    def trial(self, region: Region) -> Trial:
        return Trial(region, self.new_types, self.feeds[1], self._ranges)

    def with_values(self, regions: Iterable[Region]) -> Iterator[tuple[Region, Trial, Feeds]]:
        """Each with the old values that it reads. That takes one run of the old model."""
        trials = {region: self.trial(region) for region in regions}
        wanted = {region: trial.inputs for region, trial in trials.items()}
        with progress.task("Running each change alone", len(wanted)) as advance, progress.listening(None):
            for region, values in self.cutters[0].values_for(self.feeds[0], wanted):
                self.note(region, values)
                yield region, trials.pop(region), values
                advance(1)

    def note(self, region: Region, values: Feeds) -> None:
        """What the old values that it reads are like."""
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        self.old_types |= {name: value.dtype for name, value in arrays.items()}
        self.sizes[region] = sum(value.nbytes for value in arrays.values())
        for name in self.halved.intersection(region.reads).difference(self.peaks):
            if self.new_types[name] == np.float16 and is_float(value := arrays.get(region.reads[name])):
                self.peaks[name] = peak(np.asarray(value))

    def _drop_unread_cuts(self) -> None:
        """Values that differ are a pair only if some region reads both. Look-alike layers get mixed up."""
        self.regions = self._maker.between(self.cuts)
        makers = {name: region for region in self.regions for name in region.gives}
        readers = Counter(name for region in self.regions for name in region.read_by_both)
        pending, outputs = [name for name in makers if not readers[name]], set(self.cutters[1].graph.outputs)
        for name in pending:
            if name in self.cuts and name not in outputs and name in self.seen and not self.seen[name].agrees:
                del self.cuts[name]
                if self.cuts.keys().isdisjoint(makers[name].gives):
                    readers.subtract(earlier := makers[name].read_by_both)
                    pending += [each for each in earlier if each in makers and not readers[each]]

    def joined(self, halves: Collection[Region]) -> Iterator[tuple[Region, set[Region]]]:
        """For two of those a few regions apart: both and what lies between as one, which has run alone."""
        makers = {name: region for region in self.regions for name in region.gives}
        for last in (region for region in self.regions if region in halves):
            paths = [[last]]
            for path in islice(paths, _LONGEST_JOIN**2):
                if path[1:] and path[-1] in halves:
                    inner = {name for region in path[1:] for name in region.gives}
                    cuts = {name: ours for name, ours in self.cuts.items() if name not in inner}
                    whole = next(r for r in self._maker.between(cuts) if r.gives == last.gives)
                    self._run_alone([whole])
                    yield whole, set(path)
                    break
                paths += [
                    [*path, makers[n]] for n in path[-1].reads if n in makers and len(path) < _LONGEST_JOIN
                ]

    def _recut(self) -> None:
        self.regions = self._maker.between(self.cuts)
        self.__dict__.pop("_regions_with", None)
        wanted = [region for region in self.regions if region.is_changed]
        if not self.comparator.has_one_runtime:
            others = [r for r in self.regions if not r.is_changed and self.growth(r) > 0]
            wanted += sorted(others, key=lambda region: -self.growth(region))[:MOST_UNCHANGED]
        self._run_alone(wanted)

    def _run_alone(self, wanted: Collection[Region]) -> None:
        for region, trial, values in self.with_values(r for r in wanted if r not in self.own):
            self.own[region] = trial.own_error(values)
        for region in wanted:
            self.own.setdefault(region, OwnError(is_last_bits=False, is_conclusive=False))

    def whole(self, output: ValuePair) -> OwnError:
        """Of all that computes that output, as one region."""
        (old, new), gives = self.cutters, {output.new[1]: output.old[1]}
        reads = {name: ours for name, ours in self.cuts.items() if name in self.feeds[1]}
        region = Region(
            old.ancestors(gives.values()),
            new.ancestors(gives),
            cutters=self.cutters,
            reads=reads,
            gives=gives,
        )
        return next((trial.own_error(values) for _, trial, values in self.with_values([region])), OwnError())

    def gives_floats(self, region: Region) -> bool:
        return any(name in self.new_types and "float" in self.new_types[name].name for name in region.gives)

    def reads_floats(self, region: Region) -> bool:
        types = (self.old_types.get(name) for name in region.reads.values())
        return any(dtype is not None and "float" in dtype.name for dtype in types)

    def error_at(self, names: Iterable[str]) -> float:
        return max((self.seen[name].unmasked for name in names if name in self.seen), default=0.0)

    def growth(self, region: Region) -> float:
        """How much larger the error is behind it than before it, when both models run whole."""
        before = self.error_at(region.reads)
        return 0.0 if before == math.inf else self.error_at(region.gives) - before

    def _false_cuts(self) -> set[str]:
        """A region that does worse on the old values than on its own reads what only looked like them.

        That is so behind a scale or a transposition that has moved. The false values may go far back.
        """
        makers = {name: region for region in self.regions for name in region.gives}
        false, true = set[str](), self._carried_to_outputs()
        for region in self.regions:
            own, seen = self.own.get(region, OwnError()), self.error_at(region.gives)
            if own.is_faulty and own.error > 2 * seen and not self.seen.keys().isdisjoint(region.gives):
                least, pending = max(1.5 * seen, 0.05 * min(own.error, 1)), list(region.reads)
                for name in pending:
                    if (
                        name in makers
                        and name not in false
                        and name not in true
                        and self.error_at([name]) > least
                    ):
                        false.add(name)
                        pending += makers[name].reads
        return false

    def _carried_to_outputs(self) -> set[str]:
        """The outputs, and the cuts whose error unchanged nodes take there: nothing undoes that error."""
        carried = set(self.cutters[1].graph.outputs)
        for region in reversed(self.regions):
            if not region.is_changed and (after := self.error_at(carried.intersection(region.gives))):
                carried.update(name for name in region.reads if self.error_at([name]) < 2 * after)
        return carried

    def split(self) -> None:
        """Cuts the worst of the large regions at the inner values that their numbers pair."""
        large = [
            r for r in self.changes if self.own[r].is_faulty and min(len(r.computing(s)) for s in (0, 1)) > 1
        ]
        large = sorted(large, key=lambda region: -self.own[region].error)
        large = [
            r for r in large if not self.flat.dequantized.isdisjoint(n.output(0) for n in r.new)
        ] or large[:_SPLITS]
        unsure: dict[str, float] = {}
        for region, trial, values in self.with_values(large):
            whole = min(self.own[region].error, 1)
            for theirs, ours, dtype, error in inner_cuts(trial, values):
                self.cuts[theirs], self.new_types[theirs] = ours, dtype
                if error > 0.1 * whole and theirs not in self.flat.dequantized:
                    unsure[theirs] = whole
        if not large:
            return
        self._recut()
        # A cut behind the fault is true if the old value there leaves no error.
        for region in self.regions:
            for name in region.reads:
                if self.own.get(region, OwnError()).error > 0.3 * unsure.get(name, math.inf):
                    self.cuts.pop(name, None)
        del self.changes

    def reached(self, *, if_differing: bool) -> dict[str, frozenset[str]]:
        """For each new value, the new outputs that its numbers can reach.

        With `if_differing`, no path leads through a value that is identical in both models.
        """
        graph, none = self.cutters[1].graph, frozenset[str]()
        reach: dict[str, frozenset[str]] = {name: frozenset([name]) for name in graph.outputs}
        for node in reversed(graph.nodes):
            passed = none
            for name in node.outputs:
                if not (if_differing and name in self.seen and not self.seen[name].max_abs):
                    passed = passed | reach.get(name, none) if passed else reach.get(name, none)
            for name in node.reads if if_differing or node.op_type not in traits.READS_ONLY_SHAPE else ():
                known = reach.get(name, none)
                reach[name] = known if passed <= known else known | passed if known else passed
        return defaultdict(frozenset, reach)

    def causes(self, *, if_differing: bool = True) -> Mapping[str, list[Region]]:
        """The changes before each new output."""
        changes, reach, causes = self.changes, self.reached(if_differing=if_differing), defaultdict(list)
        for region in changes:
            gives = [
                n for n in region.gives if not if_differing or n not in self.seen or self.seen[n].max_abs
            ]
            for output in {output for name in gives for output in reach[name]}:
                causes[output].append(region)
        return causes

    def divergences(self, output: ValuePair) -> list[Region]:
        """The regions before that output whose results disagree although all that they read agrees."""
        reach, agreed = self.reached(if_differing=True), defaultdict[str, bool](lambda: True)
        found = []
        for region in self.regions:
            before = all(agreed[name] for name in region.reads)
            for name in region.gives:
                agreed[name] = self.seen[name].agrees if name in self.seen else before
            if before and any(not agreed[name] and output.new[1] in reach[name] for name in region.gives):
                found.append(region)
        return found

    def differing_on_other_values(self) -> list[tuple[Region, str, Closeness | None]]:
        """The changes that agree on this sample and differ on wide-ranging values, with words for those.

        One whose limit no value has reached comes with words for that, and without a measure.
        """
        found = list(self._on_other_values())
        large = [r for r, _, closeness in found if closeness and min(len(r.computing(s)) for s in (0, 1)) > 1]
        count = len(self.cuts)
        for _, trial, values in self.with_values(large):
            for cut in (cut for cut in inner_cuts(trial, values) if cut.error < _SAME_VALUES):
                self.cuts[cut.new], self.new_types[cut.new] = cut.old, cut.new_type
        if len(self.cuts) == count:
            return found
        del self.changes
        finer = [each for each in self._on_other_values() if each[2]]
        named = {node for region, *_ in finer for node in region.computing(0)}
        return finer + [
            each for each in found if named.isdisjoint(each[0].computing(0)) and each not in finer
        ]

    def _on_other_values(self) -> Iterator[tuple[Region, str, Closeness | None]]:
        reach = self.reached(if_differing=False)
        steering = self.cutters[1].ancestors(self.flat.steering)
        live = {name for node in steering for name in node.outputs} | {n for n in reach if reach[n]}
        alike: dict[Hashable, list[Region]] = defaultdict(list)
        for region in self.changes:
            if region.is_changed and not self.own[region].is_faulty and not live.isdisjoint(region.gives):
                alike[self._pattern(region)].append(region)
        firsts = {group[0]: group for group in alike.values()}
        for region, trial, values in self.with_values(firsts):
            if found := trial.wide_difference(values, self.comparator.options):
                yield from ((each, *found) for each in firsts[region])
            elif limit := unreached_limit(region, values):
                yield from ((each, limit, None) for each in firsts[region])

    def _pattern(self, region: Region) -> Hashable:
        """Equal for changes that differ only in names. Weights make each one a case of its own."""

        def describe(scope: Scope, name: str) -> Hashable:
            if (value := scope.small_constant(name)) is not None and value.dtype != object:
                return value.dtype, value.shape, value.tobytes()
            if scope.constant_tensor(name) is not None:
                return name
            return (node := scope.producers.get(name)) and node.op_type

        return likeness(region.old, describe), likeness(region.new, describe)

    def counterparts(self, nodes: Iterable[Node]) -> list[Node]:
        """The old nodes that those new ones stand for, as far as their regions tell."""
        found: list[Node] = []
        for node in nodes:
            for region in self._regions_with.get(node, ()):
                old = region.computing(0)
                twins = [n for n in old if (n.op_type, n.outputs) == (node.op_type, node.outputs)]
                found += twins or [n for n in old if n.op_type == node.op_type] or old
        return list(dict.fromkeys(found))

    @cached_property
    def _regions_with(self) -> dict[Node, list[Region]]:
        found = defaultdict(list)
        for region in self.regions:
            for node in region.computing(1):
                found[node].append(region)
        return found

    def in_files(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes of the files that those stand for."""
        return list(filter(None, (self.flat.origins.get(node, node) for node in nodes)))


def _is_halved(old: np.dtype[Any] | None, new: np.dtype[Any] | None) -> bool:
    return old is not None and new is not None and "float16" in new.name and old.itemsize > 2
