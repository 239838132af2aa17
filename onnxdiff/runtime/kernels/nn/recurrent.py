"""RNN, GRU and LSTM: one driver that walks the sequence, and a cell for each."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnxdiff.opsets import traits
from onnxdiff.runtime.kernels.common.checks import check_below, check_choice, check_rank, check_shape
from onnxdiff.runtime.kernels.common.estimates import PER_NODE, elements, nbytes
from onnxdiff.runtime.kernels.common.numeric import narrow, sigmoid, widen
from onnxdiff.runtime.kernels.math.matmul import matmul, product
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

Activation: TypeAlias = Callable[[Array], Array]
States: TypeAlias = Sequence[Array]

# Each function with the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float | None, ...]]] = {
    "relu": (lambda xp, x: xp.maximum(x, 0), ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda xp, alpha, beta, x: alpha * x + beta, (1, 0)),
    "leakyrelu": (lambda xp, alpha, x: xp.where(x >= 0, x, alpha * x), (0.01,)),
    "thresholdedrelu": (lambda xp, alpha, x: xp.where(x >= alpha, x, 0), (1,)),
    "scaledtanh": (lambda xp, alpha, beta, x: alpha * xp.tanh(beta * x), (None, None)),
    "hardsigmoid": (lambda xp, alpha, beta, x: xp.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda xp, alpha, x: xp.where(x >= 0, x, alpha * xp.expm1(x)), (1,)),
    "softsign": (lambda xp, x: x / (1 + abs(x)), ()),
    "softplus": (lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x))), ()),
}


def _activations(
    xp: Namespace, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Only the functions that have a parameter consume a value from its list."""
    supplies = iter(alphas), iter(betas)
    functions: list[Activation] = []
    for name in names:
        check_choice("an activation", name.lower(), _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        if None in parameters:
            raise ValueError(f"{name} needs activation_alpha and activation_beta")
        functions.append(functools.partial(function, xp, *parameters))
    return functions


@dataclass(frozen=True, slots=True)
class _Cell:
    """One direction. A step takes the projected input and the states, with the hidden state first."""

    xp: Namespace
    recurrence: Array
    bias: Array
    peepholes: Array
    activations: Sequence[Activation]
    clip: float | None

    def activate(self, which: int, x: Array) -> Array:
        return self.activations[which](x if self.clip is None else self.xp.clip(x, -self.clip, self.clip))

    def recur(self, hidden: Array, gates: slice = slice(None)) -> Array:
        return product(self.xp, hidden, self.recurrence[:, gates]) + self.bias[gates]

    def rnn(self, projected: Array, states: States) -> States:
        return [self.activate(0, projected + self.recur(states[0]))]

    def gru(self, projected: Array, states: States, *, linear_before_reset: int = 0) -> States:
        (hidden,) = states
        size = hidden.shape[1]
        gated, candidate = slice(2 * size), slice(2 * size, None)
        gates = self.activate(0, projected[:, gated] + self.recur(hidden, gated))
        update, reset = gates[:, :size], gates[:, size:]
        if linear_before_reset:
            recurred = reset * self.recur(hidden, candidate)
        else:
            recurred = self.recur(reset * hidden, candidate)
        return [(1 - update) * self.activate(1, projected[:, candidate] + recurred) + update * hidden]

    def lstm(self, projected: Array, states: States, *, input_forget: int) -> States:
        hidden, memory = states
        sums = (projected + self.recur(hidden)).reshape(len(hidden), 4, hidden.shape[1])
        if self.peepholes is not None:
            sums[:, ::2] += self.peepholes[::2] * memory[:, None]
        admit, emit, forget = self.activate(0, sums[:, :3]).swapaxes(0, 1)
        memory = (1 - admit if input_forget else forget) * memory + admit * self.activate(1, sums[:, 3])
        if self.peepholes is not None:
            emit = self.activate(0, sums[:, 1] + self.peepholes[1] * memory)
        # As in onnxruntime, clip bounds the gates but not the memory.
        return [emit * self.activations[2](memory), memory]


# For each operator: its number of gates and of states, and its step.
_KINDS: dict[str, tuple[int, int, Callable[..., States]]] = {
    "RNN": (1, 1, _Cell.rnn),
    "GRU": (3, 1, _Cell.gru),
    "LSTM": (4, 2, _Cell.lstm),
}


def _walk(
    xp: Namespace,
    step: Callable[[Array, States], States],
    projected: Array,
    states: States,
    lengths: Array,
    y: Array,
    backward: bool,
) -> States:
    """Fill `y`, which starts as zeros, and return the last states. A sequence halts past its length."""
    shortest = len(y) if lengths is None else int(lengths.min(initial=len(y)))
    longest = len(y) if lengths is None else int(lengths.max(initial=0))
    limits = None if lengths is None else xp.asarray(lengths)[:, None]
    for time in reversed(range(longest)) if backward else range(longest):
        stepped = step(projected[time], states)
        if limits is None or time < shortest:
            states, y[time] = stepped, stepped[0]
        else:
            running = limits > time
            states = [xp.where(running, new, old) for new, old in zip(stepped, states, strict=True)]
            y[time] = xp.where(running, stepped[0], 0)
    # The spec is silent on a sequence of no steps; onnxruntime gives it zeros.
    return states if limits is None else [xp.where(limits > 0, state, 0) for state in states]


def _directions(direction: str, version: int) -> tuple[bool, ...]:
    """For each pass over the sequence, whether it goes backward."""
    passes = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
    # The misspelling is the default of GRU's first version.
    direction = "forward" if direction == "foward" and version == 1 else direction
    check_choice("direction", direction, passes)
    return passes[direction]


def _initial_state(name: str, given: Array, zeros: Array, layout: int) -> Array:
    """With the directions first, as in `zeros`."""
    if given is None:
        return zeros
    check_shape(name, given, zeros.swapaxes(0, layout).shape)
    return widen(given).swapaxes(0, layout)


def _size(x: Array, w: Array, *_: Array, **__: Any) -> float:
    return nbytes([*x.shape[:2], w.shape[1]])


def _flops(x: Array, w: Array, r: Array, *_: Array, layout: int = 0, **__: Any) -> float:
    return math.prod(x.shape[:2]) * (elements(w) + elements(r)) + x.shape[layout] * PER_NODE


@kernel(*_KINDS, host_inputs=(4,), size=_size, flops=_flops)
def recurrent(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array = None,
    lengths: Array = None,
    initial_h: Array = None,
    initial_c: Array = None,
    peepholes: Array = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    output_sequence: int = 0,
    call: Call,
    **cell_options: Any,
) -> tuple[Array, ...]:
    (gates, state_count, step), defaults = _KINDS[call.op_type], traits.DEFAULT_ACTIVATIONS[call.op_type]
    backwards = _directions(direction, call.version)
    check_choice("layout", layout, (0, 1))
    check_rank("X", x, 3)
    check_rank("R", r, 3)
    data = widen(x.swapaxes(0, layout))
    length, batch, width = data.shape
    ways, size = len(backwards), hidden_size or r.shape[2]
    check_shape("W", w, (ways, gates * size, width))
    check_shape("R", r, (ways, gates * size, size))
    check_shape("B", b, (ways, 2 * gates * size))
    check_shape("P", peepholes, (ways, 3 * size))
    check_shape("sequence_lens", lengths, (batch,))
    if lengths is not None:
        check_below("sequence_lens", lengths, length + 1)
    zeros = xp.zeros((ways, batch, size), data.dtype)
    initial = (("initial_h", initial_h), ("initial_c", initial_c))[:state_count]
    starts = [_initial_state(name, given, zeros, layout) for name, given in initial]
    names, needed = activations or defaults * ways, len(defaults) * ways
    # RNN's default lists two activations whatever the direction.
    check_choice("the number of activations", len(names), {needed, 2 if gates == 1 else needed})
    functions = _activations(xp, names, activation_alpha, activation_beta)
    biases = xp.zeros((ways, 2 * gates * size), data.dtype) if b is None else widen(b)

    y = xp.zeros((length, ways, batch, size), data.dtype)
    ends = []
    for way, backward in enumerate(backwards):
        input_bias, recurrent_bias = biases[way].reshape(2, gates * size)
        peephole = None if peepholes is None else widen(peepholes[way]).reshape(3, size)
        cell = _Cell(xp, widen(r[way]).T, recurrent_bias, peephole, functions[way * len(defaults) :], clip)
        projected = matmul(xp, data, widen(w[way]).T)
        projected += input_bias
        advance = functools.partial(step, cell, **cell_options)
        states = [start[way] for start in starts]
        ends.append(_walk(xp, advance, projected, states, lengths, y[:, way], backward))
    finals = [xp.stack(state, axis=layout) for state in zip(*ends, strict=True)]
    return tuple(narrow(value, x.dtype) for value in (y.transpose(2, 0, 1, 3) if layout else y, *finals))
