"""Checks that turn an invalid node into an error where NumPy would broadcast or wrap its way to a result."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnxdiff.runtime.registry import Array


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, which is not one of {', '.join(map(str, choices))}")


def check_rank(name: str, x: Array, rank: int, *, or_more: bool = False) -> None:
    if x.ndim < rank or (x.ndim > rank and not or_more):
        raise ValueError(f"{name} has rank {x.ndim}, but needs rank {rank}{' or more' * or_more}")


def check_shape(name: str, x: Array, shape: Sequence[int]) -> None:
    """An omitted input passes."""
    if x is not None and x.shape != tuple(shape):
        raise ValueError(f"{name} has shape {list(x.shape)}, but needs shape {list(shape)}")


def check_broadcast(name: str, x: Array, shape: Sequence[int]) -> None:
    """The input, if given, must broadcast to the shape without enlarging it."""
    if x is None:
        return
    aligned = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(size not in (1, target) for size, target in aligned):
        raise ValueError(f"{name} has shape {list(x.shape)}, which does not broadcast to {list(shape)}")


def check_below(name: str, indices: Array, limit: int) -> None:
    """For indices that may not count from the end."""
    if indices.size and not 0 <= int(indices.min()) <= int(indices.max()) < limit:
        found = f"{int(indices.min())} to {int(indices.max())}"
        raise ValueError(f"{name} holds values from {found}, outside the range 0 to {limit - 1}")


def equal_share(name: str, total: int, parts: int | None) -> int:
    """The size of each part, where an attribute gives the number of groups or heads."""
    if not parts or parts < 0 or total % parts:
        raise ValueError(f"{name} is {parts}, but must be a positive divisor of {total}")
    return total // parts


def check_one_shape(inputs: Sequence[Array]) -> None:
    if any(x.shape != inputs[0].shape for x in inputs):
        raise ValueError("the inputs must have the same shape")
