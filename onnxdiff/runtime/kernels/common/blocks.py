"""Cutting a large job into blocks, so that its scratch memory is bounded."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from onnxdiff.runtime.registry import Namespace

# Scratch elements per block: what a core's cache holds, and what keeps a GPU busy.
_HOST_BLOCK = 1 << 17
_DEVICE_BLOCK = 1 << 26
_LARGEST_HOST_BLOCK = 1 << 23


def blocks(xp: Namespace, shape: Sequence[int], cost: int, at_least: int = 1) -> Iterator[tuple[slice, ...]]:
    """Cover an index space, each of whose points needs `cost` scratch elements. Last axes stay whole longest.

    A block may outgrow the cache to hold `at_least` points, since BLAS is slow on thin matrices.
    """
    budget = min(max(_HOST_BLOCK, at_least * cost), _LARGEST_HOST_BLOCK) if xp is np else _DEVICE_BLOCK
    room = max(budget // max(cost, 1), 1)
    cuts = []
    for size in reversed(shape):
        if size == 0:
            return iter(())
        count = -(-size // room)
        step = -(-size // count)
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        room = max(room // size, 1)
    return itertools.product(*reversed(cuts))
