"""consumed_inputs, a hint for in-place execution that opset 6 removed."""

from __future__ import annotations

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

_UNARY = ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Sqrt")
_ACTIVATIONS = ("Dropout", "Elu", "HardSigmoid", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh")
_OPS = (*_UNARY, *_ACTIVATIONS, "Add", "Div", "Max", "Mean", "Min", "Mul", "Sub", "Sum")

no_rewrite(*_OPS, below=6, why="consumed_inputs is optional")


@adapter(*_OPS, "BatchNormalization", "InstanceNormalization", to=6, does="consumed_inputs is dropped")
def drop_consumed_inputs(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, consumed_inputs=None)
