"""Networks with random weights, for a machine that cannot download the real ones."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class _Builder:
    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="generated")
        self._random = np.random.default_rng(0)

    def op(self, op_type: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"v{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op_type, names, [output], **attributes))
        return output

    def _constant(self, value: np.ndarray) -> str:
        name = f"w{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def weight(self, *shape: int, fan_in: int = 1) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32) / fan_in**0.5

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weight(inputs, outputs, fan_in=inputs))
        return self.op("Add", product, self.weight(outputs))

    def conv(self, x: str, inputs: int, outputs: int, side: int, stride: int = 1) -> str:
        filters = self.weight(outputs, inputs, side, side, fan_in=inputs * side * side)
        return self.op("Conv", x, filters, self.weight(outputs), pads=[side // 2] * 4, strides=[stride] * 2)

    def save(self, path: Path, source: onnx.ValueInfoProto, result: str) -> None:
        self._graph.input.append(source)
        self._graph.output.append(helper.make_tensor_value_info(result, TensorProto.FLOAT, None))
        onnx.save(helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", 20)]), path)


def resnet50(path: Path) -> None:
    """The layers of ResNet-50, with its batch normalizations folded."""
    net, channels = _Builder(), 64
    x = net.op("Relu", net.conv("pixel_values", 3, channels, 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(count):
            stride = 1 if block or width == 64 else 2
            y = net.op("Relu", net.conv(x, channels, width, 1))
            y = net.conv(net.op("Relu", net.conv(y, width, width, 3, stride)), width, 4 * width, 1)
            x = net.op("Relu", net.op("Add", y, x if block else net.conv(x, channels, 4 * width, 1, stride)))
            channels = 4 * width
    logits = net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), channels, 1000)
    image = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 224, 224])
    net.save(path, image, logits)


def distilgpt2(path: Path) -> None:
    """A transformer of its size, with no positions and no mask."""
    net, width, heads, words = _Builder(), 768, 12, 50257

    def normalized(x: str) -> str:
        return net.op("LayerNormalization", x, np.ones(width, np.float32), net.weight(width))

    def per_head(x: str, order: list[int]) -> str:
        split = net.op("Reshape", net.dense(x, width, width), np.int64([0, 0, heads, -1]))
        return net.op("Transpose", split, perm=order)

    x = net.op("Gather", net.weight(words, width), "input_ids")
    for _ in range(6):
        y = normalized(x)
        scores = net.op("MatMul", per_head(y, [0, 2, 1, 3]), per_head(y, [0, 2, 3, 1]))
        shares = net.op("Softmax", net.op("Mul", scores, np.array((heads / width) ** 0.5, np.float32)))
        y = net.op("Transpose", net.op("MatMul", shares, per_head(y, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = net.op("Add", x, net.dense(net.op("Reshape", y, np.int64([0, 0, width])), width, width))
        y = net.op("Gelu", net.dense(normalized(x), width, 4 * width), approximate="tanh")
        x = net.op("Add", x, net.dense(y, 4 * width, width))
    tokens = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "sequence"])
    net.save(path, tokens, net.dense(normalized(x), width, words))
