"""Executing each rewrite on its own, against the nodes that it stands for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, helper

from onnxdiff.comparator.comparator import Comparator, Side
from onnxdiff.comparator.conditioning import is_only_rounding
from onnxdiff.comparator.tolerance import DEFAULT_RTOL, LAST_BITS, NOISE_FLOOR, Closeness
from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.reinference import Reinference
from onnxdiff.conversion.verify.edge_case_checks import Counterexample, EdgeCaseTrial, has_edge_cases
from onnxdiff.errors import RunError
from onnxdiff.inputs.edge_cases import NO_EDGE_CASE, EdgeCase
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.edit.extraction import excerpt
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.model.inference.forward import infer_outputs
from onnxdiff.model.likeness import likeness
from onnxdiff.opsets.types import HALF_TYPES, Shape, merged_shape, shape_of
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session, runtime_named
from onnxdiff.runtime.feeds import has_shape
from onnxdiff.runtime.values import type_of
from onnxdiff.util import progress

_TRIES_ON_REAL_VALUES = 3
_PARAMETER_ELEMENTS = 16
_VARIED_ELEMENTS = 1 << 22
_FAR = 1 << 30
_LOOSE_RTOL = DEFAULT_RTOL["float32"]


@dataclass(frozen=True, slots=True)
class Check:
    closeness: Closeness | None
    """None when it could not be executed."""
    on_real_values: bool
    obstacle: str = ""
    edge_case: str = ""
    """The inputs on which it differs, if it agrees on ordinary ones."""

    @property
    def is_decided(self) -> bool:
        return self.closeness is not None and self.closeness.conclusive


class RewriteChecker:
    """Checks a rewrite on the values that reach it when the source runs, or else on generated ones."""

    def __init__(
        self,
        source: Model,
        result: Model,
        rewrites: Sequence[Rewrite],
        options: RunOptions,
        undefined_on: Mapping[Node, EdgeCase],
    ) -> None:
        self._undefined_on = undefined_on
        self._counterexamples: dict[Hashable, Counterexample | None] = {}
        self.checks: dict[Rewrite, Check] = {}
        self._source, self._result, self._options = source, result, options
        self._folder = ConstantFolder()
        self._reinference = Reinference(self._folder)
        self._open = {node: rewrite for rewrite in rewrites for node in rewrite.old}
        self._seen: dict[Rewrite, Feeds] = {}
        self._tries: Counter[Rewrite] = Counter()
        self._known_checks: dict[Hashable, Check] = {}
        self._branching = {owner for node in self._open for owner in node.owners() if owner.op_type == "If"}

    def observe(self, node: Node, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        if (rewrite := self._open.get(node)) and self._tries[rewrite] < _TRIES_ON_REAL_VALUES:
            seen = self._seen.setdefault(rewrite, {})
            seen.update((name, inputs[name]) for name in node.reads if name in rewrite.inputs)
            if len(seen) == len(rewrite.inputs) and node is rewrite.node:
                self._tries[rewrite] += 1
                del self._seen[rewrite]
                types = {name: _type_of(seen[name], node.scope, name) for name in rewrite.inputs}
                self._record(rewrite, self._check(rewrite, types, seen, on_real_values=True))
        if node in self._branching:
            self._branching.remove(node)
            for branch in node.subgraphs.values():
                self._force(branch, inputs)

    def check_the_rest(self) -> None:
        self._seen.clear()
        for rewrite in dict.fromkeys(self._open.values()):
            self._record(rewrite, self._check_on_generated_values(rewrite))

    def _check_on_generated_values(self, rewrite: Rewrite) -> Check:
        scope = rewrite.node.scope
        values = {name: self._fixed_value(scope, name) for name in rewrite.inputs}
        values |= {a.name: a.value for a in rewrite.assumptions if a.value is not None}
        fixed = {name: value for name, value in values.items() if value is not None}
        checks: dict[Hashable, Check] = {}
        for shapes in self._guessed_shapes(rewrite):
            types = {name: _type_of(value, scope, name, shapes[name]) for name, value in values.items()}
            if (key := tuple(known.SerializeToString() for known in types.values())) not in checks:
                checks[key] = self._check(rewrite, types, fixed, on_real_values=False)
                if checks[key].is_decided:
                    return checks[key]
        return next(iter(checks.values()))

    def _guessed_shapes(self, rewrite: Rewrite) -> Iterator[dict[str, Shape | None]]:
        """Declarations are only hints here: first for ranks alone, then for sizes too, then not at all."""
        known = {name: self._known_shape(rewrite, name) for name in rewrite.inputs}
        scope = rewrite.node.scope
        unranked = {
            name: shape_of(scope.declared_type(name)) for name, shape in known.items() if shape is None
        }
        yield known | {name: shape and (None,) * len(shape) for name, shape in unranked.items()}
        yield {
            name: merged_shape(shape, shape_of(scope.declared_type(name))) for name, shape in known.items()
        }
        yield known

    def _known_shape(self, rewrite: Rewrite, name: str) -> Shape | None:
        shape = self._reinference.shape(rewrite.node.scope, name)
        for assumption in rewrite.assumptions:
            if assumption.name == name:
                shape = assumption.applied_to(shape)
        return shape

    def _record(self, rewrite: Rewrite, check: Check) -> None:
        self.checks[rewrite] = check
        for node in rewrite.old if check.is_decided else ():
            del self._open[node]

    def _fixed_value(self, scope: Scope, name: str) -> NDArray[Any] | None:
        home, stored = scope.origin(name) or (scope, name)
        if stored in home.initializers:
            return scope.model.weights.array(home.initializers[stored])
        return self._folder.value(scope, name)

    def _is_data(self, rewrite: Rewrite, name: str, value: Any) -> bool:
        """Whether the rewrite has to be right for other values of this input too."""
        node = rewrite.node
        if not isinstance(value, np.ndarray) or value.dtype.name not in DEFAULT_RTOL or node.subgraphs:
            return False
        is_parameter = value.size <= _PARAMETER_ELEMENTS and name != rewrite.inputs[0]
        return not (is_parameter or value.size > _VARIED_ELEMENTS or self._folder.is_fixed(node.scope, name))

    def _force(self, branch: Scope, values: Mapping[str, Any]) -> None:
        """Run a branch that was not taken, on the values that it would have seen."""
        if not any(node in self._open and not self._tries[self._open[node]] for node in branch.executed()):
            return
        types = {name: _type_of(values[name], branch, name) for name in branch.captured}
        model = excerpt(
            branch.nodes, types, [n for n in branch.outputs if n in branch.producers], self._source
        )
        originals = dict(zip(model.graph.executed(), branch.executed(), strict=True))
        # A branch may be guarded from just these values.
        with suppress(RunError):
            open_session(model, self._options, limited=True).run(
                {name: values[name] for name in types},
                lambda node, *seen: self.observe(originals[node], *seen),
            )

    def _check(
        self, rewrite: Rewrite, types: dict[str, TypeProto], fixed: Feeds, *, on_real_values: bool
    ) -> Check:
        kept = {name: value for name, value in fixed.items() if not self._is_data(rewrite, name, value)}
        is_hard = has_edge_cases(rewrite)
        pattern = self._pattern(rewrite, kept, with_shapes=is_hard)
        key = on_real_values, pattern, *(known.SerializeToString() for known in types.values())
        if (check := self._known_checks.get(key)) is not None:
            return check
        try:
            with progress.listening(None):
                closeness, ordinary = self._execute(rewrite, types, kept, fixed if on_real_values else None)
                check = Check(closeness, on_real_values)
                if is_hard and closeness.agrees and closeness.conclusive:
                    forms = (
                        (type(v), getattr(v, "dtype", None), getattr(v, "ndim", None))
                        for v in ordinary.values()
                    )
                    if (kind := (pattern, *forms)) not in self._counterexamples:
                        self._counterexamples[kind] = self._trial(rewrite, types, ordinary).counterexample(
                            ordinary
                        )
                    if found := self._counterexamples[kind]:
                        check = Check(found.closeness, on_real_values, edge_case=found.inputs)
        except RunError as error:
            check = Check(None, on_real_values, str(error))
        if check.is_decided or not on_real_values:
            self._known_checks[key] = check
        return check

    def _pattern(self, rewrite: Rewrite, kept: Feeds, *, with_shapes: bool) -> Hashable:
        """Equal for rewrites that are alike in all but names, data and the sizes of one run."""
        nodes, symbols = [*rewrite.old, *rewrite.new], dict[str, int]()
        computed = {name for node in nodes for name in node.outputs}

        def describe(scope: Scope, name: str) -> Hashable:
            """What is open of an input, and its value if that may be a parameter. A new constant's values."""
            if name not in rewrite.inputs:
                return None if name in computed else _values_key(scope.constant(name))
            value = kept.get(name)
            is_parameter = isinstance(value, np.ndarray) and value.size <= _PARAMETER_ELEMENTS
            role = _values_key(value) if is_parameter else value is None
            if not with_shapes or (value is not None and self._folder.is_fixed(scope, name)):
                return role, getattr(value, "shape", None)
            shape = self._known_shape(rewrite, name) or ()
            return role, *(
                f"d{symbols.setdefault(d, len(symbols))}" if isinstance(d, str) else d for d in shape
            )

        return len(rewrite.old), self._undefined_on.get(rewrite.node), likeness(nodes, describe)

    def _trial(self, rewrite: Rewrite, types: dict[str, TypeProto], ordinary: Feeds) -> EdgeCaseTrial:
        shapes = {name: self._known_shape(rewrite, name) for name in (*rewrite.inputs, *rewrite.outputs)}
        fixed = {name for name in ordinary if self._folder.is_fixed(rewrite.node.scope, name)}
        fixed.update(assumption.name for assumption in rewrite.assumptions if assumption.value is not None)
        opened = dict(types)
        for name, value in ordinary.items():
            if isinstance(value, np.ndarray):
                shape = (None,) * value.ndim if shapes[name] is None else shapes[name] or ()
                # The names that inference makes up look like placeholders, yet do say which sizes are equal.
                dims = [f"size of {dim}" if isinstance(dim, str) else dim for dim in shape]
                is_open = name not in fixed and has_shape(value, shape)
                elem_type = types[name].tensor_type.elem_type
                opened[name] = helper.make_tensor_type_proto(elem_type, dims if is_open else value.shape)
        outputs = {
            name: tuple(f"size of {dim}" if isinstance(dim, str) else dim for dim in shapes[name] or ())
            for name in rewrite.outputs
        }
        undefined_on = self._undefined_on.get(rewrite.node, NO_EDGE_CASE)
        # The user's `atol` is meant for the model's own magnitudes, and a tighter `rtol` for its own values.
        # The bundled runtime runs them, since others can crash on a sample that is not valid after all.
        rtol = self._options.rtol
        options = RunOptions(seed=self._options.seed, rtol=rtol if rtol and rtol > _LOOSE_RTOL else None)
        comparator_for = partial(self._comparator, rewrite, options=options, limited=True, floor=NOISE_FLOOR)
        return EdgeCaseTrial(
            rewrite, comparator_for, opened, outputs, frozenset(fixed), undefined_on, options
        )

    def _comparator(
        self,
        rewrite: Rewrite,
        types: Mapping[str, TypeProto],
        options: RunOptions,
        limited: bool,
        floor: float,
    ) -> Comparator:
        runtime = runtime_named(options.runtime)
        before = excerpt(rewrite.old, types, rewrite.outputs, self._source)
        after = excerpt(rewrite.new, types, rewrite.outputs, self._result)
        return Comparator(Side(before, runtime), Side(after, runtime), options, limited, floor=floor)

    def _execute(
        self, rewrite: Rewrite, types: dict[str, TypeProto], kept: Feeds, real: Feeds | None
    ) -> tuple[Closeness, Feeds]:
        """On the `real` values if there are any, and on generated ones for the inputs that are not `kept`."""
        comparator = self._comparator(rewrite, types, self._options, limited=real is None, floor=0.0)
        limited = comparator if real is None else replace(comparator, limited=True)
        before, after = comparator.old.model, comparator.new.model
        is_ranked = all(shape_of(known) is not None for known in types.values())
        failures: dict[Hashable, str] = {}

        def attempt(feeds: Feeds) -> tuple[Closeness, Feeds]:
            sizes = tuple(getattr(value, "shape", None) for value in feeds.values())
            if is_ranked and failures and sizes not in failures:
                # Other values may be more valid, but easier sizes would only hide the fault.
                raise RunError(next(iter(failures.values())))
            chosen = comparator if feeds is real else limited
            if not (found := chosen.compare(feeds)).failure:
                return _judged(rewrite, chosen, feeds, found.closeness), feeds
            failures[sizes] = f"its replacement fails: {found.failure}"
            if feeds is real:
                return Closeness(False, True, mismatch=failures[sizes]), feeds
            # The model may never see such generated values, and another runtime may lack a kernel.
            raise RunError(failures[sizes])

        generating = replace(self._options, inputs=kept, dims={})
        if real is not None:
            closeness, _ = attempt(real)
            # Real values may show no fault, being all zero say, or may hold edge cases of their own.
            if closeness.agrees and closeness.conclusive and len(kept) < len(real):
                with suppress(RunError):
                    varied, feeds = Samples([before], generating).first_that_runs(attempt)
                    return closeness if varied.agrees else varied, feeds
            return closeness, real
        closeness, feeds = Samples([before], generating).first_that_runs(
            attempt, lambda seen: seen[0].conclusive
        )
        for bounds in () if closeness.conclusive else _extreme_bounds(rewrite, feeds, kept):
            with suppress(RunError):
                if (found := attempt(feeds | bounds))[0].conclusive:
                    return found
        # With nothing to vary, or a tensor that is empty by design, there is no more to be seen.
        names = [name for name in (*types, *rewrite.outputs) if name not in kept]
        is_empty = any(0 in (model.graph.shape(name) or ()) for model in (before, after) for name in names)
        is_empty = is_empty or (not closeness.conclusive and _is_always_empty(rewrite, types, feeds, kept))
        is_conclusive = closeness.conclusive or len(kept) == len(types) or is_empty
        return replace(closeness, conclusive=is_conclusive), feeds


def is_half_attention(rewrite: Rewrite) -> bool:
    types = (node.scope.elem_type(node.output(0)) for node in rewrite.old)
    is_fused = rewrite.fused_into == "Attention" and any(node.op_type == "Softmax" for node in rewrite.old)
    return is_fused and any(each in HALF_TYPES for each in types)


def default_half_error(found: Closeness, options: RunOptions) -> float:
    """The relative error of the whole value. Infinite unless a half type's default tolerance applied."""
    is_default = found.rtol > _LOOSE_RTOL and (options.rtol, options.atol) == (None, None)
    return max(found.relative, found.unmasked) if is_default else math.inf


def _judged(rewrite: Rewrite, comparator: Comparator, feeds: Feeds, found: Closeness) -> Closeness:
    """Written-out nodes round large scores, which takes a few elements past a half type's tolerance."""
    if found.agrees or not is_half_attention(rewrite):
        return found
    is_slight = default_half_error(found, comparator.options) <= LAST_BITS.get(found.rtol, 0.0)
    return replace(found, agrees=is_slight and is_only_rounding(comparator, feeds))


def _extreme_bounds(rewrite: Rewrite, feeds: Feeds, kept: Feeds) -> list[Feeds]:
    """For the generated starts, ends and steps of a Slice. If any values take something, these do."""
    if [node.op_type for node in rewrite.old] != ["Slice"]:
        return []
    choices = {rewrite.node.input(position): size for position, size in ((1, _FAR), (2, _FAR), (4, 1))}
    free = [
        [(name, np.full_like(feeds[name], sign * size)) for sign in (1, -1)]
        for name, size in choices.items()
        if name in feeds and name not in kept
    ]
    return [dict(bounds) for bounds in product(*free)]


def _is_always_empty(rewrite: Rewrite, types: Mapping[str, TypeProto], feeds: Feeds, kept: Feeds) -> bool:
    """Even if every open size is huge, as is a slice that ends before it starts."""
    huge = {}
    for name, known in types.items():
        shape = shape_of(known) or (None,) * getattr(feeds[name], "ndim", 0)
        sizes = [size if isinstance(size, int) else 1 << 40 for size in shape]
        huge[name] = helper.make_tensor_type_proto(known.tensor_type.elem_type, sizes)
    small = {
        name: v for name, v in kept.items() if isinstance(v, np.ndarray) and v.size <= _PARAMETER_ELEMENTS
    }
    outputs = infer_outputs(rewrite.node, huge, small) if len(rewrite.old) == 1 else {}
    return bool(outputs) and all(0 in (shape_of(known) or ()) for known in outputs.values())


def _type_of(value: Any, scope: Scope, name: str, shape: Shape | None = None) -> TypeProto:
    if isinstance(value, np.ndarray) and (known := type_of(value)):
        return known
    if (known := scope.type(name)) and not known.HasField("tensor_type"):
        return known
    # Nothing is known of what a custom operator gives, and a rewrite that needed to know was refused.
    return helper.make_tensor_type_proto(scope.elem_type(name) or TensorProto.FLOAT, shape)


def _values_key(value: Any) -> Hashable:
    if value is None:
        return None
    return value.shape, value.dtype, hash(tuple(value.flat) if value.dtype == object else value.tobytes())
