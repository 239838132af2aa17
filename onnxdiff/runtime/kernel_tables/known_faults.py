"""What onnxruntime releases get wrong although they have the kernels. Tests reproduce each, on x86-64."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from onnx import TensorProto

from onnxdiff.model import Node
from onnxdiff.opsets import traits

_UNFIXED = 1000
PROPAGATES_QUANTIZATION = frozenset(("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"))
_LAYER_NORM_BACKWARDS = "Add", "Mul", "Div", "Sqrt", "Add", "ReduceMean", "Pow", "Sub", "ReduceMean", "Cast"


@dataclass(frozen=True, eq=False)
class Fault:
    name: str
    """A fault has an entry for each span of releases in which it shows in another way."""
    minors: range
    """Of the releases 1.x that have it."""
    op_types: Collection[str]
    matches: Callable[[Node], bool]
    """For a node of those operators."""
    message: str
    opsets: range = range(_UNFIXED)
    stops_loading: bool = True
    """Otherwise the results are wrong."""
    needs_optimizer: bool = True


def _consumers(node: Node) -> list[Node]:
    return node.scope.consumers.get(node.output(0), [])


def _producers(node: Node, op_type: str) -> list[Node]:
    makers = (node.scope.producers.get(name) for name in node.inputs)
    return [maker for maker in makers if maker and maker.op_type == op_type]


def _ends_widened_layer_norm(cast: Node) -> bool:
    nodes = [cast] * (cast.attribute("to") == TensorProto.FLOAT16)
    for op_type in _LAYER_NORM_BACKWARDS:
        nodes = [maker for node in nodes for maker in _producers(node, op_type)]
    return any(node.scope.elem_type(node.input(0)) == TensorProto.FLOAT16 for node in nodes)


def _is_half_layer_norm_before_arithmetic(node: Node) -> bool:
    """Such a user has no float16 kernel, so it is given a Cast."""
    keeps_type = traits.MOVES_VALUES | traits.CASTS | traits.READS_ONLY_SHAPE
    is_half = node.scope.elem_type(node.input(0)) == TensorProto.FLOAT16
    return is_half and any(user.op_type not in keeps_type for user in _consumers(node))


def _is_identity_beside_gemm(node: Node) -> bool:
    """A MatMul with an Add after it becomes a Gemm."""

    def is_gemm(other: Node) -> bool:
        return other.op_type == "Gemm" or (
            other.op_type == "MatMul"
            and all(len(node.scope.shape(name) or ()) == 2 for name in other.inputs)
            and [user.op_type for user in _consumers(other)] == ["Add"]
        )

    if list(node.attribute("perm", ())) != [0, 1]:
        return False
    is_operand = any(is_gemm(user) and node.output(0) in user.inputs[:2] for user in _consumers(node))
    is_constant = node.scope.constant_tensor(node.input(0)) is not None
    return (is_operand and not is_constant) or bool(_producers(node, "Gemm"))


def _movers_after(dequantize: Node) -> list[str]:
    """The operators behind which its optimizer adds a QuantizeLinear and a DequantizeLinear."""
    scope = dequantize.scope
    scale = scope.constant_tensor(dequantize.input(1))
    if scale is None or set(scale.dims) - {1} or scope.constant_tensor(dequantize.input(0)) is not None:
        return []
    movers = (user for user in _consumers(dequantize) if user.op_type in PROPAGATES_QUANTIZATION)
    return [
        mover.op_type
        for mover in movers
        if all(user.op_type != "QuantizeLinear" for user in _consumers(mover))
    ]


def _moves_int8_with_zero_point(node: Node) -> bool:
    zero_point = node.scope.constant_tensor(node.input(2))
    return getattr(zero_point, "data_type", 0) == TensorProto.INT8 and bool(_movers_after(node))


def _moves_signed_without_zero_point(node: Node) -> bool:
    is_signed = node.scope.elem_type(node.input(0)) in (TensorProto.INT8, TensorProto.INT16)
    return is_signed and not node.input(2) and bool(_movers_after(node))


def _is_inverse_onesided(node: Node) -> bool:
    return node.attribute("inverse") == node.attribute("onesided") == 1


_LAYER_NORM_FUSION = Fault(
    "float16-layer-norm-fusion",
    range(15, 18),
    ["Cast"],
    _ends_widened_layer_norm,
    "fuses a float16 layer norm that is computed in float32 into a node that it cannot load",
)
_NO_ZERO_POINT = Fault(
    "signed-qdq-propagation",
    range(15, _UNFIXED),
    ["DequantizeLinear"],
    _moves_signed_without_zero_point,
    "requantizes to uint8 after a signed DequantizeLinear that has no zero point",
    opsets=range(21),
    stops_loading=False,
)
_INVERSE_REAL_DFT = Fault(
    "inverse-real-dft",
    range(15, 25),
    ["DFT"],
    _is_inverse_onesided,
    "has no DFT that is both inverse and onesided",
    needs_optimizer=False,
)

FAULTS = (
    _LAYER_NORM_FUSION,
    replace(_LAYER_NORM_FUSION, minors=range(20, _UNFIXED), opsets=range(17, _UNFIXED)),
    Fault(
        "float16-layer-norm-second-run",
        range(15, 19),
        ["LayerNormalization"],
        _is_half_layer_norm_before_arithmetic,
        "gives wrong results after a float16 LayerNormalization, from a session's second run on",
        opsets=range(17, _UNFIXED),
        stops_loading=False,
        needs_optimizer=False,
    ),
    Fault(
        "identity-transpose-gemm-fusion",
        range(15, 30),
        ["Transpose"],
        _is_identity_beside_gemm,
        "miscomputes a Gemm beside a Transpose whose perm is [0, 1]",
        stops_loading=False,
    ),
    Fault(
        "int8-qdq-propagation",
        range(27, _UNFIXED),
        ["DequantizeLinear"],
        _moves_int8_with_zero_point,
        "cannot optimize an int8 DequantizeLinear before an operator that only moves values",
        opsets=range(21, _UNFIXED),
    ),
    _NO_ZERO_POINT,
    replace(_NO_ZERO_POINT, minors=range(19, 27), opsets=range(21, _UNFIXED)),
    replace(
        _NO_ZERO_POINT,
        minors=range(18, 19),
        opsets=range(21, _UNFIXED),
        matches=lambda node: _moves_signed_without_zero_point(node) and "Transpose" in _movers_after(node),
        stops_loading=True,
    ),
    Fault(
        "batchwise-recurrence",
        range(15, _UNFIXED),
        sorted(traits.RECURRENT),
        lambda node: node.attribute("layout") == 1,
        "has no GRU, LSTM or RNN with layout=1",
        needs_optimizer=False,
    ),
    Fault(
        "negative-split-attribute",
        range(15, _UNFIXED),
        ["Split"],
        lambda node: min(node.attribute("split") or [0]) < 0,
        "rejects a negative size in Split's attribute, even in a branch that is never taken",
        opsets=range(13),
        needs_optimizer=False,
    ),
    _INVERSE_REAL_DFT,
    replace(
        _INVERSE_REAL_DFT,
        minors=range(25, 27),
        message="miscomputes a DFT that is both inverse and onesided",
        stops_loading=False,
    ),
    Fault(
        "partial-rotary-embedding",
        range(23, 24),
        ["RotaryEmbedding"],
        lambda node: bool(node.attribute("rotary_embedding_dim")) and not node.attribute("num_heads"),
        "has no RotaryEmbedding with rotary_embedding_dim and without num_heads",
        needs_optimizer=False,
    ),
)
