"""Finding the changes that make a model work on a runtime: try it, find the node, try its other forms."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onnxdiff.conversion.deployment.location import Location, first_failing
from onnxdiff.conversion.deployment.remedies import FOR_ANY_MODEL, Cost, Kind, Remedy, for_node, is_constant
from onnxdiff.conversion.deployment.trials import Failure, Trials
from onnxdiff.conversion.deployment.versions import version_remedies
from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Model, Node
from onnxdiff.model.dependencies import leading_to
from onnxdiff.opsets.types import type_string

MOST_TRIALS = 1500
_MOST_DEPTH = 3
"""A node's other form may have nodes that need another form in turn."""
_NEIGHBOURS = 8
_Test = Callable[[Model], Failure | None]


class Step(NamedTuple):
    subject: str
    where: str
    failure: Failure
    remedy: Remedy | None = None
    """None where there is none."""
    refusal: str = ""
    """Why the remedy that would do cannot be applied."""


class Plan(NamedTuple):
    steps: list[Step]
    model: Model
    obstacle: Step | None = None


class Search:
    def __init__(self, trials: Trials, within: Target) -> None:
        """`within` has what else the user asked for."""
        self._trials, self._within = trials, within
        self.ruled_out: dict[str, str] = {}
        """Remedies that are not to be tried, by what they do, each with the reason."""

    def plan(self, source: Model, failure: Failure) -> Plan:
        """For a model that fails so."""
        plan, sound = self._for_versions(source), dict[object, set[str]]()
        if plan.obstacle:
            return plan
        steps, model = plan.steps, plan.model
        while found := (self._trials.whole(model) if steps else failure):
            known = sound.setdefault((found.sample.words, id(found.sample.feeds), found.stage is None), set())
            more = self._next_steps(model, found, known)
            if more.obstacle:
                return Plan(steps, model, more.obstacle)
            steps, model = steps + more.steps, more.model
        return self._without_needless(source, Plan(steps, model))

    def cause(self, model: Model, failure: Failure) -> Step:
        """The first thing that stops a model that fails so. No remedy is tried."""
        for subject, rejection, _ in version_remedies(model, self._trials):
            return Step(subject, "", rejection)
        location = self._located(model, failure, set())
        return _step(location) if location else Step("the model", "", failure)

    def _for_versions(self, model: Model) -> Plan:
        steps: list[Step] = []
        for subject, failure, remedy in list(version_remedies(model, self._trials)):
            step = Step(subject, "", failure, remedy)
            result = self._apply(remedy, model)
            if isinstance(result, Model):
                steps, model = [*steps, step], result
            elif remedy.target.opsets:
                return Plan(steps, model, step._replace(remedy=None, refusal=result))
        return Plan(steps, model)

    def _test(self, failure: Failure, part: Model) -> Failure | None:
        return self._trials.part(part, failure.sample, compares=failure.stage is None)

    def _located(self, model: Model, failure: Failure, sound: set[str]) -> Location | None:
        location = None if self._is_spent else first_failing(model, partial(self._test, failure), sound)
        if not location and (node := model.graph.producers.get(failure.output)):
            # An output may be wrong only in the company of the others.
            return Location(node, model, failure) if self._test(failure, model) else None
        return location

    def _next_steps(self, model: Model, failure: Failure, sound: set[str]) -> Plan:
        if not (location := self._located(model, failure, sound)):
            return self._for_the_whole(model, failure)
        steps = self._repair(location, partial(self._test, failure), sound, 0)
        result = _applied(steps, model) if steps else ""
        if isinstance(result, str):
            whole = self._for_the_whole(model, failure)
            obstacle = _step(location)._replace(refusal=result if steps else "")
            return whole._replace(obstacle=whole.obstacle and obstacle)
        return Plan(steps or [], result)

    def _for_the_whole(self, model: Model, failure: Failure) -> Plan:
        """What fails in no part may be in how the file is stored."""
        for remedy in () if self._is_spent else FOR_ANY_MODEL:
            if isinstance(result := self._apply(remedy, model), Model):
                found = self._trials.whole(result)
                if not found or (failure.stage and not found.stage):
                    return Plan([Step("the model", "", failure, remedy)], result)
        return Plan([], model, Step("the model", "", failure))

    def _repair(self, location: Location, test: _Test, sound: set[str], depth: int) -> list[Step] | None:
        """The steps after which the part works."""
        step, unfinished = _step(location), []
        for remedy, is_own in self._remedies(location):
            if self._is_spent:
                return None
            if isinstance(result := self._apply(remedy, location.part), Model):
                if not test(result):
                    return [step._replace(remedy=remedy)]
                if is_own and not remedy.target.opsets and depth < _MOST_DEPTH:
                    unfinished.append((remedy, result))
        for remedy, part in unfinished:
            steps, known = [step._replace(remedy=remedy)], set(sound)
            while (inner := first_failing(part, test, known)) and Kind.of(inner.node) != Kind.of(
                location.node
            ):
                more = self._repair(inner, test, known, depth + 1)
                if not more or isinstance(result := _applied(more, part), str):
                    break
                steps, part = steps + more, result
                if not test(part):
                    return steps
        return None

    def _remedies(self, location: Location) -> list[tuple[Remedy, bool]]:
        """Each with whether it gives the node, or the constants that it reads, another form.

        An optimizer's fault shows at the last node of a pattern, and another form of any may end it.
        """
        node, part = location.node, location.part
        inner = [each for scope in node.subgraphs.values() for each in scope.walk()]
        before = _before(node)
        own = {Kind.of(each): each for each in (node, _named(location), *inner, *filter(is_constant, before))}
        found = [
            (replace(r, cost=max(r.cost, Cost.MODEL)) if r.target.opsets and each is not node else r, True)
            for each in own.values()
            for r in for_node(each, part)
        ]
        found += [(remedy, True) for remedy in FOR_ANY_MODEL]
        for each in {kind: each for each in before if (kind := Kind.of(each)) not in own}.values():
            remedies = for_node(each, part)
            found += [(replace(r, cost=max(r.cost, Cost.NEIGHBOURS)), False) for r in remedies]
        distinct: dict[object, tuple[Remedy, bool]] = {}
        for remedy, is_own in sorted(found, key=lambda entry: entry[0].cost):
            distinct.setdefault(remedy.does if remedy.target.opsets else id(remedy), (remedy, is_own))
        return list(distinct.values())

    def _without_needless(self, source: Model, plan: Plan) -> Plan:
        """A later step may have made an earlier one needless."""
        for step in plan.steps[:-1]:
            rest = [each for each in plan.steps if each is not step]
            if not self._is_spent and step.where:
                model = _applied(rest, source, may_skip=True)
                if isinstance(model, Model) and not self._trials.whole(model):
                    plan = Plan(rest, model)
        return plan

    def _apply(self, remedy: Remedy, model: Model) -> Model | str:
        if remedy.does in self.ruled_out:
            return self.ruled_out[remedy.does]
        if not self._within.opsets.keys().isdisjoint(remedy.target.opsets):
            return f"it takes {remedy.target}, which is not what --to asks for"
        result = remedy.apply(model)
        if isinstance(result, Model) and not _is_within(result, self._within):
            return "it takes what --without leaves out"
        return result

    @property
    def _is_spent(self) -> bool:
        return self._trials.count >= MOST_TRIALS or self._trials.is_spent


def _is_within(model: Model, target: Target) -> bool:
    target = replace(target, opsets=model.opsets)
    return all(
        target.has_operator(node) and not (node.schema and target.restricts(node) and target.violations(node))
        for node in model.walk()
    )


def _step(location: Location) -> Step:
    node = _named(location)
    types = (
        type_string(node.scope.type(name)).removeprefix("tensor(").removesuffix(")")
        for name in node.inputs
        if name
    )
    return Step(f"{node.op_type}({', '.join(each or '?' for each in types)})", node.where, location.failure)


def _named(location: Location) -> Node:
    """A node may fail only once a later one reads it, as a constant does. The runtime's error may tell."""
    words, last = set(re.findall(r"[\w/.-]+", location.failure.cause)), location.node
    nodes = [last, *filter(is_constant, _before(last))]
    # A name that is a plain word or a number may be in the error by chance.
    earlier = (n for n in leading_to(last.scope.nodes, last.outputs) if not n.proto.name.isalnum())
    by_name = (node for node in (*nodes, *earlier) if node.proto.name in words)
    return next(by_name, None) or next((node for node in nodes if node.op_type in words), location.node)


def _before(node: Node) -> list[Node]:
    """The nearest first."""
    found = [node]
    for each in found:
        producers = (each.scope.producers.get(name) for name in each.inputs)
        found += [new for new in producers if new and new not in found and new.op_type != "Constant"]
        if len(found) > _NEIGHBOURS:
            break
    return found[1 : _NEIGHBOURS + 1]


def _applied(steps: Sequence[Step], model: Model, *, may_skip: bool = False) -> Model | str:
    for step in steps:
        assert step.remedy
        if isinstance(result := step.remedy.apply(model), Model):
            model = result
        elif not may_skip:
            return result
    return model
