"""Bringing two models to the same opsets before they are matched, so that only real edits remain."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

from onnxdiff.diff.graph.changes import Change, of_pair
from onnxdiff.diff.graph.dataflow import Dataflow, Vertex, value_key
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.errors import InputError
from onnxdiff.model import Model, Node
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.model.places import ValueKey, computed_values, node_key
from onnxdiff.opsets.schemas import newest_opset
from onnxdiff.opsets.semantics import SEMANTIC_CHANGES
from onnxdiff.rules import models as rules

if TYPE_CHECKING:
    from onnxdiff.conversion.engine.converter import Rewritten


@dataclass(slots=True)
class Alignment:
    structure: Structure
    semantic_changes: list[Change] = field(default_factory=list)
    """The nodes that are written as before and have other semantics."""
    rewritten: int = 0
    refusal: str = ""
    """Why the models had to be compared as they are."""
    decomposed_otherwise: list[Node] = field(default_factory=list)
    """The nodes for which the other model has an equivalent of the converter's decomposition."""

    @property
    def size(self) -> int:
        constants = sum(old.fingerprint != new.fingerprint for old, new in self.structure.constants)
        edits = sum(max(len(change.old), len(change.new)) for change in self.structure.changes)
        return edits + len(self.semantic_changes) + constants


def align(old: Model, new: Model, *, any_decomposition: bool = False, **settings: bool) -> Alignment:
    """Raise the older side. If differences remain, try lowering the newer too, and keep the better account.

    `settings` are those of `Structure`.
    """
    as_they_are = cache(partial(_as_they_are, old, new, settings))
    if not (domains := [domain for domain in moved_domains(old, new) if newest_opset(domain) is not None]):
        return as_they_are()
    views, rewrites, refusal = [], [], ""
    for choose in (max, min):
        targets = {domain: choose(old.opsets[domain], new.opsets[domain]) for domain in domains}
        try:
            ours, theirs = _converted(old, targets), _converted(new, targets)
        except InputError as error:
            refusal = refusal or str(error)
            continue
        rewrites += (applied := [*ours.rewrites, *theirs.rewrites])
        if blockers := [*ours.blockers, *theirs.blockers]:
            refusal = refusal or f"{blockers[0].node.where}: {blockers[0].text}"
            continue
        structure = Structure(ours.model, theirs.model, **settings, aligned=True)
        view = Alignment(structure, rewritten=sum(bool(rewrite.descriptions) for rewrite in applied))
        if view.size and any_decomposition:
            from onnxdiff.diff.decompositions import excuse_equivalent

            for side in ((structure.old, old, ours), (structure.new, new, theirs)):
                view.decomposed_otherwise += excuse_equivalent(structure, *side)
        if not view.size:
            return view
        if applied:
            _blame_semantic_changes(view, as_they_are())
        if not (structure.changes or view.semantic_changes or view.rewritten):
            return view
        views.append(view)
    if not views:
        return _unaligned(as_they_are(), rewrites, refusal)
    return min(views, key=lambda view: (_names_helper_nodes(view.structure, old, new), view.size))


def _names_helper_nodes(structure: Structure, old: Model, new: Model) -> bool:
    """Whether it calls a node removed or added that only the conversion made, and that no file has."""
    written = computed_values(old), computed_values(new)
    unmatched = (v for change in structure.changes for v in (*change.old, *change.new) if not v.match)
    return not structure.is_format_1 and any(
        (node := written[not vertex.is_old].get(value_key(vertex, 0))) is None
        or node.op_type != vertex.operator
        for vertex in unmatched
        if vertex.node and any(vertex.outputs[:1])
    )


def moved_domains(old: Model, new: Model) -> list[str]:
    return sorted(domain for domain, opset in old.opsets.items() if new.opsets.get(domain, opset) != opset)


def _unaligned(plain: Alignment, rewrites: Iterable[Rewrite], refusal: str) -> Alignment:
    """A conversion that failed may still have shown that a node keeps its semantics."""
    unaffected = {rewrite.node for rewrite in rewrites if not rewrite.descriptions}
    changes = [c for c in plain.semantic_changes if unaffected.isdisjoint(v.node for v in (*c.old, *c.new))]
    return Alignment(plain.structure, changes, refusal=refusal)


def _converted(model: Model, targets: Mapping[str, int]) -> Rewritten:
    from onnxdiff.conversion.checker import blaming_invalid
    from onnxdiff.conversion.engine.converter import Rewritten, rewrite
    from onnxdiff.conversion.targets.target import Target

    moves = {domain: opset for domain, opset in targets.items() if model.opsets[domain] != opset}
    with blaming_invalid(model):
        # Nothing runs here that could confirm a declaration, and a stale one would hide a semantic change.
        return rewrite(model, Target(moves), may_assume=False) if moves else Rewritten(model, Target({}))


def _as_they_are(old: Model, new: Model, settings: Mapping[str, bool]) -> Alignment:
    structure = Structure(old, new, **settings)
    pairs = ((a, b) for a, b in structure.pairs if a.node and b.node and a.node.opset != b.node.opset)
    return Alignment(structure, [change for pair in pairs if (change := _semantic_change(*pair))])


def _semantic_change(old: Vertex, new: Vertex) -> Change | None:
    assert old.node and new.node
    domain, op_type, before, after = old.node.domain, old.operator, old.node.opset or 0, new.node.opset or 0
    if old.kind != new.kind or old.node.function:
        return None
    versions = range(min(before, after) + 1, max(before, after) + 1)
    keys = sorted(key for key in SEMANTIC_CHANGES if key[:2] == (domain, op_type) and key[2] in versions)
    if not keys:
        return None
    reasons = " ".join(f"From version {key[2]}: {SEMANTIC_CHANGES[key]}" for key in keys)
    message = f"{op_type} changes semantics from opset {before} to {after}. {reasons}"
    return of_pair(
        rules.SEMANTICS_CHANGED, old, new, message,
        old=f"{op_type} at opset {before}", new=f"{op_type} at opset {after}", group=message.rstrip("."),
    )  # fmt: skip


def _blame_semantic_changes(view: Alignment, plain: Alignment) -> None:
    """Where a node was left as written though it needed rewriting, say that, not which nodes are missing."""
    edited = {vertex for change in plain.structure.changes for vertex in change.old}
    untouched = [change for change in plain.semantic_changes if change.old[0] not in edited]
    if not untouched:
        return
    structure = view.structure
    blame: dict[Vertex, int] = {}
    for flow, source in ((structure.old, plain.structure.old), (structure.new, plain.structure.new)):
        nodes = [(change.old if flow.is_old else change.new)[0].node for change in untouched]
        suspects = {node_key(node): index for index, node in enumerate(nodes) if node}
        blame |= {v: suspects[key] for v, key in _origins(flow, source.model).items() if key in suspects}
    found: set[int] = set()

    def is_blamed(vertices: Iterable[Vertex]) -> bool:
        culprits = [blame.get(vertex, -1) for vertex in vertices]
        found.update(culprits if -1 not in culprits else ())
        return -1 not in culprits

    structure.changes = [change for change in structure.changes if not is_blamed([*change.old, *change.new])]
    structure.constants = {
        (old, new): reader
        for (old, new), reader in structure.constants.items()
        if not (reader and old.shape != new.shape and is_blamed([reader]))
    }
    view.semantic_changes = [untouched[index] for index in sorted(found)]


def _origins(flow: Dataflow, source: Model) -> dict[Vertex, ValueKey]:
    """For each node, the node of the source that it stands for. A helper node goes with what it feeds."""
    written, origins = computed_values(source), {}
    for vertex in reversed(flow.vertices):
        keys = (value_key(vertex, port) for port in range(len(vertex.outputs) if vertex.node else 0))
        if node := next((written[key] for key in keys if key in written), None):
            origins[vertex] = node_key(node)
        elif vertex.node and vertex.uses and vertex.uses[0][0] in origins:
            origins[vertex] = origins[vertex.uses[0][0]]
    return origins
