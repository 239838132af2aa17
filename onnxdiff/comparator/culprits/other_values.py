"""Made-up values to run a region on, beside those that reach it in the old model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnxdiff.comparator.culprits import edits
from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.tolerance import HUGE_MASK, NOISE_FLOOR, typical_magnitude
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.opsets import traits

DRAWS = 4
_SCALES, _ELEMENTWISE_SCALES = (1.0, 16.0), (0.01, 1.0, 16.0, 1000.0)
_SMALLEST_HALF_SCALE, _LARGEST_HALF_SCALE = 1e-4, 50.0
_LOOKED_UP_ELEMENTS = 1 << 22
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
        """All of them, if the old side only looks up rows of a constant."""
        nodes = self._region.computing(0)
        if [node.op_type for node in nodes] != ["Gather"] or nodes[0].attribute("axis"):
            return
        table = nodes[0].scope.constant_tensor(nodes[0].input(0))
        dims = list(table.dims) if table else []
        if dims[1:] and all(dims) and len(self._values) == 1:
            (name, value), *_ = self._values.items()
            step = max(1, _LOOKED_UP_ELEMENTS // math.prod(dims[1:]))
            for start in range(0, dims[0], step):
                indices = np.arange(start, min(start + step, dims[0]), dtype=value.dtype)
                yield Draw("other indices", {name: indices.reshape(-1, *[1] * (value.ndim - 1))})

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
