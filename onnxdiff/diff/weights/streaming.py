"""Measuring many pairs of tensors a chunk at a time, so that memory does not grow with their size."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxdiff.comparator.distance import Distance, Tolerance, count_unequal, distance
from onnxdiff.diff.graph.constants import CHUNK
from onnxdiff.util import progress

Reader = Callable[[int, int], NDArray[Any]]

_CHUNKS_PER_TASK = 64
_MOST_THREADS = 4
_WORTH_THREADS = 16 * CHUNK


class Job(NamedTuple):
    size: int
    old: Reader
    new: Reader
    tolerance: Tolerance | None
    is_streamed: bool = True
    """If not, a reader holds the whole tensor, which each thread would compute anew."""


class _Part(NamedTuple):
    """Some chunks of one job."""

    job: int
    starts: Sequence[int]
    is_known_to_differ: bool = False


def measure_all(jobs: Sequence[Job]) -> list[Distance | None]:
    """None for a pair that is equal bit for bit. Such a pair is only read, and no figure is worked out."""
    totals: dict[int, Distance] = {}
    passed_over: dict[int, list[int]] = defaultdict(list)

    def work(batch: list[_Part]) -> list[tuple[_Part, Distance | None, list[int]]]:
        with np.errstate(all="ignore"):
            return [(part, *_scan(jobs[part.job], part)) for part in batch]

    def run(parts: list[_Part], description: str) -> None:
        sizes = [min(len(part.starts) * CHUNK, jobs[part.job].size) for part in parts]
        with progress.task(description, len(parts)) as advance:
            for results in _in_threads(work, list(_batches(parts, sizes)), sum(sizes)):
                for part, found, equal in results:
                    if found:
                        totals[part.job] = totals[part.job] + found if part.job in totals else found
                    if equal:
                        passed_over[part.job] += equal
                advance(len(results))

    first = [p for i, job in enumerate(jobs) for p in _parts(jobs, i, range(0, job.size, CHUNK))]
    run(first, "Comparing weights")
    # A relative error needs the norm of the whole tensor, its equal chunks included.
    if rest := [p for i, starts in passed_over.items() if i in totals for p in _parts(jobs, i, starts, True)]:
        run(rest, "Measuring changed weights")
    return [totals.get(index) for index in range(len(jobs))]


def _parts(
    jobs: Sequence[Job], job: int, starts: Sequence[int], is_known_to_differ: bool = False
) -> Iterator[_Part]:
    count = _CHUNKS_PER_TASK if jobs[job].is_streamed else max(len(starts), 1)
    for first in range(0, len(starts), count):
        yield _Part(job, starts[first : first + count], is_known_to_differ)


def _batches(parts: list[_Part], sizes: list[int]) -> Iterator[list[_Part]]:
    batch, total = [], 0
    for part, size in zip(parts, sizes, strict=True):
        batch.append(part)
        total += size
        if total >= 8 * CHUNK:
            yield batch
            batch, total = [], 0
    yield batch


def _scan(job: Job, part: _Part) -> tuple[Distance | None, list[int]]:
    """The distance from the first unequal chunk on, and where the equal chunks before that start."""
    total, equal = None, []
    for start in part.starts:
        old, new = job.old(start, start + CHUNK), job.new(start, start + CHUNK)
        unequal = count_unequal(old, new)
        if unequal or total or part.is_known_to_differ:
            found = distance(old, new, unequal, job.tolerance)
            total = total + found if total else found
        else:
            equal.append(start)
    return total, equal


def _in_threads(work: Callable[[Any], Any], batches: list[Any], size: int) -> Iterator[Any]:
    if size < _WORTH_THREADS:
        yield from map(work, batches)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        yield from pool.map(work, batches)
    finally:
        pool.shutdown(cancel_futures=True)
