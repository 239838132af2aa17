"""Other values that may reach a node inside a model, as far as the nodes before it tell."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.model import Node, Scope
from onnxdiff.model.index import SMALL_ELEMENTS
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import is_wide_float

_KEEPS_RANGE = traits.MOVES_FIRST_INPUT | traits.CASTS | traits.POOLING | {"Dropout", "GlobalAveragePool"}
_TELLING_ELEMENTS = 32
_LONGEST_SHAPE = 8
_MASKED = -9e3


class Ranges:
    def __init__(self, graph: Scope, feeds: Mapping[str, Any], seed: int) -> None:
        self._graph, self._feeds = graph, feeds
        self._random = np.random.default_rng(seed)

    @cached_property
    def _data(self) -> set[str]:
        graph = self._graph
        data = {n for n, v in self._feeds.items() if is_wide_float(v) and "mask" not in str(n).lower()}
        for node in graph.nodes:
            if node.op_type in traits.READS_ONLY_SHAPE:
                continue
            if not data.isdisjoint(node.reads) or (node.op_type != "Constant" and _reads_table(node)):
                data.update(node.outputs)
        return data

    def is_data(self, name: str) -> bool:
        """As opposed to the masks, positions and sizes that follow from integers alone."""
        return name in self._data

    def is_free(self, name: str, value: Any) -> bool:
        """Whether it may well take values of any size."""
        if not (is_wide_float(value) and value.size and self.is_data(name)) or (value <= _MASKED).any():
            return False
        if (source := self._source(name)) is None:
            return True
        is_whole = value.size > 1 and bool((value == np.round(value)).all()) and bool(value.any())
        return source.op_type not in traits.BOUNDED and not is_whole

    def draw(self, name: str, value: NDArray[Any], magnitude: float, mean: float = 0) -> NDArray[Any]:
        """For a free value."""
        numbers, source = mean + magnitude * self._random.standard_normal(value.shape), self._source(name)
        if source and (source.op_type in traits.NEVER_NEGATIVE or _is_plainly_positive(source, value)):
            numbers = np.abs(numbers)
        with np.errstate(over="ignore"):
            return np.asarray(numbers).astype(value.dtype)

    def alike(self, values: Mapping[str, Any], count: int) -> Iterator[dict[str, Any]]:
        """Others of the same magnitudes. There are none if only shapes and scalars are among them."""
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        for _ in range(count):
            drawn = {}
            for name, value in arrays.items():
                if self.is_free(name, value):
                    size = (
                        np.abs(value[np.isfinite(value)].astype(float)).mean()
                        if np.isfinite(value).any()
                        else 1
                    )
                    drawn[name] = self.draw(name, value, float(size) or 1.0)
                elif value.size > (1 if is_wide_float(value) else _LONGEST_SHAPE):
                    drawn[name] = self._random.permutation(value.reshape(-1)).reshape(value.shape)
            if drawn:
                yield {**values, **drawn}

    def _source(self, name: str) -> Node | None:
        node = self._graph.producers.get(name)
        while node and node.op_type in _KEEPS_RANGE and not _reads_table(node):
            node = self._graph.producers.get(node.input(0))
        return node


def _reads_table(node: Node) -> bool:
    """Such as an embedding."""
    tensors = filter(None, map(node.scope.constant_tensor, node.inputs))
    return any(len(t.dims) == 2 and min(t.dims) > 1 and math.prod(t.dims) > SMALL_ELEMENTS for t in tensors)


def _is_plainly_positive(source: Node, value: NDArray[Any]) -> bool:
    """Many positive values are no chance, and a few are taken on trust unless a layer gave them."""
    is_layer = source.op_type in {"Gemm", "MatMul", *traits.KERNEL_INPUT}
    return bool((value >= 0).all()) and (value.size >= _TELLING_ELEMENTS or not is_layer)
