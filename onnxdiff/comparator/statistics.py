"""The figures of one output over many samples, in memory that does not grow with their number."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

import numpy as np

from onnxdiff.comparator.tolerance import Closeness, is_float
from onnxdiff.model import Scope
from onnxdiff.opsets import traits

KEPT_ERRORS = 4096
"""Past so many samples, the median and the 95th percentile come from a random choice of that size."""

_SCORES = re.compile(r"logit|score|prob|class|pred", re.IGNORECASE)
_NO_SCORES = re.compile(r"embed|hidden|feat|pool|state|box", re.IGNORECASE)
_FIGURES = {
    "max-error": "max_error",
    "max-p95-error": "p95_error",
    "max-median-error": "median_error",
    "min-cosine": "min_cosine",
    "min-top1": "top1",
}


class Statistics:
    """Errors are relative. A sample on which the output shows nothing is left out."""

    def __init__(self, graph: Scope, name: str) -> None:
        self.samples = self.differing = 0
        self.worst_sample = ""
        self.max_error = self.max_abs = 0.0
        self.min_cosine: float | None = None
        self._varies, self._elements = False, 0
        self._first: Any = None
        self._graph, self._name = graph, name
        self._errors: list[float] = []
        self._random = Random(0)
        self._same_choices = self._choices = 0

    def add(self, label: str, found: Closeness, old: Any, new: Any) -> None:
        if not found.conclusive:
            return
        self.samples += 1
        self.max_abs = max(self.max_abs, found.max_abs)
        if self.samples == 1 or found.relative > self.max_error:
            self.max_error, self.worst_sample = found.relative, label
        if len(self._errors) < KEPT_ERRORS:
            self._errors.append(found.relative)
        elif (slot := self._random.randrange(self.samples)) < KEPT_ERRORS:
            self._errors[slot] = found.relative
        if not isinstance(old, np.ndarray) or is_float(old) or old.dtype.kind == "c":
            self.min_cosine = min(found.cosine, 1.0 if self.min_cosine is None else self.min_cosine)
        if isinstance(old, np.ndarray) and old.size:
            self._count_choices(old, new)

    def note_spread(self, old: Any) -> None:
        if not isinstance(old, np.ndarray):
            self._varies = True
        elif old.size and not self._varies:
            self._first = old.flat[0] if self._first is None else self._first
            self._elements += old.size
            self._varies = bool((old != self._first).any())

    @property
    def is_constant(self) -> bool:
        """Its elements, in all samples, are several of one number, or a single zero."""
        return not self._varies and (self._elements > 1 or self._first == 0)

    def _count_choices(self, old: Any, new: Any) -> None:
        is_alike = getattr(new, "shape", None) == old.shape
        if not is_float(old):  # Labels are choices already.
            self._choices += old.size
            self._same_choices += int(np.count_nonzero(old == new)) if is_alike else 0
        elif (axis := self._class_axis(old.shape)) is not None:
            self._choices += old.size // old.shape[axis]
            if is_alike:
                is_same = (old.argmax(axis) == new.argmax(axis)) & (np.isnan(old) == np.isnan(new)).all(axis)
                self._same_choices += int(np.count_nonzero(is_same))

    def _class_axis(self, shape: tuple[int, ...]) -> int | None:
        """None unless the output looks like scores."""
        node = self._graph.producers.get(self._name)
        if node and node.op_type in traits.SOFTMAXES and (node.version or 0) >= 13:
            axis = node.attribute("axis")
        elif _SCORES.search(self._name) or (node and node.op_type in traits.SOFTMAXES):
            axis = 1 if len(shape) > 3 else -1
        elif len(shape) == 2 and not _NO_SCORES.search(self._name):
            axis = -1
        else:
            return None
        return axis if shape and shape[axis] > 1 else None

    def figures(self) -> dict[str, Any]:
        errors = sorted(self._errors)

        def quantile(share: float) -> float | None:
            return errors[math.ceil(share * len(errors)) - 1] if errors else None

        return {
            "samples": self.samples,
            "differing_samples": self.differing,
            "median_error": quantile(0.5),
            "p95_error": quantile(0.95),
            "max_error": self.max_error if errors else None,
            "worst_sample": self.worst_sample,
            "min_cosine": self.min_cosine,
            "top1": self._same_choices / self._choices if self._choices else None,
        }

    def bounded(self, thresholds: Mapping[str, float]) -> Iterator[tuple[str, float, bool]]:
        """Each threshold that applies to it, with the figure and whether that is within the bound."""
        figures = self.figures() if thresholds else {}
        for name, bound in thresholds.items():
            if (figure := figures[_FIGURES[name]]) is not None:
                yield name, figure, figure >= bound if name.startswith("min") else figure <= bound
