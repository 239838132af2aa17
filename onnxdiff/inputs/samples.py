"""Inputs that are valid for a model, and that would show a difference if there were one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import TypeProto, helper

from onnxdiff.errors import InputError, RunError
from onnxdiff.inputs.dimensions import SIZINGS, Dimensions, Sizing, required_sizes
from onnxdiff.inputs.generation import ValueMaker
from onnxdiff.inputs.given import given_inputs
from onnxdiff.model import Model
from onnxdiff.opsets.types import (
    Shape,
    shape_of,
)
from onnxdiff.options import RunOptions

Feeds = dict[str, Any]
_Result = TypeVar("_Result")

MAX_GENERATED_ELEMENTS = 1 << 28
_MAX_INCONCLUSIVE_RUNS = 6
# Later guesses multiply up quickly, so they stay near the first one, or below this.
_GUESSED_ELEMENTS = 1 << 20


class Samples:
    """The given inputs, completed by one guess after another. An input that has a default is left to it."""

    def __init__(self, models: Sequence[Model], options: RunOptions) -> None:
        self._models, self._options = models, options
        self._declared: dict[str, TypeProto] = {}
        for value in (value for model in models for value in model.proto.graph.input):
            self._declared[value.name] = _narrower(self._declared.get(value.name, value.type), value.type)
        self.given = given_inputs(options, self._declared)
        needed = {
            name for model in models for name in model.graph.inputs if name not in model.graph.initializers
        }
        self.generated = [name for name in self._declared if name in needed and name not in self.given]
        self.limited = bool(self.generated) or options.inputs is None
        """Whether limits apply: a made-up number may be taken for a size or a trip count."""
        self._names = {
            dim for known in self._declared.values() for dim in _shape(known) or () if isinstance(dim, str)
        }
        for name in options.dims.keys() - self._names:
            listed = ", ".join(sorted(self._names)) or "none"
            raise InputError(
                f"--dim {name}: the inputs have no such dimension; their named ones are: {listed}"
            )

    def __iter__(self) -> Iterator[Feeds]:
        """The most conclusive first."""
        tried, budget = set(), 0
        for sizing in SIZINGS:
            dimensions, shapes = self._sized(sizing)
            if (key := tuple(shapes.values())) in tried:
                continue
            tried.add(key)
            elements = sum(math.prod(shapes[name]) for name in self.generated)
            if len(tried) == 1 and elements > MAX_GENERATED_ELEMENTS:
                raise RunError(f"its inputs pass the limit of {MAX_GENERATED_ELEMENTS:,} generated elements")
            budget = budget or max(2 * elements, _GUESSED_ELEMENTS)
            for is_mild in (False, True)[: 1 + bool(self.generated)] if elements <= budget else ():
                maker = ValueMaker(self._models, self._options.seed, dimensions, shapes, is_mild)
                yield self.given | {name: maker.value(name, self._declared[name]) for name in self.generated}

    def first_that_runs(
        self,
        attempt: Callable[[Feeds], _Result],
        is_conclusive: Callable[[_Result], bool] = lambda result: True,
    ) -> _Result:
        """The result of `attempt` on the first sample that gives a conclusive one, or else any.

        When it raises `RunError` on all of them, the first such error is raised.
        """
        errors: list[str] = []  # Not the exceptions, which would keep each run's values alive.
        results: list[_Result] = []
        try:
            for feeds in self:
                try:
                    results.append(attempt(feeds))
                except RunError as error:
                    errors.append(str(error))
                    continue
                if is_conclusive(results[-1]):
                    return results[-1]
                if len(results) == _MAX_INCONCLUSIVE_RUNS:
                    break
        except RunError as error:
            errors.append(str(error))
        if not results:
            raise RunError(errors[0])
        return results[0]

    def _sized(self, sizing: Sizing) -> tuple[Dimensions, dict[str, tuple[int, ...]]]:
        shapes = {name: array.shape for name, array in self.given.items() if isinstance(array, np.ndarray)}
        fixed = dict(self._options.dims)
        for name, shape in shapes.items():
            sizes = zip(shape_of(self._declared[name]) or (), shape, strict=False)
            fixed.update((dim, size) for dim, size in sizes if isinstance(dim, str))
        dimensions = Dimensions(sizing, fixed, self._names)
        for name in self.generated:
            required = required_sizes(self._models[0].graph, name, self.given)
            shapes[name] = dimensions.shape(_shape(self._declared[name]), required)
        return dimensions, shapes


def _inner(known: TypeProto) -> TypeProto:
    kind = known.WhichOneof("value")
    return _inner(getattr(known, kind).elem_type) if kind in ("sequence_type", "optional_type") else known


def _shape(known: TypeProto) -> Shape | None:
    return shape_of(_inner(known))


def _narrower(first: TypeProto, second: TypeProto) -> TypeProto:
    """The first type, with any size that only the second fixes."""
    ours, theirs = shape_of(first), shape_of(second)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return second if ours is None and theirs is not None else first
    pairs = zip(ours, theirs, strict=True)
    dims = [new if isinstance(new, int) and not isinstance(old, int) else old for old, new in pairs]
    return helper.make_tensor_type_proto(first.tensor_type.elem_type, dims)
