"""One run of a model: its state, and a frame of values for each graph or function that it is in."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxdiff.errors import DATA_ERRORS, MISTAKES, DeviceError, InternalError
from onnxdiff.model import Node, Scope
from onnxdiff.runtime.dispatch import Unsupported
from onnxdiff.runtime.engines.bundled.devices import Host
from onnxdiff.runtime.engines.bundled.instructions import Instruction, Run
from onnxdiff.runtime.engines.bundled.plan import Plan, cannot_run, failure
from onnxdiff.runtime.weight_cache import Stored


@dataclass(slots=True)
class Frame:
    run: Run
    plans: dict[Scope, Plan]
    """The session's own. A branch is compiled when it is first taken."""
    values: dict[str, Any]
    observed: bool
    graph_arguments: Mapping[str, Subgraph]
    """The graphs that the caller of the function around it passed as attributes."""
    caller: Frame | None = None

    def plan(self, scope: Scope) -> Plan:
        return self.plans.get(scope) or self.plans.setdefault(scope, Plan(scope))

    def alive(self) -> Iterator[Any]:
        """Its values, and those of the frames that wait for it."""
        yield from self.values.values()
        if self.caller:
            yield from self.caller.alive()

    def perform(self, instruction: Instruction) -> Sequence[Any]:
        """Execute an instruction, and return its outputs: those that nothing reads are gone from `values`."""
        node, values, run = instruction.node, self.values, self.run
        try:
            inputs = [values[name] for name in node.inputs]
        except KeyError as error:
            raise failure(node, ValueError(f"nothing defines the value {error}")) from None
        try:
            outputs = list(instruction.compute(self, inputs))
            if len(outputs) != len(node.outputs):
                outputs = _as_listed(node, outputs)
            for position, value in enumerate(outputs):
                if type(value) is not np.ndarray and isinstance(value, np.generic | str):
                    outputs[position] = np.array(value, object if isinstance(value, str) else None)
            if run.limits:
                run.limits.check_outputs(inputs, outputs, self.alive())
        except run.device.faults as fault:
            raise DeviceError(f"{cannot_run(node, inputs)}: {run.device.explain(fault)}") from fault
        except MISTAKES as error:
            if not (cause := instruction.fault(inputs)):
                raise InternalError(f"{cannot_run(node, inputs)}: {error!r}") from error
            raise failure(node, ValueError(cause), inputs) from error
        except (*DATA_ERRORS, MemoryError, RuntimeError, Unsupported) as error:
            raise failure(node, error, inputs) from error
        if run.observe and self.observed:
            read = _OnHost({name: values[name] for name in node.reads if name and name in values}, run.device)
            run.observe(node, read, [run.device.to_host(value, keep=True) for value in outputs])
        values.update(zip(node.outputs, outputs, strict=True))
        values[""] = None
        for name in instruction.frees:
            values.pop(name, None)
        return outputs

    def finish(self, plan: Plan) -> list[Any]:
        """Execute every instruction, and return the outputs."""
        for instruction in plan.instructions:
            self.perform(instruction)
        try:
            return [self.values[name] for name in plan.scope.outputs]
        except KeyError as error:
            raise ValueError(f"nothing defines the output {error} of {plan.scope.label}") from None

    def call(self, node: Node, body: Scope, arguments: list[Any], *, observed: bool) -> list[Any]:
        if any(node.inputs[len(body.inputs) :]):
            raise ValueError(f"the function takes {len(body.inputs)} inputs")
        plan = self.plan(body)
        # A schema's body may hold the nodes of the caller's subgraphs, which read the caller's values.
        values = {} if node.body else {name: self.values[name] for name in node.reads[len(node.inputs) :]}
        values.update(dict.fromkeys(body.inputs))
        values.update(zip(body.inputs, arguments, strict=False), **plan.constants)
        graphs = {
            name: Subgraph(Scope(default.g, body.model, parent=body, owner=node, label=name), self)
            for name, default in node.default_protos().items()
            if default.HasField("g")
        }
        return Frame(self.run, self.plans, values, observed, graphs | self.subgraphs(node), self).finish(plan)

    def subgraphs(self, node: Node) -> dict[str, Subgraph]:
        """The node's graph attributes, ready to be called."""
        graphs = {label: Subgraph(scope, self) for label, scope in node.subgraphs.items()}
        if passed := self.graph_arguments:
            graphs |= {
                a.name: passed[a.ref_attr_name] for a in node.proto.attribute if a.ref_attr_name in passed
            }
        return graphs


class Subgraph:
    """The `registry.Subgraph` of one graph attribute."""

    def __init__(self, scope: Scope, outer: Frame) -> None:
        self.scope = scope
        self.device = outer.run.device
        self.limits = outer.run.limits
        self._outer = outer
        self._start: dict[str, Any] | None = None

    def iterations(
        self, count: int | None, *, is_certain: bool = True, is_loop: bool = False
    ) -> Iterator[int]:
        if self.limits:
            return self.limits.repeat(count, is_certain=is_certain, is_loop=is_loop)
        return itertools.count() if count is None else iter(range(count))

    def __call__(self, *inputs: Any) -> list[Any]:
        scope, outer = self.scope, self._outer
        plan = outer.plan(scope)
        if self._start is None:
            captured = {name: outer.values[name] for name in scope.captured if name in outer.values}
            self._start = captured | plan.constants
        names = scope.inputs
        if len(inputs) != len(names):
            # Before IR 4, a subgraph lists its initializers among its inputs.
            names = tuple(name for name in names if name not in scope.initializers)
            if len(inputs) != len(names):
                raise ValueError(f"its {scope.label} takes {len(names)} inputs, not {len(inputs)}")
        values = self._start.copy()
        values.update(zip(names, inputs, strict=True))
        outputs = Frame(outer.run, outer.plans, values, outer.observed, outer.graph_arguments, outer).finish(
            plan
        )
        return [self.device.weights.read(value) if type(value) is Stored else value for value in outputs]


class _OnHost(Mapping[str, Any]):
    """Values that are fetched only when asked for: a branch may capture every weight of the model."""

    def __init__(self, values: dict[str, Any], device: Host) -> None:
        self._values = values
        self._device = device

    def __getitem__(self, name: str) -> Any:
        return self._device.to_host(self._values[name], keep=True)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _as_listed(node: Node, outputs: list[Any]) -> list[Any]:
    if any(node.outputs[len(outputs) :]):
        raise ValueError(f"it lists {len(node.outputs)} outputs, and has {len(outputs)}")
    return (outputs + [None] * len(node.outputs))[: len(node.outputs)]
