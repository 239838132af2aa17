"""Pooling."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onnxdiff.conversion.builders.indexing import run_of
from onnxdiff.conversion.builders.layers import along, fixed_size, padded, scaled
from onnxdiff.conversion.builders.precision import may_be_nan, narrowed, widened
from onnxdiff.conversion.builders.tensors import cast, dim, is_used, keep_outputs, plus, take
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets import traits

no_rewrite("AveragePool", to=7, why="counting the padding is optional")
no_rewrite("MaxPool", to=8, why="the indices are optional")
no_rewrite("AveragePool", "MaxPool", to=10, why="the new attributes are optional")
no_rewrite("LpPool", to=18, why="the new attributes are optional")
no_rewrite("AveragePool", to=19, why="dilation is optional")
no_rewrite(
    *traits.POOLING, "MaxUnpool", to=11, below=11, why="the spec is corrected to what runtimes always did"
)
no_rewrite("MaxPool", to=12, below=12, why="the spec is corrected to what runtimes always did")


class _Sweep(NamedTuple):
    """The windows along one axis, whose `size` is None unless it is fixed."""

    size: int | None
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far ceil_mode reaches beyond the padding: exactly, or at most if the size is not fixed."""
        if self.size is None:
            return self.stride - 1
        return -(self.before + self.size + self.after - self.span) % self.stride

    @property
    def drops_a_window(self) -> bool:
        return self.after + self.overhang >= self.span

    @property
    def shortfall(self) -> int:
        """How far a lone window may reach beyond a padded axis that is shorter than it."""
        return min(max(self.span - self.before - (self.size or 0) - self.after, 0), self.stride - 1)

    @property
    def extra(self) -> int:
        """With this much more padding at the end, rounding down gives the windows of ceil_mode."""
        if self.size is not None and self.drops_a_window:
            return 0
        return max(min(self.overhang, self.span - 1 - self.after), 0)

    @property
    def gains_a_window_up_to(self) -> int:
        """The largest size at which ceil_mode gives no window, and the `extra` padding gives one."""
        is_open = self.size is None and self.extra
        return self.span - self.before - self.after - self.stride if is_open else 0


def _sweeps(node: Node, edit: Edit) -> list[_Sweep]:
    """Padding that SAME derives is not included."""
    kernel = node.attribute("kernel_shape")
    rank = len(kernel)
    sizes = [fixed_size(edit, node.inputs[0], axis + 2) for axis in range(rank)]
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (node.attribute("auto_pad") in ("NOTSET", "") and node.attribute("pads")) or [0] * 2 * rank
    return list(map(_Sweep, sizes, kernel, strides, dilations, pads[:rank], pads[rank:]))


def _pads_to_same(node: Node) -> bool:
    return bool(node.attribute("auto_pad").startswith("SAME"))


def _note_same_padding(node: Node, edit: Edit) -> None:
    sweeps = _sweeps(node, edit) if _pads_to_same(node) else []
    if any(sweep.span > sweep.taps for sweep in sweeps):
        edit.note("SAME pads for the dilated window, as the spec says; onnxruntime leaves the dilation out.")
    if any(((sweep.size or sweep.stride) - 1) % sweep.stride >= sweep.span for sweep in sweeps):
        edit.note("SAME never pads by less than zero; with a long stride onnxruntime does, or fails.")


def _note_maximum(node: Node, edit: Edit) -> None:
    if node.op_type == "MaxPool" and may_be_nan(edit, node.inputs[0]):
        edit.note(
            "The maximum of a window with NaN, or with only padding or -inf, may differ from onnxruntime's.",
            on=EdgeCase.NON_FINITE,
        )


def _may_drop_a_window(node: Node, edit: Edit) -> bool:
    if not node.attribute("ceil_mode"):
        return False
    sweeps = _sweeps(node, edit)
    return any(s.stride > s.span if _pads_to_same(node) else s.drops_a_window for s in sweeps)


@adapter(*traits.POOLING, to=22, does="unchanged; a window that starts in the padding is reported")
def note_dropped_window(node: Node, edit: Edit) -> None:
    if _may_drop_a_window(node, edit):
        edit.note(
            "Before opset 22 the text keeps a last window that starts in the padding; "
            "runtimes drop it in every opset, and so does this conversion."
        )


@adapter(*traits.POOLING, below=22, does="ceil_mode is replaced if a window may start in the padding")
def avoid_dropped_window(node: Node, edit: Edit) -> None:
    if _may_drop_a_window(node, edit):
        _round_down(node, edit)


@adapter("AveragePool", "MaxPool", below=10, does="ceil_mode becomes pads; decomposed if dilated")
@adapter("LpPool", below=18, does="ceil_mode becomes pads; decomposed if dilated")
def lower_pool_options(node: Node, edit: Edit) -> None:
    lower_dilations(node, edit)
    if node.attribute("ceil_mode") and not edit.is_replaced:
        _round_down(node, edit)


def _round_down(node: Node, edit: Edit) -> None:
    sweeps = _sweeps(node, edit)
    _note_same_padding(node, edit)
    if _pads_to_same(node) or not any(sweep.extra for sweep in sweeps):
        edit.set_attributes(node, ceil_mode=None)
        return
    before, after = [sweep.before for sweep in sweeps], [sweep.after + sweep.extra for sweep in sweeps]
    if any(pad >= sweep.taps for pad, sweep in zip(after, sweeps, strict=True)):
        # onnxruntime takes no padding as long as the kernel, even where the kernel is dilated.
        if is_used(node, edit, 1):
            note_dropped_window(node, edit)
        else:
            gather_windows(node, edit)
        return
    too_short = max(sweep.gains_a_window_up_to for sweep in sweeps)
    if too_short > 1 and not is_used(node, edit, 1):
        gather_windows(node, edit)
        return
    if too_short > 0:
        edit.note(
            "An axis that is too short for any window gets one, as runtimes round their count toward zero.",
            on=EdgeCase.SIZES,
        )
    if node.attribute("count_include_pad"):
        _pad_in_front(node, edit, sweeps)
        before, after = [0] * len(sweeps), [sweep.extra for sweep in sweeps]
    edit.set_attributes(node, ceil_mode=None, auto_pad=None, pads=before + after)


def _pad_in_front(node: Node, edit: Edit, sweeps: list[_Sweep]) -> None:
    before, after = [sweep.before for sweep in sweeps], [sweep.after for sweep in sweeps]
    edit.set_input(node, 0, padded(edit, node.inputs[0], before, after))
    edit.set_attributes(node, count_include_pad=None, auto_pad=None, pads=None)


@adapter("AveragePool", below=7, does="count_include_pad becomes a Pad")
def lower_count_include_pad(node: Node, edit: Edit) -> None:
    if node.attribute("count_include_pad"):
        _pad_in_front(node, edit, _with_derived_padding(node, edit))


def _with_derived_padding(node: Node, edit: Edit) -> list[_Sweep]:
    sweeps = _sweeps(node, edit)
    _note_same_padding(node, edit)
    for axis, sweep in enumerate(sweeps if _pads_to_same(node) else ()):
        length = 1 if sweep.stride == 1 else edit.size(node.inputs[0], axis + 2)
        total = max(sweep.span - 1 - (length - 1) % sweep.stride, 0)
        before = total // 2 if node.attribute("auto_pad") == "SAME_UPPER" else total - total // 2
        sweeps[axis] = sweep._replace(before=before, after=total - before)
    return sweeps


@adapter("MaxPool", below=8, does="unused indices and storage_order are dropped")
def drop_indices(node: Node, edit: Edit) -> None:
    if is_used(node, edit, 1):
        raise Refusal("MaxPool gives no indices before opset 8")
    keep_outputs(node, 1)
    edit.set_attributes(node, storage_order=None)


@adapter("AveragePool", below=19, does="dilations are dropped, or it is decomposed if dilated")
def lower_dilations(node: Node, edit: Edit) -> None:
    if any(sweep.span > sweep.taps for sweep in _sweeps(node, edit)):
        gather_windows(node, edit)
        return
    # Without them, or before AveragePool-19, onnxruntime takes another kernel.
    if max(node.attribute("dilations") or [1]) > 1 or node.op_type == "AveragePool":
        _note_maximum(node, edit)
        _note_same_padding(node, edit)
    edit.set_attributes(node, dilations=None)


def gather_windows(node: Node, edit: Edit) -> None:
    """A window is a box, so it can be reduced one axis at a time."""
    if is_used(node, edit, 1):
        raise Refusal("MaxPool gives no indices of dilated windows before opset 10")
    op, x, sweeps = edit.op, node.inputs[0], _with_derived_padding(node, edit)
    y, is_max, power = widened(edit, x), node.op_type == "MaxPool", node.attribute("p")
    _note_maximum(node, edit)
    dtype = edit.dtype(y)
    fill = 0 if not is_max else np.iinfo(dtype).min if dtype.kind in "iu" else -math.inf
    is_same, rounds_up = _pads_to_same(node), node.attribute("ceil_mode")
    extras = [0 if is_same else s.extra if rounds_up else s.shortfall for s in sweeps]
    ends = [sweep.after + extra for sweep, extra in zip(sweeps, extras, strict=True)]
    y = padded(edit, _powers(edit, y, power) if power else y, [sweep.before for sweep in sweeps], ends, fill)
    for axis, (sweep, end) in enumerate(zip(sweeps, ends, strict=True), 2):
        length = dim(edit, x, axis)
        slack = sweep.before + (end if rounds_up else sweep.after) - sweep.span
        # Div rounds toward zero, as runtimes do when they count the windows without ceil_mode.
        if rounds_up:
            count = op.Div(plus(edit, length, slack + sweep.stride), sweep.stride)
        else:
            count = op.Add(op.Div(plus(edit, length, slack), sweep.stride), 1)
        starts = run_of(edit, 0, count, sweep.stride)
        places = op.Add(np.arange(sweep.taps, dtype=np.int64)[:, None] * sweep.dilation, starts)
        y = (op.ReduceMax if is_max else op.ReduceSum)(take(edit, y, places, axis=axis), [axis], keepdims=0)
        if node.op_type == "AveragePool":
            first, beyond = (0, sweep.after) if node.attribute("count_include_pad") else (sweep.before, 0)
            last = plus(edit, length, sweep.before + beyond)
            counted = op.And(op.Greater(places, first - 1), op.Less(places, last))
            divisor = op.ReduceSum(cast(edit, counted, edit.elem_type(y)), [0], keepdims=0)
            y = op.Div(y, along(edit, op.Max(divisor, edit.like(1, y)), axis, len(sweeps) + 2))
    edit.replace(node, narrowed(edit, op.Pow(y, edit.like(1 / power, y)) if power else y, x))


def _powers(edit: Edit, x: str, power: float) -> str:
    return edit.op.Pow(edit.op.Abs(x), edit.like(power, x))


@adapter("LpPool", "GlobalLpPool", to=2, does="p becomes an integer, or it is decomposed")
def p_to_integer(node: Node, edit: Edit) -> None:
    power, x = node.attribute("p"), node.inputs[0]
    if node.op_type == "LpPool" and not node.attribute("kernel_shape"):
        raise Refusal("LpPool needs `kernel_shape`")
    if float(power).is_integer():
        if "p" in node.attribute_protos():
            edit.set_attributes(node, p=int(power))
        return
    powers = _powers(edit, widened(edit, x), power)
    if node.op_type == "LpPool":
        geometry = {name: value for name, value in node.attribute_protos().items() if name != "p"}
        mean = edit.op.AveragePool(powers, count_include_pad=1, **geometry)
        total = scaled(edit, mean, math.prod(node.attribute("kernel_shape")))
    else:
        total = edit.op.ReduceSum(powers, list(range(2, edit.rank(x))))
    edit.replace(node, narrowed(edit, edit.op.Pow(total, edit.like(1 / power, powers)), x))


@adapter("LpPool", "GlobalLpPool", below=2, does="p becomes a float")
def p_to_float(node: Node, edit: Edit) -> None:
    if "p" in node.attribute_protos():
        edit.set_attributes(node, p=float(node.attribute("p")))
