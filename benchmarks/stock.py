"""The jobs as they are done with onnx, NumPy and onnxruntime alone: the baseline for `commands.py`."""

import sys

import numpy as np
import onnx


def compare(first: str, second: str) -> None:
    """Nodes are paired by position and weights by name."""
    old, new = onnx.load(first).graph, onnx.load(second).graph
    print(sum(a != b for a, b in zip(old.node, new.node, strict=False)), "nodes differ")
    counterparts = {tensor.name: tensor for tensor in new.initializer}
    for tensor in old.initializer:
        before, after = (onnx.numpy_helper.to_array(t) for t in (tensor, counterparts[tensor.name]))
        if not np.array_equal(before, after):
            change = before - after
            print(tensor.name, np.abs(change).max(), np.linalg.norm(change) / np.linalg.norm(before))


def upgrade(source: str, target: str) -> onnx.ModelProto:
    model = onnx.load(source)
    onnx.save(onnx.version_converter.convert_version(model, 21), target)
    return model


def verified(source: str, target: str) -> None:
    graph = upgrade(source, target).graph
    import onnxruntime

    feeds = {}
    for value in graph.input:
        tensor = value.type.tensor_type
        sizes = [dim.dim_value or (16 if axis else 2) for axis, dim in enumerate(tensor.shape.dim)]
        feeds[value.name] = np.ones(sizes, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    before, after = (onnxruntime.InferenceSession(path).run(None, feeds) for path in (source, target))
    print(all(np.allclose(a, b, atol=1e-4) for a, b in zip(before, after, strict=True)))


if __name__ == "__main__":
    {"compare": compare, "upgrade": upgrade, "verified": verified}[sys.argv[1]](*sys.argv[2:])
