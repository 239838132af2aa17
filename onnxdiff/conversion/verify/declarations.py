"""Checking what a model declares, and what rewrites assume from that, against the values that it computes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.dependencies import leading_to
from onnxdiff.model.edit.extraction import excerpt
from onnxdiff.model.edit.rewrite import Assumption, Rewrite
from onnxdiff.model.inference.declarations import Contradiction, contradicts, declarations
from onnxdiff.opsets.types import shape_of
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session, runtime_named


@dataclass(slots=True)
class Observations:
    """What one or more runs showed."""

    types: dict[tuple[Scope, str], set[tuple[np.dtype[Any], tuple[int, ...]]]] = field(
        default_factory=lambda: defaultdict(set)
    )
    truths: dict[Assumption, bool] = field(default_factory=dict)

    def add(self, other: Observations) -> None:
        for key, seen in other.types.items():
            self.types[key] |= seen
        for assumption, is_true in other.truths.items():
            self.truths[assumption] = is_true and self.truths.get(assumption, True)

    def contradictions(self) -> list[Contradiction]:
        found = []
        for scope in dict.fromkeys(scope for scope, _ in self.types):
            for value in declarations(scope):
                seen = self.types.get((scope, value.name), ())
                types = [
                    helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(d), s) for d, s in seen
                ]
                if any(contradicts(value.type, known) for known in types):
                    found.append(Contradiction(scope, value, _common(types)))
        return found


class Recorder:
    def __init__(self, rewrites: Sequence[Rewrite] = ()) -> None:
        self.run = Observations()
        self._nodes = {rewrite.node: rewrite.assumptions for rewrite in rewrites}
        self._declared = cache(lambda scope: {value.name for value in declarations(scope)})

    def observe(self, node: Node, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        for name, value in zip(node.outputs, outputs, strict=False):
            self.see(node.scope, name, value)
        if assumptions := self._nodes.get(node):
            computed = dict(zip(node.outputs, outputs, strict=False))
            for assumption in assumptions:
                name = assumption.name
                self.judge(assumption, computed[name] if name in computed else inputs[name])

    def see(self, scope: Scope, name: str, value: Any) -> None:
        if name in self._declared(scope) and isinstance(value, np.ndarray):
            self.run.types[scope, name].add((value.dtype, value.shape))

    def judge(self, assumption: Assumption, value: Any) -> None:
        self.run.truths[assumption] = assumption.is_true_of(value) and self.run.truths.get(assumption, True)

    def finish(self) -> Observations:
        finished, self.run = self.run, Observations()
        return finished


@dataclass(frozen=True, slots=True)
class Confirmation:
    runs: int = 0
    is_refuted: bool = False
    stale: Sequence[Contradiction] = ()
    """The declarations that misled a rewrite, and any others that the same runs contradict."""
    doubts: Mapping[Assumption, str] = field(default_factory=dict)
    """Why those could be neither confirmed nor refuted."""


def confirm(source: Model, rewrites: Sequence[Rewrite], options: RunOptions) -> Confirmation:
    """Run the source on several sizes, 1 among them, and see whether the rewrites' assumptions are true."""
    if not (assuming := [rewrite for rewrite in rewrites if rewrite.assumptions]):
        return Confirmation()
    samples, runs = Samples([source], options), _Runs(source, assuming, options)
    # Sizes that the model rejects show nothing, so a part of it runs alone only if the whole never does.
    counted = runs.on(samples, source.graph.nodes) or runs.on(samples, _ancestors(source.graph, assuming))
    seen, sizes = Observations(), defaultdict(set)
    for feeds, observed in counted:
        seen.add(observed)
        for assumption in observed.truths:
            sizes[assumption].add(
                tuple(np.shape(value) for value in feeds.values() if hasattr(value, "shape"))
            )
    if not all(seen.truths.values()):
        return Confirmation(len(counted), True, () if samples.guesses_ranks else seen.contradictions())
    doubts = {}
    for assumption in (assumption for rewrite in assuming for assumption in rewrite.assumptions):
        if not sizes[assumption]:
            doubts[assumption] = f"no run reached it{runs.obstacle and f': {runs.obstacle}'}"
        elif len(sizes[assumption]) == 1 and samples.has_open_sizes:
            doubts[assumption] = "it was reached at only one size of the inputs"
    return Confirmation(len(counted), doubts=doubts)


class _Runs:
    def __init__(self, source: Model, assuming: Sequence[Rewrite], options: RunOptions) -> None:
        self.obstacle = ""
        self._source, self._options, self._recorder = source, options, Recorder(assuming)
        # A runtime that shows no nodes still gives the values of the main graph.
        self._traced: dict[str, list[Assumption]] = {}
        if not runtime_named(options.runtime).observes_nodes:
            self._traced = {value.name: [] for value in declarations(source.graph)}
            for rewrite in assuming:
                for assumption in rewrite.assumptions:
                    if rewrite.node.scope.home(assumption.name) is source.graph:
                        self._traced.setdefault(assumption.name, []).append(assumption)

    def on(self, samples: Samples, nodes: Sequence[Node]) -> list[tuple[Feeds, Observations]]:
        """What those nodes of the main graph show, on each sample that they run on."""
        source, recorder, kept = self._source, self._recorder, set(nodes)
        inputs = {value.name: value.type for value in source.proto.graph.input}
        inputs = {name: inputs[name] for name in (*samples.given, *samples.generated)}
        part = excerpt(nodes, inputs, filter(None, nodes[-1].outputs), source)
        theirs = (node for node in source.graph.executed() if _outermost(node) in kept)
        originals = dict(zip(part.graph.executed(), theirs, strict=True))

        def run(feeds: Feeds) -> tuple[Feeds, Observations]:
            recorder.finish()
            traced = session.trace(
                feeds, lambda n, *seen: recorder.observe(originals[n], *seen), names=self._traced
            )
            for name, value in chain(traced, feeds.items()):
                recorder.see(source.graph, name, value)
                for assumption in self._traced.get(name, ()):
                    recorder.judge(assumption, value)
            return feeds, recorder.finish()

        try:
            session = open_session(part, self._options, limited=True)
            runs = [samples.first_that_runs(run)]
        except RunError as error:
            self.obstacle = str(error)
            return []
        for feeds in samples.variations(runs[0][0]):
            with suppress(RunError):
                runs.append(run(feeds))
        return runs


def _outermost(node: Node) -> Node:
    return [node, *node.owners()][-1]


def _ancestors(graph: Scope, assuming: Sequence[Rewrite]) -> list[Node]:
    """The nodes that hold those rewrites, and all that feed them."""
    outputs = (name for rewrite in assuming for name in _outermost(rewrite.node).outputs)
    return leading_to(graph.nodes, outputs) or graph.nodes


def _common(types: Sequence[TypeProto]) -> TypeProto:
    shapes = [shape_of(known) or () for known in types]
    sizes = [column[0] if len(set(column)) == 1 else None for column in zip(*shapes, strict=False)]
    has_one_rank = len(set(map(len, shapes))) == 1
    return helper.make_tensor_type_proto(types[0].tensor_type.elem_type, sizes if has_one_rank else None)
