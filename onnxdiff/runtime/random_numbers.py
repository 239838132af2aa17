"""The random numbers of random operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from onnxdiff.runtime.registry import Array


class RandomNumbers:
    """Those of one run.

    A draw depends on the run's seed, its distribution, its shape and how many such draws came before.
    Names play no part, so a model and its renamed or converted twin get the same numbers.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._counts: Counter[tuple[int, ...]] = Counter()
        self._streams: dict[Hashable, np.random.RandomState] = {}

    def draw(self, shape: Sequence[int], *, normal: bool, node: Hashable, seed: float | None) -> Array:
        """A node with a `seed` attribute has a stream of its own, which starts anew with each run."""
        sizes = tuple(map(int, shape))
        if seed is not None:
            if node not in self._streams:
                # The generator that ONNX's own seeded test cases were made with.
                self._streams[node] = np.random.RandomState(int(seed) % 2**32)
            stream = self._streams[node]
            return np.asarray(stream.standard_normal(sizes) if normal else stream.random_sample(sizes))
        kind = (int(normal), len(sizes), *sizes)
        self._counts[kind] += 1
        generator = np.random.default_rng([self._counts[kind], *kind, self.seed])
        return np.asarray(generator.standard_normal(sizes) if normal else generator.random(sizes))
