"""A runtime for tests: onnx.reference, with limits like those of real ones. Name it as `PICKY`."""

import numpy as np
from onnx.backend.base import Backend, BackendRep
from onnx.reference import ReferenceEvaluator

__version__ = "2.0"

PICKY = f"backend:{__name__}"


class _Prepared(BackendRep):
    def __init__(self, model):
        self.graph, self.evaluator, self.runs = model.graph, ReferenceEvaluator(model), 0
        self.operators = {node.op_type for node in model.graph.node}
        makers = {node.output[0]: node.op_type for node in model.graph.node}
        for entry in (entry for node in model.graph.node for entry in node.attribute):
            # It takes Softplus in a branch for Relu.
            for inner in filter(lambda inner: inner.op_type == "Softplus", entry.g.node):
                inner.op_type = "Relu"
                self.evaluator = ReferenceEvaluator(model)
        self.fuses = any(
            n.op_type == "Abs" and makers.get(n.input[0]) == "HardSwish" for n in self.graph.node
        )

    def run(self, inputs):
        self.runs += 1
        feeds = dict(zip((value.name for value in self.graph.input), inputs, strict=False))
        is_wrong = (
            self.fuses
            or ("Softsign" in self.operators and self.runs > 1)
            or ("Mish" in self.operators and len(self.graph.output) > 1)
            or ("Elu" in self.operators and len(inputs[0]) == 1)
        )
        if "HardSigmoid" in self.operators:
            # What is small beside the rest comes out too low.
            return [np.where(y < 1, np.float32(0.7) * y, y) for y in self.evaluator.run(None, feeds)]
        return [output + np.float32(1) if is_wrong else output for output in self.evaluator.run(None, feeds)]


class PickyBackend(Backend):
    @classmethod
    def prepare(cls, model, device="CPU"):
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        operators = {node.op_type for node in model.graph.node}
        is_open = any(
            size.dim_param for value in model.graph.input for size in value.type.tensor_type.shape.dim
        )
        limits = {
            "IR version": model.ir_version > 9,
            "opset": opsets[""] > 19 or opsets.get("ai.onnx.ml", 0) > 3,
            "no kernel for Reshape-19": "Reshape" in operators and opsets[""] == 19,
            "no kernel for Size": "Size" in operators,
            "no kernel for Cast-17": "Cast" in operators and opsets[""] == 17,
            "no kernel for Selu": "Selu" in operators,
            "an unused input": any(
                value.name == "unused" and all("unused" not in node.input for node in model.graph.node)
                for value in model.graph.input
            ),
            "node first_node is of no use to Cos": {"Celu", "Cos"} <= operators,
            "no kernel for IsNaN": "IsNaN" in operators,
            "no kernel for Not": "Not" in operators,
            "Shape needs fixed sizes": "Shape" in operators and is_open,
            "an output without a rank": any(
                not value.type.tensor_type.HasField("shape") for value in model.graph.output
            ),
            "value_info": "Exp" in operators and len(model.graph.value_info),
        }
        if cause := next(filter(limits.get, limits), None):
            raise NotImplementedError(cause)
        return _Prepared(model)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"
