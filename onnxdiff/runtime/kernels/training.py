"""The optimizers of the training domain. Each takes its tensors role by role, and returns them so."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from onnxdiff.runtime.kernels.common.checks import check_choice, equal_share
from onnxdiff.runtime.registry import Array, Namespace, kernel

TRAINING_DOMAIN = "ai.onnx.preview.training"

_optimizer = partial(kernel, domain=TRAINING_DOMAIN, host_inputs=(0, 1))


def _each(
    update: Callable[..., tuple[Array, ...]], tensors: Sequence[Array], roles: int
) -> tuple[Array, ...]:
    count = equal_share("the number of roles", len(tensors), roles)
    updated = [update(*tensors[index::count]) for index in range(count)]
    return tuple(tensor for role in zip(*updated, strict=True) for tensor in role)


@_optimizer("Adagrad")
def adagrad(
    xp: Namespace,
    rate: Array,
    step: Array,
    *tensors: Array,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    decayed = rate.item() / (1 + step.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return x - decayed * gradient / (xp.sqrt(squares) + epsilon), squares

    return _each(update, tensors, 3)


@_optimizer("Momentum")
def momentum(
    xp: Namespace,
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (beta if step.item() > 0 else 1) * gradient
        return x - rate.item() * (velocity if mode == "standard" else gradient + alpha * velocity), velocity

    return _each(update, tensors, 3)


@_optimizer("Adam")
def adam(
    xp: Namespace,
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Array, ...]:
    done = step.item()
    corrected = rate.item() * (math.sqrt(1 - beta**done) / (1 - alpha**done) if done > 0 else 1)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - corrected * mean / (xp.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _each(update, tensors, 4)
