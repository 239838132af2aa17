"""Shapes that onnx's inference gives up on, because it neither computes constant axes nor looks at uses."""

from __future__ import annotations

from onnx import GraphProto, TensorProto, TypeProto

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.model import Node, Scope
from onnxdiff.model.edit.overlay import Overlay
from onnxdiff.model.inference.backward import BackwardInference
from onnxdiff.model.inference.forward import infer_outputs
from onnxdiff.opsets.types import Shape, fixed_sizes, rank_of, shape_of


class Reinference:
    """Infers node by node, from the last value with a known rank, with what folding knows."""

    def __init__(self, folder: ConstantFolder) -> None:
        self._folder, self._type_of = folder, folder.type_of
        self._backward = BackwardInference(folder.type_of)
        self._types: dict[tuple[Scope, str], TypeProto | None] = {}

    def shape(self, scope: Scope, name: str) -> Shape | None:
        if (shape := shape_of(self._type_of(scope, name))) is not None:
            return shape
        shape = self._reinferred(scope, name)
        if shape and not isinstance(scope.root.proto, GraphProto):
            # A function and its caller may each have made up the same name.
            return fixed_sizes(shape)
        return shape

    def _reinferred(self, scope: Scope, name: str) -> Shape | None:
        pending = [key] if (key := scope.origin(name)) else []
        while pending:
            home, wanted = pending[-1]
            node = home.producers.get(wanted)
            if pending[-1] in self._types:
                pending.pop()
            elif node is None or node.subgraphs or rank_of(self._type_of(home, wanted)) is not None:
                self._types[pending.pop()] = self._completed(home, wanted, self._type_of(home, wanted))
            elif untyped := [at for at in map(home.origin, node.inputs) if at and at not in self._types]:
                pending += untyped
            else:
                self._types[pending.pop()] = self._completed(
                    home, wanted, self._infer(home, node).get(wanted)
                )
        return shape_of(self._types[key]) if key else None

    def _completed(self, home: Scope, name: str, known: TypeProto | None) -> TypeProto | None:
        if shape_of(known) is not None or isinstance(home, Overlay):
            return known
        deduced = self._backward.type(home, name)
        return known if shape_of(deduced) is None else deduced

    def _infer(self, home: Scope, node: Node) -> dict[str, TypeProto]:
        types = {name: self._types[at] for name in node.inputs if (at := home.origin(name))}
        # An edit may assume more of a value than its own scope knows.
        types |= {name: home.type(name) for name in types if name in getattr(home, "assumed", ())}
        values = {name: self._folder.value(home, name) for name in types if _may_be_axes(types[name])}
        return infer_outputs(node, types, values)


def _may_be_axes(known: TypeProto | None) -> bool:
    tensor = (known or TypeProto()).tensor_type
    return tensor.elem_type == TensorProto.INT64 and len(tensor.shape.dim) <= 1
