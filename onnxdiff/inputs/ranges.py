"""Other values that may reach a node inside a model, as far as the nodes before it tell."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.inputs.constraints import is_named_mask
from onnxdiff.model import Node, Scope
from onnxdiff.model.index import SMALL_ELEMENTS
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import is_wide_float

_KEEPS_RANGE = traits.MOVES_FIRST_INPUT | traits.CASTS | traits.POOLING | {"Dropout", "GlobalAveragePool"}
_LAYERS = {"Gemm", "MatMul", *traits.KERNEL_INPUT}
_TELLING_ELEMENTS = 32
_LONGEST_SHAPE = 8
_MASKED = -9e3
_LOWEST = {"HardSigmoid": 0, "Sigmoid": 0, "Softmax": 0, "Softsign": -1, "Tanh": -1}
"""These give any value between that and 1."""


class Ranges:
    def __init__(self, graph: Scope, feeds: Mapping[str, Any], seed: int) -> None:
        self._graph, self._feeds = graph, feeds
        self._random = np.random.default_rng(seed)

    @cached_property
    def _data(self) -> set[str]:
        graph = self._graph
        data = {
            name for name, value in self._feeds.items() if is_wide_float(value) and not is_named_mask(name)
        }
        # Pixels and sound that come as integers stay within their type's range, up to the first layer.
        signal = {
            name for name, value in self._feeds.items() if _is_signal(value) and not is_named_mask(name)
        }
        for node in graph.nodes:
            if node.op_type in traits.READS_ONLY_SHAPE:
                continue
            if not data.isdisjoint(node.reads) or (node.op_type != "Constant" and _reads_table(node)):
                data.update(node.outputs)
            elif not signal.isdisjoint(node.reads):
                (data if node.op_type in _LAYERS else signal).update(node.outputs)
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
        if source and _is_never_negative(source, value):
            numbers = np.abs(numbers)
        with np.errstate(over="ignore"):
            return np.asarray(numbers).astype(value.dtype)

    def may_be(self, name: str, value: Any, number: float) -> bool:
        """Whether a float may well take values like that one."""
        if self.is_free(name, value):
            return True
        source = self._source(name) if is_wide_float(value) and self.is_data(name) else None
        return source is not None and _LOWEST.get(source.op_type, 1) < number < 1

    def near(self, name: str, value: Any, bound: float, side: int, *, anywhere: bool) -> NDArray[Any] | None:
        """Just below the bound, at it or above it. None if no such value can come, unless `anywhere`."""
        if not isinstance(value, np.ndarray):
            return None
        if (whole := self._integer_type(name, value, anywhere=anywhere)) is not None:
            number = round(bound) + side
            fits = np.iinfo(whole).min <= number <= np.iinfo(whole).max
            return np.full_like(value, number) if fits else None
        mean = bound + side * abs(bound) / 10
        if not (is_wide_float(value) and (anywhere or self.may_be(name, value, mean))):
            return None
        return self.draw(name, value, abs(side * bound) / 50, mean)

    def _integer_type(self, name: str, value: NDArray[Any], *, anywhere: bool) -> np.dtype[Any] | None:
        """That of the input whose numbers it has. Other integers are sizes, positions and masks."""
        while (node := self._graph.producers.get(name)) and _keeps_range(node):
            name = node.input(0)
        fed = None if is_named_mask(name) else self._feeds.get(name)
        if isinstance(fed, np.ndarray) and fed.dtype.kind in "iu" and value.dtype.kind in "iuf":
            return value.dtype if value.dtype.kind != "f" and value.itemsize < fed.itemsize else fed.dtype
        return value.dtype if anywhere and value.dtype.kind in "iu" else None

    def ties(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Few distinct values, half of them between two integers."""
        return {
            name: (self._random.integers(2, size=value.shape) / 2).astype(value.dtype)
            for name, value in values.items()
            if self.may_be(name, value, 0.5)
        }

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
        while node and _keeps_range(node):
            node = self._graph.producers.get(node.input(0))
        return node


def _keeps_range(node: Node) -> bool:
    return node.op_type in _KEEPS_RANGE and not _reads_table(node)


def _is_signal(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize <= 2


def _reads_table(node: Node) -> bool:
    """Such as an embedding."""
    tensors = filter(None, map(node.scope.constant_tensor, node.inputs))
    return any(len(t.dims) == 2 and min(t.dims) > 1 and math.prod(t.dims) > SMALL_ELEMENTS for t in tensors)


def _is_never_negative(source: Node, value: NDArray[Any]) -> bool:
    """Many positive values are no chance, and a few are taken on trust unless a layer gave them."""
    if source.op_type in traits.NEVER_NEGATIVE or _LOWEST.get(source.op_type) == 0:
        return True
    return bool((value >= 0).all()) and (value.size >= _TELLING_ELEMENTS or source.op_type not in _LAYERS)
