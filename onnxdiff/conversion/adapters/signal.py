"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.indexing import run_of
from onnxdiff.conversion.builders.layers import fold_node, permuted, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import LARGEST_TABLE, LAST, cast, dim, folded, iota, scalar, vector
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node

_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}
# The weights of cos(0), cos(a) and cos(2a), where a makes one turn over the window.
_WINDOW_TERMS = {
    "BlackmanWindow": (0.42, -0.5, 0.08),
    "HammingWindow": (_OLD_HAMMING["alpha"], -_OLD_HAMMING["beta"]),
    "HannWindow": (0.5, -0.5),
}
_LONGEST_BASIS = 8192


@adapter("HammingWindow", to=29, does="the old alpha and beta are set")
def set_old_coefficients(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, **_OLD_HAMMING)


@adapter("HammingWindow", below=29, does="alpha and beta are dropped, or it is decomposed")
def lower_coefficients(node: Node, edit: Edit) -> None:
    if all(node.attribute(name) == float(np.float32(value)) for name, value in _OLD_HAMMING.items()):
        edit.set_attributes(node, alpha=None, beta=None)
    else:
        _sum_cosines(node, edit, (node.attribute("alpha"), -node.attribute("beta")))


@adapter(*_WINDOW_TERMS, below=17, does=DECOMPOSED)
def decompose_window(node: Node, edit: Edit) -> None:
    _sum_cosines(node, edit, _WINDOW_TERMS[node.op_type])


def _sum_cosines(node: Node, edit: Edit, terms: tuple[float, ...]) -> None:
    if (size := edit.known_value(node.inputs[0])) is not None and size <= LARGEST_TABLE:
        fold_node(node, edit)
        return
    op, elem_type, length = edit.op, node.attribute("output_datatype"), _int64(edit, node.inputs[0])
    work = elem_type if elem_type == TensorProto.DOUBLE else TensorProto.FLOAT
    period = length if node.attribute("periodic") else op.Sub(length, 1)
    turns = op.Div(cast(edit, iota(edit, length), work), cast(edit, period, work))
    window = edit.like(terms[0], turns)
    for multiple, weight in enumerate(terms[1:], 1):
        window = op.Add(window, scaled(edit, op.Cos(scaled(edit, turns, math.tau * multiple)), weight))
    edit.replace(node, cast(edit, window, elem_type))


def _int64(edit: Edit, value: str) -> str:
    return cast(edit, scalar(edit, value), TensorProto.INT64)


@adapter("MelWeightMatrix", below=17, does="folded into a constant")
def fold_mel_weight_matrix(node: Node, edit: Edit) -> None:
    fold_node(node, edit)


@adapter("DFT", to=20, does="axis becomes an input")
def axis_to_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "axis")


@adapter("DFT", below=20, does="axis becomes an attribute")
def axis_to_attribute(node: Node, edit: Edit) -> None:
    op, x = edit.op, node.inputs[0]
    known = edit.known_value(node.inputs[2]) if node.input(2) else np.asarray(-2)
    if known is not None:
        edit.set_input(node, 2, None)
        shape = edit.known_shape(x)
        edit.set_attributes(node, axis=known.item() % len(shape) if shape else known.item())
        return
    # The axis is only known at run time, so all before it and all behind it are merged.
    shape, axis = op.Shape(x), op.Reshape(node.inputs[2], [1])
    before, behind = op.Slice(shape, [0], axis), op.Slice(shape, op.Add(axis, 1), [-1])
    merged = op.ReduceProd(before), op.Gather(shape, axis), op.ReduceProd(behind)
    sizes = vector(edit, *merged, op.Slice(shape, [-1], [LAST]))
    [y] = edit.variant(node, op.Reshape(x, sizes, allowzero=1), node.input(1), axis=1)
    y = op.Reshape(y, vector(edit, before, dim(edit, y, [1]), behind, dim(edit, y, [3])), allowzero=1)
    edit.replace(node, y)


@adapter("DFT", below=17, does=DECOMPOSED)
def decompose_dft(node: Node, edit: Edit) -> None:
    op, x, rank = edit.op, widened(edit, node.inputs[0]), edit.rank(node.inputs[0])
    axis = node.attribute("axis") % rank
    inverse, onesided = node.attribute("inverse"), node.attribute("onesided")
    if inverse and onesided and node.input(1):
        edit.note(
            "A one-sided spectrum is cut or padded to suit dft_length; onnxruntime mirrors it as it is."
        )
    rows = dim(edit, x, axis)
    length = op.Mul(op.Sub(rows, 1), 2) if inverse and onesided else rows
    length = _int64(edit, node.inputs[1]) if node.input(1) else length
    if (known := edit.known_value(length)) is not None and known > _LONGEST_BASIS:
        raise Refusal(f"a transform of more than {_LONGEST_BASIS} points is too long for a matrix product")
    if known is not None and known.item().bit_count() > 1:
        # At such lengths onnxruntime gives only NaN for an infinite sample, as for one of NaN.
        x = op.Add(x, op.Sub(x, x))
    else:
        edit.note(
            "Which parts of a transform become NaN, if a sample is infinite, depends on the algorithm.",
            on=EdgeCase.INFINITY,
        )
    unique = op.Add(op.Div(length, 2), 1)
    if node.input(1):
        x = op.Slice(x, [0], op.Unsqueeze(unique if inverse and onesided else length, [0]), [axis])
        rows = op.Min(rows, unique if inverse and onesided else length)
    columns, parts = unique if onesided and not inverse else length, dim(edit, node.inputs[0], rank - 1)
    basis = _basis(node, edit, (rows, parts, columns), length, edit.elem_type(x))

    order = [*range(axis), *range(axis + 1, rank - 1), axis, rank - 1]
    leading, outputs = [0] * (rank - 2), 1 if inverse and onesided else 2
    flat = op.Reshape(permuted(edit, x, order), vector(edit, leading, op.Unsqueeze(op.Mul(rows, parts), [0])))
    y = op.Reshape(op.MatMul(flat, basis), vector(edit, leading, op.Unsqueeze(columns, [0]), [outputs]))
    edit.replace(node, narrowed(edit, permuted(edit, y, np.argsort(order).tolist()), node.inputs[0]))


def _basis(node: Node, edit: Edit, sizes: tuple[str, str, str], length: str, elem_type: int) -> str:
    """The matrix from each sample's parts to each result's parts."""
    op, inverse = edit.op, node.attribute("inverse")
    gives_reals = inverse and node.attribute("onesided")
    row, part, column = (
        op.Unsqueeze(iota(edit, count), list(range(1, 4 - axis))) for axis, count in enumerate(sizes)
    )
    # An imaginary part is a quarter turn. Whole turns are taken off in integers, which keeps angles exact.
    quarters = op.Mul(op.Sub(part, [0] if gives_reals else [0, 1]), length)
    quarters = op.Add(op.Mul(op.Mul(row, 4 if inverse else -4), column), quarters)
    points = cast(edit, length, elem_type)
    # As the sine of at most a quarter turn, the cosine is exactly zero where it should be.
    quarters = op.Sub(op.Abs(op.Sub(op.Mod(quarters, op.Mul(length, 4)), op.Mul(length, 2))), length)
    basis = op.Sin(scaled(edit, op.Div(cast(edit, quarters, elem_type), points), math.pi / 2))
    if gives_reals:
        has_mirror = op.And(op.Greater(row, 0), op.Less(op.Mul(row, 2), length))
        basis = op.Mul(basis, op.Add(cast(edit, has_mirror, elem_type), edit.like(1, basis)))
    basis = op.Flatten(op.Div(basis, points) if inverse else basis, axis=2)
    # A table that is too large to store is not computed either.
    counts = [known.item() for count in sizes if (known := edit.known_value(count)) is not None]
    return folded(edit, basis) if math.prod(counts) <= LARGEST_TABLE else basis


@adapter("STFT", below=17, does=DECOMPOSED)
def decompose_stft(node: Node, edit: Edit) -> None:
    op, window = edit.op, widened(edit, node.input(2))
    signal = widened(edit, node.inputs[0])
    if len(edit.known_shape(signal) or ()) == 2:
        signal = op.Unsqueeze(signal, [2])
    samples = dim(edit, signal, 1)
    length = _int64(edit, node.inputs[3]) if node.input(3) else dim(edit, window, 0) if window else samples
    step = _int64(edit, node.inputs[1])
    starts = run_of(edit, 0, op.Add(op.Div(op.Sub(samples, length), step), 1), step)
    frames = op.Gather(signal, op.Add(op.Unsqueeze(starts, [1]), folded(edit, iota(edit, length))), axis=1)
    if window:
        frames = op.Mul(frames, op.Unsqueeze(window, [1]))
    spectra = edit.at(17).DFT(frames, axis=2, onesided=node.attribute("onesided"))
    edit.replace(node, narrowed(edit, spectra, node.inputs[0]))
