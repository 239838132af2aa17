"""Other ways to write what a release cannot load."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import fields
from functools import partial
from typing import NamedTuple

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.matches import Match
from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Node
from onnxdiff.model.calls import call_of
from onnxdiff.opsets.validation import Parameter
from onnxdiff.runtime.kernel_tables import Release, node_obstacle
from onnxdiff.runtime.kernel_tables.known_faults import PROPAGATES_QUANTIZATION


def avoiding(target: Target, release: Release, cast: Collection[str], decomposed: Collection[str]) -> Target:
    """The target, less those nodes of the named operators for which the release has no kernel."""

    def is_stopped(node: Node, op_types: Collection[str]) -> bool:
        if node.op_type not in op_types or not node.schema:
            return False
        call = call_of(node)
        return bool(node_obstacle(call._replace(opset=target.opsets.get(call.domain, call.opset)), release))

    # A subclass keeps whatever else the target's own class rules out.
    class Avoiding(type(target)):  # type: ignore[misc]
        def has_operator(self, node: Node) -> bool:
            return super().has_operator(node) and not is_stopped(node, decomposed)

        def restricts(self, node: Node) -> bool:
            return super().restricts(node) or is_stopped(node, cast)

        def allowed_types(self, node: Node, parameter: Parameter) -> frozenset[str]:
            allowed = super().allowed_types(node, parameter)
            kernels = is_stopped(node, cast) and release.operator(
                node.domain, node.op_type, self.opsets[node.domain]
            )
            if not kernels:
                return allowed
            return allowed & set().union(
                *(each.get(parameter.variable, allowed) for each in kernels.signatures)
            )

    return Avoiding(**{field.name: getattr(target, field.name) for field in fields(target)})


class Workaround(NamedTuple):
    does: str
    matches: Callable[[Node], Iterator[Match]]
    """For a node that has the fault."""


def _requantized(dequantize: Node) -> Iterator[Match]:
    """One match for each value that leaves the operators that only move values."""
    scope, paths = dequantize.scope, [[dequantize]]
    while paths:
        path = paths.pop()
        name = path[-1].output(0)
        readers = scope.consumers.get(name, [])
        movers = [node for node in readers if _moves(node, name)]
        paths += [[*path, mover] for mover in movers]
        if len(path) > 1 and (name in scope.outputs or len(movers) < len(readers)):
            yield Match(path, "DequantizeLinear", partial(_requantize, path))


def _moves(node: Node, name: str) -> bool:
    is_mover = not node.domain and node.op_type in PROPAGATES_QUANTIZATION
    return is_mover and node.input(0) == name and not any(node.outputs[1:])


def _requantize(path: Sequence[Node], edit: Edit) -> None:
    dequantize, *movers = path
    quantized, scale = dequantize.inputs[:2]
    zero_point = dequantize.input(2) or edit.like(0, quantized)
    value = edit.variant(dequantize, quantized, scale, zero_point)[0]
    op = edit.at(edit.opset or 1)
    for mover in movers:
        moved = edit.variant(mover, value, *mover.inputs[1:])[0]
        if mover is movers[-1] and all(
            reader.op_type == "QuantizeLinear"
            for reader in mover.scope.consumers.get(mover.output(0), [mover])
        ):
            value = moved
        else:
            value = op.DequantizeLinear(op.QuantizeLinear(moved, scale, zero_point), scale, zero_point)
    edit.replace(edit.node, value)


def _bias_as_sum(cast: Node) -> Iterator[Match]:
    """The optimizer looks for an Add there."""

    def apply(edit: Edit) -> None:
        edit.replace(edit.node, edit.op.Sum(*edit.node.inputs))

    yield Match([cast.scope.producers[cast.input(0)]], "Sum", apply)


_REQUANTIZED = Workaround("its result is quantized and dequantized again", _requantized)
WORKAROUNDS = {
    "float16-layer-norm-fusion": Workaround("replaced by Sum", _bias_as_sum),
    "int8-qdq-propagation": _REQUANTIZED,
    "signed-qdq-propagation": _REQUANTIZED,
}
"""By the fault's name, for those that a change of opset can bring on."""
