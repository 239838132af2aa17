"""What an adapter works with: the edit of one node, and the facts that a rewrite may depend on."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import AttributeProto, FunctionProto, helper

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.reinference import Reinference
from onnxdiff.conversion.targets.target import Target
from onnxdiff.inputs.edge_cases import NO_EDGE_CASE, EdgeCase
from onnxdiff.model import Node, Scope
from onnxdiff.model.edit.assembly import inline
from onnxdiff.model.edit.node_edit import NodeEdit
from onnxdiff.model.edit.overlay import Overlay
from onnxdiff.opsets.types import Shape
from onnxdiff.opsets.validation import signature_at


class Refusal(Exception):
    """The target cannot express the node. The message is the reason, the same for all nodes of its kind."""


class Note(NamedTuple):
    text: str
    undefined_on: EdgeCase


class Context(Protocol):
    """What an edit needs of the conversion that it is part of."""

    target: Target
    folder: ConstantFolder
    reinference: Reinference

    def convert_expansion(self, body: Scope) -> FunctionProto: ...


class Edit(NodeEdit):
    """Nodes that an adapter adds are converted to the target in turn, and folded where they are constant.

    Subgraphs of the node are already at the target opset, and any that an adapter builds must be too.
    """

    def __init__(self, node: Node, overlay: Overlay, opset: int | None, stem: str, context: Context) -> None:
        super().__init__(node, overlay, opset, stem)
        self.target_opset = context.target.opsets.get(node.domain, 0)
        self.notes: list[Note] = []
        self.context = context

    def note(self, message: str, *, on: EdgeCase = NO_EDGE_CASE) -> None:
        """Tell the user, in one sentence, where the spec and the runtimes disagree and which was followed.

        `on` names the inputs for which the spec leaves the result open, such as `EdgeCase.NAN`.
        Verification lets the rewrite differ on those.
        """
        self.notes.append(Note(message, on))

    def known_value(self, name: str) -> NDArray[Any] | None:
        """The value if it is constant, or computed from constants and fixed dimensions."""
        return self.context.folder.value(self.overlay, name)

    def value(self, name: str, role: str) -> NDArray[Any]:
        """As `known_value`, or a refusal that calls the value by its `role`."""
        if (value := self.known_value(name)) is not None:
            return value
        origin = self.overlay.origin(name)
        if origin and origin[1] in origin[0].initializers:
            raise Refusal(f"`{role}` must be constant, but it is a graph input that a caller may override")
        raise Refusal(f"`{role}` must be constant, but it is only known at run time")

    def known_shape(self, name: str) -> Shape | None:
        """What follows from the graph's inputs. After a refusal, the node is tried with declared shapes."""
        return self.context.reinference.shape(self.overlay, name)

    def shape(self, name: str) -> Shape:
        if (shape := self.known_shape(name)) is None:
            raise Refusal("the rewrite needs a rank that cannot be inferred")
        return shape

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def size(self, name: str, axis: int) -> int:
        size = self.shape(name)[axis]
        if not isinstance(size, int):
            raise Refusal("the rewrite needs a dimension that is not fixed")
        return size

    def elem_type(self, name: str) -> int:
        if not (elem_type := self.overlay.elem_type(name)):
            raise Refusal("the rewrite needs an element type that cannot be inferred")
        return elem_type

    def dtype(self, name: str) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.elem_type(name))

    def like(self, value: Any, name: str) -> str:
        """A constant with the element type of another value."""
        if self.overlay.elem_type(name):
            return self.constant(value, self.dtype(name))
        return self.op.CastLike(np.asarray(value), name)

    def attribute_to_input(self, node: Node, name: str, *, dtype: DTypeLike = np.int64) -> None:
        """Move an attribute to the input of the same name. Absent stays absent."""
        signature = signature_at(node.domain, node.op_type, self.opset)
        assert signature is not None
        position = signature.input_names.index(name)
        written = next((attribute for attribute in node.proto.attribute[:] if attribute.name == name), None)
        is_reference = written and written.ref_attr_name and written.type == AttributeProto.INTS
        if is_reference and name in node.attribute_protos():
            # Left to the caller, so that one function still serves all its calls.
            self.set_input(node, position, self.op.Constant(value_ints=written))
        elif (value := node.attribute(name)) is not None:
            self.set_input(node, position, self.constant(value, dtype))
        self.set_attributes(node, **{name: None})

    def input_to_attribute(self, node: Node, position: int, name: str) -> None:
        """Move a constant input to an attribute of the older version. Absent stays absent."""
        if node.input(position):
            value = self.value(node.input(position), name)
            signature = signature_at(node.domain, node.op_type, self.opset)
            assert signature is not None
            is_list = signature.attributes[name] in (AttributeProto.INTS, AttributeProto.FLOATS)
            self.set_attributes(node, **{name: value.reshape(-1).tolist() if is_list else value.item()})
        self.set_input(node, position, None)

    def expand(self, node: Node) -> None:
        """Replace the node with its schema's function body."""
        body = node.expansion()
        if body is None:
            raise Refusal(f"{node.op_type} has no function body for these types and attributes")
        inline(self, node, self.context.convert_expansion(body), self.context.target.opsets)
