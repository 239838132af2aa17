"""Running a rewrite on the values and sizes that break rewrites, after it has agreed on ordinary ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from onnx import TypeProto, helper

from onnxdiff.comparator.comparator import Comparator
from onnxdiff.comparator.conditioning import is_only_rounding
from onnxdiff.comparator.tolerance import Closeness
from onnxdiff.errors import RunError
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Node
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import Shape, shape_of
from onnxdiff.options import RunOptions

_SMALL_ELEMENTS = 1 << 12
_SMALL_SIZE = 8
_IGNORES_VALUES = traits.MOVES_VALUES - {"Pad", "Where"} | traits.READS_ONLY_SHAPE
_LABELS = {
    EdgeCase.TIES: "ties and zeros",
    EdgeCase.LARGE: "large magnitudes",
    EdgeCase.NAN: "NaN",
    EdgeCase.INFINITY: "infinities",
    EdgeCase.MASKED_ROWS: "fully masked rows",
}


class Counterexample(NamedTuple):
    closeness: Closeness
    inputs: str
    """Such as "NaN"."""


@dataclass(frozen=True)
class EdgeCaseTrial:
    rewrite: Rewrite
    comparator_for: Callable[[Mapping[str, TypeProto]], Comparator]
    types: Mapping[str, TypeProto]
    """Of its inputs, with all sizes open that the graph leaves open."""
    output_shapes: Mapping[str, Shape | None]
    fixed: frozenset[str]
    """The inputs that are constant."""
    undefined_on: EdgeCase
    options: RunOptions

    def counterexample(self, ordinary: Feeds) -> Counterexample | None:
        wants_values, wants_sizes = _may_differ_by_values(self.rewrite), _may_differ_by_sizes(self.rewrite)
        comparator = self.comparator_for(self.types)
        samples = self._samples(comparator, ordinary)
        cases: list[Iterator[tuple[EdgeCase, Feeds]]] = []
        if wants_values and not self._agrees_on_small_data(ordinary, samples):
            cases.append(samples.edge_values(ordinary))
        if wants_sizes and samples.has_open_sizes:
            cases.append((EdgeCase.SIZES, feeds) for feeds in samples.other_sizes(ordinary))
        return self._first_counterexample(comparator, chain(*cases))

    def _samples(self, comparator: Comparator, ordinary: Feeds) -> Samples:
        """Constants and parameters keep their values."""
        models, options = [comparator.old.model], replace(self.options, inputs=None, dims={})
        every = Samples(models, options)
        kept = {
            name: value
            for name, value in ordinary.items()
            if name in self.fixed
            or not isinstance(value, np.ndarray)
            or not every.constraint(name).edge_cases
        }
        return Samples(models, replace(options, inputs=kept))

    def _agrees_on_small_data(self, ordinary: Feeds, samples: Samples) -> bool:
        """That is quicker, but shows no fault: a rewrite may be made for the sizes that the graph fixes."""
        if sum(ordinary[name].size for name in samples.generated) <= _SMALL_ELEMENTS:
            return False
        types = dict(self.types)
        for name in samples.generated:
            dims = [f"n{size}" if size > _SMALL_SIZE else size for size in ordinary[name].shape]
            types[name] = helper.make_tensor_type_proto(types[name].tensor_type.elem_type, dims)
        comparator = self.comparator_for(types)
        small = self._samples(comparator, ordinary)
        with suppress(RunError):
            found = comparator.compare(feeds := next(iter(small)))
            if not found.failure and found.closeness.agrees and found.closeness.conclusive:
                return self._first_counterexample(comparator, small.edge_values(feeds)) is None
        return False

    def _first_counterexample(
        self, comparator: Comparator, samples: Iterator[tuple[EdgeCase, Feeds]]
    ) -> Counterexample | None:
        for kind, feeds in samples:
            # What the old nodes reject is no valid input.
            with suppress(RunError):
                if kind not in self.undefined_on and (closeness := self._difference(comparator, kind, feeds)):
                    shapes = (str(list(value.shape)) for value in feeds.values() if getattr(value, "ndim", 0))
                    return Counterexample(
                        closeness, _LABELS.get(kind) or f"inputs of shapes {', '.join(shapes)}"
                    )
        return None

    def _difference(self, comparator: Comparator, kind: EdgeCase, feeds: Feeds) -> Closeness | None:
        computed: Feeds = {}

        def observe(node: Node, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
            computed.update(zip(node.outputs, outputs, strict=False))

        found = comparator.compare(feeds, observe=observe)
        if not found.failure and found.closeness.agrees:
            return None
        if kind is EdgeCase.SIZES and not self._can_occur(feeds | computed):
            return None
        if found.failure:
            return Closeness(False, True, mismatch=f"its replacement fails: {found.failure}")
        may_be_rounding = kind in EdgeCase.LARGE | EdgeCase.SIZES
        return None if may_be_rounding and is_only_rounding(comparator, feeds) else found.closeness

    def _can_occur(self, values: Feeds) -> bool:
        """Whether the sizes fit what the graph shows of the outputs too. A window past its axis does not."""
        if any(getattr(values.get(name), "size", 1) == 0 for name in self.output_shapes):
            return False
        shapes = {name: shape_of(known) for name, known in self.types.items()} | dict(self.output_shapes)
        named: dict[int | str, int] = {}
        return all(
            size == (dim if isinstance(dim, int) else named.setdefault(dim, size))
            for name, shape in shapes.items()
            for dim, size in zip(shape or (), getattr(values.get(name), "shape", ()), strict=False)
            if dim is not None
        )


def has_edge_cases(rewrite: Rewrite) -> bool:
    """A node with subgraphs has none of its own: the rewrites within them are tried alone."""
    return not rewrite.node.subgraphs and (_may_differ_by_values(rewrite) or _may_differ_by_sizes(rewrite))


def _may_differ_by_values(rewrite: Rewrite) -> bool:
    return not _IGNORES_VALUES.issuperset(node.op_type for node in (*rewrite.old, *rewrite.new))


def _may_differ_by_sizes(rewrite: Rewrite) -> bool:
    """Not where an attribute only became an input, or the other way round."""
    (*_, old), (*more, new) = rewrite.old, rewrite.new or rewrite.old
    is_respelled = not more and old.op_type == new.op_type and len(old.inputs) != len(new.inputs)
    return not (is_respelled and (old.op_type in traits.RESHAPING or old.op_type.startswith("Reduce")))
