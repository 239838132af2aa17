"""The findings and summary lines of one conversion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxdiff.conversion.engine import Rewritten
from onnxdiff.domains import domain_label
from onnxdiff.findings import Finding
from onnxdiff.model import Model, Node
from onnxdiff.options import RunOptions
from onnxdiff.rules import conversions as rules

if TYPE_CHECKING:
    from onnxdiff.verify.proof import Proof, WholeRun


def blocker_findings(rewritten: Rewritten) -> Iterator[Finding]:
    # A function's node is converted once for each call, and each of those has its own path.
    for blocker in rewritten.blockers:
        text = f"{blocker.node.op_type}: {blocker.text}"
        yield rules.CONVERSION_BLOCKED.finding(
            blocker.node.op_type, blocker.node.where, f"{text}.", group=text
        )


def change_findings(source: Model, rewritten: Rewritten) -> Iterator[Finding]:
    for domain, new in rewritten.model.opsets.items():
        if (old := source.opsets.get(domain)) != new:
            label = domain_label(domain)
            message = (
                f"{label} goes from opset {old} to {new}." if old else f"{label} is imported at opset {new}."
            )
            yield rules.OPSET_CONVERTED.finding(label, "opset_import", message, old=old, new=new)
    for rewrite in rewritten.rewrites:
        if rewrite.steps:
            node, text = rewrite.node, f"{rewrite.node.op_type}: {'; '.join(rewrite.steps)}"
            new_types = [new.op_type for new in rewrite.nodes]
            yield rules.NODE_REWRITTEN.finding(
                node.op_type, node.where, f"{text}.", old=node.op_type, new=new_types, group=text
            )
    for note in rewritten.notes:
        text = f"{note.node.op_type}: {note.text}"
        yield rules.MEANING_CHOSEN.finding(note.node.op_type, note.node.where, text, group=text)


def kernel_findings(nodes: list[Node]) -> Iterator[Finding]:
    for (op_type, version), count in Counter((node.op_type, node.version) for node in nodes).items():
        message = (
            f"The installed onnxruntime has no kernel for {op_type}-{version}, so it cannot load the result."
        )
        yield rules.KERNEL_MISSING.finding(op_type, f"{op_type}-{version}", message, details={"nodes": count})


def proof_findings(proof: Proof, rewritten: Rewritten, options: RunOptions) -> Iterator[Finding]:
    for rewrite in rewritten.rewrites:
        node, check = rewrite.node, proof.checks[rewrite.node]
        if check.closeness and not check.closeness.agrees:
            message = f"{node.op_type} and its replacement differ: {check.closeness.describe()}."
            group = f"{node.op_type} differs from its replacement"
            yield rules.REWRITE_DISAGREES.finding(node.op_type, node.where, message, group=group)
        elif not check.is_decided:
            cause = check.obstacle or "it gives only NaN, infinite or empty values"
            message = f"The rewrite of {node.op_type} could not be verified: {cause}."
            group = f"{node.op_type}: the rewrite could not be verified"
            yield rules.REWRITE_UNVERIFIED.finding(node.op_type, node.where, message, group=group)
    run = proof.run
    if run is None:
        # The user asked for proof on these very inputs, so generated ones cannot stand in.
        rule = rules.REWRITE_UNVERIFIED if proof.rejects_given_inputs else rules.WHOLE_RUN_MISSING
        yield rule.finding(rewritten.model.name, "", f"The source does not run: {proof.obstacle}")
    elif run.result_failure:
        # Another engine may simply lack a kernel; the bundled one has them all.
        rule = rules.OUTPUTS_DISAGREE if options.runtime == "bundled" else rules.REWRITE_UNVERIFIED
        yield rule.finding(
            rewritten.model.name, "", f"The source runs and the result does not: {run.result_failure}"
        )
    elif not run.closeness.telling:
        yield rules.WHOLE_RUN_MISSING.finding(
            rewritten.model.name, "", "Every output is NaN, infinite or empty."
        )
    elif run.first_difference and run.is_rounding_amplified and (options.rtol, options.atol) == (None, None):
        node = run.first_difference
        message = (
            f"Values agree up to this {node.op_type}, which turns last-bit differences into whole steps; "
            f"the outputs end up {run.closeness.max_abs:.3g} apart, so each rewrite was verified on its own."
        )
        yield rules.ROUNDING_AMPLIFIED.finding(node.op_type, node.where, message)
    else:
        start = f", from node {run.first_difference.where} on" if run.first_difference else ""
        for name, closeness in run.outputs.items():
            if not closeness.agrees:
                message = f"Output {name} differs{start}: {closeness.describe()}."
                yield rules.OUTPUTS_DISAGREE.finding(
                    name, name, message, details={"max_abs": closeness.max_abs}
                )


def proof_summary(proof: Proof) -> tuple[dict[str, str], dict[str, Any]]:
    """Lines for people, and figures for programs."""
    decided = [check for check in proof.checks.values() if check.is_decided]
    real = sum(check.on_real_values for check in decided)
    run = proof.run if proof.run and not proof.run.result_failure and proof.run.closeness.telling else None
    lines = {"outputs": _describe_run(run) if run else "not compared"}
    if run:
        lines["inputs"] = (
            ", ".join(f"{name}{list(shape)}" for name, shape in _shapes(run.feeds).items()) or "none"
        )
    if proof.checks:
        parts = [f"{real:,} on the model's own values"] * bool(real)
        parts += [f"{len(decided) - real:,} on generated values"] * (len(decided) > real)
        lines["covered"] = f"{len(decided):,} of {len(proof.checks):,} nodes" + "".join(
            f", {p}" for p in parts
        )
    figures = {
        "whole_model": run is not None,
        "largest_difference": run.closeness.max_abs if run else None,
        "input_shapes": _shapes(run.feeds) if run else {},
        "nodes_to_check": len(proof.checks),
        "checked_on_model_values": real,
        "checked_on_generated_values": len(decided) - real,
        "nodes_run_on_host": run.host_nodes if run else 0,
    }
    return lines, figures


def _describe_run(run: WholeRun) -> str:
    closeness = run.closeness
    on_host = f"; {run.host_nodes:,} nodes ran on the host" if run.host_nodes else ""
    return f"{'agree' if closeness.agrees else 'differ'}, largest difference {closeness.max_abs:.3g}{on_host}"


def _shapes(feeds: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(value.shape) for name, value in feeds.items() if isinstance(value, np.ndarray)}
