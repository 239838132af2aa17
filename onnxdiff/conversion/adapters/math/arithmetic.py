"""Elementwise mathematics, Clip included."""

from __future__ import annotations

from functools import reduce

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.precision import may_be_nan, replace_in_float32
from onnxdiff.conversion.builders.tensors import cast, is_integer, same_shape, scalar, select
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets.types import HALF_TYPES

_VARIADIC = ("Max", "Min", "Sum", "Mean")
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_BOUNDS = (("min", 1, -1), ("max", 2, 1))
"""Each bound's attribute, input position and sign."""
# A minimax fit of atanh(erf(x)) / x in powers of x * x. Through Tanh it is within 1e-7 of erf, relatively.
_ERF_POLYNOMIAL = (
    1.12837927,
    0.102769055,
    -1.91826757e-4,
    -6.19789894e-4,
    8.76400479e-5,
    -5.66906569e-6,
    1.41896278e-7,
)
_ERF_IS_ONE_FROM = 5

no_rewrite("Abs", "Ceil", "Floor", "Mod", "Pow", to=13, below=13, why="only the description and types differ")
no_rewrite("Add", "Sub", "Mul", "Div", to=14, below=14, why="only the description and types differ")
no_rewrite("Mod", to=28, why="what was legal is unchanged")
no_rewrite(*_VARIADIC, to=8, why="inputs of one shape need no broadcasting")
no_rewrite("Clip", to=13, below=13, why="min above max gives max, as runtimes always had it")


@adapter(*_VARIADIC, below=8, does="broadcasting becomes explicit, or it is decomposed")
def broadcast_variadic_inputs(node: Node, edit: Edit) -> None:
    op, (first, *others) = edit.op, node.inputs
    is_double = edit.overlay.elem_type(first) == TensorProto.DOUBLE
    if node.op_type in ("Max", "Min") and edit.target_opset == 7 and is_double:
        # They are legal here, but onnxruntime has no kernel for doubles.
        beats = op.Greater if node.op_type == "Max" else op.Less
        for other in others:
            first = op.Where(op.Or(beats(other, first), op.IsNaN(other)), other, first)
        edit.replace(node, first)
        return
    if all(same_shape(edit, first, other) for other in others):
        return
    if node.op_type in ("Sum", "Mean"):
        total, is_mean = reduce(op.Add, node.inputs), node.op_type == "Mean"
        edit.replace(node, op.Div(total, edit.like(len(node.inputs), first)) if is_mean else total)
        return
    for other in others:
        if edit.known_shape(other) != ():
            first = op.Expand(first, op.Shape(other))
    edit.set_inputs(node, first, *(op.Expand(other, op.Shape(first)) for other in others))


@adapter("Clip", to=6, below=6, does="the default bounds are set for float64")
def set_double_bounds(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, consumed_inputs=None)
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.DOUBLE:
        edit.set_attributes(node, **{name: node.attribute(name, sign * np.inf) for name, _, sign in _BOUNDS})


@adapter("Clip", to=11, does="min and max become inputs")
def bounds_to_inputs(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    has_other_limits = edit.overlay.elem_type(x) in (TensorProto.FLOAT16, TensorProto.DOUBLE)
    for name, position, _ in _BOUNDS:
        if has_other_limits or name in node.attribute_protos():
            with np.errstate(over="ignore"):
                edit.set_input(node, position, edit.like(np.float32(node.attribute(name)), x))
    edit.set_attributes(node, min=None, max=None)


@adapter("Clip", below=11, does="min and max become attributes, or Max and Min nodes")
def bounds_to_attributes(node: Node, edit: Edit) -> None:
    bounds = {name: edit.known_value(node.input(at)) for name, at, _ in _BOUNDS if node.input(at)}
    known = {name: float(value.item()) for name, value in bounds.items() if value is not None}
    elem_type = edit.overlay.elem_type(node.inputs[0])
    if elem_type == TensorProto.FLOAT16:
        note_omitted_bound(node, edit)
        known = {name: sign * _FLOAT16_MAX for name, _, sign in _BOUNDS if name not in bounds} | known
    is_ordered = known.get("min", -_FLOAT32_MAX) <= known.get("max", _FLOAT32_MAX)
    if bounds.keys() <= known.keys() and is_ordered and elem_type != TensorProto.DOUBLE:
        edit.set_inputs(node, node.inputs[0])
        edit.set_attributes(node, **known)
    else:
        decompose_clip(node, edit)


@adapter("Clip", to=12, does="unchanged; float16 without a bound is reported")
def note_omitted_bound(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.FLOAT16 and not (
        node.input(1) and node.input(2)
    ):
        edit.note(
            "Without a bound, infinity becomes the limit of float16, as the spec says; "
            "at opset 11 onnxruntime keeps it."
        )


@adapter("Clip", below=12, does="integers and float64 go to Max and Min; float16 gets both bounds")
def lower_clip_types(node: Node, edit: Edit) -> None:
    """Doubles are legal in older versions, but onnxruntime has no kernel for them."""
    x = node.inputs[0]
    if edit.overlay.elem_type(x) and (is_integer(edit, x) or edit.dtype(x) == np.float64):
        decompose_clip(node, edit)
    elif edit.overlay.elem_type(x) == TensorProto.FLOAT16:
        # onnxruntime would compute it in float32, and clip infinity to the limit of that.
        for _, position, sign in _BOUNDS:
            edit.set_input(node, position, node.input(position) or np.float16(sign * _FLOAT16_MAX))


def decompose_clip(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    is_float = edit.overlay.elem_type(x) and edit.dtype(x).kind == "f"
    for (_, position, sign), limit in zip(_BOUNDS, (edit.op.Max, edit.op.Min), strict=True):
        if bound := node.input(position):
            if may_be_nan(edit, bound):
                edit.note(
                    "A bound of NaN is undefined. It gives NaN; onnxruntime ignores it.", on=EdgeCase.NAN
                )
            x = limit(x, scalar(edit, bound))
        elif is_float:
            # A bound that is left out is the type's limit, which infinity is clipped to.
            x = limit(x, sign * np.finfo(edit.dtype(node.inputs[0])).max)
    edit.replace(node, x)


@adapter("Pow", below=12, does="base and exponent are cast to one type")
def unify_pow_types(node: Node, edit: Edit) -> None:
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
        return reduce(op.Mul, [x] * int(known))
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


@adapter("Mod", below=28, does="fmod=0 on floats becomes fmod=1 and a sign correction")
def lower_float_mod(node: Node, edit: Edit) -> None:
    op, divisor = edit.op, node.inputs[1]
    if not node.attribute("fmod") and not is_integer(edit, divisor):
        remainder = _with_the_divisors_sign(edit, edit.variant(node, fmod=1)[0], divisor)
        # This gives a zero its sign too.
        edit.replace(node, op.Mul(op.Abs(remainder), op.Sign(divisor)))


@adapter("Mod", below=10, does=DECOMPOSED)
def decompose_mod(node: Node, edit: Edit) -> None:
    op, (a, b) = edit.op, node.inputs
    if not is_integer(edit, a):
        raise Refusal("no operator before opset 10 gives the exact remainder of floats")
    remainder = op.Sub(a, op.Mul(op.Div(a, b), b))
    is_done = node.attribute("fmod") or edit.dtype(a).kind == "u"
    edit.replace(node, remainder if is_done else _with_the_divisors_sign(edit, remainder, b))


@adapter("Round", below=11, does=DECOMPOSED)
def decompose_round(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    half, below = edit.like(0.5, x), op.Floor(x)
    fraction, halved = op.Sub(x, below), op.Mul(below, half)
    is_odd = op.Greater(halved, op.Floor(halved))
    goes_up = op.Or(op.Greater(fraction, half), op.And(is_odd, op.Not(op.Less(fraction, half))))
    edit.replace(node, op.Add(below, cast(edit, goes_up, edit.dtype(x))))


@adapter("Sign", below=9, does=DECOMPOSED)
def decompose_sign(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    zero, dtype = edit.like(0, x), edit.dtype(x)
    sign = op.Sub(cast(edit, op.Greater(x, zero), dtype), cast(edit, op.Less(x, zero), dtype))
    # As in onnxruntime, NaN has the sign 0 in half types. Clipping to zero leaves it as it is.
    keeps_nan = not is_integer(edit, x) and edit.elem_type(x) not in HALF_TYPES
    edit.replace(node, op.Add(sign, op.Clip(x, zero, zero)) if keeps_nan else sign)


@adapter("Erf", below=9, does="approximated to float32 precision by a polynomial and Tanh")
def approximate_erf(node: Node, edit: Edit) -> None:
    op, elem_type = edit.op, edit.elem_type(node.inputs[0])
    if elem_type == TensorProto.DOUBLE:
        raise Refusal("no short formula before opset 9 gives Erf to the precision of a double")
    x = cast(edit, node.inputs[0], TensorProto.FLOAT)
    x = op.Clip(x, edit.like(-_ERF_IS_ONE_FROM, x), edit.like(_ERF_IS_ONE_FROM, x))
    square, total = op.Mul(x, x), edit.like(_ERF_POLYNOMIAL[-1], x)
    for coefficient in _ERF_POLYNOMIAL[-2::-1]:
        total = op.Add(op.Mul(square, total), edit.like(coefficient, x))
    edit.replace(node, cast(edit, op.Tanh(op.Mul(x, total)), elem_type))


def log1p(edit: Edit, x: str) -> str:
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
    return op.Add(log1p(edit, size), log1p(edit, op.Reciprocal(spread)))


@adapter("Log1p", "Expm1", below=29, does=DECOMPOSED)
@adapter("Sinh", "Cosh", "Asinh", "Acosh", "Atanh", below=9, does=DECOMPOSED)
def decompose_transcendental(node: Node, edit: Edit) -> None:
    """Into Exp and Log, in forms that avoid cancellation."""
    op = edit.op

    def halved(x: str) -> str:
        return op.Mul(x, edit.like(0.5, x))

    formulas = {
        "Log1p": lambda x: log1p(edit, x),
        "Expm1": lambda x: _expm1(edit, x),
        "Cosh": lambda x: _cosh(edit, x),
        "Sinh": lambda x: op.Mul(op.Tanh(x), _cosh(edit, x)),
        "Asinh": lambda x: op.Mul(op.Sign(x), _asinh_of_size(edit, op.Abs(x))),
        "Acosh": lambda x: op.Mul(
            _asinh_of_size(edit, op.Sqrt(halved(op.Sub(x, edit.like(1, x))))), edit.like(2, x)
        ),
        "Atanh": lambda x: halved(op.Sub(log1p(edit, x), log1p(edit, op.Neg(x)))),
    }
    replace_in_float32(node, edit, formulas[node.op_type])
