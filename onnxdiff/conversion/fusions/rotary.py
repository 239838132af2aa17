"""Rotary position embeddings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import helper

from onnxdiff.conversion.builders.tensors import unsqueezed
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.found import Found, Mismatch
from onnxdiff.conversion.fusions.layouts import (
    expanded,
    keeps_order,
    padded,
    reshaped_from,
    runs,
    with_shape,
)
from onnxdiff.conversion.fusions.pattern import Pattern, Value, either
from onnxdiff.conversion.fusions.registry import Replacement, fusion
from onnxdiff.conversion.fusions.scores import linear_terms
from onnxdiff.conversion.fusions.symbolic_shapes import Dim
from onnxdiff.model import Node
from onnxdiff.model.edit.overlay import Overlay
from onnxdiff.opsets import traits

_TABLES = ("cos", "sin")
_MOST_STEPS = 16


class _Part(NamedTuple):
    """Some of the last axis of a value."""

    source: str
    places: range
    nodes: tuple[Node, ...]


def _part(graph: Formulas, name: str) -> _Part | None:
    shape = graph.shape(name) or ()
    for cut, nodes in reshaped_from(graph, name) if shape and isinstance(shape[-1], int) else ():
        if (part := _cut(graph, cut)) is None:
            continue
        whole, count = graph.shape(part.source) or (), len(part.places)
        if whole[:-1] == shape[:-1] and count == shape[-1]:
            return part._replace(nodes=nodes + part.nodes)
        # Or it is one of each pair, where the pairs have an axis of their own.
        pairs = with_shape(graph, reshaped_from(graph, part.source), (*shape[:-1], width := 2 * shape[-1]))
        if pairs and whole == (*shape, 2) and count == 1 and isinstance(width, int):
            return _Part(pairs[0], range(part.places[0], width, 2), nodes + part.nodes + pairs[1])
    return None


def _cut(graph: Formulas, name: str) -> _Part | None:
    node = graph.producer(name, "Gather", "Slice", "Split")
    whole = graph.shape(node.inputs[0]) if node else None
    if node is None or not whole or not isinstance(width := whole[-1], int):
        return None
    last, places = len(whole) - 1, None
    if node.op_type == "Slice":
        bounds = graph.shapes.slices(node) or {}
        is_whole = (graph.shape(name) or ())[:last] == whole[:-1] and all(s > 0 for *_, s in bounds.values())
        if is_whole and last in bounds and all(isinstance(bound, int) for bound in bounds[last]):
            places = range(width)[slice(*bounds[last])]
    elif node.attribute("axis") % len(whole) != last:
        return None
    elif node.op_type == "Split":
        places = _split_places(graph, node, name)
    elif len(indices := graph.shapes.integers(node, "indices") or []) == 1 and width:
        places = range(indices[0] % width, indices[0] % width + 1)
    return None if places is None else _Part(node.inputs[0], places, (node,))


def _split_places(graph: Formulas, split: Node, name: str) -> range | None:
    shapes = map(graph.shape, outputs := split.outputs[: split.outputs.index(name) + 1])
    sizes = [shape[-1] for shape in shapes if shape and isinstance(shape[-1], int)]
    return range(sum(sizes[:-1]), sum(sizes)) if len(sizes) == len(outputs) else None


def _is_doubled(graph: Formulas, name: str, is_interleaved: bool) -> bool:
    """Whether the two elements of each pair have the same angle."""
    for _ in range(_MOST_STEPS):
        shape, node = graph.shape(name), graph.producer(name)
        if not shape or not isinstance(width := shape[-1], int):
            return False
        if (table := graph.scope.constant(name)) is not None:
            halves = (table[..., ::2], table[..., 1::2]) if is_interleaved else np.split(table, 2, axis=-1)
            return np.array_equal(*halves)
        if is_interleaved and (copies := runs(graph, name, len(shape) - 1)):
            return copies[0] == width // 2
        if node and node.op_type == "Concat" and not is_interleaved:
            is_last = node.attribute("axis") % len(shape) == len(shape) - 1
            return is_last and len(node.inputs) == 2 and node.inputs[0] == node.inputs[1]
        if not (name := _with_same_columns(graph, node) if node else ""):
            return False
    return False


def _with_same_columns(graph: Formulas, node: Node) -> str:
    """The input whose equal columns are equal in the output too."""
    if len(terms := linear_terms(graph, node.outputs[0])) == 1:
        return next(iter(terms))
    before, after = graph.shape(node.input(0)), graph.shape(node.outputs[0])
    if not before or not after or before[-1] != after[-1]:
        return ""
    if node.op_type == "Gather":
        return node.inputs[0] * (node.attribute("axis") % len(before) < len(before) - 1)
    if node.op_type == "GatherND":
        depth = (graph.shape(node.inputs[1]) or [None])[-1]
        return node.inputs[0] * (
            isinstance(depth, int) and depth + node.attribute("batch_dims", 0) < len(before)
        )
    if node.op_type == "Transpose":
        return node.inputs[0] * (node.attribute("perm", [0])[-1] == len(before) - 1)
    if node.op_type == "Mul":
        return node.inputs[0] * bool(graph.scalar(node.inputs[1]))
    is_unary = node.op_type in traits.CASTS or (node.op_type in traits.ELEMENTWISE and len(node.inputs) == 1)
    return node.inputs[0] * (
        is_unary or node.op_type in ("Expand", "Slice", "Tile") or keeps_order(graph, node)
    )


class _Rotation:
    def __init__(self, found: Found) -> None:
        self._found, self._graph = found, found.graph
        self._is_wide = "x" in found.values
        """The tables have an angle for each element, not for each pair."""
        self._is_interleaved = bool(found.in_order("Reshape"))
        self._half = self._take_halves()
        self._take_rest(self._check_pairing())
        shape = found.shape(found.values["x"])
        tables = [found.shape(found.values[name]) for name in _TABLES]
        if not 2 < len(shape) < 5 or any(not 0 < len(table) <= len(shape) for table in tables):
            raise Mismatch("it has other axes than batch, heads, sequence and width")
        if any(table[-1] != self._half * (1 + self._is_wide) for table in tables):
            raise Mismatch
        for name in _TABLES if self._is_wide else ():
            key = "doubled", found.values[name], self._is_interleaved
            if key not in self._graph.facts:
                self._graph.facts[key] = _is_doubled(self._graph, *key[1:])
            if not self._graph.facts[key]:
                raise Mismatch("the two elements of a pair may have different angles")
        self._place_heads(padded(shape, 4), [padded(table, 4) for table in tables])
        found.stand_in = self._stand_in

    def _take_halves(self) -> int:
        """Make sure that they are those of `x`, and give their width."""
        found, graph = self._found, self._graph
        first, second = (_part(graph, found.values.pop(name)) for name in ("first", "second"))
        if not first or not second or first.source != second.source:
            raise Mismatch
        half, source = len(first.places), first.source
        start, step = (1, 2) if self._is_interleaved else (half, 1)
        if (first.places, second.places) != tuple(range(at, at + half * step, step) for at in (0, start)):
            raise Mismatch
        self._joins = found.in_order("Concat", "Reshape")
        found.nodes.update(first.nodes, second.nodes)
        while source != found.values.setdefault("x", source):
            if (node := graph.producer(source, "Cast", "Identity")) is None or not linear_terms(
                graph, source
            ):
                raise Mismatch
            found.nodes.add(node)
            source = node.inputs[0]
        if self._is_wide and found.shape(source)[-1] != 2 * half:
            raise Mismatch
        return half

    def _check_pairing(self) -> tuple[str, ...]:
        """Make sure that the halves are joined as they were parted, and give what else is joined to them."""
        found, (concat, *reshapes) = self._found, self._joins
        joined, rank = found.shape(concat.outputs[0]), len(found.shape(found.values["x"]))
        if concat.attribute("axis") % len(joined) != len(joined) - 1:
            raise Mismatch
        for reshape in reshapes:
            is_paired = joined[rank - 1 :] == (self._half, 2)
            if not is_paired or found.shape(reshape.outputs[0]) != (*joined[:-2], 2 * self._half):
                raise Mismatch
        if concat.inputs[2:] and (self._is_wide or reshapes):
            raise Mismatch
        return concat.inputs[2:]

    def _take_rest(self, joined: tuple[str, ...]) -> None:
        """Where only the start of each head is turned, the operator passes the rest on."""
        found, graph, turned = self._found, self._graph, 2 * self._half
        x, nodes, output = found.values["x"], set[Node](), found.output
        rest = joined
        if not rest and (concat := graph.sole_reader(output, "Concat")) and concat.inputs[0] == output:
            rank = len(found.shape(output))
            if concat.attribute("axis") % rank == rank - 1:
                rest, output, nodes = concat.inputs[1:], concat.outputs[0], {concat}
        if found.shape(x)[-1] == turned and (start := _part(graph, x)) and start.places == range(turned):
            x, nodes = start.source, nodes.union(start.nodes)
        width = found.shape(x)[-1]
        end = _part(graph, rest[0]) if len(rest) == 1 else None
        if end and isinstance(width, int) and (end.source, end.places) == (x, range(turned, width)):
            before = set(found.nodes), dict(found.values), found.output
            found.nodes, found.values["x"], found.output = found.nodes.union(nodes, end.nodes), x, output
            if not found.used_elsewhere():
                return
            found.nodes, found.values, found.output = before
        if joined or found.shape(found.values["x"])[-1] != turned:
            raise Mismatch("it turns a part of each head, and does not pass the rest on")

    def _place_heads(self, shape: tuple[Dim, ...], tables: list[tuple[Dim, ...]]) -> None:
        """They are on the axis along which the angles do not change."""
        self._shape, self._tables = shape, tables
        self._wanted = (*self._graph.shapes.broadcast_shapes(each[:3] for each in (shape, *tables)), shape[3])
        axes = [axis for axis in (1, 2) if all(table[axis] == 1 for table in tables)]
        if not axes or (axes == [2] and not isinstance(shape[2], int)):
            raise Mismatch("its angles may differ between heads")
        self._heads = axes[0]

    def build(self, edit: Edit) -> str:
        found, op, (*_, heads, width) = self._found, edit.op, self._shape
        rank, sources = len(found.shape(found.values["x"])), self._sources()
        x = unsqueezed(edit, found.operand(edit, "x"), range(4 - rank))
        x = expanded(edit, self._graph, x, self._shape, self._wanted, sources)
        tables = [
            self._table(edit, name, shape, sources) for name, shape in zip(_TABLES, self._tables, strict=True)
        ]
        count = self._shape[self._heads]
        y = edit.at(edit.target_opset).RotaryEmbedding(
            x if self._heads == 1 else op.Reshape(x, [0, 0, heads * width]),
            *tables,
            interleaved=int(self._is_interleaved) or None,
            num_heads=count if isinstance(count, int) else None,
            rotary_embedding_dim=2 * self._half if width != 2 * self._half else None,
        )
        y = y if self._heads == 1 else op.Reshape(y, [0, 0, heads, width])
        return y if rank == 4 else op.Squeeze(y, [0])

    def _table(
        self, edit: Edit, name: str, shape: tuple[Dim, ...], sources: dict[Dim, tuple[str, int]]
    ) -> str:
        """As (batch, sequence, pairs), which onnxruntime does not broadcast."""
        table = self._found.operand(edit, name)
        rank = len(self._found.shape(self._found.values[name]))
        if self._is_wide:
            step = 1 + self._is_interleaved
            table = edit.op.Slice(table, [0], [self._half * step], [-1], [step])
        if rank >= 4 - self._heads:
            table, rank = edit.op.Squeeze(table, [self._heads - 4]), rank - 1
        have, wanted = ((each[0], each[3 - self._heads], self._half) for each in (shape, self._wanted))
        if have == wanted:
            return unsqueezed(edit, table, range(3 - rank))
        return expanded(edit, self._graph, table, have, wanted, sources)

    def _sources(self) -> dict[Dim, tuple[str, int]]:
        """Each size is read where it was first seen, so that all layers share their tables."""
        sources = {}
        for name in self._found.values.values():
            for axis, dim in enumerate(self._found.shape(name)):
                sources[dim] = self._graph.facts.setdefault(("size", dim), (name, axis))
        return sources

    def _stand_in(self, overlay: Overlay) -> list[Node]:
        """Its nodes alone, for tables with equal pairs."""
        found, new_names = self._found, {}
        places = np.arange(2 * self._half)
        firsts = places // 2 * 2 if self._is_interleaved else places % self._half
        made = []
        for name in dict.fromkeys(found.values[each] for each in _TABLES) if self._is_wide else ():
            new_names[name] = overlay.names.fresh(name)
            reads, axis = [name, overlay.add_constant(firsts)], len(found.shape(name)) - 1
            made.append(Node(helper.make_node("Gather", reads, [new_names[name]], axis=axis), overlay))
        sized = [name for name, _ in self._sources().values()]
        return made + found.alone(overlay, new_names, sized)


def _check(found: Found) -> Replacement:
    return _Rotation(found).build


def _paired(op: Pattern, first: Value, second: Value) -> Value:
    return either(op.Concat(first, second), op.Reshape(op.Concat(op.Unsqueeze(first), op.Unsqueeze(second))))


@fusion("RotaryEmbedding", since=23, around=["Concat"], check=_check)
def by_rotating_halves(op: Pattern, x: Value, first: Value, second: Value, cos: Value, sin: Value) -> Value:
    return x * cos + _paired(op, -second, first) * sin


@fusion("RotaryEmbedding", since=23, around=["Concat"], check=_check)
def by_halves(op: Pattern, first: Value, second: Value, cos: Value, sin: Value) -> Value:
    return _paired(op, first * cos - second * sin, second * cos + first * sin)
