"""Inputs that are valid for a model, and that would show a difference if there were one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import TypeProto, helper

from onnxdiff.errors import InputError, RunError
from onnxdiff.inputs.caches import cache_lengths, with_cache_tied
from onnxdiff.inputs.constraints import Constraint, constraint_on
from onnxdiff.inputs.dimensions import SIZINGS, Dimensions, Sizing, is_derived
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.inputs.edge_values import edge_values, unlike_values
from onnxdiff.inputs.flags import other_flags
from onnxdiff.inputs.generation import ValueMaker
from onnxdiff.inputs.given import Given, given_samples
from onnxdiff.inputs.required_shapes import Requirement, requirement_on
from onnxdiff.model import Model
from onnxdiff.opsets.types import Shape, innermost, is_placeholder, shape_of
from onnxdiff.options import RunOptions

Feeds = dict[str, Any]
_Result = TypeVar("_Result")
_SizeChanges = Iterator[tuple[dict[str, int], bool]]
"""Each with whether all dimensions change together."""

MAX_GENERATED_ELEMENTS = 1 << 28
_MAX_INCONCLUSIVE_RUNS = 6
_MOST_SINGLE_CHANGES = 10
# Later guesses multiply up quickly, so they stay near the first one, or below this.
_GUESSED_ELEMENTS = 1 << 20


class Samples:
    """One given sample, completed by one guess after another. An input that has a default is left to it."""

    def __init__(self, models: Sequence[Model], options: RunOptions) -> None:
        """It starts at the first sample of the options."""
        self._models, self._options = models, options
        declared: dict[str, TypeProto] = {}
        for value in (value for model in models for value in model.proto.graph.input):
            declared[value.name] = _narrower(declared.get(value.name, value.type), value.type)
        self._declared = with_cache_tied(declared, options.dims)
        needed = {
            name for model in models for name in model.graph.inputs if name not in model.graph.initializers
        }
        self._needed = [name for name in declared if name in needed]
        self._names = {
            dim for known in declared.values() for dim in _shape(known) or () if isinstance(dim, str)
        }
        self._dims = dict(options.dims)
        self._constraints: dict[str, Constraint] = {}
        self._later = given_samples(options, declared, self._needed)
        self._take(next(self._later, Given("generated inputs", {})))
        for name in options.dims.keys() - self._names:
            listed = ", ".join(sorted(self._names)) or "none"
            raise InputError(
                f"--dim {name}: the inputs have no such dimension; their named ones are: {listed}"
            )

    def _take(self, sample: Given) -> None:
        self.label, self.given = sample
        self.generated = [name for name in self._needed if name not in self.given]
        self.limited = bool(self.generated) or self._options.inputs is None
        """Whether limits apply: a made-up number may be taken for a size or a trip count."""

    def later(self) -> Iterator[Samples]:
        """The other given samples, once."""
        for sample in self._later:
            yield self._with(sample)

    def _with(self, sample: Given) -> Samples:
        other = copy(self)
        other._take(sample)
        return other

    def other_branches(self, base: Feeds) -> Iterator[tuple[str, list[Samples]]]:
        """For each other value of a generated flag, guesses with that value, and words for it."""
        for name, value in other_flags(self._models, {name: base[name] for name in self.generated}):
            flipped = self._with(Given(self.label, self.given | {name: value}))
            # The branch of a decoder that takes no cache may still add its length to that of the mask.
            uncached = copy(flipped)
            uncached._dims = dict.fromkeys(cache_lengths(self._declared).values(), 0) | self._dims
            flipped.limited = uncached.limited = True
            guesses = [flipped] if uncached._dims == self._dims else [uncached, flipped]
            yield f"{name} = {value.item()}", guesses

    @property
    def has_open_sizes(self) -> bool:
        tensors = (n for n in (*self.given, *self.generated) if self._declared[n].HasField("tensor_type"))
        return any(isinstance(dim, str) for name in tensors for dim in self._distinct_dims(name, 1))

    @property
    def guesses_ranks(self) -> bool:
        types = (self._declared[name] for name in self.generated)
        return any(known.HasField("tensor_type") and shape_of(known) is None for known in types)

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

    def other_kinds(self, base: Feeds, *, large: bool) -> Iterator[tuple[str, Feeds]]:
        """A few samples unlike one that the models accept, each with words for it. They may be rejected."""
        constraints = {name: self.constraint(name) for name in self.generated}
        yield from unlike_values(base, constraints, self._options.seed, large=large)
        if self.generated and not self.given:
            for feeds in islice(self.other_sizes(base, self._dims), 1):
                yield "other sizes", feeds

    def edge_values(self, base: Feeds) -> Iterator[tuple[EdgeCase, Feeds]]:
        """At the same sizes. Given inputs stay as they are, and so do indices and other parameters."""
        constraints = {name: self.constraint(name) for name in self.generated}
        return edge_values(base, constraints, self._options.seed)

    def constraint(self, name: str) -> Constraint:
        if name not in self._constraints:
            graphs, dimensions = (
                [model.graph for model in self._models],
                Dimensions(SIZINGS[0], {}, self._names),
            )
            self._constraints[name] = constraint_on(graphs, name, dimensions)
        return self._constraints[name]

    def larger(self, base: Feeds) -> Iterator[tuple[str, Feeds]]:
        """For what only far positions or many rows reach."""
        for feeds in self._at_sizes(base, _size_increases, self._dims):
            name = max(feeds, key=lambda name: getattr(feeds[name], "size", 0))
            yield f"{name}{list(feeds[name].shape)}", feeds

    def other_sizes(self, base: Feeds, fixed: Mapping[str, int] | None = None) -> Iterator[Feeds]:
        """With open dimensions of 1, together and each alone, of the other parity, and doubled."""
        return self._at_sizes(base, _size_changes, fixed or {})

    def _at_sizes(
        self, base: Feeds, changes: Callable[[dict[str, int]], _SizeChanges], fixed: Mapping[str, int]
    ) -> Iterator[Feeds]:
        """A given input is cut or repeated to fit, unless it lists axes or a shape."""
        arrays = {name: value for name, value in base.items() if isinstance(value, np.ndarray)}
        dims = {name: self._distinct_dims(name, value.ndim) for name, value in arrays.items()}
        sizes = {
            dim: size
            for name, value in arrays.items()
            for dim, size in zip(dims[name], value.shape, strict=True)
            if isinstance(dim, str) and not is_derived(dim)
        }
        budget = max(4 * sum(value.size for value in arrays.values()), _GUESSED_ELEMENTS)
        at_base = {name: value.shape for name, value in arrays.items()}
        strict = {name for name in arrays if self._requirement(name, at_base).is_strict}
        tried = {tuple(at_base.values())}
        for changed, is_together in changes(sizes):
            dimensions = Dimensions(SIZINGS[0], {**sizes, **changed, **fixed}, self._names)
            shapes: dict[str, tuple[int, ...]] = {}
            for name in arrays:
                required = self._requirement(name, shapes) if is_together or name in strict else Requirement()
                shapes[name] = _overruled(dimensions.shape(dims[name], required), dims[name], required)
            if (key := tuple(shapes.values())) not in tried and sum(map(math.prod, key)) <= budget:
                tried.add(key)
                yield base | self._resized(arrays, dimensions, shapes)

    def _resized(self, arrays: Feeds, dimensions: Dimensions, shapes: dict[str, tuple[int, ...]]) -> Feeds:
        maker = ValueMaker(self._models, self._options.seed, dimensions, shapes, is_mild=False)
        return {
            name: maker.value(name, self._declared[name])
            if name in self.generated or (value.shape != shapes[name] and self.constraint(name).role)
            else _repeated(value, shapes[name])
            for name, value in arrays.items()
        }

    def variations(self, base: Feeds) -> Iterator[Feeds]:
        """Those on which an inner value is most likely to take another shape."""
        yield from self.other_sizes(base)
        if self.given:
            # Given values may pin the sizes, as a shape or a length does.
            yield from Samples(self._models, replace(self._options, inputs=None)).other_sizes(base)
        yield from (feeds for kind, feeds in self.edge_values(base) if kind is EdgeCase.TIES)
        if flags := [name for name, v in base.items() if isinstance(v, np.ndarray) and v.dtype.kind == "b"]:
            yield base | {name: np.asarray(~base[name]) for name in flags}
        yield from self if self.guesses_ranks else ()

    def _distinct_dims(self, name: str, rank: int) -> Shape:
        declared = _shape(self._declared[name])
        return tuple(
            dim if isinstance(dim, int) or not is_placeholder(dim) else f"?{name}[{axis}]"
            for axis, dim in enumerate((None,) * rank if declared is None else declared)
        )

    def _requirement(self, name: str, shapes: dict[str, tuple[int, ...]]) -> Requirement:
        return requirement_on(self._models[0].graph, name, self.given, shapes)

    def _sized(self, sizing: Sizing) -> tuple[Dimensions, dict[str, tuple[int, ...]]]:
        shapes = {name: array.shape for name, array in self.given.items() if isinstance(array, np.ndarray)}
        fixed = dict(self._dims)
        for name, shape in shapes.items():
            sizes = zip(shape_of(self._declared[name]) or (), shape, strict=False)
            fixed.update(
                (dim, size) for dim, size in sizes if isinstance(dim, str) and not is_placeholder(dim)
            )
        dimensions = Dimensions(sizing, fixed, self._names)
        for name in self.generated:
            shapes[name] = dimensions.shape(_shape(self._declared[name]), self._requirement(name, shapes))
        return dimensions, shapes


def _size_changes(sizes: dict[str, int]) -> _SizeChanges:
    yield dict.fromkeys(sizes, 1), True
    yield {dim: size + 1 for dim, size in sizes.items()}, True
    # Dimensions of one size may be tied without saying so.
    groups = [[dim for dim in sizes if sizes[dim] == size] for size in dict.fromkeys(sizes.values())]
    groups += [[dim] for group in groups if len(group) > 1 for dim in group]
    yield from ((dict.fromkeys(group, 1), False) for group in groups[:_MOST_SINGLE_CHANGES])
    yield {dim: 2 * size for dim, size in sizes.items()}, True


def _size_increases(sizes: dict[str, int]) -> _SizeChanges:
    """The smallest is probably the batch, which grows apart from the rest."""
    smallest = [dim for dim in sizes if sizes[dim] == min(sizes.values())]
    rest = [dim for dim in sizes if dim not in smallest] or smallest
    for dims, least in ((rest, 64), (smallest, 64), (rest, 256)):
        yield {dim: max(sizes[dim], least) for dim in dims}, True


def _overruled(shape: tuple[int, ...], dims: Shape, required: Requirement) -> tuple[int, ...]:
    """An open size that the model fixes all the same stays."""
    exactly = required.exactly
    return tuple(
        size if isinstance(dim, int) else exactly.get(axis, exactly.get(axis - len(shape), size))
        for axis, (size, dim) in enumerate(zip(shape, dims, strict=True))
    )


def _repeated(value: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if value.shape == shape or not value.size:
        return value
    return value[np.ix_(*(np.arange(new) % old for new, old in zip(shape, value.shape, strict=True)))]


def _shape(known: TypeProto) -> Shape | None:
    return shape_of(innermost(known))


def _narrower(first: TypeProto, second: TypeProto) -> TypeProto:
    """The first type, with any size that only the second fixes."""
    ours, theirs = shape_of(first), shape_of(second)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return second if ours is None and theirs is not None else first
    pairs = zip(ours, theirs, strict=True)
    dims = [new if isinstance(new, int) and not isinstance(old, int) else old for old, new in pairs]
    return helper.make_tensor_type_proto(first.tensor_type.elem_type, dims)
