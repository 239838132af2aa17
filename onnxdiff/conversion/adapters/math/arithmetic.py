"""Elementwise mathematics and comparisons."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.tensors import cast, is_integer, join, replace_in_float32, select
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

_WITH_CONSUMED_INPUTS = (
    *[
        "Abs",
        "Add",
        "Ceil",
        "Div",
        "Dropout",
        "Elu",
        "Exp",
        "Floor",
        "HardSigmoid",
        "LeakyRelu",
        "Log",
        "Max",
        "Mean",
        "Min",
        "Mul",
        "Neg",
        "PRelu",
    ],
    *["Reciprocal", "Relu", "Sigmoid", "Sqrt", "Sub", "Sum", "Tanh"],
)
_WORDING = "only the wording and types differ"

no_rewrite(*_WITH_CONSUMED_INPUTS, below=6, why="consumed_inputs is optional")
no_rewrite("Abs", "Ceil", "Floor", "Mod", "Pow", to=13, below=13, why=_WORDING)
no_rewrite("Add", "Sub", "Mul", "Div", to=14, below=14, why=_WORDING)
no_rewrite("Mod", to=28, why="what was legal is unchanged")


@adapter(*_WITH_CONSUMED_INPUTS, to=6, does="consumed inputs is dropped")
def consumed_inputs_is_dropped(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, consumed_inputs=None)


@adapter("GreaterOrEqual", "LessOrEqual", below=12, does="strict comparisons take its place")
def strict_comparisons_take_its_place(node: Node, edit: Edit) -> None:
    op, (a, b) = edit.op, node.inputs if node.op_type == "LessOrEqual" else node.inputs[::-1]
    # Only where there is no NaN is one comparison the opposite of the other.
    has_order = edit.overlay.elem_type(a) and is_integer(edit, a)
    edit.replace(node, op.Not(op.Greater(a, b)) if has_order else op.Or(op.Less(a, b), op.Equal(a, b)))


@adapter("Pow", below=12, does="base and exponent get one type")
def base_and_exponent_get_one_type(node: Node, edit: Edit) -> None:
    x, y = node.inputs
    if not (edit.overlay.elem_type(x) and edit.overlay.elem_type(y)):
        return
    dtype, known = edit.dtype(x), edit.known_value(y)
    if is_integer(edit, x):
        edit.replace(node, _integer_power(edit, x, y))
        return
    with np.errstate(over="ignore"):
        is_exact = known is not None and np.array_equal(known.astype(dtype), known)
    if is_exact or edit.dtype(y) == dtype:
        edit.set_input(node, 1, cast(edit, y, dtype))
        return
    fits_float32 = all(edit.dtype(name).itemsize < 4 or edit.dtype(name) == np.float32 for name in (x, y))
    wide = np.float32 if fits_float32 else np.float64
    (power,) = edit.variant(node, cast(edit, x, wide), cast(edit, y, wide))
    edit.replace(node, cast(edit, power, dtype))


def _integer_power(edit: Edit, x: str, y: str) -> str:
    op, dtype, known = edit.op, edit.dtype(x), edit.known_value(y)

    def power(exponent: str) -> str:
        return cast(edit, op.Pow(cast(edit, x, np.float64), cast(edit, exponent, np.float64)), dtype)

    if known is not None and known.shape == () and known.item() in (1, 2, 3, 4):
        return join(edit, "Mul", [x] * int(known))
    if dtype.itemsize < 8 or not is_integer(edit, y):
        return power(y)
    # A double cannot hold every int64, but it holds the square root of any.
    y = cast(edit, y, np.int64)
    half = op.Div(y, 2)
    root, rest = power(half), op.Sub(y, op.Add(half, half))
    return op.Mul(op.Mul(root, root), op.Where(op.Equal(rest, 1), x, power(rest)))


def _with_the_divisors_sign(edit: Edit, remainder: str, divisor: str) -> str:
    op, zero = edit.op, edit.like(0, divisor)
    is_opposed = op.Or(
        op.And(op.Less(remainder, zero), op.Greater(divisor, zero)),
        op.And(op.Greater(remainder, zero), op.Less(divisor, zero)),
    )
    return select(edit, is_opposed, op.Add(remainder, divisor), remainder)


@adapter("Mod", below=28, does="a float remainder takes the sign of the divisor")
def a_float_remainder_takes_the_sign_of_the_divisor(node: Node, edit: Edit) -> None:
    op, divisor = edit.op, node.inputs[1]
    if not node.attribute("fmod") and not is_integer(edit, divisor):
        remainder = _with_the_divisors_sign(edit, edit.variant(node, fmod=1)[0], divisor)
        # This gives a zero its sign too.
        edit.replace(node, op.Mul(op.Abs(remainder), op.Sign(divisor)))


@adapter("Mod", below=10, does="the remainder is what division leaves")
def the_remainder_is_what_division_leaves(node: Node, edit: Edit) -> None:
    op, (a, b) = edit.op, node.inputs
    if not is_integer(edit, a):
        raise Refusal("no operator before opset 10 gives the exact remainder of floats")
    remainder = op.Sub(a, op.Mul(op.Div(a, b), b))
    is_done = node.attribute("fmod") or edit.dtype(a).kind == "u"
    edit.replace(node, remainder if is_done else _with_the_divisors_sign(edit, remainder, b))


@adapter("Round", below=11, does="floor rounds with ties to even")
def floor_rounds_with_ties_to_even(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    half, below = edit.like(0.5, x), op.Floor(x)
    fraction, halved = op.Sub(x, below), op.Mul(below, half)
    is_odd = op.Greater(halved, op.Floor(halved))
    goes_up = op.Or(op.Greater(fraction, half), op.And(is_odd, op.Not(op.Less(fraction, half))))
    edit.replace(node, op.Add(below, cast(edit, goes_up, edit.dtype(x))))


@adapter("IsInf", below=10, does="the largest finite value is compared")
def the_largest_finite_value_is_compared(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    largest = np.finfo(edit.dtype(x)).max if edit.dtype(x).kind == "f" else np.finfo(np.float32).max
    # Nothing lies beyond infinity, so a side that is not to be detected is never true.
    high = largest if node.attribute("detect_positive") else np.inf
    low = -largest if node.attribute("detect_negative") else -np.inf
    edit.replace(node, op.Or(op.Greater(x, edit.like(high, x)), op.Less(x, edit.like(low, x))))


@adapter("IsNaN", below=9, does="only nan fails both comparisons")
def only_nan_fails_both_comparisons(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    edit.replace(node, op.Not(op.Or(op.Less(x, edit.like(1, x)), op.Greater(x, edit.like(0, x)))))


@adapter("Sign", below=9, does="comparisons with zero give the sign")
def comparisons_with_zero_give_the_sign(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    zero, dtype = edit.like(0, x), edit.dtype(x)
    sign = op.Sub(cast(edit, op.Greater(x, zero), dtype), cast(edit, op.Less(x, zero), dtype))
    # Clipping to zero leaves NaN as it is.
    edit.replace(node, sign if is_integer(edit, x) else op.Add(sign, op.Clip(x, zero, zero)))


def _log1p(edit: Edit, x: str) -> str:
    """The logarithm of the rounded 1 + x, corrected by what the rounding lost."""
    op, one = edit.op, edit.like(1, x)
    # Outside these bounds nothing that matters is lost, and the correction could be NaN.
    small = op.Clip(x, edit.like(-0.5, x), one)
    rounded = op.Add(small, one)
    correction = op.Div(op.Sub(small, op.Sub(rounded, one)), rounded)
    # Subtracting, unlike adding, keeps the sign of -0.
    return op.Sub(correction, op.Sub(edit.like(0, x), op.Log(op.Add(x, one))))


def _expm1(edit: Edit, x: str) -> str:
    op = edit.op
    return op.Mul(op.Tanh(op.Mul(x, edit.like(0.5, x))), op.Add(op.Exp(x), edit.like(1, x)))


def _cosh(edit: Edit, x: str) -> str:
    """From exp(x / 2), since exp(x) overflows before the result does."""
    op, half = edit.op, edit.like(0.5, x)
    root = op.Exp(op.Mul(op.Abs(x), half))
    return op.Add(op.Mul(op.Mul(root, half), root), op.Div(op.Div(half, root), root))


def _asinh_of_size(edit: Edit, size: str) -> str:
    """log(x + sqrt(x * x + 1)) as log1p(x) plus the rest, so that nothing overflows or cancels."""
    op, one = edit.op, edit.like(1, size)
    inverse = op.Reciprocal(size)
    spread = op.Mul(op.Add(inverse, op.Sqrt(op.Add(op.Mul(inverse, inverse), one))), op.Add(inverse, one))
    return op.Add(_log1p(edit, size), _log1p(edit, op.Reciprocal(spread)))


@adapter("Log1p", "Expm1", below=29, does="exp and log take its place without cancellation")
@adapter(
    "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", below=9, does="exp and log take its place without cancellation"
)
def exp_and_log_take_its_place_without_cancellation(node: Node, edit: Edit) -> None:
    op = edit.op

    def halved(x: str) -> str:
        return op.Mul(x, edit.like(0.5, x))

    formulas = {
        "Log1p": lambda x: _log1p(edit, x),
        "Expm1": lambda x: _expm1(edit, x),
        "Cosh": lambda x: _cosh(edit, x),
        "Sinh": lambda x: op.Mul(op.Tanh(x), _cosh(edit, x)),
        "Asinh": lambda x: op.Mul(op.Sign(x), _asinh_of_size(edit, op.Abs(x))),
        "Acosh": lambda x: op.Mul(
            _asinh_of_size(edit, op.Sqrt(halved(op.Sub(x, edit.like(1, x))))), edit.like(2, x)
        ),
        "Atanh": lambda x: halved(op.Sub(_log1p(edit, x), _log1p(edit, op.Neg(x)))),
    }
    replace_in_float32(node, edit, formulas[node.op_type])
