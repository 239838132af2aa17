"""Whether a runtime's outputs are the reference's, by the comparator's policy with a wider `rtol`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.comparator.conditioning import DRAWS, Run, is_always_doubtful
from onnxdiff.comparator.precision import Precision
from onnxdiff.comparator.tolerance import (
    NOISE_FLOOR,
    Closeness,
    doubtful,
    is_float,
    measure,
    peak,
    typical_magnitude,
)
from onnxdiff.errors import InputError, RunError
from onnxdiff.inputs.constraints import is_named_mask
from onnxdiff.inputs.ranges import Ranges
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Model
from onnxdiff.model.places import MAIN
from onnxdiff.opsets import traits
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session

ACROSS_RUNTIMES = 1e-3
"""Runtimes approximate exp, tanh and erf, and sum in other orders."""
NARROW, NARROW_OF_PEAK = 0.1, 0.05
"""In 8 or 16 bits they also round at other places: one fuses what another computes step by step. Then no
element may be off by more than the second share of the output's largest magnitude either."""
_ROUNDING = 1e-4
"""The relative error of a whole output up to which its quiet elements are judged by its loud ones."""
_FEWEST_IN_SLICE, _FEWEST_FOR_PEAK = 4, 64
_LOST_IN_HALVES, _LOST_IF_QUANTIZED = 0.2, 0.5
_PICKERS = "ArgMax", "ArgMin", "TopK"


class Agreement:
    def __init__(self, source: Model, options: RunOptions) -> None:
        self._options, self._precision = options, Precision(source)
        self._quantized: set[str] = set()
        for node in source.graph.nodes:
            inner = (
                each for scope in (*node.subgraphs.values(), node.body) if scope for each in scope.executed()
            )
            is_quantizer = any(each.op_type in traits.QUANTIZED for each in (node, *inner))
            if node.op_type not in traits.READS_ONLY_SHAPE and (
                is_quantizer or not self._quantized.isdisjoint(node.reads)
            ):
                self._quantized.update(filter(None, node.outputs))
        self._is_narrow = bool(self._quantized) or self._precision.has_halves
        self._source, self._known = source, source.graph
        self.padded_outputs: set[str] = set()
        """Those that agreed only outside the padding."""
        self.tied_outputs: set[str] = set()
        """Those that had other indices, of scores that are as good."""

    def rtol(self, name: str) -> float:
        if self._options.rtol is not None:
            return self._options.rtol
        if not self._is_narrow:
            return ACROSS_RUNTIMES
        is_half = self._precision.rtol((MAIN, name)) > ACROSS_RUNTIMES
        return (
            NARROW if is_half or name in self._quantized or not self._known.defines(name) else ACROSS_RUNTIMES
        )

    def of(self, name: str, expected: Any, actual: Any, feeds: Feeds, runs: tuple[Run, Run]) -> Closeness:
        """`runs` are the reference and the runtime, which gave those values for `feeds`.

        A query that a mask hides may attend to nothing, and runtimes differ on what it then gives.
        """
        judge = partial(self._measure, name, expected, feeds=feeds, runs=runs)
        found = judge(actual)
        if not found.agrees and not found.mismatch and is_float(expected) and np.isfinite(actual).all():
            for is_kept in _unpadded(feeds, expected.shape):
                if (rest := judge(np.where(is_kept, actual, expected))).agrees:
                    self.padded_outputs.add(name)
                    return rest
        if not found.agrees and not found.mismatch and self._picks_as_well(name, expected, actual, feeds):
            self.tied_outputs.add(name)
            return Closeness(True, True)
        return found

    def _picks_as_well(self, name: str, expected: Any, actual: Any, feeds: Feeds) -> bool:
        """Whether these are indices of scores that agree with the scores that the reference picks."""
        node, inner = self._known.producers.get(name), name
        while node and node.op_type in ("Cast", "Identity"):
            node = self._known.producers.get(inner := node.inputs[0])
        if not node or node.domain or node.op_type not in _PICKERS or inner != node.outputs[-1]:
            return False
        try:
            session = open_session(self._source, replace(self._options, device="cpu"))
            scores = {**feeds, **dict(session.trace(feeds, names=node.inputs[:1]))}.get(node.inputs[0])
        except (RunError, InputError):  # A part of the model has fewer inputs.
            return False
        axis = node.attribute("axis", -1)
        if scores is None or not is_float(scores) or not np.isin(actual, range(scores.shape[axis])).all():
            return False
        old, new = (np.asarray(each, np.int64) for each in (expected, actual))
        if old.ndim < scores.ndim:
            old, new = np.expand_dims(old, axis), np.expand_dims(new, axis)
        return _are_as_good(scores.astype(np.float32), old, new, axis, self.rtol(node.inputs[0]))

    def _measure(
        self, name: str, expected: Any, actual: Any, feeds: Feeds, runs: tuple[Run, Run]
    ) -> Closeness:
        options, rtol = self._options, self.rtol(name)
        if name in self._quantized and _is_quantized(expected) and _is_quantized(actual):
            options = replace(options, atol=1 if options.atol is None else options.atol)
        found = measure(expected, actual, options, least_rtol=rtol)
        is_by_default = options.rtol is None and options.atol is None and is_float(expected)
        if not found.agrees:
            is_slight = is_by_default and found.unmasked <= _ROUNDING and _is_within_peaks(expected, actual)
            return replace(found, agrees=is_slight)
        if not found.max_abs:
            return found
        doubts_of = _doubtful
        if is_by_default and rtol == NARROW:
            if found.max_abs > max(NARROW_OF_PEAK * peak(expected), NOISE_FLOOR):
                return replace(found, agrees=False)
            is_quantized = name in self._quantized or (self._quantized and not self._known.defines(name))
            doubts_of = partial(_lost, share=_LOST_IF_QUANTIZED if is_quantized else _LOST_IN_HALVES)
        masks = {key: value for key, value in feeds.items() if is_named_mask(key)}
        draws = (draw | masks for draw in Ranges(self._known, feeds, options.seed).alike(feeds, DRAWS))
        options = replace(options, rtol=found.rtol or None)
        is_faulty = is_always_doubtful(name, (expected, actual), runs, feeds, draws, options, doubts_of)
        return replace(found, agrees=not is_faulty)


def _doubtful(expected: Any, actual: Any, options: RunOptions) -> NDArray[np.bool_] | None:
    """Runtimes approximate a sigmoid to an absolute error, which counts only in an output as small as it."""
    if is_float(expected):
        actual = np.where(_errors(expected, actual) <= _noise(expected), expected, actual)
    return doubtful(expected, actual, options)


def _noise(expected: NDArray[Any]) -> float:
    return min(NOISE_FLOOR, NARROW_OF_PEAK * peak(expected) or NOISE_FLOOR)


def _errors(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(actual.astype(np.float64) - expected.astype(np.float64)), nan=0)


def _are_as_good(scores: NDArray[Any], old: NDArray[Any], new: NDArray[Any], axis: int, rtol: float) -> bool:
    """Neither scores that all lie close together nor a long tail of small ones excuse just any index."""
    wanted, picked = (np.take_along_axis(scores, each, axis) for each in (old, new))
    with np.errstate(invalid="ignore"):
        of_range = min(rtol, NARROW_OF_PEAK) * np.ptp(scores, axis, keepdims=True)
        of_size = rtol * (np.abs(wanted) + typical_magnitude(scores.reshape(-1)))
        is_near = (old == new) | (np.abs(picked - wanted) <= np.fmin(of_range, of_size))
    return bool(is_near.all() and np.diff(np.sort(new, axis), axis=axis).all())


def _is_within_peaks(expected: NDArray[Any], actual: NDArray[Any]) -> bool:
    """Most of a sound or a heat map is near zero, so its typical magnitude says little about its rounding."""
    if expected.size < _FEWEST_FOR_PEAK * _FEWEST_FOR_PEAK:
        return False
    largest = peak(expected)
    sizes, error = np.fmin(np.abs(expected), largest), _errors(expected, actual)
    for axis in range(expected.ndim):
        others = tuple(other for other in range(expected.ndim) if other != axis)
        is_long = expected.size >= _FEWEST_FOR_PEAK * expected.shape[axis]
        if (
            is_long
            and (error.max(others) > np.maximum(ACROSS_RUNTIMES * sizes.max(others), NOISE_FLOOR)).any()
        ):
            return False
    return bool(error.max() <= ACROSS_RUNTIMES * largest)


def _lost(expected: Any, actual: Any, options: RunOptions, share: float) -> NDArray[np.bool_] | None:
    """As `doubtful`, at a tolerance so wide that single elements tell nothing: slices off by that share."""
    sizes, error = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0), _errors(expected, actual)
    floor = max(_ROUNDING * peak(expected), _noise(expected))
    lost = np.zeros(sizes.shape, np.bool_)
    for axis in range(sizes.ndim):
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        is_long = np.count_nonzero(sizes, others, keepdims=True) >= _FEWEST_IN_SLICE
        is_far = error.sum(others, keepdims=True) > share * sizes.sum(others, keepdims=True)
        lost |= is_long & is_far & (error.max(others, keepdims=True) > floor)
    return lost if lost.any() else None


def _is_quantized(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in (np.int8, np.uint8)


def _unpadded(feeds: Feeds, shape: tuple[int, ...]) -> Iterator[NDArray[np.bool_]]:
    """For each way in which a [batch, sequence] mask of ones and zeros fits the shape."""
    for name, mask in feeds.items():
        is_mask = "attention_mask" in name.lower() and isinstance(mask, np.ndarray) and mask.ndim == 2
        if (
            is_mask
            and len(shape) > 2
            and len(mask) == shape[0]
            and np.isin(mask, (0, 1)).all()
            and mask.any()
        ):
            for axis in (axis for axis in range(1, len(shape) - 1) if shape[axis] == mask.shape[1]):
                yield np.expand_dims(mask == 1, [a for a in range(1, len(shape)) if a != axis])
