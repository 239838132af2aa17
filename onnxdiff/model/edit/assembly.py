"""Building the protobuf of an edited scope, and putting a function's nodes in the place of a call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, MutableSequence, Sequence
from itertools import takewhile
from typing import Any, TypeVar

from onnx import FunctionProto, GraphProto, TensorProto, helper

from onnxdiff.model.edit.node_edit import NodeEdit
from onnxdiff.model.edit.overlay import Overlay, rename_values
from onnxdiff.model.index import Node, Scope
from onnxdiff.model.traversal import Body, copy_of

_Item = TypeVar("_Item")


def assemble(
    overlay: Overlay, nodes: list[Node], pinned: Collection[str] = (), body: Body | None = None
) -> Body:
    """The overlay's scope with `nodes` as its nodes. What the edits left unused goes, unless `pinned`.

    A caller that has a copy of the scope's protobuf passes it as `body`, which is then changed in place.
    """
    base = overlay.base
    body = copy_of(base.proto) if body is None else body
    used, live = _exposed(base, pinned), []
    for node in reversed(nodes):
        # A doc string has nowhere else to go, so its node stays even when nothing needs it any more.
        if not used.isdisjoint(node.outputs) or node.proto.doc_string or _was_unused(node, base):
            used.update(node.reads)
            used.discard("")
            live.append(node)
    constants: list[Any] = [tensor for name, tensor in overlay.initializers.items() if name in used]

    live.reverse()
    gone = base.producers.keys() - [name for node in live for name in node.outputs]
    protos = [node.proto for node in live]
    if isinstance(body, GraphProto):
        gone.update(name for name in base.initializers if name not in used and name in base.consumers)
        if not gone.isdisjoint(base.initializers):
            _remove(body.initializer, lambda tensor: tensor.name in gone)
            _remove(body.sparse_initializer, lambda sparse: sparse.values.name in gone)
        body.initializer.extend(constants)
    else:
        protos[:0] = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in constants]
    _remove(body.value_info, lambda value: value.name in gone)
    # A protobuf gives back no memory, so the nodes before the first change are not copied a second time.
    unchanged = sum(takewhile(bool, map(operator.is_, protos, base.proto.node)))
    del body.node[unchanged:]
    add = body.node.add
    for proto in protos[unchanged:]:
        add().CopyFrom(proto)
    return body


def still_needed(base: Scope, new: Sequence[Node], pinned: Collection[str] = ()) -> set[Node]:
    """The nodes that are read once the `new` ones give their outputs in the place of the scope's own."""
    producers = {**base.producers, **{name: node for node in new for name in node.outputs}}
    dangling = (node for node in base.nodes if _was_unused(node, base))
    pending = [producers.get(node.output(0), node) for node in dangling]
    pending += [producers[name] for name in _exposed(base, pinned) if name in producers]
    needed: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += [producers[name] for name in node.reads if name in producers]
    return needed


def _exposed(base: Scope, pinned: Collection[str]) -> set[str]:
    """The values that must stay although no node reads them."""
    names = {*base.outputs, *pinned}
    if isinstance(base.proto, GraphProto):
        annotations = base.proto.quantization_annotation
        names.update(base.inputs, (e.value for a in annotations for e in a.quant_parameter_tensor_names))
    return names


def _was_unused(node: Node, base: Scope) -> bool:
    """Nodes that the model's author left dangling are theirs to keep."""
    original = [name for name in node.outputs if name in base.producers]
    return not any(name in base.consumers for name in original) and bool(original or node.scope is base)


def _remove(items: MutableSequence[_Item], is_unwanted: Callable[[_Item], bool]) -> None:
    kept = [item for item in items if not is_unwanted(item)]
    if len(kept) < len(items):
        del items[:]
        items.extend(kept)


def inline(edit: NodeEdit, call: Node, function: FunctionProto, opsets: Mapping[str, int]) -> None:
    """Replace the edit's node with the nodes of `function`, as `call` binds it and `opsets` read it."""
    body = Scope(function, call.scope.model, owner=call)
    new_names = {name: edit.node.input(position) for position, name in enumerate(body.inputs)}
    new_names.update({name: edit.fresh(name) for name in body.producers})
    for node in body.nodes:
        # Before opset 9 a Constant node cannot hold integers, so there all become initializers.
        is_old = node.op_type == "Constant" and opsets.get("", 9) < 9
        value = body.constant(node.output(0)) if is_old else body.small_constant(node.output(0))
        if value is not None and node.output(0) not in body.outputs:
            new_names[node.output(0)] = edit.constant(value)
        elif call.definition and isinstance(tensor := node.constant_tensor, TensorProto):
            new_names[node.output(0)] = edit.overlay.add_tensor(tensor)
        else:
            opset = opsets.get(node.domain, node.opset)
            edit.add_proto(rename_values(node.bound_proto(), new_names, edit.fresh), opset)
    edit.replace(edit.node, *(new_names.get(name) for name in body.outputs))
