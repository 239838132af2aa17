"""Attention, and the rotary embeddings that go before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import ml_dtypes
import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import fixed_size, permuted, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import LAST, cast, dim, dims, iota, is_used, same_size, take, vector
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets.types import FLOAT_TYPES

_MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = range(3, 7)
_SWAP_HEADS = (0, 2, 1, 3)


@adapter("Attention", to=25, does="unchanged; what onnxruntime then computes differently is reported")
def note_function_body(node: Node, edit: Edit) -> None:
    """onnxruntime has no kernel for version 25, and runs its function body, which follows the spec."""
    _note_positions(node, edit)
    _note_lowest_rows(node, edit)


@adapter("Attention", to=24, does="a mask that broadcasts over the keys is expanded")
def expand_mask(node: Node, edit: Edit) -> None:
    mask = node.input(_MASK)
    if mask and fixed_size(edit, mask, -1) in (1, None) and not _covers_all_keys(node, edit):
        edit.set_input(node, _MASK, edit.op.Expand(mask, _key_count(node, edit, [-2])))


@adapter("Attention", below=25, does="the sliding window is folded into the mask")
def window_to_mask(node: Node, edit: Edit) -> None:
    _note_lowest_rows(node, edit)
    if max(_window(node)) < 0:
        _note_positions(node, edit)
    else:
        _fold_into_mask(node, edit)


@adapter("Attention", below=24, does="nonpad_kv_seqlen and mask padding are folded into the mask")
def lengths_to_mask(node: Node, edit: Edit) -> None:
    if node.input(_LENGTHS) or (node.input(_MASK) and not _covers_all_keys(node, edit)):
        _fold_into_mask(node, edit)


def _fold_into_mask(node: Node, edit: Edit) -> None:
    if edit.target_opset < 23:
        decompose_attention(node, edit)
        return
    _note_positions(node, edit)
    q = node.inputs[0]
    # onnxruntime does not broadcast a mask over the queries.
    shape = vector(edit, dim(edit, q, [-2]), _key_count(node, edit, [-2]))
    mask = edit.op.Expand(narrowed(edit, _bias(node, edit, widened(edit, q)), q), shape)
    edit.set_inputs(node, *node.inputs[:_MASK], mask, *node.inputs[_PAST_KEY:_LENGTHS])
    edit.set_attributes(node, is_causal=None, left_window_size=None, right_window_size=None)


@adapter("Attention", below=23, does=DECOMPOSED)
def decompose_attention(node: Node, edit: Edit) -> None:
    _note_positions(node, edit)
    _note_lowest_rows(node, edit)
    q, k, v = node.inputs[:3]
    if is_packed := edit.rank(q) == 3:
        q, k, v = (
            permuted(edit, _split_heads(node, edit, name, attribute), _SWAP_HEADS)
            for name, attribute in ((q, "q_num_heads"), (k, "kv_num_heads"), (v, "kv_num_heads"))
        )
    if node.input(_PAST_KEY):
        k = edit.op.Concat(node.inputs[_PAST_KEY], k, axis=2)
        v = edit.op.Concat(node.inputs[_PAST_VALUE], v, axis=2)
    queries = widened(edit, q)
    work = edit.elem_type(queries)
    keys, values = _for_each_query_head(node, edit, cast(edit, k, work), cast(edit, v, work))

    stages = [edit.op.MatMul(_scaled_queries(node, edit, queries), permuted(edit, keys, [0, 1, 3, 2]))]
    scores = stages[0]
    if cap := node.attribute("softcap"):
        scores = scaled(edit, edit.op.Tanh(edit.op.Div(scores, edit.like(cap, queries))), cap)
    stages.append(scores)
    bias = _bias(node, edit, queries)
    stages.append(edit.op.Add(scores, bias) if bias else scores)
    precision = node.attribute("softmax_precision") or work
    weights = edit.op.Softmax(widened(edit, cast(edit, stages[-1], precision)), axis=-1)
    weights = cast(edit, cast(edit, weights, precision), work)
    if _may_hide_a_whole_row(node, edit):
        # The spec asks for zeros there, where Softmax gives NaN.
        weights = edit.op.Where(_hidden_rows(edit, bias), edit.like(0, queries), weights)
    stages.append(weights)

    y = edit.op.MatMul(weights, values)
    if is_packed:
        width = edit.op.Mul(dim(edit, v, [3]), node.attribute("q_num_heads"))
        y = edit.op.Reshape(permuted(edit, y, _SWAP_HEADS), vector(edit, [0, 0], width))
    shown = narrowed(edit, stages[node.attribute("qk_matmul_output_mode")], q)
    extras = (value if is_used(node, edit, place) else "" for place, value in enumerate((k, v, shown), 1))
    edit.replace(node, narrowed(edit, y, q), *extras)


def _hidden_rows(edit: Edit, bias: str) -> str:
    """Only zeros and ones are reduced: in OpenVINO and tract the maximum of a row of -inf is finite."""
    is_hidden = edit.op.Less(bias, np.finfo(edit.dtype(bias)).min)
    if edit.known_shape(bias) == ():
        return is_hidden
    return cast(edit, edit.op.ReduceMin(cast(edit, is_hidden, np.float32), [-1]), bool)


def _note_positions(node: Node, edit: Edit) -> None:
    is_boolean = node.input(_MASK) and edit.overlay.elem_type(node.input(_MASK)) == TensorProto.BOOL
    if is_boolean or node.input(_LENGTHS) or node.attribute("is_causal"):
        edit.note(
            "A key is hidden by adding -inf, as the spec says; onnxruntime hides it otherwise, "
            "which shows if a query, key or value is NaN or infinite.",
            on=EdgeCase.NON_FINITE,
        )
    if node.attribute("is_causal") and node.input(_PAST_KEY):
        queries, keys = ((edit.known_shape(name) or (None, None))[-2] for name in node.inputs[:2])
        if fixed_size(edit, node.inputs[0], -2) in (1, None) and keys != 1 and not same_size(queries, keys):
            edit.note(
                "A single causal query after a cache sees only the first new key, as the spec says; "
                "onnxruntime lets it see all new keys."
            )


def _note_lowest_rows(node: Node, edit: Edit) -> None:
    mask = node.input(_MASK)
    if not mask or edit.overlay.elem_type(mask) not in FLOAT_TYPES:
        return
    lowest, known = float(ml_dtypes.finfo(edit.dtype(mask)).min), edit.known_value(mask)
    if known is None or ((known == lowest).any() and _may_hide_a_whole_row(node, edit, lowest)):
        edit.note(
            "A query whose mask is finfo.min for every key that it sees attends to them evenly, "
            "as the spec says; onnxruntime gives zeros."
        )


def _split_heads(node: Node, edit: Edit, packed: str, attribute: str) -> str:
    """(batch, sequence, heads * width) as (batch, sequence, heads, width)."""
    if not (heads := node.attribute(attribute)):
        raise Refusal(f"a 3-D input needs `{attribute}`")
    return edit.op.Reshape(packed, vector(edit, [0, 0, heads], edit.op.Div(dim(edit, packed, [2]), heads)))


def _for_each_query_head(node: Node, edit: Edit, *shared: str) -> Sequence[str]:
    q, k = node.inputs[:2]
    if edit.rank(q) == 3:
        heads, key_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    else:
        heads, key_heads = (fixed_size(edit, name, 1) or dim(edit, name, 1) for name in (q, k))
    if key_heads in (1, heads):
        return shared
    owners = edit.op.Div(iota(edit, heads), edit.op.Div(heads, key_heads))
    return [take(edit, name, owners, 1) for name in shared]


def _scaled_queries(node: Node, edit: Edit, queries: str) -> str:
    if (scale := node.attribute("scale")) is not None:
        return scaled(edit, queries, scale)
    return edit.op.Div(queries, edit.op.Sqrt(cast(edit, dim(edit, queries, 3), edit.elem_type(queries))))


def _window(node: Node) -> tuple[int, int]:
    return node.attribute("left_window_size", -1), node.attribute("right_window_size", -1)


def _key_count(node: Node, edit: Edit, axis: int | list[int] = -2) -> str:
    count, past = dim(edit, node.inputs[1], axis), node.input(_PAST_KEY)
    return edit.op.Add(dim(edit, past, axis), count) if past else count


def _covers_all_keys(node: Node, edit: Edit) -> bool:
    """Whether the mask is known to be neither padded nor broadcast along the keys."""
    mask, keys = edit.known_shape(node.inputs[_MASK]), edit.known_shape(node.inputs[1])
    if not mask or not keys or mask[-1] is None:
        return False
    if not node.input(_PAST_KEY):
        return mask[-1] == keys[-2]
    past = fixed_size(edit, node.inputs[_PAST_KEY], -2)
    return past is not None and isinstance(keys[-2], int) and mask[-1] == past + keys[-2]


def _bias(node: Node, edit: Edit, like: str) -> str:
    """What the mask and the positions add to the scores; "" when neither hides anything."""
    zero, never, bias = edit.like(0, like), edit.like(-math.inf, like), node.input(_MASK)
    if bias:
        is_boolean = edit.elem_type(bias) == TensorProto.BOOL
        is_short = node.version != 23 and edit.known_shape(bias) != () and not _covers_all_keys(node, edit)
        missing = edit.op.Sub(_key_count(node, edit, [-2]), dim(edit, bias, [-1])) if is_short else ""
        bias = edit.op.Where(bias, zero, never) if is_boolean else cast(edit, bias, edit.elem_type(like))
        if missing:
            bias = edit.op.Concat(
                bias, edit.op.Expand(never, vector(edit, dims(edit, bias, 0, -1), missing)), axis=-1
            )
    hidden = _hidden_by_position(node, edit)
    return edit.op.Where(hidden, never, bias or zero) if hidden else bias


def _hidden_by_position(node: Node, edit: Edit) -> str:
    left, right = _window(node)
    right = 0 if node.attribute("is_causal") else right
    key, query_count = iota(edit, _key_count(node, edit)), dim(edit, node.inputs[0], -2)
    position, reasons = edit.op.Unsqueeze(iota(edit, query_count), [1]), []
    if past := node.input(_PAST_KEY):
        position = edit.op.Add(position, dim(edit, past, -2))
    elif node.input(_LENGTHS):
        lengths = edit.op.Unsqueeze(node.inputs[_LENGTHS], [1, 2, 3])
        position = edit.op.Add(position, edit.op.Sub(lengths, query_count))
        # The last query stands at the last key, so one that cannot look ahead never sees the padding.
        reasons += [edit.op.Greater(key, edit.op.Sub(lengths, 1))] if right else []
    if right >= 0:
        reasons.append(edit.op.Greater(edit.op.Sub(key, right) if right else key, position))
    if left >= 0:
        reasons.append(edit.op.Greater(edit.op.Sub(position, key), left))
    return reduce(edit.op.Or, reasons) if reasons else ""


def _may_hide_a_whole_row(node: Node, edit: Edit, hides: float = -math.inf) -> bool:
    if node.input(_LENGTHS) or _window(node)[0] >= 0:
        return True
    if not node.input(_MASK):
        return False
    mask = edit.known_value(node.inputs[_MASK])
    if mask is None or not mask.size:
        return True
    is_open = np.atleast_1d(mask if mask.dtype == bool else mask.astype(float) > hides)
    is_clipped = node.attribute("is_causal") or _window(node)[1] >= 0
    return not (is_open[..., 0] if is_clipped else is_open.any(axis=-1)).all()


@adapter("RotaryEmbedding", below=23, does=DECOMPOSED)
def decompose_rotary_embedding(node: Node, edit: Edit) -> None:
    original = node.inputs[0]
    x, is_packed = widened(edit, original), edit.rank(original) == 3
    if is_packed:
        x = _split_heads(node, edit, x, "num_heads")
    if fixed_size(edit, node.input(3) or node.inputs[1], 0) == 1 != fixed_size(edit, original, 0):
        edit.note("Positions with a batch of one are broadcast, as in the function body; onnxruntime fails.")
    tables = [edit.op.Gather(name, node.input(3)) if node.input(3) else name for name in node.inputs[1:3]]
    cos, sin = (edit.op.Unsqueeze(widened(edit, name), [2 if is_packed else 1]) for name in tables)
    part = node.attribute("rotary_embedding_dim")
    turned = edit.constant([part]) if part else dim(edit, x, [3])
    if node.attribute("interleaved"):
        first, second = (edit.op.Slice(x, [start], turned, [3], [2]) for start in (0, 1))
    else:
        half = edit.op.Div(turned, 2)
        first, second = edit.op.Slice(x, [0], half, [3]), edit.op.Slice(x, half, turned, [3])
    pieces = [
        edit.op.Sub(edit.op.Mul(first, cos), edit.op.Mul(second, sin)),
        edit.op.Add(edit.op.Mul(second, cos), edit.op.Mul(first, sin)),
    ]
    if node.attribute("interleaved"):
        pairs = edit.op.Concat(*(edit.op.Unsqueeze(piece, [4]) for piece in pieces), axis=4)
        pieces = [edit.op.Reshape(pairs, vector(edit, [0, 0, 0], turned))]
    if part and part * (node.attribute("num_heads") if is_packed else 1) != fixed_size(edit, original, -1):
        pieces.append(edit.op.Slice(x, [part], [LAST], [3]))
    y = edit.op.Concat(*pieces, axis=3) if len(pieces) > 1 else pieces[0]
    if is_packed:
        y = edit.op.Reshape(y, vector(edit, [0, 0], dim(edit, original, [2])))
    edit.replace(node, narrowed(edit, y, original))
