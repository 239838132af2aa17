"""Telling a value that is only laid out otherwise, as between transpositions that an optimizer has moved."""

from __future__ import annotations

from itertools import permutations
from typing import Any

import numpy as np

from onnxdiff.comparator.tolerance import Closeness, is_float

_SAMPLE, _FEWEST_ELEMENTS, _HIGHEST_RANK = 256, 64, 5
_FAR, _NEARER = 0.3, 0.7


def is_rearranged(old: Any, new: Any, found: Closeness) -> bool:
    """It has another shape of the same size, or is much nearer to the old value once transposed."""
    if found.unmasked < _FAR or not (is_float(old) and is_float(new)) or old.size != new.size:
        return False
    if old.shape != new.shape:
        return True
    if old.size < _FEWEST_ELEMENTS or not 1 < old.ndim <= _HIGHEST_RANK:
        return False
    places = np.unravel_index(np.random.default_rng(0).integers(old.size, size=_SAMPLE), old.shape)
    views = [
        view for axes in permutations(range(old.ndim)) if (view := new.transpose(axes)).shape == old.shape
    ]
    with np.errstate(all="ignore"):
        as_it_is, *others = (np.linalg.norm(old[places].astype(float) - view[places]) for view in views)
    return any(error < _NEARER * as_it_is for error in others)
