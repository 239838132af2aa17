"""The findings and summary lines of one conversion."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxdiff.conversion.engine.converter import Rewritten
from onnxdiff.conversion.registry import DECOMPOSED
from onnxdiff.conversion.sizes import Size, bytes_text
from onnxdiff.conversion.targets.target import Target
from onnxdiff.findings import Finding
from onnxdiff.model import Model, Node
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, domain_label, operator_label
from onnxdiff.rules import conversions as rules
from onnxdiff.util.wording import counted, listed

if TYPE_CHECKING:
    from onnxdiff.comparator.comparator import Comparison
    from onnxdiff.comparator.tolerance import Closeness
    from onnxdiff.conversion.verify.verification import Verification

_NOTABLE_BYTES = 256
_STATES_A_RESULT = re.compile("approximated|folded")
_ALTERNATIVE = re.compile(r", or (it is )?decomposed.*|; decomposed .*|^decomposed [^;]*; ")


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
    texts: dict[Hashable, str] = {}
    for rewrite in rewritten.rewrites:
        if rewrite.descriptions:
            node, new_types = rewrite.node, [new.op_type for new in rewrite.new]
            kind = node.domain, node.op_type, node.opset, rewrite.descriptions, *new_types
            text = texts.get(kind) or texts.setdefault(kind, f"{_label(node)}: {_what_happened(rewrite)}")
            yield rules.NODE_REWRITTEN.finding(
                node.op_type, node.where, f"{text}.", old=node.op_type, new=new_types, group=text
            )
    fused = {rewrite.node: rewrite.fused_into for rewrite in rewritten.rewrites}
    for note in rewritten.notes:
        op_type = fused.get(note.node) or note.node.op_type
        text = f"{op_type}: {note.text}"
        yield note.rule.finding(op_type, note.node.where, text, group=text)


def _label(node: Node) -> str:
    return operator_label(node.domain, node.op_type) if node.definition else node.op_type


def _what_happened(rewrite: Rewrite) -> str:
    """An adapter's description may list what it can do, with decomposing as the last resort."""
    node, new_types = rewrite.node, list(dict.fromkeys(new.op_type for new in rewrite.new))
    parts = f"{DECOMPOSED} into {', '.join(new_types) or 'a constant'}"
    if node.definition and len(rewrite.new) == 1:
        return f"replaced by the standard {new_types[0]}"
    is_gone = node.op_type not in new_types and not any(map(_STATES_A_RESULT.match, rewrite.descriptions))
    if is_gone and len(rewrite.new) == 1:
        return f"replaced by {new_types[0]}"
    if is_gone:
        return parts
    return "; ".join(parts if d == DECOMPOSED else _ALTERNATIVE.sub("", d) for d in rewrite.descriptions)


def lowering_findings(lossy: Sequence[Node], rewritten: Rewritten) -> Iterator[Finding]:
    """`lossy` has the nodes that were lowered without their accuracy_level."""
    for node in lossy:
        text = (
            f"{node.op_type}: Its accuracy_level lets onnxruntime round the activations, which no standard "
            "attribute allows. The result keeps their precision, and was verified against a source that does."
        )
        yield rules.MEANING_CHOSEN.finding(node.op_type, node.where, text, group=text)
    for node in (rewrite.node for rewrite in rewritten.rewrites):
        if node.op_type in traits.REQUANTIZES and node.definition:
            text = f"{node.op_type}: onnxruntime's kernel rounds otherwise, so a value may be one step apart."
            yield rules.MEANING_CHOSEN.finding(node.op_type, node.where, text, group=text)
    kept = Counter(
        n.op_type for n in rewritten.model.walk() if n.op_type in traits.IN_DEFAULT_DOMAIN and n.definition
    )
    for op_type, count in kept.items():
        message = (
            f"Like its source, it has onnxruntime's own {op_type} in the default domain, which other "
            f"runtimes and onnx's checker reject; --without {CONTRIB_DOMAIN} replaces it."
        )
        yield rules.SOURCE_INVALID.finding(op_type, "", message, details={"nodes": count})


def size_findings(source: Model, old: Size, new: Size) -> Iterator[Finding]:
    before, after = old.weight_bytes, new.weight_bytes
    if after - before > max(before // 10, _NOTABLE_BYTES):
        message = f"The weights grow from {bytes_text(before)} to {bytes_text(after)}."
        yield rules.WEIGHTS_GREW.finding(source.name, "", message, old=before, new=after)


def assumption_findings(rewritten: Rewritten) -> Iterator[Finding]:
    for rewrite in rewritten.rewrites:
        if rewrite.assumptions:
            node, assumed = rewrite.node, listed(map(str, rewrite.assumptions))
            message = f"The rewrite of {node.op_type} is right only if {assumed}, as the model declares."
            group = f"{node.op_type}: the rewrite rests on an unconfirmed declaration"
            yield rules.DECLARATION_UNCONFIRMED.finding(node.op_type, node.where, message, group=group)


def verdict(target: Target, rewritten: Rewritten, verification: Verification | None) -> str:
    """Of a conversion that passed. It says "verified" only where both models ran and agree."""
    converted = f"Converted to {target}"
    if verification is None:
        count = sum(bool(rewrite.assumptions) for rewrite in rewritten.rewrites)
        caveat = f", with unconfirmed declarations behind {counted(count, 'rewrite')}" * bool(count)
        return f"{converted}, NOT verified{caveat}."
    run, closeness = verification.conclusive_run, verification.judgement.closeness
    if run and closeness.agrees:
        return f"{converted}, verified."
    if run:
        distance = f"the outputs differ by up to {closeness.max_abs:.3g}"
        return f"{converted}. Each rewrite agrees, but rounding is amplified: {distance}."
    if not verification.checks:
        return f"{converted}. No node needed a rewrite; the outputs were NOT compared."
    largest = max(check.closeness.max_abs for check in verification.checks.values() if check.closeness)
    return f"{converted}. Only the rewrites ran, and agree to {largest:.3g}; the outputs were NOT compared."


def verification_findings(verification: Verification, rewritten: Rewritten) -> Iterator[Finding]:
    for rewrite in rewritten.rewrites:
        node, check = rewrite.node, verification.checks[rewrite]
        if check.closeness and not check.closeness.agrees:
            on = f" on {check.edge_case}" * bool(check.edge_case)
            message = f"{node.op_type} and its replacement differ{on}: {check.closeness.describe()}."
            group = f"{node.op_type} differs from its replacement"
            yield rules.REWRITE_DISAGREES.finding(node.op_type, node.where, message, group=group)
        elif doubted := [a for a in rewrite.assumptions if a in verification.confirmation.doubts]:
            message = (
                f"The rewrite of {node.op_type} is right only if {doubted[0]}, as the model declares, "
                f"and {verification.confirmation.doubts[doubted[0]].rstrip('.')}."
            )
            group = f"{node.op_type}: the rewrite rests on an unconfirmed declaration"
            yield rules.REWRITE_UNVERIFIED.finding(node.op_type, node.where, message, group=group)
        elif not check.is_decided:
            cause = check.obstacle.rstrip(".") or "it gives only NaN, infinite or empty values"
            message = f"The rewrite of {node.op_type} could not be verified: {cause}."
            group = f"{node.op_type}: the rewrite could not be verified"
            yield rules.REWRITE_UNVERIFIED.finding(node.op_type, node.where, message, group=group)
    yield from _whole_run_findings(verification, rewritten.model.name)


def _whole_run_findings(verification: Verification, model: str) -> Iterator[Finding]:
    judgement = verification.judgement
    if judgement.failure:
        # A runtime may simply lack a kernel.
        rule = rules.OUTPUTS_DISAGREE if verification.has_every_kernel else rules.REWRITE_UNVERIFIED
        yield rule.finding(model, "", f"The source runs and the result does not: {judgement.failure}")
        return
    if judgement.obstacle:
        # The user asked for verification on these very inputs, so generated ones cannot stand in.
        rule = rules.REWRITE_UNVERIFIED if verification.has_given_inputs else rules.WHOLE_RUN_MISSING
        yield rule.finding(model, "", f"The source does not run: {judgement.obstacle}")
    elif not judgement.closeness.conclusive:
        yield rules.WHOLE_RUN_MISSING.finding(model, "", "Every output is NaN, infinite or empty.")
    for node in dict.fromkeys(filter(None, (output.amplifier for output in judgement.outputs.values()))):
        message = (
            f"Values agree up to this {node.op_type}, which amplifies last-bit differences; the outputs "
            f"end up {judgement.closeness.max_abs:.3g} apart, so each rewrite was verified on its own."
        )
        yield rules.ROUNDING_AMPLIFIED.finding(node.op_type, node.where, message)
    for pair, output in judgement.outputs.items():
        name, found = pair.old[1], output.closeness
        if found and (output.differs or output.exceeded):
            on = f" on {output.sample}" * bool(judgement.later_samples)
            start = f", from node {first.where} on" if (first := judgement.first_divergence(pair)) else ""
            message = f"Output {name} differs{on}{start}: {found.describe()}."
            yield rules.OUTPUTS_DISAGREE.finding(name, name, message, details={"max_abs": found.max_abs})


def verification_summary(verification: Verification) -> tuple[dict[str, str], dict[str, Any]]:
    """Lines for people, and figures for programs."""
    decided = [check for check in verification.checks.values() if check.is_decided]
    real = sum(check.on_real_values for check in decided)
    run, judgement = verification.conclusive_run, verification.judgement
    lines = {"outputs": _describe_run(run, judgement.closeness) if run else "not compared"}
    if run:
        lines["inputs"] = (
            ", ".join(f"{name}{list(shape)}" for name, shape in _shapes(run.feeds).items()) or "none"
        ) + f", and {counted(judgement.later_samples, 'more sample')}" * bool(judgement.later_samples)
    if verification.checks:
        parts = [f"{real:,} on the model's own values"] * bool(real)
        parts += [f"{len(decided) - real:,} on generated values"] * (len(decided) > real)
        lines["covered"] = f"{len(decided):,} of {len(verification.checks):,} nodes" + "".join(
            f", {p}" for p in parts
        )
    confirmation = verification.confirmation
    resting = [
        r
        for r in verification.checks
        if r.assumptions and confirmation.doubts.keys().isdisjoint(r.assumptions)
    ]
    if resting:
        runs = counted(confirmation.runs, "run")
        lines["declared"] = f"shapes behind {counted(len(resting), 'rewrite')}, confirmed in {runs}"
    figures = {
        "whole_model": run is not None,
        "largest_difference": judgement.closeness.max_abs if run else None,
        "samples": judgement.later_samples + 1 if run else 0,
        "input_shapes": _shapes(run.feeds) if run else {},
        "nodes_to_check": len(verification.checks),
        "checked_on_model_values": real,
        "checked_on_generated_values": len(decided) - real,
        "confirmed_declarations": len(resting),
        "nodes_run_on_host": run.host_nodes if run else 0,
    }
    return lines, figures


def _describe_run(run: Comparison, closeness: Closeness) -> str:
    on_host = f"; {run.host_nodes:,} nodes ran on the host" if run.host_nodes else ""
    return f"{'agree' if closeness.agrees else 'differ'}, largest difference {closeness.max_abs:.3g}{on_host}"


def _shapes(feeds: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(value.shape) for name, value in feeds.items() if isinstance(value, np.ndarray)}
