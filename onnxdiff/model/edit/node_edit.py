"""The one way to change a graph: an edit turns a node, or a set of them, into the nodes that take its place.

Whatever an edit does, the node's outputs keep their names, every value has one producer, new names
are unique across all scopes, and one of the new nodes inherits the name, doc string and metadata.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import AttributeProto, NodeProto

from onnxdiff.model import attributes
from onnxdiff.model.edit.overlay import Overlay, rename_values
from onnxdiff.model.index import Node
from onnxdiff.model.traversal import copy_of
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.opsets.schemas import schema_at
from onnxdiff.opsets.validation import signature_at

WRITING_OPSET = 18

Operand = Any
"""A value's name; None for an omitted input; or a constant: a NumPy value, an int or a list of ints."""

_STRUCTURE = ("input", "output", "op_type", "domain", "overload", "attribute")


class Operators:
    """`op.Reshape(x, [0, -1], allowzero=1)` adds that node and returns the name of its output.

    With `outputs=n` it returns a list of n names. An attribute that is None is left out.
    """

    def __init__(self, add: Callable[..., Any]) -> None:
        self._add = add

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self._add, op_type)


class NodeEdit:
    """Changes to one node. `node` is a private copy, still read at its old opset until `finish`."""

    def __init__(self, node: Node, overlay: Overlay, opset: int | None, stem: str) -> None:
        self.overlay = overlay
        self.opset = opset
        """The opset at which the node, and any variant of it, is read afterwards."""
        self.node = Node(copy_of(node.proto), overlay, node.opset)
        self.added: list[Node] = []
        self.is_replaced = False
        self._stem = stem
        self._variant: Node | None = None
        self._output_names: dict[str, str] = {}

    @property
    def op(self) -> Operators:
        """Adds nodes as opset 18 defines them, whatever the opset of the model."""
        return self.at(WRITING_OPSET)

    def at(self, opset: int, domain: str = "") -> Operators:
        return Operators(partial(self._add, domain, opset))

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> str:
        """Python ints become int64. Anything else needs a dtype, unless it is a NumPy value."""
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            if np.size(value) and np.asarray(value).dtype.kind != "i":
                raise TypeError(f"the constant {value!r} needs a dtype")
            dtype = np.int64
        return self.overlay.add_constant(np.asarray(value, dtype))

    def set_attributes(self, node: Node, **values: Any) -> None:
        """None removes an attribute."""
        self._write_attributes(node.proto, self.opset, values)
        if node.subgraphs:
            fresh = Node(node.proto, self.overlay, node.opset)
            node.reads, node.subgraphs = fresh.reads, fresh.subgraphs

    def set_inputs(self, node: Node, *inputs: Operand) -> None:
        node.proto.input[:] = names = self._input_names(inputs)
        captured = node.reads[len(node.inputs) :]
        node.inputs = tuple("" if name in self.overlay.omitted else name for name in names)
        node.reads = node.inputs + captured

    def set_input(self, node: Node, position: int, value: Operand) -> None:
        inputs: list[Operand] = [*node.proto.input[:], *[None] * position]
        inputs[position : position + 1] = [value]
        self.set_inputs(node, *inputs)

    def variant(self, node: Node, *inputs: Operand, op_type: str | None = None, **values: Any) -> list[str]:
        """Add a copy of the node, with any inputs and attributes given in place of its own.

        Returns a new name for each of its outputs, for use with `replace`.
        """
        proto = NodeProto(op_type=op_type or node.op_type, domain=node.domain or None)
        proto.attribute.extend(node.proto.attribute)
        proto.input[:] = self._input_names(inputs or node.proto.input)
        proto.output[:] = [name and self.fresh(proto.op_type) for name in node.outputs]
        self._write_attributes(proto, self.opset, values)
        self._variant = self.add_proto(proto, self.opset)
        return list(self._variant.outputs)

    def replace(self, node: Node, *values: Operand) -> None:
        """Remove the node; `values` become its outputs. An output that nothing uses may go without.

        In the edit of a set, call it for each node whose outputs are read from outside.
        """
        self.is_replaced = True
        produced = {name for added in self.added for name in added.outputs}
        for position, output in enumerate(node.outputs):
            value = self._name(values[position]) if position < len(values) else ""
            if not value and output and self.overlay.is_used(output):
                raise ValueError(f"the edit of {node.where} leaves {output!r} without a producer")
            if value and output:
                if value not in produced or value in self._output_names:
                    value = self.op.Identity(value)
                self._output_names[value] = output

    def fresh(self, hint: str) -> str:
        return self.overlay.names.fresh(f"{self._stem}_{hint}")

    def add_proto(self, proto: NodeProto, opset: int | None) -> Node:
        self.added.append(self.overlay.add_node(proto, opset))
        return self.added[-1]

    def finish(self) -> list[Node]:
        """The nodes that take the place of the old one, in order, each with the opset that it is read at."""
        heir = self._heir() if self.is_replaced else None
        nodes = []
        prefix, renamed = self.node.proto.name, self._output_names.keys()
        for added in self.added:
            is_final = added is not heir and renamed.isdisjoint(added.reads + added.outputs)
            proto = added.proto if is_final else rename_values(added.proto, self._output_names)
            if proto.name or (prefix and added is not heir):
                proto.name = self.overlay.names.fresh(
                    f"{prefix}/" * bool(prefix) + (proto.name or added.op_type)
                )
            if added is heir:
                identity = copy_of(self.node.proto)
                for field in _STRUCTURE:
                    identity.ClearField(field)
                if not prefix and proto.name:
                    identity.ClearField("name")
                proto.MergeFrom(identity)
            nodes.append(added if is_final else Node(proto, self.overlay, added.opset))
        if not self.is_replaced:
            self.node.opset = self.opset
            nodes.append(self.node)
        return nodes

    @property
    def heir_outputs(self) -> tuple[str, ...]:
        return self._variant.outputs if self._variant else ()

    def _heir(self) -> Node | None:
        """The variant, or else the node that gives the first output."""
        return self._variant or next((self.overlay.producers[name] for name in self._output_names), None)

    def _add(
        self,
        domain: str,
        opset: int,
        op_type: str,
        /,
        *inputs: Operand,
        outputs: int | None = None,
        **values: Any,
    ) -> str | list[str]:
        if schema_at(domain, op_type, opset) is None:
            raise ValueError(f"opset {opset} has no operator {op_type}")
        names = [self.fresh(op_type) for _ in range(outputs or 1)]
        proto = NodeProto(
            op_type=op_type, domain=domain or None, input=self._input_names(inputs), output=names
        )
        self._write_attributes(proto, opset, values)
        self.add_proto(proto, opset)
        return names[0] if outputs is None else names

    def _name(self, operand: Operand) -> str:
        return operand if isinstance(operand, str) else "" if operand is None else self.constant(operand)

    def _input_names(self, inputs: Sequence[Operand]) -> list[str]:
        names = [self._name(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        return names

    def _write_attributes(self, proto: NodeProto, opset: int | None, values: dict[str, Any]) -> None:
        for name, value in values.items():
            for position in reversed([i for i, old in enumerate(proto.attribute[:]) if old.name == name]):
                del proto.attribute[position]
            if isinstance(value, AttributeProto):
                proto.attribute.append(value)
                proto.attribute[-1].name = name
            elif value is not None:
                signature = signature_at(plain_domain(proto.domain), proto.op_type, opset)
                kind = signature.attributes.get(name) if signature else None
                proto.attribute.append(attributes.encode(name, value, kind))
