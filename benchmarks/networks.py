"""Networks with random weights: stand-ins for the real ones, and a transformer of any depth."""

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

    def attention(self, x: str, width: int, heads: int) -> str:
        def per_head(order: list[int]) -> str:
            split = self.op("Reshape", self.dense(x, width, width), np.int64([0, 0, heads, -1]))
            return self.op("Transpose", split, perm=order)

        scores = self.op("MatMul", per_head([0, 2, 1, 3]), per_head([0, 2, 3, 1]))
        shares = self.op("Softmax", self.op("Mul", scores, np.array((heads / width) ** 0.5, np.float32)))
        y = self.op("Transpose", self.op("MatMul", shares, per_head([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.dense(self.op("Reshape", y, np.int64([0, 0, width])), width, width)

    def save(self, path: Path, source: onnx.ValueInfoProto, result: str, rank: int) -> None:
        self._graph.input.append(source)
        self._graph.output.append(helper.make_tensor_value_info(result, TensorProto.FLOAT, [None] * rank))
        onnx.save(
            helper.make_model_gen_version(self._graph, opset_imports=[helper.make_opsetid("", 20)]), path
        )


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
    net.save(path, image, logits, 2)


def distilgpt2(path: Path) -> None:
    """A transformer of its size, with no positions and no mask."""
    net, width, heads, words = _Builder(), 768, 12, 50257

    def normalized(x: str) -> str:
        return net.op("LayerNormalization", x, np.ones(width, np.float32), net.weight(width))

    x = net.op("Gather", net.weight(words, width), "input_ids")
    for _ in range(6):
        x = net.op("Add", x, net.attention(normalized(x), width, heads))
        y = net.op("Gelu", net.dense(normalized(x), width, 4 * width), approximate="tanh")
        x = net.op("Add", x, net.dense(y, 4 * width, width))
    tokens = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "sequence"])
    net.save(path, tokens, net.dense(normalized(x), width, words), 3)


def encoder(path: Path, blocks: int, is_harmed: bool = False) -> None:
    """A narrow transformer with its layer norms written out. The harm is one layer norm's epsilon."""
    net, width, x = _Builder(), 64, "x"

    def normalized(x: str, epsilon: float) -> str:
        centred = net.op("Sub", x, net.op("ReduceMean", x, np.int64([-1])))
        variance = net.op("ReduceMean", net.op("Pow", centred, np.array(2, np.float32)), np.int64([-1]))
        y = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, np.array(epsilon, np.float32))))
        return net.op("Add", net.op("Mul", y, 1 + net.weight(width) / 8), net.weight(width) / 8)

    for block in range(blocks):
        epsilon = 10.0 if is_harmed and block == blocks // 2 else 1e-5
        x = net.op("Add", x, net.attention(normalized(x, 1e-5), width, 4))
        y = net.op("Gelu", net.dense(normalized(x, epsilon), width, 4 * width))
        x = net.op("Add", x, net.dense(y, 4 * width, width))
    net.save(path, helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "sequence", width]), x, 3)


def samples(folder: Path, count: int) -> None:
    """Inputs of several lengths for `encoder`."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for index in range(count):
        np.savez(folder / f"{index}.npz", x=random.standard_normal((1, 16 + index % 32, 64), np.float32))
