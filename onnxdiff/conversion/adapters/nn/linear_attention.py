"""LinearAttention as a Scan over the tokens."""

from __future__ import annotations

from functools import partial

import numpy as np

from onnxdiff.conversion.builders.layers import fixed_size, permuted, repeated, scaled
from onnxdiff.conversion.builders.tensors import cast, dim, is_used, keep_outputs, vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.subgraphs import subgraph, tensor_type
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node

_PAST, _DECAY, _BETA = 3, 4, 5

no_rewrite("LinearAttention", to=29, why="more value heads and the states output are optional")


@adapter("LinearAttention", below=29, does="decomposed if it has v_num_heads or a third output")
def lower_new_options(node: Node, edit: Edit) -> None:
    if node.attribute("v_num_heads") or is_used(node, edit, 2):
        decompose_linear_attention(node, edit)
    else:
        keep_outputs(node, 2)


@adapter("LinearAttention", below=27, does=DECOMPOSED)
def decompose_linear_attention(node: Node, edit: Edit) -> None:
    op, (query, key, value) = edit.op, node.inputs[:3]
    query_heads, key_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    heads = node.attribute("v_num_heads") or key_heads
    key_width, value_width = op.Div(dim(edit, key, [2]), key_heads), op.Div(dim(edit, value, [2]), heads)
    # Runtimes cannot scan an empty sequence, so that gets one token that changes nothing.
    may_be_empty, length = not fixed_size(edit, query, 1), dim(edit, query, [1])
    scanned_length = op.Add(length, cast(edit, op.Equal(length, 0), np.int64))

    def tokens(name: str, *shape: int | str) -> str:
        x = cast(edit, name, np.float32)
        x = op.Slice(op.Pad(x, [0, 0, 0, 0, 1, 0]), [0], scanned_length, [1]) if may_be_empty else x
        return op.Reshape(x, vector(edit, [0, 0], *shape))

    def without_spare(sequence: str) -> str:
        return op.Slice(sequence, [0], length, [1]) if may_be_empty else sequence

    q, k = tokens(query, key_heads, query_heads // key_heads, key_width), tokens(key, key_heads, 1, key_width)
    if heads != key_heads:
        q, k = (repeated(edit, name, 2, heads // key_heads, heads) for name in (q, k))
    scanned = [q, k, tokens(value, heads, 1, value_width)]
    if decay := node.input(_DECAY):
        scanned.append(op.Exp(tokens(decay, heads, op.Div(dim(edit, decay, [2]), heads), 1)))
    if beta := node.input(_BETA):
        scanned.append(tokens(beta, dim(edit, beta, [2]), 1, 1))
    state = cast(edit, node.input(_PAST), np.float32) or op.ConstantOfShape(
        vector(edit, dim(edit, query, [0]), heads, key_width, value_width)
    )

    kept = 2 if is_used(node, edit, 2) else 1
    body = subgraph(edit, [tensor_type(np.float32, 4)] * (1 + len(scanned)), partial(_advance, node, kept))
    axes = {"scan_input_axes": [1] * len(scanned), "scan_output_axes": [1] * kept}
    last, y, *states = op.Scan(
        state, *scanned, outputs=1 + kept, body=body, num_scan_inputs=len(scanned), **axes
    )
    y = without_spare(op.Reshape(y, vector(edit, [0, 0], op.Mul(value_width, max(heads, query_heads)))))
    if scale := node.attribute("scale"):
        y = scaled(edit, y, scale)
    else:
        y = op.Div(y, op.Sqrt(cast(edit, key_width, np.float32)))
    stored = edit.elem_type(node.input(_PAST) or query)
    history = (cast(edit, name, stored) for name in (last, *map(without_spare, states)))
    edit.replace(node, cast(edit, y, edit.elem_type(query)), *history)


def _advance(node: Node, kept: int, edit: Edit, state: str, q: str, k: str, v: str, *gates: str) -> list[str]:
    """One token. Its vectors are rows, with leading axes for the batch and the heads of the state."""
    op = edit.op
    if node.input(_DECAY):
        state = op.Mul(state, gates[0])
    if node.input(_BETA):
        v = op.Mul(gates[-1], op.Sub(v, op.MatMul(k, state)))
    state = op.Add(state, op.Mul(permuted(edit, k, [0, 1, 3, 2]), v))
    return [state, op.MatMul(q, state), state][: 1 + kept]
