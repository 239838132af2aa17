"""Running a model, or the part of it that leads to one node, on the runtime that it is meant for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from onnx import helper

from onnxdiff.comparator.tolerance import Closeness, combine
from onnxdiff.conversion.deployment.agreement import Agreement
from onnxdiff.conversion.deployment.samples import Reference, Sample
from onnxdiff.conversion.targets.restamping import restamped_if_equal
from onnxdiff.errors import RunError
from onnxdiff.model import Model, save
from onnxdiff.model.io import text
from onnxdiff.opsets.domains import CONTRIB_DOMAIN
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Runtime, RuntimeFailure, Session, Stage, open_session
from onnxdiff.util.gc import collect_between_jobs

_VERBS = {
    Stage.LOAD: "cannot load it",
    Stage.RUN: "cannot run it",
    Stage.CRASH: "crashes on it",
    Stage.HANG: "hangs on it",
    None: "gives wrong results",
}
_MOST_HANGS = 6
_TINY = 1e-30  # onnxruntime aborts on a deviation of 0.


class Failure(NamedTuple):
    stage: Stage | None
    """None for wrong results."""
    cause: str
    sample: Sample

    def __str__(self) -> str:
        on = f" on {self.sample.words}" * (self.sample.has_other_sizes or self.stage is None)
        return f"{_VERBS[self.stage]}{on}: {self.cause.rstrip('. ')}"


class Unverifiable(Exception):
    """The message says why nothing can be told of the model's results."""


class Trials:
    def __init__(self, source: Model, runtime: Runtime, options: RunOptions) -> None:
        self.runtime, self.options = runtime, options
        # That domain has one version, but exporters stamp it with that of ai.onnx.
        source = restamped_if_equal(source, {CONTRIB_DOMAIN: 1})
        self._reference_options = replace(options, device="cpu")
        self.reference = Reference(without_randomness(source), self._reference_options)
        self.agreement = Agreement(source, options)
        self.count = 0
        self.closeness = Closeness(True, False)
        self.samples: list[str] = []
        self.note = ""
        """These three are of the last whole model that passed."""
        self._hangs = 0

    @property
    def is_spent(self) -> bool:
        """Each hang costs the whole time limit."""
        return self._hangs >= _MOST_HANGS

    def whole(self, model: Model, path: Path | None = None) -> Failure | None:
        """The runtime reads the file that saving the model writes, or the one at `path`."""
        with TemporaryDirectory(prefix="onnxdiff-") as folder:
            if path is None or text.format_of(path):
                path = save(model, Path(folder, "model.onnx"))[0]
            session = self.runtime.open_file(path, self.options)
            try:
                first = self.reference.first
                if (fixed := without_randomness(model)) is not model:
                    if failure := self._run(session, [first], compares=False):
                        return failure
                    session = self.runtime(fixed, self.options)
                self.agreement.padded_outputs.clear()
                return self._run(session, self._every_sample(first))
            except RunError as error:
                raise Unverifiable(str(error)) from None

    def part(self, model: Model, sample: Sample, expected: Model | None = None) -> Failure | None:
        """Its results count only if there is a model that gives the `expected` ones."""
        if expected:
            try:
                session = open_session(
                    without_randomness(expected), self._reference_options, limited=not sample.is_given
                )
                sample = sample._replace(expected=session.run(sample.feeds))
            except RunError:
                expected = None
        session = self.runtime(without_randomness(model), self.options)
        return self._run(session, [sample] * (2 if expected else 1), compares=expected is not None)

    def _every_sample(self, first: Sample) -> Iterable[Sample]:
        # Some faults show only from a session's second run on.
        yield from (first, first._replace(words=f"a second run on {first.words}"))
        yield from chain(self.reference.generated, self.reference.later())

    def _run(self, session: Session, samples: Iterable[Sample], *, compares: bool = True) -> Failure | None:
        self.count += 1
        collect_between_jobs()
        measured, words = list[Closeness](), list[str]()
        for sample in samples:
            try:
                actual = session.run(sample.feeds)
            except RuntimeFailure as failure:
                self._hangs += failure.stage is Stage.HANG
                return Failure(failure.stage, failure.cause, sample)
            for name, expected in sample.expected.items() if compares else ():
                found = self.agreement.of(name, expected, actual[name], sample.feeds)
                if not found.agrees:
                    return Failure(None, f"{name} differs, {found.describe()}", sample)
                measured = [combine([*measured, found])]
            words.append(sample.words)
        self.closeness, self.samples, self.note = combine(measured), words, session.note
        return None


def without_randomness(model: Model) -> Model:
    """No two runtimes draw the same numbers, so each distribution is narrowed to a point."""
    if not any(_pinned(node.op_type, node.domain) for node in model.walk()):
        return model
    copy = Model(deepcopy(model.proto), model.weights)
    for node in copy.walk():
        if names := _pinned(node.op_type, node.domain):
            middle = sum(float(node.attribute(name)) for name in names) / 2 if len(names) > 1 else _TINY
            others = [attribute for attribute in node.proto.attribute if attribute.name not in names]
            del node.proto.attribute[:]
            node.proto.attribute.extend([*others, *(helper.make_attribute(name, middle) for name in names)])
    return Model(copy.proto, model.weights)


def _pinned(op_type: str, domain: str) -> Sequence[str]:
    attributes = {"RandomNormal": ["scale"], "RandomUniform": ["low", "high"]}
    return () if domain else attributes.get(op_type.removesuffix("Like"), ())
