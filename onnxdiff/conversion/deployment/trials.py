"""Running a model, or the part of it that leads to one node, on the runtime that it is meant for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from onnx import helper

from onnxdiff.comparator.conditioning import Run
from onnxdiff.comparator.tolerance import Closeness, combine
from onnxdiff.conversion.deployment.agreement import Agreement
from onnxdiff.conversion.deployment.samples import Reference, Sample, is_finite
from onnxdiff.conversion.deployment.stand_ins import ifs_on_values, with_other_branches, without_randomness
from onnxdiff.conversion.targets.restamping import restamped_if_equal
from onnxdiff.errors import InputError, RunError
from onnxdiff.model import Model, save
from onnxdiff.model.io import text
from onnxdiff.opsets.domains import CONTRIB_DOMAIN
from onnxdiff.opsets.types import shape_of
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
_MOST_IFS = 8


class Failure(NamedTuple):
    stage: Stage | None
    """None for wrong results."""
    cause: str
    sample: Sample
    output: str = ""
    """The one that is wrong."""

    def __str__(self) -> str:
        on = f" {'with' if self.stage in (Stage.CRASH, Stage.HANG) else 'on'} {self.sample.words}"
        on *= self.sample.has_other_sizes or self.stage is None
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
    def title(self) -> str:
        return self.runtime.title.replace("-optimized", "")

    @property
    def is_spent(self) -> bool:
        """Each hang costs the whole time limit."""
        return self._hangs >= _MOST_HANGS

    def whole(self, model: Model, path: Path | None = None) -> Failure | None:
        """The runtime reads the file that saving the model writes, or the one at `path`."""
        if failure := self._as_stored(model, path):
            return failure
        passed = self.closeness, self.samples, self.note
        failures = (self.part(model, each, compares=True) for each in self._detours(model))
        # A branch need not run on values that it was not meant for.
        failure = next((each for each in failures if each and not each.stage), None)
        self.closeness, self.samples, self.note = passed
        return failure

    def _detours(self, model: Model) -> Iterator[Sample]:
        """Samples may all take one branch of an If. One that the If guards against is left out."""
        for node in islice(ifs_on_values(model), _MOST_IFS):
            other = without_randomness(with_other_branches(model, node.outputs))
            sample = self.reference.first._replace(
                words=f"the other branch of {node.where}", detour=node.outputs
            )
            with suppress(RunError):
                expected = open_session(other, self._reference_options, limited=True).run(sample.feeds)
                if is_finite(sample._replace(expected=expected)):
                    yield sample

    def _as_stored(self, model: Model, path: Path | None) -> Failure | None:
        with TemporaryDirectory(prefix="onnxdiff-") as folder:
            if path is None or text.format_of(path):
                path = save(model, Path(folder, "model.onnx"))[0]
            session = self.runtime.open_file(path, self.options)
            try:
                first = self.reference.first
                if (fixed := without_randomness(model)) is not model:
                    if failure := self._run(session, [first], None):
                        return failure
                    session = self.runtime(fixed, self.options)
                self.agreement.padded_outputs.clear()
                self.agreement.tied_outputs.clear()
                return self._run(session, self._every_sample(first), self.reference.run)
            except RunError as error:
                raise Unverifiable(str(error)) from None

    def part(self, model: Model, sample: Sample, *, compares: bool = False) -> Failure | None:
        """Unless it `compares` the results with the reference's, it only has to run."""
        model, reference = without_randomness(with_other_branches(model, sample.detour)), None
        if compares:
            with suppress(RunError):
                session = open_session(model, self._reference_options, limited=not sample.is_given)
                sample, reference = sample._replace(expected=session.run(sample.feeds)), session.run
        session = self.runtime(self._with_ranks(model, sample), self.options)
        return self._run(session, [sample] * (2 if reference else 1), reference)

    def _with_ranks(self, part: Model, sample: Sample) -> Model:
        """Inference may lack the rank of a part's output, and some runtimes load no output without one."""
        types = {value.name: value.type for value in part.proto.graph.output}
        open_ranks = {n for n, t in types.items() if t.HasField("tensor_type") and shape_of(t) is None}
        with suppress(RunError, InputError):
            if open_ranks:
                session = open_session(part, self._reference_options, limited=not sample.is_given)
                values, proto = session.run(sample.feeds), deepcopy(part.proto)
                for value in (each for each in proto.graph.output if each.name in open_ranks):
                    sizes = [None] * values[value.name].ndim
                    value.type.CopyFrom(
                        helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes)
                    )
                return Model(proto, part.weights)
        return part

    def _every_sample(self, first: Sample) -> Iterable[Sample]:
        # Some faults show only from a session's second run on.
        yield from (first, first._replace(words=f"a second run on {first.words}"))
        yield from chain(self.reference.generated, self.reference.later())

    def _run(self, session: Session, samples: Iterable[Sample], reference: Run | None) -> Failure | None:
        """Without the `reference` that gave their expected outputs, it only has to run."""
        self.count += 1
        collect_between_jobs()
        measured, words = list[Closeness](), list[str]()
        for sample in samples:
            try:
                actual = session.run(sample.feeds)
            except RuntimeFailure as failure:
                self._hangs += failure.stage is Stage.HANG
                return Failure(failure.stage, failure.cause, sample)
            for name, expected in sample.expected.items() if reference else ():
                assert reference
                found = self.agreement.of(
                    name, expected, actual[name], sample.feeds, (reference, session.run)
                )
                if not found.agrees:
                    return Failure(None, f"{name} differs, {found.describe()}", sample, name)
                measured = [combine([*measured, found])]
            words.append(sample.words)
        self.closeness, self.samples, self.note = combine(measured), words, session.note
        return None
