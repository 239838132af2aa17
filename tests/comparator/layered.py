"""A small network of named layers, and what tools and mistakes make of it."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import run_onnxruntime

WIDTH = 16


def network(layers=5, batch="n"):
    """Each layer is MatMul, Add and Tanh, with a residual Add."""
    random, nodes, weights, x = np.random.default_rng(0), [], {}, "x"
    for layer in range(layers):
        weights[f"w{layer}"] = random.normal(size=(WIDTH, WIDTH)) / 4
        weights[f"b{layer}"] = random.normal(size=WIDTH) / 4
        value = x
        for name, more in {"MatMul": [f"w{layer}"], "Add": [f"b{layer}"], "Tanh": [], "Add_1": [x]}.items():
            path = f"/layer.{layer}/{name}"
            nodes.append(helper.make_node(name.removesuffix("_1"), [value, *more], [f"{path}_out"], path))
            value = f"{path}_out"
        x = value
    nodes[-1].output[0] = "logits"
    ends = ([helper.make_tensor_value_info(name, 1, [batch, WIDTH])] for name in ("x", "logits"))
    stored = [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "g", *ends, stored)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def edited(model, **changes):
    """With a function applied to each weight that is named."""
    model = onnx.load_from_string(model.SerializeToString())
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in changes):
        value = changes[tensor.name](numpy_helper.to_array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(np.float32(value), tensor.name))
    return model


def samples(count, rows=lambda index: 3):
    random = np.random.default_rng(1)
    return [{"x": random.standard_normal((rows(index), WIDTH), np.float32)} for index in range(count)]


def error(old, new, feeds):
    """Relative, on onnxruntime."""
    expected, actual = (run_onnxruntime(model, feeds)[0] for model in (old, new))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def quantized(model, feeds, folder, exclude=()):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rest = iter(feeds)

        def get_next(self):
            return next(self.rest, None)

    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "int8.onnx",
        Reader(),
        op_types_to_quantize=["MatMul"],
        nodes_to_exclude=list(exclude),
    )
    return onnx.load(folder / "int8.onnx")


def halved(model, **options):
    from onnxruntime.transformers.onnx_model import OnnxModel

    copy = OnnxModel(edited(model))
    copy.convert_float_to_float16(False, keep_io_types=True, max_finite_val=65504.0, **options)
    copy.topological_sort()
    return copy.model
