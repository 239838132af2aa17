"""Inputs that are valid for a model, and that would show a difference if there were one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import TypeProto, helper

from onnxdiff.errors import InputError, RunError
from onnxdiff.model import Model
from onnxdiff.model.index import Shape, shape_of
from onnxdiff.options import RunOptions
from onnxdiff.verify.dimensions import SIZINGS, Dimensions, sizes_demanded
from onnxdiff.verify.given import given_inputs
from onnxdiff.verify.values import ValueMaker

Feeds = dict[str, Any]
_Result = TypeVar("_Result")

MAX_GENERATED_ELEMENTS = 1 << 28
_MAX_UNTELLING_RUNS = 6
# Later guesses multiply up quickly, so they stay near the first one, or below this.
_GUESSED_ELEMENTS = 1 << 20


def first_that_runs(
    models: Sequence[Model],
    options: RunOptions,
    attempt: Callable[[Feeds], _Result],
    is_telling: Callable[[_Result], bool] = lambda result: True,
) -> _Result:
    """The result of `attempt` on the first inputs that give a telling one, or else any.

    When it raises `RunError` on all of them, the first such error is raised.
    """
    errors: list[str] = []  # Not the exceptions, which would keep each run's values alive.
    results: list[_Result] = []
    try:
        for feeds in candidate_feeds(models, options):
            try:
                results.append(attempt(feeds))
            except RunError as error:
                errors.append(str(error))
                continue
            if is_telling(results[-1]):
                return results[-1]
            if len(results) == _MAX_UNTELLING_RUNS:
                break
    except RunError as error:
        errors.append(str(error))
    if not results:
        raise RunError(errors[0])
    return results[0]


def candidate_feeds(models: Sequence[Model], options: RunOptions) -> Iterator[Feeds]:
    """Different guesses, the most telling first. An input that has a default is left to it."""
    declared: dict[str, TypeProto] = {}
    for value in (value for model in models for value in model.proto.graph.input):
        declared[value.name] = _narrower(declared.get(value.name, value.type), value.type)
    given = given_inputs(options, declared)
    names = {dim for known in declared.values() for dim in _shape(known) or () if isinstance(dim, str)}
    for name in options.dims.keys() - names:
        listed = ", ".join(sorted(names)) or "none"
        raise InputError(f"--dim {name}: the inputs have no such dimension; their named ones are: {listed}")
    fixed = dict(options.dims)
    for name, array in given.items():
        sizes = zip(shape_of(declared[name]) or (), getattr(array, "shape", ()), strict=False)
        fixed.update((dim, size) for dim, size in sizes if isinstance(dim, str))
    needed = {name for model in models for name in model.graph.inputs if name not in model.graph.initializers}
    wanted = {name: known for name, known in declared.items() if name in needed and name not in given}

    tried, budget = set(), 0
    for sizing in SIZINGS:
        dimensions = Dimensions(sizing, fixed, names)
        shapes = {name: np.shape(array) for name, array in given.items() if isinstance(array, np.ndarray)}
        for name, known in wanted.items():
            shapes[name] = dimensions.shape(_shape(known), sizes_demanded(models[0].graph, name, given))
        if (key := tuple(shapes.values())) in tried:
            continue
        tried.add(key)
        elements = sum(math.prod(shapes[name]) for name in wanted)
        if len(tried) == 1 and elements > MAX_GENERATED_ELEMENTS:
            raise RunError(f"its inputs pass the limit of {MAX_GENERATED_ELEMENTS:,} generated elements")
        budget = budget or max(2 * elements, _GUESSED_ELEMENTS)
        if elements > budget:
            continue
        for is_mild in (False, True) if wanted else (False,):
            maker = ValueMaker(models, options.seed, dimensions, shapes, is_mild)
            yield {**given, **{name: maker.value(name, known) for name, known in wanted.items()}}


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
