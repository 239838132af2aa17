"""Executing each rewrite on its own, against the node that it stands for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, helper

from onnxdiff.errors import RunError
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.excerpt import excerpt
from onnxdiff.model.index import Shape, shape_of
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session
from onnxdiff.runtime.values import type_of
from onnxdiff.verify.closeness import DEFAULT_RTOL, Closeness, combine, measure
from onnxdiff.verify.inputs import Feeds, first_that_runs

_TRIES_ON_REAL_VALUES = 3
_PARAMETER_ELEMENTS = 16
_VARIED_ELEMENTS = 1 << 22


@dataclass(frozen=True, slots=True)
class Facts:
    """What a rewrite may rely on, of a value that is named in a scope."""

    is_fixed: Callable[[Scope, str], bool]
    value: Callable[[Scope, str], NDArray[Any] | None]
    shape: Callable[[Scope, str], Shape | None]


class Substitution(Protocol):
    """A node of the source, and the nodes that stand for it in the result."""

    @property
    def node(self) -> Node: ...
    @property
    def nodes(self) -> list[Node]: ...


@dataclass(frozen=True, slots=True)
class Check:
    closeness: Closeness | None
    """None when it could not be executed."""
    on_real_values: bool
    obstacle: str = ""

    @property
    def is_decided(self) -> bool:
        return self.closeness is not None and self.closeness.telling


class SubstitutionChecker:
    """Checks a rewrite on the values that reach its node when the source runs, or else on generated ones."""

    def __init__(
        self,
        source: Model,
        result: Model,
        substitutions: Sequence[Substitution],
        facts: Facts,
        options: RunOptions,
    ) -> None:
        self.checks: dict[Node, Check] = {}
        self.coarsest_rtol = 0.0
        """The default tolerance of the narrowest float type that a rewrite computes in."""
        self._facts = facts
        self._source = source
        self._result = result
        self._options = options
        self._open = {substitution.node: substitution for substitution in substitutions}
        self._tries: dict[Node, int] = {}
        self._known_checks: dict[Hashable, Check] = {}
        self._branching = {owner for node in self._open for owner in _owners(node) if owner.op_type == "If"}

    def observe(self, node: Node, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        if node in self._open and self._tries.get(node, 0) < _TRIES_ON_REAL_VALUES:
            self._tries[node] = self._tries.get(node, 0) + 1
            types = {name: _type_of(inputs[name], node.scope, name) for name in node.reads if name}
            values = {name: inputs[name] for name in types}
            self._record(node, self._check(self._open[node], types, values, on_real_values=True))
        if node in self._branching:
            self._branching.remove(node)
            for branch in node.subgraphs.values():
                self._force(branch, inputs)

    def check_the_rest(self) -> None:
        for substitution in list(self._open.values()):
            self._record(substitution.node, self._check_on_generated_values(substitution))

    def check_other_sizes(self, substitutions: Sequence[Substitution]) -> None:
        """Look again at rewrites that agreed on sizes that hide mistakes, such as a batch of one."""
        for substitution in substitutions:
            node = substitution.node
            if self.checks[node].on_real_values and all(
                self._facts.shape(node.scope, name) is not None for name in node.reads if name
            ):
                check = self._check_on_generated_values(substitution)
                if check.closeness and not check.closeness.agrees:
                    self.checks[node] = check

    def _check_on_generated_values(self, substitution: Substitution) -> Check:
        scope = substitution.node.scope
        values = {name: self._fixed_value(scope, name) for name in substitution.node.reads if name}
        types = {name: _type_of(value, scope, name) for name, value in values.items()}
        for name, known in types.items():
            if known.HasField("tensor_type") and not known.tensor_type.HasField("shape"):
                shape = self._facts.shape(scope, name)
                types[name] = helper.make_tensor_type_proto(known.tensor_type.elem_type, shape)
        fixed = {name: value for name, value in values.items() if value is not None}
        return self._check(substitution, types, fixed, on_real_values=False)

    def _record(self, node: Node, check: Check) -> None:
        self.checks[node] = check
        if check.is_decided:
            del self._open[node]

    def _fixed_value(self, scope: Scope, name: str) -> NDArray[Any] | None:
        home, stored = scope.origin(name) or (scope, name)
        if stored in home.initializers:
            return scope.model.weights.array(home.initializers[stored])
        return self._facts.value(scope, name)

    def _is_data(self, node: Node, name: str, value: Any) -> bool:
        """Whether the rewrite has to be right for other values of this input too."""
        if not isinstance(value, np.ndarray) or value.dtype.name not in DEFAULT_RTOL or node.subgraphs:
            return False
        is_parameter = value.size <= _PARAMETER_ELEMENTS and name != node.input(0)
        return not (is_parameter or value.size > _VARIED_ELEMENTS or self._facts.is_fixed(node.scope, name))

    def _force(self, branch: Scope, values: Mapping[str, Any]) -> None:
        """Run a branch that was not taken, on the values that it would have seen."""
        if not any(node in self._open and node not in self._tries for node in branch.executed()):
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
        self, substitution: Substitution, types: dict[str, TypeProto], fixed: Feeds, *, on_real_values: bool
    ) -> Check:
        node = substitution.node
        kept = {name: value for name, value in fixed.items() if not self._is_data(node, name, value)}
        key = (_structure(substitution), on_real_values, *(_likeness(types[n], kept.get(n)) for n in types))
        check = self._known_checks.get(key)
        if check is None:
            try:
                check = Check(
                    self._execute(substitution, types, kept, fixed if on_real_values else None),
                    on_real_values,
                )
            except RunError as error:
                check = Check(None, on_real_values, str(error))
            if check.is_decided or not on_real_values:
                self._known_checks[key] = check
        return check

    def _execute(
        self, substitution: Substitution, types: dict[str, TypeProto], kept: Feeds, real: Feeds | None
    ) -> Closeness:
        """On the `real` values if there are any, and on generated ones for the inputs that are not `kept`."""
        node, options = substitution.node, self._options
        produced = {name for new in substitution.nodes for name in new.outputs}
        outputs = [name for name in node.outputs if name and name in produced]
        before = excerpt([node], types, outputs, self._source)
        after = excerpt(substitution.nodes, types, outputs, self._result)
        sessions = [open_session(model, options, limited=real is None) for model in (before, after)]

        is_ranked = all(shape_of(known) is not None for known in types.values())
        failures: dict[Hashable, str] = {}

        def attempt(feeds: Feeds) -> Closeness:
            sizes = tuple(getattr(value, "shape", None) for value in feeds.values())
            if is_ranked and failures and sizes not in failures:
                # Other values may be more valid, but easier sizes would only hide the fault.
                raise RunError(next(iter(failures.values())))
            expected = sessions[0].run(feeds)
            try:
                actual = sessions[1].run(feeds)
            except RunError as error:
                if feeds is real:
                    return Closeness(False, True, mismatch=f"its replacement fails: {error}")
                # The model may never see such generated values, and another engine may lack a kernel.
                failures[sizes] = f"its replacement fails: {error}"
                raise RunError(failures[sizes]) from error
            dtypes = (value.dtype.name for value in expected.values() if isinstance(value, np.ndarray))
            self.coarsest_rtol = max([self.coarsest_rtol, *(DEFAULT_RTOL.get(name, 0.0) for name in dtypes)])
            return combine(measure(expected[name], actual[name], options, floor=0.0) for name in outputs)

        generating = replace(options, inputs=kept, dims={})
        if real is not None:
            closeness = attempt(real)
            # Real values may be too tame to show a fault: all zero, say, or all positive.
            if closeness.agrees and closeness.telling and len(kept) < len(real):
                with suppress(RunError):
                    varied = first_that_runs([before], generating, attempt)
                    return closeness if varied.agrees else varied
            return closeness
        closeness = first_that_runs([before], generating, attempt, lambda seen: seen.telling)
        # With nothing to vary, or a tensor that is empty by design, there is no more to be seen.
        shapes = (
            model.graph.shape(name) or ()
            for model in (before, after)
            for name in (*types, *outputs)
            if name not in kept
        )
        is_exhaustive = closeness.telling or len(kept) == len(types) or any(0 in shape for shape in shapes)
        return replace(closeness, telling=is_exhaustive)


def _owners(node: Node) -> Iterator[Node]:
    while owner := node.scope.owner:
        yield (node := owner)


def _type_of(value: Any, scope: Scope, name: str) -> TypeProto:
    if isinstance(value, np.ndarray) and (known := type_of(value)):
        return known
    # Nothing is known of what a custom operator gives, and a rewrite that needed to know was refused.
    return scope.type(name) or helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def _likeness(known: TypeProto, value: Any) -> Hashable:
    """What sets one input apart from another: its type, and its value if that may be a parameter."""
    is_parameter = (
        isinstance(value, np.ndarray) and value.size <= _PARAMETER_ELEMENTS and value.dtype.kind != "O"
    )
    return known.SerializeToString(), value is None, value.tobytes() if is_parameter else None


def _structure(substitution: Substitution) -> Hashable:
    """Equal for rewrites that differ only in names."""
    numbers: dict[str, int] = {"": 0}
    own = set(substitution.node.reads)

    def describe(node: Node) -> Hashable:
        new = [name for name in node.inputs if name and name not in own]
        return (
            node.op_type,
            node.opset,
            tuple(numbers.setdefault(name, len(numbers)) for name in (*node.reads, "", *node.outputs)),
            tuple(
                (name, attribute.SerializeToString()) for name, attribute in node.attribute_protos().items()
            ),
            tuple(
                None if value is None else (value.shape, value.dtype, hash(value.tobytes()))
                for value in map(node.scope.constant, new)
            ),
        )

    return tuple(map(describe, [substitution.node, *substitution.nodes]))
