"""Measuring small weights as the rows of one array, since a call for each costs more than its work."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from onnx import TensorProto

from onnxdiff.comparator.distance import Distance
from onnxdiff.diff.weights.pairs import WeightPair

_WORTHWHILE = 16


def measure_small(pairs: list[WeightPair]) -> list[WeightPair]:
    """Give the usual ones their distance, and return the rest."""
    by_size: dict[int, list[WeightPair]] = defaultdict(list)
    for pair in pairs:
        old, new = pair.old, pair.new
        is_float = old.elem_type == new.elem_type == TensorProto.FLOAT
        is_as_stored = old.shape == new.shape and not pair.operands and pair.is_read_alike
        if old.raw and new.raw and is_float and is_as_stored:
            by_size[old.count].append(pair)
    for size, batch in by_size.items():
        if len(batch) >= _WORTHWHILE:
            _measure(batch, size)
    return [pair for pair in pairs if not pair.is_measured]


def _measure(batch: list[WeightPair], size: int) -> None:
    ours = np.frombuffer(b"".join([pair.old.raw for pair in batch]), np.uint32).reshape(-1, size)
    theirs = np.frombuffer(b"".join([pair.new.raw for pair in batch]), np.uint32).reshape(-1, size)
    with np.errstate(all="ignore"):
        old, new = ours.view(np.float32).astype(np.float64), theirs.view(np.float32).astype(np.float64)
        norms = [np.linalg.norm(values, axis=1) for values in (old, new, new - old)]
        cosines = (old * new).sum(axis=1) / (norms[0] * norms[1])
        columns = (ours != theirs).sum(axis=1), np.abs(new - old).max(axis=1), *norms, cosines
    rows = zip(*(column.tolist() for column in columns), strict=True)
    # One that is all zeros, or not finite, is left to the general way.
    for pair, row, is_usual in zip(batch, rows, np.isfinite(cosines).tolist(), strict=True):
        if is_usual:
            pair.is_measured, pair.distance = True, Distance(*row)
