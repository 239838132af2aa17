"""The subgraphs that a run never entered, and whether a change lies in them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxdiff.diff.graph.dataflow import Role, Vertex
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.model import Model, Scope
from onnxdiff.model.places import MAIN, scope_key


class BranchNotRun(NamedTuple):
    model: str
    """Where it never ran: "old", "new" or "both"."""
    where: str
    differs: bool


def branches_not_run(
    models: Sequence[Model], entered: Sequence[set[Hashable]], structure: Structure, edited: Iterable[Vertex]
) -> list[BranchNotRun]:
    holders = set(_scopes_around(edited))
    branches: dict[object, BranchNotRun] = {}
    for model, seen, flow in zip(models, entered, (structure.old, structure.new), strict=True):
        entries = {scope_key(entry.scope): entry for entry in flow.exits}
        for scope in _not_run(model, seen):
            entry = entries.get(scope_key(scope))
            if entry and entry.match in branches:
                branches[entry.match] = branches[entry.match]._replace(model="both")
            else:
                differs = entry is not None and not holders.isdisjoint((entry, entry.match))
                branches[entry or scope] = BranchNotRun("old" if flow.is_old else "new", scope.where, differs)
    return list(branches.values())


def _not_run(model: Model, entered: set[Hashable]) -> Iterator[Scope]:
    """The outermost ones. A loop body that computes nothing cannot be seen to run."""
    for node in model.walk():
        if node.subgraphs and ((key := scope_key(node.scope)) == MAIN or key in entered):
            for scope in node.subgraphs.values():
                is_visible = node.op_type == "If" or any(inner.op_type != "Constant" for inner in scope.nodes)
                if is_visible and scope_key(scope) not in entered:
                    yield scope


def _scopes_around(vertices: Iterable[Vertex]) -> Iterator[Vertex]:
    """The entries of the scopes that they lie in, and of those that call the functions they lie in."""
    seen: set[Vertex] = set()
    waiting = list(vertices)
    while waiting:
        entry = waiting.pop().entry
        if entry and entry not in seen:
            seen.add(entry)
            yield entry
            ends = (user for user, _ in entry.uses if user.role is Role.FUNCTION)
            waiting += [entry, *(call for end in ends for call, _ in end.uses)]
