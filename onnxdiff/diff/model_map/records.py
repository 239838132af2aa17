"""The map as plain values. `render/templates/scripts/model.js` reads them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from onnxdiff.diff.alignment import Alignment, align
from onnxdiff.diff.graph.changes import Change
from onnxdiff.diff.graph.dataflow import Constant, Role, Vertex
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.diff.graph.surroundings import edited_vertices, shown_as, status_of
from onnxdiff.diff.model_map.forms import Forms
from onnxdiff.diff.model_map.module_tree import module_tree
from onnxdiff.diff.model_map.union import Item, Part, Union
from onnxdiff.diff.weights.compare import WeightComparison, compare_weights
from onnxdiff.diff.weights.layers import path_of
from onnxdiff.diff.weights.pairs import WeightPair
from onnxdiff.findings import Finding
from onnxdiff.model import Model
from onnxdiff.options import RunOptions

_BODIES = Role.SUBGRAPH, Role.FUNCTION


def map_of(alignment: Alignment, weights: WeightComparison) -> dict[str, Any]:
    """The structure must have every pair.

    A node is `[status, module, old, new]`. A side is None where that model lacks it, True for a new one
    that is as the old, and else `[where, form, sources, outputs]`. Each source is two numbers in a flat
    list: how far back it lies in `nodes`, and which of its outputs is read, or -1 for a subgraph or a
    function. An omitted input is 0, 0.
    """
    structure, forms = alignment.structure, Forms()
    union = Union(structure, weights.pairs)
    changes = [*structure.changes, *_in_structure(alignment.semantic_changes, structure.old.vertices)]
    modules, of_items = module_tree(union, changes, weights.pairs)
    edited = edited_vertices(changes)
    readers = (user for pair in weights.changed for user, _ in pair.old.uses)
    edited |= _changed_inside(structure, {*edited, *readers})
    paired = {part: "same" for pair in weights.pairs for part in (pair.old, pair.new)}
    paired |= {part: "changed" for pair in weights.changed for part in (pair.old, pair.new)}
    nodes = []
    for index, item in enumerate(union.items):
        old, new = (part and _side(part, index, union, forms) for part in (item.old, item.new))
        nodes.append([_status(item, edited, paired), of_items[index], old, old == new or new])
    concerned: list[tuple[Finding, Sequence[Part]]] = [(c.finding, (*c.old, *c.new)) for c in changes]
    concerned += [(f, (p.old, p.new)) for f, p in zip(weights.findings, weights.changed, strict=False)]
    return {
        "nodes": nodes,
        "forms": forms.records,
        "modules": modules,
        "weights": [_weight(pair, union) for pair in weights.changed],
        "links": [
            (found.rule, found.subject, found.where, list(dict.fromkeys(union.ids[part] for part in parts)))
            for found, parts in concerned
        ],
        "rewritten": alignment.rewritten,
    }


def map_of_one(model: Model) -> dict[str, Any]:
    """For a model that runs on two runtimes."""
    alignment = align(model, model, every_pair=True)
    return map_of(alignment, compare_weights(alignment.structure, RunOptions(), digests=False, large=False))


def _in_structure(changes: Sequence[Change], vertices: Iterable[Vertex]) -> Iterator[Change]:
    """Semantic changes are found in the models as given, and the structure may be of converted ones."""
    places = {vertex.where: vertex for vertex in vertices if vertex.node} if changes else {}
    for change in changes:
        if vertex := places.get(change.finding.where):
            yield Change(change.finding, [vertex], [])


def _changed_inside(structure: Structure, edited: Collection[Vertex]) -> set[Vertex]:
    """The subgraphs and functions in which something changed, at any depth, and the nodes that run them."""
    found = set()
    for vertices in (structure.old.vertices, structure.new.vertices):
        scopes = {v.scope for v in vertices if not v.match or shown_as(v) in edited}
        for vertex in vertices:
            bodies = vertex.sources[: vertex.links] if vertex.node else [vertex]
            if any(isinstance(b, Vertex) and b.role in _BODIES and b.scope in scopes for b in bodies):
                found.add(shown_as(vertex))
                scopes.add(vertex.scope)
    return found


def _status(item: Item, edited: Collection[Vertex], paired: dict[Constant, str]) -> str:
    if isinstance(item.first, Vertex):
        return status_of(item.first, edited)
    return paired.get(item.first, "removed" if item.old else "added")


def _side(part: Part, index: int, union: Union, forms: Forms) -> list[Any]:
    if isinstance(part, Constant):
        maker = str(part.node.proto.name) if part.node else ""
        # The name of a Constant node goes after that of its output, so that a search finds it.
        names = [] if maker in str(part.where) else [str(part.name), maker]
        return [str(part.where), forms.number(part), [], names]
    sources: list[int] = []
    for source, port in zip(part.sources, part.ports, strict=True):
        sources += (index - union.ids[source], port) if source else (0, 0)
    return [str(part.where), forms.number(part), sources, list(part.outputs)]


def _weight(pair: WeightPair, union: Union) -> dict[str, Any]:
    found = pair.distance if pair.old.is_numeric and pair.new.is_numeric else None
    return {
        "node": union.ids[pair.old],
        "module": ".".join(path_of(pair)),
        "relative_error": pair.rank if found or pair.is_measured else None,
        "max_abs": found and found.max_abs,
        "cosine": f"{found.cosine:.4f}" if found and found.old_norm and found.new_norm else None,
    }
