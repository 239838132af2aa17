"""Generated models, each hard in one way. All but the STFT are at opset 11."""

from __future__ import annotations

import itertools
import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

WIDE = 2048
LAYERS_PER_GB = 64


def _value(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])


def _model(nodes: list[NodeProto], weights: Iterable[TensorProto], width: int) -> onnx.ModelProto:
    """The nodes lead from `v0` to the last one's output."""
    graph = helper.make_graph(nodes, "benchmark", [_value("v0", width)], [_value(nodes[-1].output[0], width)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)
    model.graph.initializer.extend(weights)
    return model


def _layer(index: int) -> list[NodeProto]:
    """Five nodes, of which two need a rewrite on the way to opset 21."""
    return [
        helper.make_node("MatMul", [f"v{index}", f"w{index}"], [f"product{index}"]),
        helper.make_node("Tanh", [f"product{index}"], [f"active{index}"]),
        helper.make_node("Unsqueeze", [f"active{index}"], [f"raised{index}"], axes=[1]),
        helper.make_node("ReduceMean", [f"raised{index}"], [f"mean{index}"], axes=[1], keepdims=0),
        helper.make_node("Add", [f"mean{index}", f"v{index}"], [f"v{index + 1}"]),
    ]


def layers(path: Path, count: int, width: int, seed: int = 0, storage: str = "raw") -> None:
    """`storage` is raw, typed (in `float_data`), constant (in Constant nodes) or external."""
    random, nodes, weights = np.random.default_rng(seed), [], []
    data = path.with_suffix(".data")
    with data.open("wb") as stream:
        for index in range(count):
            values = (random.random((width, width), np.float32) - 0.5) / np.float32(width**0.5)
            tensor = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=values.shape)
            if storage == "external":
                tensor.data_location = TensorProto.EXTERNAL
                for key, value in {
                    "location": data.name,
                    "offset": stream.tell(),
                    "length": values.nbytes,
                }.items():
                    tensor.external_data.add(key=key, value=str(value))
                values.tofile(stream)
            elif storage == "typed":
                tensor.float_data.extend(values.ravel().tolist())
            else:
                tensor.raw_data = values.tobytes()
            if storage == "constant":
                nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
            else:
                weights.append(tensor)
            nodes += _layer(index)
    if storage != "external":
        data.unlink()
    path.write_bytes(_model(nodes, weights, width).SerializeToString())


def chain(path: Path, count: int) -> None:
    """In each eight nodes, two get a new input and a Softmax over two axes is decomposed."""
    cycle = [("Unsqueeze", {"axes": [0]}), ("Softmax", {"axis": 1}), ("Squeeze", {"axes": [0]})]
    cycle += [(op_type, {}) for op_type in ("Log", "Tanh", "Neg", "Relu", "Exp")]
    steps = zip(range(count), itertools.cycle(cycle), strict=False)
    nodes = [
        helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], f"node{i}", **values) for i, (op, values) in steps
    ]
    onnx.save(_model(nodes, [], 4), path)


def nested(path: Path, depth: int, seed: int = 0) -> None:
    """Ifs within Ifs, with 40 layers at each level."""
    random, inner, weights = np.random.default_rng(seed), [], []
    for level in reversed(range(depth)):
        indices = range(40 * level, 40 * level + 40)
        nodes = [node for index in indices for node in _layer(index)]
        weights += [
            numpy_helper.from_array(random.random((8, 8), np.float32) - 0.5, f"w{i}") for i in indices
        ]
        if inner:
            skip = [helper.make_node("Identity", [f"v{indices.stop}"], [f"skipped{level}"])]
            taken, other = (
                helper.make_graph(n, "branch", [], [_value(n[-1].output[0], 8)]) for n in (inner, skip)
            )
            nodes.append(
                helper.make_node("If", ["always"], [f"level{level}"], then_branch=taken, else_branch=other)
            )
        inner = nodes
    onnx.save(_model(inner, [*weights, numpy_helper.from_array(np.array(True), "always")], 8), path)


def forest(path: Path, trees: int, seed: int = 0) -> None:
    """Full trees of 1,023 nodes."""
    random, size, width = np.random.default_rng(seed), 1023, 16
    ids, tree_ids = np.tile(np.arange(size), trees), np.repeat(np.arange(trees), size)
    is_leaf = ids >= size // 2
    columns = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": ids,
        "nodes_featureids": random.integers(0, width, ids.size),
        "nodes_values": random.standard_normal(ids.size),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        "target_treeids": tree_ids[is_leaf],
        "target_nodeids": ids[is_leaf],
        "target_ids": 0 * ids[is_leaf],
        "target_weights": random.standard_normal(is_leaf.sum()),
    }
    attributes = {name: column.tolist() for name, column in columns.items()}
    node = helper.make_node(
        "TreeEnsembleRegressor", ["v0"], ["y"], domain="ai.onnx.ml", n_targets=1, **attributes
    )
    model = _model([node], [], width)
    model.graph.output[0].CopyFrom(_value("y", 1))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    onnx.save(model, path)


def dimensions(path: Path, count: int) -> None:
    """So many inputs and outputs, each with a dimension of its own."""
    nodes = [helper.make_node("Softmax", [f"x{i}"], [f"y{i}"]) for i in range(count)]
    model = _model(nodes, [], 4)
    for values, prefix in ((model.graph.input, "x"), (model.graph.output, "y")):
        del values[:]
        values.extend(
            helper.make_tensor_value_info(f"{prefix}{i}", TensorProto.FLOAT, [f"n{i}", 4])
            for i in range(count)
        )
    onnx.save(model, path)


def stft(path: Path) -> None:
    """Written out, its tables would take gigabytes."""
    text = """<ir_version: 8, opset_import: ["": 17]> stft (float[1, 16384, 1] x) => (float[1, 13, 2049, 2] y)
    <int64 step = {1024}> { y = STFT(x, step, window) }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(numpy_helper.from_array(np.hanning(4096).astype(np.float32), "window"))
    onnx.save(model, path)


def filled(path: Path) -> None:
    text = """<ir_version: 6, opset_import: ["": 11]> filled (float[1] x) => (float[200000000] y)
    <int64[1] size = {200000000}> { zeros = ConstantOfShape(size) y = Add(x, zeros) }"""
    onnx.save(onnx.parser.parse_model(text), path)


def zoo(folder: Path, count: int, seed: int = 0) -> None:
    folder.mkdir()
    for index in range(count):
        layers(folder / f"model{index}.onnx", 10, 32, seed * count + index)


def repository(folder: Path, count: int, every: int = 20) -> None:
    """A committed zoo, in which one model in `every` then gets new weights."""
    zoo(folder, count)
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add models"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    for index in range(0, count, every):
        layers(folder / f"model{index}.onnx", 10, 32, count + index)
