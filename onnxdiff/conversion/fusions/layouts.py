"""Following a tensor through nodes that only lay it out anew, and broadcasting where a kernel will not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations

from onnxdiff.conversion.builders.tensors import vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.symbolic_shapes import Dim, Dims
from onnxdiff.model import Node
from onnxdiff.opsets import traits

KEEP_ORDER = (*traits.RESHAPING, "Slice")
_MOST_STEPS = 6
_MOST_AXES = 8

Order = tuple[int, ...]
Chain = tuple[str, tuple[Node, ...]]
"""A value, and the nodes on the way to it."""


def keeps_order(graph: Formulas, node: Node) -> bool:
    """Whether it gives the elements of its input, all and in the same order."""
    if node.op_type != "Slice":
        return node.op_type in traits.RESHAPING
    bounds = graph.shapes.slices(node)
    is_forward = bounds is not None and all(step == 1 for *_, step in bounds.values())
    return is_forward and graph.shape(node.inputs[0]) == graph.shape(node.outputs[0])


def reshaped_from(graph: Formulas, name: str) -> Iterator[Chain]:
    """The value, then each earlier one with the same elements in the same order."""
    nodes: tuple[Node, ...] = ()
    yield name, nodes
    while (
        len(nodes) < _MOST_STEPS and (node := graph.producer(name, *KEEP_ORDER)) and keeps_order(graph, node)
    ):
        name, nodes = node.inputs[0], (*nodes, node)
        yield name, nodes


def reshaped_into(graph: Formulas, name: str) -> Iterator[Chain]:
    """Each later one, as long as nothing else reads them."""
    nodes: tuple[Node, ...] = ()
    while (
        len(nodes) < _MOST_STEPS
        and (node := graph.sole_reader(name, *KEEP_ORDER))
        and keeps_order(graph, node)
    ):
        name, nodes = node.outputs[0], (*nodes, node)
        yield name, nodes


def permutation(node: Node, rank: int) -> Order:
    return tuple(node.attribute("perm") or range(rank)[::-1])


def transpositions(graph: Formulas, node: Node, shape: Dims) -> Iterator[Order]:
    """What a Transpose does to a value of that shape, where its input has more axes of size 1."""
    given = graph.shape(node.inputs[0]) or ()
    for axes in combinations(range(len(given)), len(shape)) if len(given) <= _MOST_AXES else ():
        rest = {size for axis, size in enumerate(given) if axis not in axes}
        if tuple(given[axis] for axis in axes) == shape and rest <= {1}:
            yield tuple(axes.index(axis) for axis in permutation(node, len(given)) if axis in axes)


def with_shape(graph: Formulas, chains: Iterator[Chain], shape: Sequence[Dim]) -> Chain | None:
    return next((chain for chain in chains if graph.shape(chain[0]) == tuple(shape)), None)


def repeated_from(graph: Formulas, name: str, axis: int) -> Chain | None:
    """The value whose slices along that axis each stand several times in a row in this one."""
    shape, (count, nodes) = graph.shape(name) or (), runs(graph, name, axis) or (0, ())
    if not nodes or nodes[-1].op_type == "Gather":
        return (nodes[-1].inputs[0], nodes) if nodes else None
    wanted = (*shape[:axis], count, *shape[axis + 1 :])
    chains = [with_shape(graph, reshaped_from(graph, source), wanted) for source in _copied(nodes[-1])]
    if chains[0] and all(chain and chain[0] == chains[0][0] for chain in chains):
        return chains[0][0], (*nodes, *(node for chain in chains if chain for node in chain[1]))
    return None


def runs(graph: Formulas, name: str, axis: int) -> tuple[Dim, tuple[Node, ...]] | None:
    """Into how many runs of equal slices that axis falls, and the nodes back to the one that copies them."""
    shape = graph.shape(name) or ()
    before, after = shape[:axis], shape[axis + 1 :]
    for copies, outer in reshaped_from(graph, name):
        node, split = graph.producer(copies, "Concat", "Expand", "Gather", "Tile"), graph.shape(copies) or ()
        if node and node.op_type == "Gather":
            if split == shape and _gathers_runs(graph, node, axis):
                return (graph.shape(node.inputs[0]) or ())[axis], (*outer, node)
        elif node and len(split) == len(shape) + 1 and (split[:axis], split[axis + 2 :]) == (before, after):
            origins = {list(reshaped_from(graph, source))[-1][0] for source in _copied(node)}
            single = {graph.shape(source) for source in _copied(node)} == {(*before, split[axis], 1, *after)}
            if single and len(origins) == 1:
                return split[axis], (*outer, node)
    return None


def _copied(node: Node) -> Sequence[str]:
    return node.inputs if node.op_type == "Concat" else node.inputs[:1]


def _gathers_runs(graph: Formulas, node: Node, axis: int) -> bool:
    shape, indices = graph.shape(node.inputs[0]), graph.value(node.inputs[1])
    if not shape or indices is None or indices.ndim != 1 or node.attribute("axis") % len(shape) != axis:
        return False
    size = shape[axis]
    times = len(indices) // size if isinstance(size, int) and size else 0
    return times * size == len(indices) > 0 and indices.tolist() == [i // times for i in range(len(indices))]


def padded(shape: Dims, rank: int) -> Dims:
    return (1,) * (rank - len(shape)) + shape


def expanded(
    edit: Edit, graph: Formulas, x: str, shape: Dims, wanted: Dims, sources: Mapping[Dim, tuple[str, int]]
) -> str:
    """`x` with the `wanted` sizes on its last axes. `sources` has a value and an axis for each open size."""
    have = shape[-len(wanted) :]
    if have == wanted:
        return x

    def size(dim: Dim) -> str | list[int]:
        if isinstance(dim, int):
            return [dim]
        parts = graph.shapes.parts(dim)
        places = (
            [sources[dim]]
            if dim in sources
            else [
                at
                for d, at in sources.items()
                if graph.shapes.parts(d) & parts and graph.shapes.broadcast(d, dim) == dim
            ]
        )
        return reduce(edit.op.Max, (edit.op.Shape(name, start=axis, end=axis + 1) for name, axis in places))

    pairs = zip(padded(have, len(wanted)), wanted, strict=True)
    return edit.op.Expand(x, vector(edit, *([1] if old == new else size(new) for old, new in pairs)))
