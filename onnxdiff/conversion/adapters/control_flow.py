"""If, Loop and Scan. Their subgraphs are at the target opset already."""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, helper

from onnxdiff.conversion.builders.tensors import dim, dims, reverse, take, vector, zero_like
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.subgraphs import subgraph, tensor_type
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("If", to=11, why="branches of one shape are still legal")
no_rewrite("Loop", to=11, why="carried values become optional")
no_rewrite("Loop", to=13, below=13, why="only the description and types differ")
no_rewrite("Loop", to=16, below=16, why="only the description and types differ")
no_rewrite("Scan", to=11, why="negative axes become legal")


@adapter("If", below=11, does="refused if the branches give different shapes")
def check_branch_shapes(node: Node, edit: Edit) -> None:
    original = edit.overlay.base.producers.get(node.outputs[0], node)
    shapes = [list(map(branch.shape, branch.outputs)) for branch in original.subgraphs.values()]
    for first, second in zip(*shapes, strict=True):
        if first is not None and second is not None:
            pairs = zip(first, second, strict=False)
            if len(first) != len(second) or any(type(a) is type(b) is int and a != b for a, b in pairs):
                raise Refusal("before opset 11 both branches of an If must give the same shapes")


@adapter("Loop", below=11, does="an unused loop-carried value is added if it has none")
def add_dummy_carried_value(node: Node, edit: Edit) -> None:
    if len(node.inputs) > 2:
        return
    body = GraphProto()
    body.CopyFrom(node.attribute("body"))
    given, returned = (
        helper.make_tensor_value_info(edit.fresh("unused"), TensorProto.FLOAT, []) for _ in range(2)
    )
    body.input.append(given)
    body.output.insert(1, returned)
    body.node.append(helper.make_node("Identity", [given.name], [returned.name]))
    count = 1 + len(node.outputs)
    results = edit.at(10).Loop(node.input(0), node.input(1), np.float32(0), body=body, outputs=count)
    edit.replace(node, *results[1:])


@adapter("Scan", below=11, does="negative axes are normalized")
def normalize_axes(node: Node, edit: Edit) -> None:
    states = len(node.inputs) - node.attribute("num_scan_inputs")
    for name, values in (("scan_input_axes", node.inputs), ("scan_output_axes", node.outputs)):
        if min(axes := node.attribute(name, []), default=0) < 0:
            pairs = zip(axes, values[states:], strict=True)
            edit.set_attributes(node, **{name: [a + edit.rank(x) if a < 0 else a for a, x in pairs]})


@adapter("Scan", to=9, does="the batch axis becomes an outer Scan")
def scan_over_batch(node: Node, edit: Edit) -> None:
    lengths, *batched = node.inputs
    scanned = node.attribute("num_scan_inputs")
    states = len(batched) - scanned

    def scan_one_sample(inner: Edit, *values: str) -> list[str]:
        op, inputs = inner.op, list(values[: len(batched)])
        if lengths:
            inputs[states:] = [op.Slice(x, [0], vector(inner, values[-1]), [0]) for x in inputs[states:]]
        results = op.Scan(
            *inputs,
            outputs=len(node.outputs),
            body=node.attribute("body"),
            num_scan_inputs=scanned,
            scan_input_directions=node.attribute("directions"),
        )
        if lengths:
            missing = op.Sub(dim(inner, values[states], 0), values[-1])
            for at, y in enumerate(results[states:], states):
                zeros = op.Expand(zero_like(inner, y), vector(inner, missing, dims(inner, y, 1)))
                results[at] = op.Concat(y, zeros, axis=0)
        return results

    inputs = [*batched, lengths] if lengths else batched
    body = subgraph(edit, [_type_of_a_sample(edit, name) for name in inputs], scan_one_sample)
    edit.replace(node, *edit.variant(node, *inputs, body=body, num_scan_inputs=len(inputs), directions=None))


def _type_of_a_sample(edit: Edit, batch: str) -> TypeProto:
    shape = edit.known_shape(batch)
    return tensor_type(edit.dtype(batch), len(shape) - 1 if shape else None)


@adapter("Scan", below=9, does="a batch axis of size 1 is added")
def add_batch_axis(node: Node, edit: Edit) -> None:
    op, states = edit.op, len(node.inputs) - node.attribute("num_scan_inputs")
    inputs = list(node.inputs)
    for at, axis in enumerate(node.attribute("scan_input_axes", []), states):
        if axis:
            inputs[at] = op.Transpose(inputs[at], perm=_axis_first(axis, edit.rank(inputs[at])))
    dropped = {f"scan_{side}_{what}": None for side in ("input", "output") for what in ("axes", "directions")}
    batched, directions = (op.Unsqueeze(x, [0]) for x in inputs), node.attribute("scan_input_directions")
    results = edit.variant(node, None, *batched, directions=directions, **dropped)
    results = [y and take(edit, y, 0) for y in results]
    for at, is_reversed in enumerate(node.attribute("scan_output_directions", []), states):
        if is_reversed and results[at]:
            results[at] = reverse(edit, results[at], 0)
    for at, axis in enumerate(node.attribute("scan_output_axes", []), states):
        if axis and results[at]:
            order = np.argsort(_axis_first(axis, edit.rank(node.outputs[at])))
            results[at] = op.Transpose(results[at], perm=order)
    edit.replace(node, *results)


def _axis_first(axis: int, rank: int) -> list[int]:
    return [axis, *range(axis), *range(axis + 1, rank)]
