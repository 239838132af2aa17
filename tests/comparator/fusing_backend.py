"""An ONNX backend with an optimizer's faults, which go away when the values between the nodes are shown."""

import onnx

from onnxdiff import backend

FUSING = f"backend:{__name__}"


def prepare(model, device="CPU"):
    """It gets a quantized Add and the Tanh of an Add wrong, and has no kernel for the Cos of a Neg."""
    shown = {value.name for value in model.graph.output}
    fusable = {node.output[0]: node.op_type for node in model.graph.node if node.output[0] not in shown}
    for node in model.graph.node:
        pair = fusable.get(node.input[0] if node.input else ""), node.op_type
        if pair == ("Neg", "Cos"):
            raise onnx.checker.ValidationError("no kernel for FusedNegCos")
        if pair == ("Add", "Tanh"):
            node.op_type = "Softsign"
        if pair == ("DequantizeLinear", "Add") and node.output[0] not in shown:
            node.op_type = "Sub"
    return backend.prepare(model, device)
