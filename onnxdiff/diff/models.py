"""Comparing two models."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from onnxdiff.diff import summary
from onnxdiff.diff.alignment import align
from onnxdiff.diff.cosmetics import Cosmetics
from onnxdiff.diff.graph.changes import Change
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.diff.graph.surroundings import regions_of
from onnxdiff.diff.interface import Interface
from onnxdiff.diff.opsets import opset_findings, opset_records
from onnxdiff.diff.validity import contradicted_declarations, invalid_attributes
from onnxdiff.diff.weights import modules
from onnxdiff.diff.weights.compare import compare_weights
from onnxdiff.diff.weights.pairs import WeightPair
from onnxdiff.findings import Area, Placement, Report, Table
from onnxdiff.model import Model
from onnxdiff.options import RunOptions
from onnxdiff.rules.models import CONSTANT_CHANGED, WEIGHTS_UNPAIRED
from onnxdiff.rules.selection import EVERYTHING, Selection, outcome_of
from onnxdiff.util.gc import gc_enabled
from onnxdiff.util.wording import counted

_EXACT = RunOptions()


@gc_enabled(False)
def compare_models(
    old: Model,
    new: Model,
    *,
    run: bool = False,
    options: RunOptions = _EXACT,
    selection: Selection = EVERYTHING,
    digests: bool = False,
    format_1: bool = False,
    any_decomposition: bool = False,
    with_map: bool = False,
) -> Report:
    """With `digests`, a finding's `old` and `new` identify the values of the weights that it concerns.

    With `format_1`, edits are told apart as they were for the accepted findings of that format.
    With `any_decomposition`, one that is verified to be equivalent to the converter's is no edit.
    `with_map` adds both graphs to the data, for the HTML report.
    """
    alignment = align(
        old,
        new,
        any_decomposition=any_decomposition,
        digests=digests,
        format_1=format_1,
        every_pair=run or with_map,
    )
    structure = alignment.structure
    sizes, domains = _census(old, new, structure)
    interface = Interface(old, new, structure)
    large = run or selection.covers(Area.WEIGHTS)
    weights = compare_weights(structure, options, digests=digests, large=large)
    opsets, changes = opset_records(old, new, domains, max(sizes)), _ranked(structure.changes)
    findings = [
        *interface.findings,
        *opset_findings(old, new, alignment, opsets),
        *(change.finding for change in changes),
    ]
    cosmetics = Cosmetics(structure, interface, weights.pairs, in_full=with_map)
    if selection.covers(Area.GRAPH):
        if _types_may_differ(structure, bool(findings), cosmetics, weights.changed):
            findings += contradicted_declarations(old, new, cosmetics.renamed_values)
        findings += invalid_attributes(structure)
    findings += [*weights.findings, *cosmetics.findings]
    if any(weights.unmatched) and not selection.covers(Area.GRAPH):
        removed, added = weights.unmatched
        message = f"{counted(removed, 'weight')} went and {added:,} came with their nodes, uncompared."
        findings.append(WEIGHTS_UNPAIRED.finding("weights", "", message, old=removed, new=added))
    tables: list[Table] = []
    data: dict[str, Any] = {"opsets": opsets}
    lines = {Area.BEHAVIOR: "not run (--run executes both)"}
    more_lines, caveat = {}, ""
    if run and selection.covers(Area.BEHAVIOR):
        from onnxdiff.diff.behavior.compare import compare_behavior

        with gc_enabled(True):
            behavior = compare_behavior(old, new, alignment, interface, weights, options)
        findings += behavior.findings
        tables += behavior.tables
        data |= behavior.data
        lines[Area.BEHAVIOR], more_lines, caveat = behavior.line, behavior.summary, behavior.caveat

    findings = sorted(selection.keep(findings), key=lambda finding: summary.AREAS.index(finding.area))
    by_area = summary.by_area(findings)
    shown = {finding.rule for finding in findings}
    data["regions"] = regions_of([*alignment.semantic_changes, *changes], shown)
    if with_map:
        from onnxdiff.diff.model_map import map_of

        data["map"] = map_of(alignment, weights)
    if moved := [p for p in weights.changed if p.rule and p.rule.area is Area.WEIGHTS and p.rule.id in shown]:
        data["modules"] = modules.roll_up(weights.pairs)
        placement = Placement.VERBOSE if data.get("culprits") else Placement.LAST
        rankings = modules.tables(moved, data["modules"], by_area[Area.WEIGHTS])
        tables += (replace(table, placement=placement) for table in rankings)
    lines |= {
        Area.INTERFACE: summary.interface_line(by_area[Area.INTERFACE]),
        Area.OPSET: summary.opset_line(by_area[Area.OPSET], opsets, alignment),
        Area.GRAPH: summary.graph_line(by_area[Area.GRAPH], sizes),
        Area.WEIGHTS: summary.weights_line(by_area[Area.WEIGHTS], weights),
        Area.COSMETIC: summary.cosmetic_line(by_area[Area.COSMETIC]),
    }
    return Report(
        "models",
        f"{old.name} -> {new.name}",
        outcome_of(findings),
        summary.verdict(findings, selection, weights.within_tolerance) + caveat,
        tuple(findings),
        {area.value: summary.selected(lines[area], area, selection) for area in summary.AREAS} | more_lines,
        tuple(tables),
        data,
    )


def _census(old: Model, new: Model, structure: Structure) -> tuple[list[int], set[str]]:
    """How many nodes each has, and the domains of them all."""
    sizes, domains = [], set()
    for model, flow in ((old, structure.old), (new, structure.new)):
        if structure.same_nodes and flow.model is model:
            sizes.append(structure.same_nodes.size)
            domains |= structure.same_nodes.domains
        else:
            sizes.append(len(nodes := list(model.walk())))
            domains |= {node.domain for node in nodes}
    return sizes, domains


def _types_may_differ(
    structure: Structure, is_edited: bool, cosmetics: Cosmetics, changed: list[WeightPair]
) -> bool:
    """Inference is slow, and reads no weight but scales and limits, which have a value for each axis."""
    if (
        structure.same_nodes
        and structure.same_nodes.is_flat
        and not structure.new.model.proto.graph.value_info
    ):
        return False
    sizes = (pair.is_recast or pair.rule is CONSTANT_CHANGED or pair.old.count <= 8 for pair in changed)
    return is_edited or cosmetics.has_other_declarations or any(sizes)


def _ranked(changes: list[Change]) -> list[Change]:
    """The most often repeated first, and then the largest."""
    repeats = Counter(change.finding.group for change in changes if change.finding.group)
    return sorted(changes, key=lambda c: (-repeats[c.finding.group] or -1, -len(c.old) - len(c.new)))
