"""Executing both models, or one on two runtimes: whether the outputs agree, and what is to blame if not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from onnxdiff.comparator.comparator import Comparator, Comparison, Pairing, Side
from onnxdiff.comparator.judgement import Judgement
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.tolerance import Closeness
from onnxdiff.diff.alignment import Alignment
from onnxdiff.diff.behavior import outputs
from onnxdiff.diff.behavior.branches import BranchNotRun, branches_not_run
from onnxdiff.diff.behavior.divergence import Measured, divergence_findings
from onnxdiff.diff.behavior.value_pairs import in_step_with, value_pairs
from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.diff.interface import Interface
from onnxdiff.diff.weights.compare import WeightComparison
from onnxdiff.errors import RunError
from onnxdiff.findings import Finding, Report, Table
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Model, Node
from onnxdiff.model.places import computed_values, node_key
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import bits_per_element
from onnxdiff.options import RunOptions
from onnxdiff.rules import models as rules
from onnxdiff.rules.selection import Selection, outcome_of
from onnxdiff.runtime import Runtime, runtime_named
from onnxdiff.util.wording import counted

_ABOUT_PRECISION = traits.QUANTIZED | traits.CASTS | {"ConstantOfShape", "MatMulBnb4"}


@dataclass(slots=True)
class Behavior:
    line: str
    findings: list[Finding] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, str] = field(default_factory=dict)
    """The lines that follow its own."""
    caveat: str = ""
    """What a verdict that the models are the same has to add."""


def compare_behavior(
    old: Model,
    new: Model,
    alignment: Alignment,
    interface: Interface,
    weights: WeightComparison,
    options: RunOptions,
) -> Behavior:
    """It runs the models as they were given: aligning only says which values to compare."""
    structure = alignment.structure
    pairs = value_pairs(structure, old, new)
    changes = *structure.changes, *alignment.semantic_changes
    is_alike = not (changes or interface.findings or old.opsets != new.opsets)
    pairing = _pairing(list(pairs), alignment, interface, weights, is_alike=is_alike)
    samples, models = Samples([old, new], options), (old, in_step_with(new, pairs))
    ours, theirs = (
        Side(models[side], runtime, partial(_own_feeds, side, interface, samples))
        for side, runtime in enumerate(_runtimes(options))
    )
    judgement = Judgement(Comparator(ours, theirs, options, samples.limited, pairing), samples)
    behavior, run = _judged(judgement, {pair: origin.culprit for pair, origin in pairs.items()})
    if not run:
        return behavior
    behavior.findings += _uncompared_outputs(old, new, run)
    if any(output.differs for output in judgement.outputs.values()):
        _add_divergences(
            behavior, [(pairs[pair], found) for pair, found in run.inner], structure.old.vertices
        )
    edited = [vertex for change in changes for vertex in (*change.old, *change.new)]
    edited += [user for pair in weights.changed for user, _ in pair.old.uses]
    differing = {pairs[pair].vertex for pair, found in run.inner if not found.agrees}
    edited += [user for vertex in differing for user, _ in vertex.uses if not judgement.differs]
    if not_run := branches_not_run((old, new), judgement.entered, structure, edited):
        _add_branches(
            behavior, not_run, is_known=ours.runtime.observes_nodes and theirs.runtime.observes_nodes
        )
    return behavior


def _pairing(
    pairs: list[ValuePair],
    alignment: Alignment,
    interface: Interface,
    weights: WeightComparison,
    *,
    is_alike: bool,
) -> Pairing:
    """`is_alike` says that nothing but weights can differ."""
    matched = alignment.structure.pairs
    equal = [(p.old.name, p.new.name) for p in weights.pairs if not (p.rule or p.distance)]
    return Pairing(
        pairs,
        {node_key(b.node): node_key(a.node) for a, b in matched if a.links and a.node and b.node},
        {after.name: before.name for before, after in interface.inputs},
        equal,
        is_alike and len(equal) == len(weights.pairs),
        {vertex.where for vertex in _edited(alignment, weights)},
    )


def _edited(alignment: Alignment, weights: WeightComparison) -> Iterator[Vertex]:
    for finding, old, new in alignment.structure.changes:
        is_edit = finding.rule in (rules.ATTRIBUTE_CHANGED.id, rules.OPERATOR_CHANGED.id)
        if is_edit and all(vertex.operator not in _ABOUT_PRECISION for vertex in (*old, *new)):
            yield from old
    for pair in weights.changed:
        if pair.rule is rules.WEIGHT_CHANGED or pair.is_beyond_rounding:
            yield from (user for user, _ in pair.old.uses)


def _add_divergences(behavior: Behavior, inner: Measured, vertices: list[Vertex]) -> None:
    behavior.findings += (found := list(divergence_findings(inner, vertices)))
    # A Loop is undone whole, so the place in its body has to come from the order of the values.
    for culprit, first in zip(behavior.data["culprits"][:1], found, strict=False):
        if first.where.startswith(f"{culprit['where']} > "):
            behavior.summary["in its body"] = f"the values first differ at {first.where}"


def compare_runtimes(model: Model, options: RunOptions, selection: Selection) -> Report:
    """One model on both runtimes of the options."""
    samples, (one, other) = Samples([model], options), _runtimes(options)
    nodes = computed_values(model)
    comparator = Comparator(Side(model, one), Side(model, other), options, samples.limited)
    comparator.pairing = Pairing(comparator.pairs, is_identical=True)
    behavior, _ = _judged(
        Judgement(comparator, samples), {ValuePair(key, key): n for key, n in nodes.items()}
    )
    findings = tuple(selection.keep(behavior.findings))
    verdicts = (
        "The runtimes agree on it.",
        "The runtimes differ on it.",
        "",
        "Could not tell whether they agree.",
    )
    return Report(
        "runtimes",
        f"{one.label} -> {other.label}",
        outcome_of(findings),
        verdicts[outcome_of(findings)],
        findings,
        {"behavior": behavior.line} | behavior.summary,
        tuple(behavior.tables),
        behavior.data,
    )


def _runtimes(options: RunOptions) -> tuple[Runtime, Runtime]:
    first = runtime_named(options.runtime)
    return first, runtime_named(options.new_runtime) if options.new_runtime else first


def _judged(
    judgement: Judgement, places: Mapping[ValuePair, Node | Vertex]
) -> tuple[Behavior, Comparison | None]:
    """With the run, inner values included, of the worst sample or else the first."""
    comparator, behavior = judgement.comparator, Behavior("could not be run")
    judgement.start(inner=True)
    judgement.finish()
    judgement.challenge()
    if cause := judgement.failure or judgement.obstacle:
        behavior.findings.append(rules.RUN_INCONCLUSIVE.finding("run", "", f"{cause.rstrip('.')}."))
    if comparator.options.new_runtime:
        behavior.data["runtimes"] = [side.runtime.title for side in (comparator.old, comparator.new)]
        behavior.summary["runtimes"] = " -> ".join(behavior.data["runtimes"])
    if not (run := judgement.first):
        _add_failing_part(behavior, judgement)
        return behavior, None
    if judgement.worst and judgement.worst.feeds is not run.feeds:
        with suppress(RunError):
            run = comparator.compare(judgement.worst.feeds, inner=True)
    differing = sum(not found.agrees for _, found in run.inner)
    behavior.line = (
        f"{outputs.outputs_line(judgement)}; {outputs.share(differing, len(run.inner), 'inner value')}"
    )
    if run.host_nodes:
        behavior.line += f"; {counted(run.host_nodes, 'node')} of the two models ran on the host"
    if run.skipped:
        behavior.line += f"; {run.skipped:,} in subgraphs and functions were too large to keep"
    if any(output.amplifier for output in judgement.outputs.values()):
        behavior.caveat = " Rounding is amplified, and takes the outputs beyond the tolerance."
    behavior.data |= {
        "errors": [_record(places[pair], found) for pair, found in run.inner],
        "outputs": outputs.output_records(judgement),
        "never_ran": [],
        "nodes_run_on_host": run.host_nodes,
        "culprits": [],
    }
    behavior.summary["inputs"], behavior.data["inputs"] = outputs.inputs_of(judgement)
    behavior.summary["tolerance"], behavior.data["tolerance"] = outputs.tolerance_of(
        judgement, comparator.options
    )
    culprits = _add_blame(behavior, judgement) if judgement.differs else {}
    if judgement.failed_on is not None and "reproducer" not in behavior.data:
        _add_failing_part(behavior, judgement)
    behavior.findings += [*outputs.output_findings(judgement, culprits), *_latent_findings(judgement)]
    behavior.tables += outputs.outputs_table(judgement)
    return behavior, run


def _add_blame(behavior: Behavior, judgement: Judgement) -> dict[str, str]:
    """Returns where the main culprit of each old output is."""
    from onnxdiff.comparator.culprits.search import blame
    from onnxdiff.diff.behavior import blame_report

    if not (found := blame(judgement)):
        return {}
    behavior.data |= blame_report.data_of(found)
    behavior.summary |= blame_report.summary_of(found)
    behavior.tables += blame_report.tables_of(found)
    if (folder := judgement.comparator.options.save_repro) and found.culprits:
        from onnxdiff.comparator.culprits.reproducer import save_culprit

        _note_reproducer(behavior, folder, save_culprit(Path(folder), found))
    main = found.main_culprits()
    return {p.old[1]: blame_report.where_of(main[p.new[1]]) for p in judgement.outputs if p.new[1] in main}


def _add_failing_part(behavior: Behavior, judgement: Judgement) -> None:
    """One runtime runs the model and the other does not."""
    comparator = judgement.comparator
    if (folder := comparator.options.save_repro) and not comparator.has_one_runtime:
        from onnxdiff.comparator.culprits.reproducer import save_failure

        _note_reproducer(behavior, folder, save_failure(Path(folder), judgement))


def _note_reproducer(behavior: Behavior, folder: object, nodes: int) -> None:
    behavior.summary["reproducer"] = (
        f"{counted(nodes, 'node')} in {folder}" if nodes else "none could be made"
    )
    behavior.data["reproducer"] = {"folder": str(folder), "nodes": nodes} if nodes else None


def _latent_findings(judgement: Judgement) -> Iterator[Finding]:
    for examination, region, values, found in judgement.latent:
        from onnxdiff.comparator.culprits.records import suspect
        from onnxdiff.diff.behavior.blame_report import principal, what_of

        change = suspect(examination, region, examination.own[region])
        if (node := principal(change)) and not found:
            message = (
                f"{node.op_type} {values}: no input met either limit, so the outputs do not vouch for it."
            )
            yield rules.CHANGE_NOT_RUN.finding(node.op_type, node.where, message)
        elif node and found:
            start = f"{what_of(change)}: the inputs did not show it, but it differs on"
            text, message = f"{start} other values", f"{start} {values}: {found.describe()}."
            yield rules.CHANGE_DIFFERS.finding(
                node.op_type, node.where, message, group=text, details=outputs.figures(found)
            )


def _add_branches(behavior: Behavior, not_run: list[BranchNotRun], *, is_known: bool) -> None:
    """A runtime that does not say what it ran leaves it open: any subgraph may have been skipped."""
    never = "never ran" if is_known else "may not have run"
    behavior.line += f"; {counted(len(not_run), 'subgraph')} {never}"
    behavior.data["never_ran"] = [branch._asdict() for branch in not_run] if is_known else None
    rows = tuple((branch.model, "yes" if branch.differs else "no", branch.where) for branch in not_run)
    behavior.tables.append(Table(f"Branches that {never}", ("model", "differs", "subgraph"), rows))
    message = f"This subgraph {never}, and it or what it reads differs, so the outputs do not vouch for it."
    behavior.findings += [
        rules.CHANGE_NOT_RUN.finding(branch.where.rpartition(" > ")[2], branch.where, message)
        for branch in not_run
        if branch.differs
    ]


def _own_feeds(side: int, interface: Interface, samples: Samples, feeds: Feeds) -> Feeds:
    """The same numbers for both, under each model's own names and in its own types."""
    own = dict(feeds)
    for pair in interface.inputs:
        name, elem_type = pair[pair[1].name in samples.given].name, pair[side].type.tensor_type.elem_type
        if pair[0] != pair[1] and name in feeds:
            value = own[pair[side].name] = feeds[name]
            if isinstance(value, np.ndarray) and value.dtype != object and bits_per_element(elem_type):
                own[pair[side].name] = value.astype(helper.tensor_dtype_to_np_dtype(elem_type), copy=False)
    return own


def _uncompared_outputs(old: Model, new: Model, run: Comparison) -> Iterator[Finding]:
    """An output that only came or went is the interface's concern. One that was replaced is not."""
    ours = sorted(set(old.graph.outputs) - {pair.old[1] for pair, _ in run.outputs})
    theirs = sorted(set(new.graph.outputs) - {pair.new[1] for pair, _ in run.outputs})
    if not run.outputs:
        yield rules.RUN_INCONCLUSIVE.finding("outputs", "", "The models have no output in common.")
    elif ours and theirs:
        message = f"Output {ours[0]!r} was not compared: neither name nor wiring ties it to {theirs[0]!r}."
        yield rules.RUN_INCONCLUSIVE.finding(ours[0], ours[0], message)


def _record(place: Node | Vertex, found: Closeness) -> dict[str, Any]:
    op_type = place.op_type if isinstance(place, Node) else place.operator
    return {"where": place.where, "op_type": op_type, "agrees": found.agrees, **outputs.figures(found)}
