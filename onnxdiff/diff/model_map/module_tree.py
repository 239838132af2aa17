"""The module of each node: from the exporter's names, or else runs of the graph."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from itertools import takewhile

from onnxdiff.diff.graph.changes import Change
from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.layers import layer_of
from onnxdiff.diff.model_map.union import Item, Union
from onnxdiff.diff.weights.layers import path_of
from onnxdiff.diff.weights.pairs import WeightPair

Path = tuple[str, ...]

# A number belongs to the name before it, as in "layer.3".
_PART = re.compile(r"[^.]+(?:\.\d+(?![^.]))*")
_DEEPEST = 12
_RUN = 10
_FEW_NODES = 15
_LEAST_NAMED_SHARE = 0.05


def module_tree(
    union: Union, changes: Sequence[Change], weights: Sequence[WeightPair]
) -> tuple[list[tuple[int, str]], list[int]]:
    """The modules as parent and name, in running order from the root. Then the module of each item."""
    nodes = [item for item in union.items if isinstance(item.first, Vertex) and item.first.node]
    paths = _from_names(nodes, changes, weights) or _from_runs(nodes)
    modules = [(-1, "")]
    numbers: dict[Path, int] = {(): 0}

    def number(path: Path) -> int:
        if path not in numbers:
            modules.append((number(path[:-1]), path[-1]))
            numbers[path] = len(modules) - 1
        return numbers[path]

    of_items = [0] * len(union.items)
    for item, path in zip(nodes, paths, strict=True):
        of_items[union.ids[item.first]] = number(path)
    for index, item in enumerate(union.items):
        if isinstance(item.first, Constant) and item.first.uses:
            of_items[index] = of_items[union.ids[item.first.uses[0][0]]]
    return modules, of_items


def _from_names(
    nodes: Sequence[Item], changes: Sequence[Change], weights: Sequence[WeightPair]
) -> list[Path] | None:
    """A new node lies where the one that it replaces did, and one that names no module between others."""
    replaced = {vertex: change.old[-1] for change in changes if change.old for vertex in change.new}
    read = {pair.reader: pair for pair in reversed(weights) if pair.is_weight}
    parts = cache(lambda layer: tuple(_PART.findall(layer))[:_DEEPEST])
    named: list[Path | None] = []
    for item in nodes:
        assert isinstance(item.first, Vertex)
        vertex = replaced.get(item.first, item.first)
        layer = layer_of(vertex.node) if vertex.node else ""
        if not layer and vertex in read:
            layer = ".".join(path_of(read[vertex]))
        named.append(parts(layer) if layer or "/" in str(vertex.name) else None)
    if sum(map(bool, named)) < len(nodes) * _LEAST_NAMED_SHARE or len(set(filter(None, named))) < 2:
        return None
    before, after = _filled(named), _filled(named[::-1])[::-1]
    return [a if a == b else _shared(a, b) for a, b in zip(before, after, strict=True)]


def _shared(a: Path, b: Path) -> Path:
    return tuple(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


def _filled(paths: Sequence[Path | None]) -> list[Path]:
    """Each gap takes the last path before it."""
    last: Path = ()
    return [last := last if path is None else path for path in paths]


def _from_runs(nodes: Sequence[Item]) -> list[Path]:
    """Tens within hundreds and so on, by position in the old model."""
    count = sum(bool(item.old) for item in nodes)
    sizes, size = [], _RUN
    while size * _FEW_NODES < count * _RUN:
        sizes.append(size)
        size *= _RUN

    @cache
    def path(start: int) -> Path:
        runs = ((start - start % size, size) for size in reversed(sizes))
        # The last run may be as long as the one that it lies in.
        return tuple(dict.fromkeys(f"nodes {first + 1}-{min(first + size, count)}" for first, size in runs))

    paths, seen = [], 0
    for item in nodes:
        seen += bool(item.old)
        position = max(seen - 1, 0)
        paths.append(path(position - position % _RUN))
    return paths
