"""The LSTM that dynamic quantization makes. It quantizes the hidden state anew at each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxdiff.opsets import traits
from onnxdiff.opsets.contrib.activations import activate, parameter_names
from onnxdiff.opsets.contrib.body import Body, Value, require
from onnxdiff.opsets.contrib.matmul import dynamic_quantize_matmul
from onnxdiff.opsets.contrib.registry import definition

_FLOAT = TensorProto.FLOAT
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
Activation = Callable[[Value], Value]


def _shapes(op: Body, x: Value, w: Value, r: Value, *inputs: Any, **attributes: Any) -> list[Value]:
    state = x.reshape(w.size(0), x.size(1), r.size(1))
    return [x.reshape(x.size(0), w.size(0), x.size(1), r.size(1)), state, state]


@definition("DynamicQuantizeLSTM", shapes=_shapes)
def dynamic_quantize_lstm(
    op: Body,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    p: Value | None,
    w_scale: Value,
    w_zero_point: Value,
    r_scale: Value,
    r_zero_point: Value,
    *,
    hidden_size: int,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    input_forget: int = 0,
) -> list[Value]:
    require(direction in _BACKWARDS, f"it has no direction {direction}")
    names = activations or traits.DEFAULT_ACTIVATIONS["LSTM"] * len(_BACKWARDS[direction])
    require(len(names) == 3 * len(_BACKWARDS[direction]), "it takes three activations for each direction")
    functions = _activations(op, names, activation_alpha, activation_beta)
    zeros = op.Expand(op.constant(0, np.float32), op.vector(x.size(1), hidden_size))
    lengths = sequence_lens.to(TensorProto.INT64) if sequence_lens else None
    steps = op.iota(x.size(0))
    if lengths:  # The steps past the longest sequence have no part in the range of the input.
        x = op.Where(op.Unsqueeze(steps, [1, 2]) < op.ReduceMax(lengths), x, x.number(0))
    results = []
    for side, is_backwards in enumerate(_BACKWARDS[direction]):
        own = partial(_of_direction, op, side)
        turned = partial(_reversed, op, lengths) if is_backwards else lambda value: value
        bias = b and op.ReduceSum(own(b).reshape(2, -1), [0], keepdims=0)
        gates = dynamic_quantize_matmul(op, turned(x), own(w), own(w_scale), own(w_zero_point), bias)
        h, c, row = (op.variable(hint, _FLOAT) for hint in ("h", "c", "gates"))
        recurrence = dynamic_quantize_matmul(op, h, own(r), own(r_scale), own(r_zero_point), None)
        new_h, new_c = _cell(op, row + recurrence, c, own(p), functions[3 * side :], clip, input_forget)
        inputs, scanned, y = [h, c, row], [gates], new_h
        if lengths:
            inputs.append(step := op.variable("step", TensorProto.INT64))
            scanned.append(steps)
            is_running = step < op.Unsqueeze(lengths, [1])
            y, new_c = op.Where(is_running, new_h, zeros), op.Where(is_running, new_c, c)
            new_h = y
        body = op.subgraph(inputs, [op.Identity(new_h), new_c, y])
        states = own(initial_h) or zeros, own(initial_c) or zeros
        last_h, last_c, every = op.Scan(*states, *scanned, body=body, num_scan_inputs=len(scanned), outputs=3)
        if lengths:
            is_last = op.Equal(op.Unsqueeze(steps, [1, 2]) + 1, op.Unsqueeze(lengths, [1]))
            last_h = op.ReduceSum(op.Where(is_last, every, zeros), [0], keepdims=0)
            last_c = op.Where(op.Unsqueeze(lengths, [1]) > 0, last_c, zeros)
        results.append((turned(every), last_h, last_c))
    joined = (
        ([op.Unsqueeze(part, [axis]) for part in parts], axis)
        for parts, axis in zip(zip(*results, strict=True), (1, 0, 0), strict=True)
    )
    return [op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0] for parts, axis in joined]


def _of_direction(op: Body, side: int, x: Value | None) -> Any:
    return x and op.Gather(x, side)


def _reversed(op: Body, lengths: Value | None, x: Value) -> Value:
    if lengths:
        return op.ReverseSequence(x, lengths, batch_axis=1, time_axis=0)
    return op.Slice(x, [-1], [-np.iinfo(np.int64).max], [0], [-1])


def _activations(
    op: Body, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each takes the next alpha and beta only if it has them."""
    unused = iter(alphas), iter(betas)
    return [
        partial(
            activate,
            op,
            activation=name,
            parameters=[next(values, None) for values in unused[: len(parameter_names(name))]],
        )
        for name in names
    ]


def _cell(
    op: Body,
    gates: Value,
    c: Value,
    peepholes: Value | None,
    functions: Sequence[Activation],
    clip: float | None,
    input_forget: int,
) -> tuple[Value, Value]:
    f, g, h = functions[:3]

    def clipped(x: Value) -> Value:
        return x if clip is None else op.Clip(x, x.number(-clip), x.number(clip))

    entering, leaving, kept, candidate = op.Split(gates, axis=1, num_outputs=4, outputs=4)
    p_entering, p_leaving, p_kept = op.Split(peepholes, num_outputs=3, outputs=3) if peepholes else [None] * 3
    entering = f(clipped(entering + (p_entering and p_entering * c)))
    kept = 1 - entering if input_forget else f(clipped(kept + (p_kept and p_kept * c)))
    new_c = kept * c + entering * g(clipped(candidate))
    return f(clipped(leaving + (p_leaving and p_leaving * new_c))) * h(new_c), new_c
