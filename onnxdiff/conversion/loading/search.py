"""The forms and the opsets in which the newest onnxruntime loads a converted model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnxdiff.conversion.edit import Context
from onnxdiff.conversion.engine.converter import Rewritten, rewrite
from onnxdiff.conversion.engine.matches import Finder, Match
from onnxdiff.conversion.loading.equal_forms import WORKAROUNDS, avoiding
from onnxdiff.conversion.loading.reporting import Obstacles, first_obstacle
from onnxdiff.conversion.loading.result_types import with_types_of
from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.targets.without import excluded_types
from onnxdiff.model import Model, Scope
from onnxdiff.model.calls import call_of
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.opsets.schemas import schema_at
from onnxdiff.options import ConvertOptions
from onnxdiff.runtime.kernel_tables import Cause, Fault, Obstacle, model_obstacles, node_obstacle, releases
from onnxdiff.util.gc import gc_enabled

_MOST_ROUNDS = 4
# Runtimes make integer kernels of these. Written out, a quantized model would no longer be one.
_NEVER_DECOMPOSED = frozenset(("DequantizeLinear", "QuantizeLinear"))


@dataclass(frozen=True)
class Trial:
    rewritten: Rewritten
    obstacles: Obstacles = field(default_factory=dict)
    """Empty if it was refused."""
    avoided: Sequence[Obstacle] = ()
    """What the plain form would have met on the newest release."""
    avoidable: Sequence[Obstacle] = ()
    """Those of its obstacles that might have an equal form, if it were not for the others."""

    @property
    def on_newest(self) -> list[Obstacle]:
        return _without_plug_ins(self.obstacles.get(releases()[-1], ()))

    @property
    def unavoidable(self) -> list[Obstacle]:
        return [each for each in self.on_newest if each not in self.avoidable]

    @property
    def obstacle(self) -> Obstacle | None:
        return first_obstacle(self.unavoidable) or first_obstacle(self.on_newest)

    @property
    def loads(self) -> bool:
        return not (self.rewritten.blockers or self.obstacle)


class Search:
    """Nothing is checked or executed. A domain that onnxruntime does not know is taken to have a plug-in."""

    def __init__(self, source: Model, how: ConvertOptions, may_assume: bool = True) -> None:
        self._source, self._how, self._may_assume = source, how, may_assume
        self._newest = releases()[-1]

    @cached_property
    def _of_source(self) -> list[Obstacle]:
        return _without_plug_ins(model_obstacles(self._source, [self._newest])[self._newest])

    @property
    def source_loads(self) -> bool:
        return first_obstacle(self._of_source) is None

    def plain(self, target: Target, find: Finder | None) -> Trial:
        source, inline = self._source, self._how.inline_functions
        made = rewrite(source, target, inline_functions=inline, find=find, may_assume=self._may_assume)
        if made.blockers:
            return Trial(made)
        # Only where a type is left out may a value keep its name and not its type.
        with nullcontext() if excluded_types(target) else with_types_of(source, made.model):
            return Trial(made, model_obstacles(made.model))

    def loadable(self, target: Target, find: Finder | None) -> Trial:
        """In an equal form, if only that loads. A source that does not load is meant for another runtime."""
        first = trial = self.plain(target, find)
        avoided = self._brought_on(first)
        if not avoided or not self.source_loads:
            return first
        avoidable = list(filter(_may_have_form, avoided))
        if first_obstacle([each for each in avoided if each not in avoidable]):
            return replace(first, avoidable=avoidable)
        cast, decomposed, faults = set[str](), set[str](), dict[Fault, None]()
        for _ in range(_MOST_ROUNDS):
            before = len(cast), len(decomposed), len(faults)
            for obstacle in filter(_may_have_form, self._brought_on(trial)):
                if obstacle.fault:
                    faults[obstacle.fault] = None
                else:
                    (cast if obstacle.cause is Cause.TYPES else decomposed).add(obstacle.nodes[0].op_type)
            # What no Cast can help is decomposed.
            decomposed |= (_blocked(trial) & cast) - _NEVER_DECOMPOSED
            if before == (len(cast), len(decomposed), len(faults)):
                break
            workarounds = _Workarounds(faults, find)
            trial = self.plain(avoiding(target, self._newest, cast, decomposed), workarounds.find)
            if trial.loads and not self._brought_on(trial):
                workarounds.describe(trial.rewritten)
                return replace(trial, avoided=avoided)
        left = _blocked(trial) | {node.op_type for each in trial.on_newest for node in each.nodes[:1]}
        return replace(first, avoidable=[each for each in avoidable if each.nodes[0].op_type not in left])

    def _brought_on(self, trial: Trial) -> list[Obstacle]:
        return [
            each
            for each in trial.on_newest
            if each.stops_loading or each.message not in (old.message for old in self._of_source)
        ]

    @gc_enabled(True)
    def nearest(self, target: Target, failed: Trial) -> dict[str, int]:
        """In the domain of what stops it. The older opset wins a tie."""
        assert failed.obstacle
        nodes = failed.obstacle.nodes
        domain = nodes[0].domain if nodes else plain_domain(failed.obstacle.subject)
        if (own := target.opsets.get(domain)) is None:
            return {}
        opsets = sorted(
            {*range(1, self._newest.opsets[domain] + 1)} - {own}, key=lambda opset: (abs(opset - own), opset)
        )
        loading = (each for each, trial in self._trials(target, domain, opsets, failed) if trial.loads)
        return next(({domain: each.opsets[domain]} for each in loading), {})

    @gc_enabled(True)
    def latest(self, target: Target) -> Target:
        """The target with numbers for its `latest` domains, which start at the newest release's own."""
        name, reasons = f"onnxruntime {self._newest.name}", []
        if self._source.proto.ir_version > self._newest.ir_version:
            target = replace(target, lowers_ir_version=True)
        for domain in sorted(target.latest):
            top, label = target.opsets[domain], domain or "opset"
            tried: list[tuple[Target, Trial]] = []
            for each in self._trials(target, domain, range(top, 0, -1)):
                tried.append(each)
                if each[1].loads:
                    break
            target, trial = tried[-1]
            if not trial.loads:
                target = next((each for each, trial in tried if not trial.rewritten.blockers), tried[0][0])
                reasons.append(f"{name} loads it at no opset")
            elif len(tried) == 1:
                reasons.append(f"{label} {top} is the newest that {name} and the installed onnx take")
            elif obstacle := self._just_past(target.opsets[domain], domain, tried[:-1]):
                reasons.append(f"past {label} {target.opsets[domain]}, {name} {obstacle.message}")
            else:
                blocker = tried[-2][1].rewritten.blockers[0]
                reasons.append(
                    f"past {label} {target.opsets[domain]}, {blocker.node.op_type}: {blocker.text}"
                )
        return replace(target, latest=frozenset(), reason="; ".join(reasons))

    def _just_past(self, opset: int, domain: str, failed: list[tuple[Target, Trial]]) -> Obstacle | None:
        """What stops the next opset. None if the conversion to it is refused."""
        if failed[-1][0].opsets[domain] == opset + 1:
            return failed[-1][1].obstacle
        met = (each for _, trial in failed for each in trial.unavoidable)
        return next(each for each in met if self._persists(each, domain, opset + 1))

    def _trials(
        self, target: Target, domain: str, opsets: Iterable[int], failed: Trial | None = None
    ) -> Iterator[tuple[Target, Trial]]:
        """It leaves out the opsets at which something that it has met would be the same."""
        met = failed.unavoidable if failed else []
        for opset in opsets:
            if not any(self._persists(obstacle, domain, opset) for obstacle in met):
                moved = replace(target, opsets={**target.opsets, domain: opset})
                trial = self.loadable(moved, self._fusions())
                met += trial.unavoidable
                yield moved, trial

    def _persists(self, obstacle: Obstacle, domain: str, opset: int) -> bool:
        if not obstacle.stops_loading:
            return False
        if obstacle.cause is Cause.IR_VERSION:
            return opset >= self._source.opsets.get(domain, 0)
        if not obstacle.nodes:
            return obstacle.cause is Cause.ELEMENT_TYPE or plain_domain(obstacle.subject) != domain
        if (node := obstacle.nodes[0]).domain != domain:
            return True
        if node.schema is not schema_at(domain, node.op_type, opset):
            return False
        if obstacle.fault:
            return opset in obstacle.fault.opsets
        return node_obstacle(call_of(node)._replace(opset=opset), self._newest) is not None

    def _fusions(self) -> Finder | None:
        if not self._how.fuse:
            return None
        from onnxdiff.conversion.fusions.fuser import Fuser

        return Fuser().find


class _Workarounds:
    """For the nodes of the source that have these faults, and that no fusion takes."""

    def __init__(self, faults: Iterable[Fault], fusions: Finder | None) -> None:
        self._faults, self._fusions = faults, fusions
        self._does: dict[tuple[Scope, str], str] = {}

    def find(self, scope: Scope, context: Context) -> Iterator[Match]:
        fused = list(self._fusions(scope, context)) if self._fusions else []
        yield from fused
        taken = {node for match in fused for node in match.nodes}
        for fault in self._faults:
            workaround = WORKAROUNDS[fault.name]
            faulty = (
                n for n in scope.nodes if not n.domain and n.op_type in fault.op_types and fault.matches(n)
            )
            for match in (match for node in faulty for match in workaround.matches(node)):
                if (last := match.nodes[-1]) not in taken:
                    taken.add(last)
                    self._does[scope, last.output(0)] = workaround.does
                    yield match

    def describe(self, rewritten: Rewritten) -> None:
        """They are no fusions."""
        for index, each in enumerate(rewritten.rewrites):
            if each.fused_into and (does := self._does.get((each.node.scope, each.node.output(0)))):
                rewritten.rewrites[index] = replace(each, fused_into="", descriptions=(does,))


def _may_have_form(obstacle: Obstacle) -> bool:
    if obstacle.fault:
        return obstacle.fault.name in WORKAROUNDS
    is_decomposable = obstacle.cause is Cause.OPERATOR and obstacle.nodes[0].op_type not in _NEVER_DECOMPOSED
    return is_decomposable or obstacle.cause is Cause.TYPES


def _blocked(trial: Trial) -> set[str]:
    return {blocker.node.op_type for blocker in trial.rewritten.blockers}


def _without_plug_ins(obstacles: Iterable[Obstacle]) -> list[Obstacle]:
    return [each for each in obstacles if each.cause is not Cause.UNKNOWN_DOMAIN]
