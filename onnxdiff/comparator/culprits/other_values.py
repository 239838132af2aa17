"""Made-up values to run a region on, beside those that reach it in the old model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxdiff.comparator.conditioning import DRAWS
from onnxdiff.comparator.culprits import edits
from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.tolerance import HUGE_MASK, NOISE_FLOOR, is_float, typical_magnitude
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_SCALES, _ELEMENTWISE_SCALES = (1.0, 16.0), (0.01, 1.0, 16.0, 1000.0)
_SMALLEST_HALF_SCALE, _LARGEST_HALF_SCALE = 1e-4, 50.0
_LOOKED_UP_ELEMENTS = 1 << 22
_KEEPS_NUMBERS = traits.MOVES_FIRST_INPUT | traits.CASTS
_ELEMENTWISE = traits.ELEMENTWISE | traits.BROADCASTING | traits.MOVES_VALUES


class Draw(NamedTuple):
    words: str
    values: Feeds
    floor: float = NOISE_FLOOR
    is_exact: bool = False
    """The values lie at a step on purpose, so their last bits excuse nothing."""


class OtherValues:
    def __init__(self, region: Region, values: Feeds, ranges: Ranges) -> None:
        self._region, self._values, self._ranges = region, values, ranges
        self._smallest, self._largest = (
            (_SMALLEST_HALF_SCALE, _LARGEST_HALF_SCALE) if region.has_halves else (0.0, HUGE_MASK)
        )

    def indices(self) -> Iterator[Draw]:
        """Of each table that the old side reads: all rows, if it does no more, or those that differ."""
        nodes, values = self._region.computing(0), self._values
        for node in (node for node in nodes if node.op_type == "Gather" and not node.attribute("axis")):
            name, table = node.input(1), node.scope.constant_tensor(node.input(0))
            while (source := node.scope.producers.get(name)) in nodes and source.op_type in _KEEPS_NUMBERS:
                name = source.input(0)
            dims, value = list(table.dims) if table else [], values.get(name)
            if not (dims[1:] and all(dims) and isinstance(value, np.ndarray) and value.dtype.kind in "iu"):
                continue
            step = max(1, _LOOKED_UP_ELEMENTS // math.prod(dims[1:]))
            if len(values) == 1 and all(each is node or each.op_type in traits.CASTS for each in nodes):
                for start in range(0, dims[0], step):
                    indices = np.arange(start, min(start + step, dims[0]), dtype=value.dtype)
                    yield Draw("other indices", {name: indices.reshape(-1, *[1] * (value.ndim - 1))})
            elif (rows := self._edited_rows(node, dims, step)).size:
                indices = np.resize(rows, value.shape).astype(value.dtype)
                yield Draw("other indices", values | {name: indices})

    def _edited_rows(self, gather: Node, dims: list[int], step: int) -> NDArray[np.intp]:
        """The most changed first. The new table is the closest constant with rows of that shape."""
        read = {name: node.scope for node in self._region.new for name in node.inputs if name}
        found = []
        for name, scope in read.items():
            if (tensor := scope.constant_tensor(name)) and tensor.dims[1:] == dims[1:] and tensor.dims[0]:
                old, new = gather.scope.constant(gather.input(0)), scope.constant(name)
                if old is not None and new is not None and is_float(old) and is_float(new):
                    found.append((abs(len(old) - len(new)), _row_distances(old, new, step)))
        _, apart = min(found, key=lambda each: (each[0], each[1].sum()), default=(0, np.zeros(0)))
        return np.argsort(-apart)[: np.count_nonzero(apart)]

    def numbers(self) -> Iterator[Draw]:
        for kind in (self._other_magnitudes, self._near_bounds, self._ties, self._tiny):
            yield from (draw._replace(values=self._values | draw.values) for draw in kind() if draw.values)

    def _other_magnitudes(self) -> Iterator[Draw]:
        region, ranges = self._region, self._ranges
        if not (free := {name: value for name, value in self._values.items() if ranges.is_free(name, value)}):
            return
        is_elementwise = all(n.op_type in _ELEMENTWISE for side in (0, 1) for n in region.computing(side))
        typical = {name: max(typical_magnitude(value.reshape(-1)), 1.0) for name, value in free.items()}
        for scale in _ELEMENTWISE_SCALES if is_elementwise else _SCALES:
            sizes = {name: min(scale * size, self._largest) for name, size in typical.items()}
            for _ in range(1 if min(value.size for value in free.values()) >= 64 else DRAWS):
                draw = {name: ranges.draw(name, free[name], size) for name, size in sizes.items()}
                yield Draw(f"values of magnitude {max(sizes.values()):.2g}", draw)

    def _near_bounds(self) -> Iterator[Draw]:
        is_edited, is_exact = edits.is_only_edited(self._region), edits.is_one_comparison(self._region)
        bounds = [each for each in edits.bounds(self._region) if abs(each) < self._largest][:DRAWS]
        between = [(low + high) / 2 for low, high in pairwise(bounds)]
        for bound in (*between, *bounds):
            floor = min(NOISE_FLOOR, abs(bound) / 100) if abs(bound) > self._smallest else NOISE_FLOOR
            for side in (-1, 1, 0) if is_exact or bound in between else (-1, 1):
                near = {
                    name: self._ranges.near(name, value, bound, side, anywhere=is_edited)
                    for name, value in self._values.items()
                }
                draw = {name: value for name, value in near.items() if value is not None}
                yield Draw(f"values near {bound:.6g}", draw, floor, is_exact and not self._region.has_halves)

    def _ties(self) -> Iterator[Draw]:
        for _ in range(DRAWS if edits.breaks_ties(self._region) else 0):
            yield Draw("ties", self._ranges.ties(self._values), is_exact=True)

    def _tiny(self) -> Iterator[Draw]:
        """As small as an epsilon that has changed, or as the root of one that is added to squares."""
        ranges, epsilon = self._ranges, max(edits.epsilons(self._region), default=0.0)
        for size in (math.sqrt(epsilon), epsilon) if epsilon > self._smallest else ():
            draw = {n: ranges.draw(n, v, size) for n, v in self._values.items() if ranges.may_be(n, v, size)}
            yield Draw(f"values of magnitude {size:.2g}", draw, 0.0)


def _row_distances(old: NDArray[Any], new: NDArray[Any], step: int) -> NDArray[np.float64]:
    apart = np.zeros(min(len(old), len(new)))
    for start in range(0, len(apart), step):
        rows = slice(start, min(start + step, len(apart)))
        with np.errstate(all="ignore"):
            each = np.where(old[rows] == new[rows], 0, np.float32(old[rows]) - np.float32(new[rows]))
        apart[rows] = np.abs(each).reshape(len(each), -1).max(1)
    return np.nan_to_num(apart, nan=np.inf, posinf=np.inf)
