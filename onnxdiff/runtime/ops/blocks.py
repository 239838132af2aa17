"""Cutting a large job into blocks, so that its scratch memory is bounded."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from onnxdiff.runtime.registry import Namespace

# Scratch elements per block: what a core's cache holds, and what keeps a GPU busy.
HOST_BLOCK = 1 << 17
DEVICE_BLOCK = 1 << 26


def blocks(xp: Namespace, shape: Sequence[int], cost: int, at_least: int = 1) -> Iterator[tuple[slice, ...]]:
    """Cover an index space, each of whose points needs `cost` scratch elements. Last axes stay whole longest.

    A block may hold `at_least` points whatever they cost, since BLAS is slow on thin matrices.
    """
    room = max((HOST_BLOCK if xp is np else DEVICE_BLOCK) // max(cost, 1), at_least)
    cuts = []
    for size in reversed(shape):
        if size == 0:
            return iter(())
        count = -(-size // room)
        step = -(-size // count)
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        room = max(room // size, 1)
    return itertools.product(*reversed(cuts))
