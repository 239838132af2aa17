"""Verifying a conversion: the whole model against its source, and each rewrite on its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from onnxdiff.comparator.comparator import Comparator, Comparison, Side
from onnxdiff.comparator.judgement import Judgement
from onnxdiff.comparator.tolerance import combine
from onnxdiff.conversion.verify.declarations import Confirmation, Observations, Recorder, confirm
from onnxdiff.conversion.verify.rewrites import Check, RewriteChecker, default_half_error, is_half_attention
from onnxdiff.errors import RunError
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.inputs.samples import Samples
from onnxdiff.model import Model, Node
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.model.inference.declarations import Contradiction
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Observer, runtime_named
from onnxdiff.runtime.fallback import has_onnxruntime


@dataclass(frozen=True, slots=True)
class Verification:
    judgement: Judgement
    """Of the first sample, until it is told to finish: a conversion that starts again reads no other."""
    checks: dict[Rewrite, Check]
    has_given_inputs: bool
    has_every_kernel: bool
    """The runtime has, so a result that does not run is at fault."""
    confirmation: Confirmation
    stale: Sequence[Contradiction]
    """The declarations that the whole run contradicts."""

    @property
    def conclusive_run(self) -> Comparison | None:
        judgement = self.judgement
        return judgement.first if not judgement.failure and judgement.closeness.conclusive else None

    def finish(self) -> None:
        self.judgement.finish()
        _judge_half_attention(self.judgement, self.checks)

    def distance_on_onnxruntime(self, source: Model) -> float | None:
        """From the source as onnxruntime itself rounds it, if that is beyond the tolerance."""
        if (run := self.conclusive_run) is None or not has_onnxruntime():
            return None
        comparator = self.judgement.comparator
        try:
            # Under limits it would not pack the weights, and so would take other kernels.
            session = runtime_named("onnxruntime")(
                source, RunOptions(seed=comparator.options.seed), limited=False
            )
            theirs = session.run(run.feeds)
        except RunError:
            return None
        found = combine(comparator.measure(p, theirs[p.old[1]], new) for p, (_, new) in run.values.items())
        return None if found.agrees else found.max_abs


def verify(
    source: Model,
    result: Model,
    rewrites: Sequence[Rewrite],
    options: RunOptions,
    confirmation: Confirmation | None = None,
    undefined_on: Mapping[Node, EdgeCase] | None = None,
) -> Verification:
    """`undefined_on` has the edge cases on which the rewrite of a node may differ."""
    runtime, samples = runtime_named(options.runtime).sharing(), Samples([source], options)
    checker = RewriteChecker(source, result, rewrites, options, undefined_on or {})
    recorder, seen = Recorder(), Observations()
    comparator = Comparator(Side(source, runtime), Side(result, runtime), options, samples.limited)

    def observe(node: Node, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        recorder.observe(node, inputs, outputs)
        checker.observe(node, inputs, outputs)

    @contextmanager
    def watching() -> Iterator[Observer | None]:
        recorder.finish()
        yield observe if rewrites else None
        seen.add(recorder.finish())

    judgement = Judgement(comparator, samples)
    judgement.start(watching=watching)
    checker.check_the_rest()
    _judge_half_attention(judgement, checker.checks)
    is_given = bool(samples.given or options.dims)
    # A made-up rank, or a made-up input that is read as a shape, shows nothing against a declaration.
    stale = seen.contradictions() if samples.has_open_sizes and not samples.guesses_ranks else []
    return Verification(
        judgement,
        checker.checks,
        is_given,
        runtime.has_every_kernel,
        confirmation or confirm(source, rewrites, options),
        stale,
    )


def _judge_half_attention(judgement: Judgement, checks: dict[Rewrite, Check]) -> None:
    """Written out in a half type, an attention rounds its scores, and its Softmax amplifies that.

    That explains an output whose error as a whole is within the tolerance. Beyond it, those fusions fail.
    """
    fused = list(filter(is_half_attention, checks))
    if not (fused and all(check.closeness and check.closeness.agrees for check in checks.values())):
        return
    for output in judgement.outputs.values():
        if not (output.differs and (found := output.closeness)):
            continue
        if default_half_error(found, judgement.comparator.options) <= found.rtol:
            output.amplifier = next(node for node in fused[0].old if node.op_type == "Softmax")
        else:
            checks.update(dict.fromkeys(fused, Check(found, on_real_values=True)))
