"""Pairing the values inside a region by their numbers, where names and structure have told nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.comparator.culprits.own_error import Trial
from onnxdiff.comparator.parts import Part
from onnxdiff.comparator.tolerance import MASK_MAGNITUDE, is_float
from onnxdiff.errors import RunError
from onnxdiff.inputs.samples import Feeds

_SAMPLE = 1024
_FEWEST_ELEMENTS = 8
# Of |a - b| / (|a| + |b|). Unrelated values are 0.7 apart, and one that has tripled is 0.5 from itself.
_FARTHEST = 0.6


class InnerCut(NamedTuple):
    new: str
    old: str
    new_type: np.dtype[Any]
    error: float


class _Sample(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    numbers: Any


def inner_cuts(trial: Trial, values: Feeds) -> Iterator[InnerCut]:
    """The floats of one shape that are each other's nearest."""
    try:
        ours, theirs = map(_samples, (trial.old, trial.new), trial.fed(values))
    except RunError:
        return
    for shape in (shape for shape in theirs if shape in ours):
        old, new = (np.array([sample.numbers for sample in side[shape]]) for side in (ours, theirs))
        old_norms, new_norms = np.linalg.norm(old, axis=1), np.linalg.norm(new, axis=1)[:, None]
        squares = np.maximum(old_norms**2 + new_norms**2 - 2 * new @ old.T, 0)
        apart = np.sqrt(squares) / (old_norms + new_norms)
        for row, sample in enumerate(theirs[shape]):
            other = ours[shape][column := int(apart[row].argmin())]
            is_inner = other.name not in trial.old.outputs and sample.name not in trial.new.outputs
            if is_inner and apart[row, column] < _FARTHEST and apart[:, column].argmin() == row:
                yield InnerCut(sample.name, other.name, sample.dtype, 2 * float(apart[row, column]))


def _samples(part: Part, values: Feeds) -> dict[tuple[int, ...], list[_Sample]]:
    found = defaultdict(list)
    names = [name for node in part.nodes for name in node.outputs if name not in part.cutter.constants]
    for name, value in part.trace(values, names):
        if is_float(value) and value.size >= _FEWEST_ELEMENTS:
            places = np.random.default_rng(0).integers(value.size, size=_SAMPLE)
            numbers = (value.flat[places] if value.size > _SAMPLE else value.reshape(-1)).astype(np.float64)
            numbers[~np.isfinite(numbers) | (numbers <= -MASK_MAGNITUDE)] = 0
            if numbers.min() < numbers.max() < 1e100:
                found[value.shape].append(_Sample(name, value.dtype, numbers))
    return found
