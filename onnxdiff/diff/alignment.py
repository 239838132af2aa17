"""Bringing two models to the same opsets before they are matched, so that only real edits remain."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onnxdiff.diff.graph.changes import Change, of_pair
from onnxdiff.diff.graph.dataflow import Dataflow, Vertex, value_key
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.errors import InputError
from onnxdiff.model import Model
from onnxdiff.model.places import ValueKey, computed_values, node_key
from onnxdiff.opsets.schemas import newest_opset
from onnxdiff.opsets.semantics import SEMANTIC_CHANGES
from onnxdiff.rules import models as rules

if TYPE_CHECKING:
    from onnxdiff.conversion.engine.converter import Rewritten


@dataclass(slots=True)
class Alignment:
    structure: Structure
    meanings: list[Change] = field(default_factory=list)
    """The nodes that are written as before and mean something else."""
    rewritten: int = 0
    refusal: str = ""
    """Why the models had to be compared as they are."""

    @property
    def size(self) -> int:
        constants = sum(old.fingerprint != new.fingerprint for old, new in self.structure.constants)
        edits = sum(max(len(change.old), len(change.new)) for change in self.structure.changes)
        return edits + len(self.meanings) + constants


def align(old: Model, new: Model, *, digests: bool) -> Alignment:
    """Raise the older side. If differences remain, try lowering the newer too, and keep what is shorter."""
    shared = old.opsets.keys() & new.opsets.keys()
    domains = [d for d in sorted(shared) if old.opsets[d] != new.opsets[d] and newest_opset(d) is not None]
    if not domains:
        return _as_they_are(old, new, digests)
    plain: Alignment | None = None
    views, conversions, refusal = [], [], ""
    for choose in (max, min):
        try:
            sides = _converted(old, new, domains, choose)
        except InputError as error:
            refusal = refusal or str(error)
            continue
        conversions += sides
        if blocker := next((blocker for side in sides for blocker in side.blockers), None):
            refusal = refusal or f"{blocker.node.where}: {blocker.text}"
            continue
        structure = Structure(sides[0].model, sides[1].model, digests=digests, aligned=True)
        view = Alignment(
            structure, rewritten=sum(bool(r.descriptions) for side in sides for r in side.rewrites)
        )
        if not view.size:
            return view
        if any(side.rewrites for side in sides):
            plain = plain or _as_they_are(old, new, digests)
            _blame_meanings(view, plain)
        views.append(view)
        if not (structure.changes or view.meanings or view.rewritten):
            return view
    if views:
        return min(views, key=lambda view: view.size)
    plain = _as_they_are(old, new, digests)
    unaffected = {
        rewrite.node for side in conversions for rewrite in side.rewrites if not rewrite.descriptions
    }
    plain.meanings = [m for m in plain.meanings if unaffected.isdisjoint(v.node for v in (*m.old, *m.new))]
    plain.refusal = refusal
    return plain


def _converted(
    old: Model, new: Model, domains: list[str], choose: Callable[[int, int], int]
) -> list[Rewritten]:
    from onnxdiff.conversion.checker import blaming_invalid
    from onnxdiff.conversion.engine.converter import Rewritten, rewrite
    from onnxdiff.conversion.targets.target import Target

    targets = {domain: choose(old.opsets[domain], new.opsets[domain]) for domain in domains}
    moves = [
        {d: target for d, target in targets.items() if model.opsets[d] != target} for model in (old, new)
    ]
    sides = []
    for model, move in zip((old, new), moves, strict=True):
        with blaming_invalid(model):
            sides.append(rewrite(model, Target(move)) if move else Rewritten(model, Target({})))
    return sides


def _as_they_are(old: Model, new: Model, digests: bool) -> Alignment:
    structure = Structure(old, new, digests=digests)
    pairs = (
        pair
        for pair in structure.pairs
        if pair[0].node and pair[1].node and pair[0].node.opset != pair[1].node.opset
    )
    return Alignment(structure, [change for pair in pairs if (change := _change_of_meaning(*pair))])


def _change_of_meaning(old: Vertex, new: Vertex) -> Change | None:
    assert old.node and new.node
    domain, op_type, before, after = old.node.domain, old.operator, old.node.opset or 0, new.node.opset or 0
    if old.kind != new.kind or old.node.function:
        return None
    low, high = sorted((before, after))
    steps = {
        step[2]: text
        for step, text in SEMANTIC_CHANGES.items()
        if step[:2] == (domain, op_type) and low < step[2] <= high
    }
    if not steps:
        return None
    reasons = " ".join(f"From version {version}: {text}" for version, text in sorted(steps.items()))
    message = f"{op_type} changes meaning from opset {before} to {after}. {reasons}"
    return of_pair(
        rules.MEANING_CHANGED, old, new, message,
        old=f"{op_type} at opset {before}", new=f"{op_type} at opset {after}", group=message.rstrip("."),
    )  # fmt: skip


def _blame_meanings(view: Alignment, plain: Alignment) -> None:
    """Where a node was left as written though it needed rewriting, say that, not which nodes are missing."""
    edited = {vertex for change in plain.structure.changes for vertex in change.old}
    untouched = [meaning for meaning in plain.meanings if meaning.old[0] not in edited]
    if not untouched:
        return
    structure = view.structure
    blame: dict[Vertex, int] = {}
    for flow, source in ((structure.old, plain.structure.old), (structure.new, plain.structure.new)):
        nodes = [(meaning.old if flow.is_old else meaning.new)[0].node for meaning in untouched]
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
    view.meanings = [untouched[index] for index in sorted(found)]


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
