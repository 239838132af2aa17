"""Loops and recurrent layers with a fixed number of steps, written out for a target that lacks them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import permuted
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import cast, dim, is_used, take, vector
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.version_steps import NO_VERSION
from onnxdiff.conversion.registry import adapter
from onnxdiff.model import Node, Scope
from onnxdiff.model.edit.overlay import rename_values
from onnxdiff.opsets import traits

MOST_STEPS, MOST_NODES = 256, 20_000
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_STATES = {"RNN": [5], "GRU": [5], "LSTM": [5, 6]}
_Cell = Callable[..., list[str]]
"""From one step's input and the states, the new states. The first is the step's output."""

_unrolls = partial(adapter, below=NO_VERSION, does="unrolled")


def _steps(count: int | str | None, nodes_each: int = 0) -> range:
    if not isinstance(count, int):
        raise Refusal("it is unrolled only for a fixed number of steps, as --static may give it")
    if not 0 < count <= MOST_STEPS or count * nodes_each > MOST_NODES:
        raise Refusal(f"it is unrolled only for 1 to {MOST_STEPS} steps, into at most {MOST_NODES:,} nodes")
    return range(count)


def _stacked(edit: Edit, values: Sequence[str], axis: int = 0) -> str:
    slices = [edit.op.Unsqueeze(value, [axis]) for value in values]
    return edit.op.Concat(*slices, axis=axis) if slices[1:] else slices[0]


def _iteration(edit: Edit, body: Scope, *inputs: str) -> list[str]:
    """The outputs of one more copy of the body."""
    names = {name: edit.fresh(name) for name in body.producers}
    for name, tensor in body.initializers.items():
        if not isinstance(tensor, TensorProto):
            raise Refusal("its body has a sparse initializer")
        names[name] = edit.overlay.add_tensor(tensor)
    names.update(zip(body.inputs, inputs, strict=False))
    for node in body.nodes:
        opset = edit.context.target.opsets.get(node.domain, body.model.opsets.get(node.domain))
        edit.add_proto(rename_values(node.proto, names, edit.fresh), opset)
    return [names.get(name, name) for name in body.outputs]


@_unrolls("Loop")
def unroll_loop(node: Node, edit: Edit) -> None:
    def require_true(condition: str) -> None:
        if (value := edit.known_value(condition)) is None or not value.all():
            raise Refusal("it is unrolled only if no condition can end it early")

    body, states, scanned = node.subgraphs["body"], list(node.inputs[2:]), []
    count = edit.known_value(node.input(0)) if node.input(0) else None
    condition = node.input(1) or edit.constant(np.True_)
    for step in _steps(None if count is None else int(count.item()), len(body.nodes)):
        require_true(condition)
        condition, *results = _iteration(edit, body, edit.constant(step), condition, *states)
        states, rest = results[: len(states)], results[len(states) :]
        scanned.append(rest)
    edit.replace(node, *states, *(_stacked(edit, each) for each in zip(*scanned, strict=True)))


@_unrolls("Scan")
def unroll_scan(node: Node, edit: Edit) -> None:
    def layout(side: str, count: int) -> list[tuple[int, int]]:
        axes, backwards = (node.attribute(f"scan_{side}_{w}") or [0] * count for w in ("axes", "directions"))
        return list(zip(axes, backwards, strict=True))

    body, carried = node.subgraphs["body"], len(node.inputs) - node.attribute("num_scan_inputs")
    states, sequences, scanned = list(node.inputs[:carried]), node.inputs[carried:], []
    read = layout("input", len(sequences))
    for step in (steps := _steps(edit.shape(sequences[0])[read[0][0]], len(body.nodes))):
        slices = (
            take(edit, x, steps[-1 - step] if is_reversed else step, axis % edit.rank(x))
            for x, (axis, is_reversed) in zip(sequences, read, strict=True)
        )
        results = _iteration(edit, body, *states, *slices)
        states = results[:carried]
        scanned.append(results[carried:])
    written = zip(zip(*scanned, strict=True), layout("output", len(scanned[0])), strict=True)
    stacks = [_stacked(edit, ys[:: -1 if is_reversed else 1], axis) for ys, (axis, is_reversed) in written]
    edit.replace(node, *states, *stacks)


@_unrolls(*traits.RECURRENT)
def unroll_recurrent(node: Node, edit: Edit) -> None:
    if node.attribute("clip") or node.attribute("input_forget"):
        raise Refusal("it is not unrolled with clip or input_forget")
    op, is_batch_first, direction = edit.op, node.attribute("layout"), node.attribute("direction")
    steps = _steps(edit.shape(node.inputs[0])[1 if is_batch_first else 0])

    def swapped(value: str) -> str:
        return permuted(edit, value, [1, 0, 2]) if is_batch_first else value

    x = swapped(widened(edit, node.inputs[0]))
    slices = [take(edit, x, step) for step in steps]
    zeros = op.Expand(edit.like(0, x), vector(edit, dim(edit, x, [1]), edit.size(node.inputs[2], 2)))
    # A column, of int64 since some releases of onnxruntime compare no other integers.
    lengths = node.input(4) and op.Unsqueeze(cast(edit, node.input(4), np.int64), [1])
    initial = [node.input(at) and swapped(widened(edit, node.input(at))) for at in _STATES[node.op_type]]
    outputs, finals = [], []
    for side, is_reversed in enumerate((0, 1) if direction == "bidirectional" else (direction == "reverse",)):
        states = [take(edit, each, side) if each else zeros for each in initial]
        order = steps[:: -1 if is_reversed else 1]
        ys, states = _pass(edit, _cell(node, edit, side), {at: slices[at] for at in order}, states, lengths)
        outputs.append(ys)
        finals.append(states)
    y = ""
    if is_used(node, edit, 0):
        y = _stacked(edit, [_stacked(edit, ys) for ys in outputs], 1)
        y = permuted(edit, y, [2, 0, 1, 3]) if is_batch_first else y
    results = y, *(swapped(_stacked(edit, each)) for each in zip(*finals, strict=True))
    edit.replace(node, *(each and narrowed(edit, each, node.inputs[0]) for each in results))


def _pass(
    edit: Edit, cell: _Cell, slices: dict[int, str], states: list[str], lengths: str
) -> tuple[list[str], list[str]]:
    """Each step's output and the last states. Past its length a sequence gives zeros and keeps its states."""
    op, ys, zero = edit.op, {}, edit.like(0, states[0])
    for step, x in slices.items():
        new = cell(x, *states)
        ys[step] = new[0]
        if lengths:
            is_within = op.Greater(lengths, step)
            ys[step] = op.Where(is_within, new[0], zero)
            new = [op.Where(is_within, *pair) for pair in zip(new, states, strict=True)]
        states = new
    if lengths:
        states = [op.Where(op.Greater(lengths, 0), each, zero) for each in states]
    return [ys[step] for step in sorted(ys)], states


def _cell(node: Node, edit: Edit, side: int) -> _Cell:
    op, size, usual = edit.op, edit.size(node.inputs[2], 2), _ACTIVATIONS[node.op_type]
    written = [name.capitalize() for name in node.attribute("activations") or usual * 2]
    if not {"Relu", "Sigmoid", "Tanh"}.issuperset(written):
        raise Refusal("it is unrolled only with the activations Relu, Sigmoid and Tanh")
    f, *others = (getattr(op, name) for name in written[side * len(usual) :][: len(usual)])
    w, r, bias, peepholes = (
        node.input(at) and take(edit, widened(edit, node.input(at)), side) for at in (1, 2, 3, 7)
    )
    gates = edit.size(node.inputs[2], 1) // size

    def rows(values: str, first: int, count: int = 1) -> str:
        return values and op.Slice(values, [first * size], [(first + count) * size], [0])

    def linear(weights: str, offsets: str) -> Callable[[str], str]:
        return lambda x: op.Gemm(x, weights, offsets, transB=1)

    def split(values: str, count: int) -> list[str]:
        return op.Split(values, [size] * count, axis=1, outputs=count)

    of_input = linear(w, rows(bias, 0, gates))
    if node.op_type == "GRU":
        of_state = linear(rows(r, 0, 2), rows(bias, 3, 2))
        recurrent = linear(rows(r, 2), rows(bias, 5))
    else:
        of_state = linear(r, rows(bias, gates, gates))
    peeps = [rows(peepholes, gate) for gate in range(3)]

    def rnn(x: str, h: str) -> list[str]:
        return [f(op.Add(of_input(x), of_state(h)))]

    def gru(x: str, h: str) -> list[str]:
        *inputs, candidate = split(of_input(x), 3)
        z, reset = (f(op.Add(*pair)) for pair in zip(inputs, split(of_state(h), 2), strict=True))
        is_linear_first = node.attribute("linear_before_reset")
        kept = op.Mul(reset, recurrent(h)) if is_linear_first else recurrent(op.Mul(reset, h))
        candidate = others[0](op.Add(candidate, kept))
        return [op.Add(op.Mul(op.Sub(edit.like(1, z), z), candidate), op.Mul(z, h))]

    def lstm(x: str, h: str, c: str) -> list[str]:
        def gate(at: int, c: str) -> str:
            return f(op.Add(sums[at], op.Mul(peeps[at], c)) if peepholes else sums[at])

        sums = split(op.Add(of_input(x), of_state(h)), 4)
        c = op.Add(op.Mul(gate(2, c), c), op.Mul(gate(0, c), others[0](sums[3])))
        return [op.Mul(gate(1, c), others[1](c)), c]

    cells: dict[str, _Cell] = {"RNN": rnn, "GRU": gru, "LSTM": lstm}
    return cells[node.op_type]
