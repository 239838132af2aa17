"""The rank and the sizes that a node's weights, parameters and other inputs require of one input."""

from __future__ import annotations

import ast
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from onnxdiff.errors import DATA_ERRORS, MISTAKES, InternalError
from onnxdiff.inputs import formulas
from onnxdiff.model import Node, Scope
from onnxdiff.model.inference.forward import node_error
from onnxdiff.opsets import traits
from onnxdiff.opsets.validation import signature_at

_Sizes = tuple[int | None, ...]
_Known = TypeVar("_Known")

# The axes of each input in turn; a semicolon starts another form. A lower-case word is an attribute,
# "..." is any number of axes that the inputs share, and "~" lets an input broadcast.
_RECURRENT = "{X}, D {G}*hidden_size I, D {G}*hidden_size hidden_size, D 2*{G}*hidden_size, B, {H}, {H}"
_LOSS = "N C ..., N ..., C"
_FORMS = {
    "AffineGrid": "N 2 3, 4; N 3 4, 5",
    "Attention": "B K*G S E, B K L E, B K L V, ~ B 1 S L+P, B K P E, B K P V, B;"
    "B S q_num_heads*E, B L kv_num_heads*E, B L kv_num_heads*V, ~ B 1 S L+P, "
    "B kv_num_heads P E, B kv_num_heads P V, B",
    "CausalConvWithState": "B C L, C 1 K, C, B C K-1",
    "GridSample": "N C H W, N Y X 2; N C D H W, N Z Y X 3; N C W, N X 1",
    "LinearAttention": "B T q_num_heads*E, B T kv_num_heads*E, B T kv_num_heads*V, B kv_num_heads E V, "
    "B T kv_num_heads*E, B T kv_num_heads",
    "NegativeLogLikelihoodLoss": _LOSS,
    "RoiAlign": "N C H W, R 4, R",
    "SoftmaxCrossEntropyLoss": _LOSS,
    "TensorScatter": "B ... L E, B ... S E, B",
}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_GROUPED = "GroupQueryAttention"
_SECOND_FACTOR = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}


@dataclass(slots=True)
class Requirement:
    """Axes count from the front or from the back."""

    rank: int | None = None
    exactly: dict[int, int] = field(default_factory=dict)
    at_least: dict[int, int] = field(default_factory=dict)
    is_strict: bool = False
    """A size of 1 is no alternative, although a runtime may broadcast it."""


def requirement_on(
    graph: Scope, name: str, given: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> Requirement:
    """`shapes` has the inputs that are sized already."""
    required, consumers = Requirement(), graph.consumers.get(name, ())
    for node in (node for node in consumers if _is_known(node) and name in node.inputs):
        operands, position = _Operands(node, given, shapes), node.inputs.index(name)
        with _if_known(node):
            if form := _form(operands):
                required.rank, sizes = _solved(form, operands, position)
                required.exactly |= sizes
            elif node.op_type in traits.BROADCASTING or node.op_type == "PRelu":
                required.exactly |= _broadcast(operands, position)
                required.is_strict |= node.op_type == "PRelu" and not position
            elif position:
                required.exactly |= _parameter_length(operands, position)
            elif node.op_type != "Reshape" or len(consumers) == 1:
                required.exactly |= {axis: int(n) for axis, n in _exactly(operands).items() if n is not None}
        with _if_known(node):
            required.at_least |= {} if position else _at_least(operands)
    return required


class _Unknown(Exception):
    """The requirement depends on a size or a value that is not known."""


@contextmanager
def _if_known(node: Node) -> Iterator[None]:
    try:
        yield
    except _Unknown:
        pass
    except DATA_ERRORS as error:
        # A malformed node or a wrong parameter requires nothing; running it will name the fault.
        if isinstance(error, MISTAKES) and not _is_malformed(node):
            raise InternalError(f"sizing the inputs of {node.where} failed with {error!r}") from error


def _is_malformed(node: Node) -> bool:
    signature = signature_at(node.domain, node.op_type, node.opset)
    kinds = {name: attribute.type for name, attribute in node.attribute_protos().items()}
    return bool((signature and signature.typed_error(node.inputs, node.outputs, kinds)) or node_error(node))


def _known(value: _Known | None) -> _Known:
    if value is None:
        raise _Unknown
    return value


def _is_known(node: Node) -> bool:
    return bool(node.definition and node.op_type == _GROUPED) or bool(node.schema and not node.domain)


@dataclass(frozen=True, slots=True)
class _Operands:
    node: Node
    given: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]

    def shape(self, position: int) -> _Sizes | None:
        """None for a rank or a size that is not known."""
        name = self.node.input(position)
        shape = self.shapes.get(name, self.node.scope.shape(name)) if name else None
        return None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)

    def size(self, position: int, axis: int) -> int:
        shape = self.shape(position) or ()
        return _known(shape[axis] if -len(shape) <= axis < len(shape) else None)

    def values(self, position: int, attribute: str = "") -> list[Any] | None:
        """Of a parameter, which older versions have as an attribute."""
        name = self.node.input(position)
        value = self.given.get(name, self.node.scope.small_constant(name))
        return self.node.attribute(attribute) if value is None else value.reshape(-1).tolist()


def _form(operands: _Operands) -> str:
    node = operands.node
    if gates := _GATES.get(node.op_type):
        x, h = ("B T I", "B D hidden_size") if node.attribute("layout") else ("T B I", "D B hidden_size")
        return _RECURRENT.format(X=x, G=gates, H=h)
    if node.op_type == _GROUPED:
        heads, new = "num_heads" if node.input(1) else "(num_heads+2*kv_num_heads)", "B S kv_num_heads*E"
        return f"B S {heads}*E, {new}, {new}, B kv_num_heads P E, B kv_num_heads P E"
    if node.op_type == "Einsum":
        terms = node.attribute("equation").partition("->")[0].replace(" ", "").split(",")
        return ", ".join(
            " ".join(f"L{ord(c)}" if c != "." else "..." for c in t.replace("...", ".")) for t in terms
        )
    if node.op_type == "RotaryEmbedding":
        head = "2*R+2" if node.attribute("rotary_embedding_dim") else "2*R"
        tables = "M R, M R, B S" if node.input(3) else "B S R, B S R"
        return f"B H S {head}, {tables}; B S num_heads*({head}), {tables}"
    if node.op_type in ("GatherND", "ScatterND"):
        *listed, depth = _known(operands.shape(1))
        batch, rows = node.attribute("batch_dims", 0), [f"I{axis}" for axis in range(len(listed))]
        indexed = [*rows[:batch], *(f"D{axis}" for axis in range(depth or 1))]
        return f"{' '.join(indexed)} ..., {' '.join(rows)} {depth or 1}, {' '.join(rows)} ..."
    return _FORMS.get(node.op_type, "")


def _solved(forms: str, operands: _Operands, position: int) -> tuple[int | None, dict[int, int]]:
    """In the first form that the other inputs fit."""
    node = operands.node
    known = {name: size for name, size in node.attributes().items() if isinstance(size, int) and size > 0}
    if node.op_type == "Attention" and not node.input(4):
        known["P"] = 0
    elif node.op_type == "AffineGrid" and (size := operands.values(1)):
        known["N"] = size[0]
    elif node.op_type in _GATES:
        known["D"] = 1 + (node.attribute("direction") == "bidirectional")
    for form in _expanded(forms):
        if position < len(form) and (sizes := _bound(form, operands, dict(known))) is not None:
            axes = [axis for axis in form[position] if axis != "~"]
            rank = None if "~" in form[position] else len(axes)
            return rank, {axis - len(axes): n for axis, text in enumerate(axes) if (n := _size(text, sizes))}
    return None, {}


def _expanded(forms: str) -> Iterator[list[list[str]]]:
    for form in forms.split(";"):
        for count in (2, 1, 0, 3, 4, 5, 6) if "..." in form else (0,):
            text = form.replace("...", " ".join(f"A{axis}" for axis in range(count)))
            yield [operand.split() for operand in text.split(",")]


def _bound(form: list[list[str]], operands: _Operands, sizes: dict[str, int]) -> dict[str, int] | None:
    """The variables that the known sizes settle. None if a rank or a literal size does not fit."""
    equations: list[tuple[ast.expr, int]] = []
    for position, axes in sorted(enumerate(form), key=lambda operand: "~" in operand[1]):
        if (shape := operands.shape(position)) is None:
            continue
        if "~" not in axes and len(axes) != len(shape):
            return None
        for text, size in zip(reversed(axes), reversed(shape), strict=False):
            if "~" in axes and (size == 1 or text.isdigit()):
                continue
            if text.isdigit() and size not in (None, int(text)):
                return None
            if size and (formula := formulas.parsed(text)):
                equations.append((formula, size))
    for formula, size in equations * 2:
        unknown = set(formulas.variables(formula)) - sizes.keys()
        if len(unknown) == 1:
            sizes[unknown.pop()] = bisect_left(range(size + 2), size, key=_in_one_unknown(formula, sizes))
    for formula, size in equations:
        # What is left are products, such as all heads, which then are one group.
        for index, name in enumerate(name for name in formulas.variables(formula) if name not in sizes):
            sizes[name] = 1 if index else size
    return sizes


def _in_one_unknown(formula: ast.expr, sizes: Mapping[str, int]) -> Callable[[int], int]:
    return lambda guess: formulas.evaluate(formula, lambda name: sizes.get(name, guess))


def _size(text: str, sizes: dict[str, int]) -> int | None:
    """None for a lone variable that nothing binds. One within a formula gets a small size."""
    formula = formulas.parsed(text)
    if formula is None or isinstance(formula, ast.Name):
        return sizes.get(text)
    for index, name in enumerate(formulas.variables(formula)):
        sizes.setdefault(name, 2 + index)
    return formulas.evaluate(formula, sizes.__getitem__)


def _broadcast(operands: _Operands, position: int) -> dict[int, int]:
    node = operands.node
    sizes: dict[int, int] = {}
    for other in (other for other in range(len(node.inputs)) if other != position):
        shape = operands.shape(other) or ()
        is_per_channel = node.op_type == "PRelu" and (node.version or 0) < 7 and len(shape) == 1
        first = None if position else 1 if is_per_channel else node.attribute("axis")
        sizes |= {a: n for a, n in enumerate(shape, -len(shape) if first is None else first) if n and n > 1}
    return sizes


def _parameter_length(operands: _Operands, position: int) -> dict[int, int]:
    node = operands.node
    if not node.schema or node.op_type not in ("OneHot", "Pad", "Resize", "Upsample"):
        return {}
    role = node.schema.inputs[position].name
    if node.op_type == "OneHot":
        return {0: 2 if role == "values" else 1}
    listed = operands.shape(3) if node.op_type == "Pad" else None
    count = (listed and listed[0]) or len(node.attribute("axes") or _known(operands.shape(0)))
    scales = 0 if node.input(3) else count
    lengths = {"axes": count, "pads": 2 * count, "roi": 2 * count, "scales": scales, "sizes": count}
    return {0: lengths[role]} if role in lengths else {}


def _exactly(operands: _Operands) -> Mapping[int, int | None]:
    """Of the first input."""
    node = operands.node
    match node.op_type:
        case "Conv" | "ConvInteger" | "DeformConv" | "QLinearConv":
            return {1: operands.size(traits.KERNEL_INPUT[node.op_type], 1) * node.attribute("group", 1)}
        case "ConvTranspose" | "BatchNormalization" | "InstanceNormalization" | "GroupNormalization":
            return {1: operands.size(1, 0)}
        case "Gemm":
            inner = operands.size(1, -1 if node.attribute("transB") else -2)
            return {-2 if node.attribute("transA") else -1: inner}
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            factor = _known(operands.shape(_SECOND_FACTOR[node.op_type]))
            return _from_the_back(factor[:-2], -3) | {-1: (factor[:-1] or factor)[-1]}
        case "LayerNormalization" | "RMSNormalization":
            return _from_the_back(_known(operands.shape(1)), -1)
        case "QuantizeLinear" | "DequantizeLinear":
            return _quantized(operands)
        # Multiples of 32 are guessed in any case, and leave the later nodes a choice of sizes.
        case "DepthToSpace" if 32 % (block := node.attribute("blocksize") ** 2):
            return {1: 2 * block}
        case "SpaceToDepth" if 32 % (block := node.attribute("blocksize")):
            return {2: math.lcm(32, block), 3: 2 * math.lcm(32, block)}
    return _by_parameters(operands)


def _from_the_back(shape: _Sizes, last: int) -> dict[int, int | None]:
    """The sizes that do not broadcast."""
    return {last - axis: size for axis, size in enumerate(shape[::-1]) if size != 1}


def _quantized(operands: _Operands) -> dict[int, int | None]:
    axis, scale = operands.node.attribute("axis", 1), operands.shape(1)
    if scale and (block := operands.node.attribute("block_size")):
        return dict(enumerate(scale)) | {axis % len(scale): operands.size(1, axis) * block}
    return {axis: scale[0]} if scale and scale[0] != 1 else {}


def _by_parameters(operands: _Operands) -> dict[int, int]:
    node = operands.node
    match node.op_type:
        case "Squeeze":
            return dict.fromkeys(_known(operands.values(1, "axes")), 1)
        case "Split":
            return {node.attribute("axis", 0): sum(_known(operands.values(1, "split")))}
        case "ReverseSequence":
            return {node.attribute("batch_axis"): operands.size(1, 0)}
        case "DFT" | "STFT":
            return {-1: 2 if node.attribute("inverse") else 1}
        case "Reshape":
            wanted = _known(operands.values(1, "shape"))
            return _reshaped(operands.shape(0), wanted, node.attribute("allowzero"))
        case "Col2Im":
            image, block = _known(operands.values(1)), _known(operands.values(2))
            strides, pads = node.attribute("strides", [1] * len(image)), node.attribute("pads", [])
            lengths = (n + sum(pads[axis :: len(image)]) for axis, n in enumerate(image))
            counts = (
                (n - w) // s + 1 for n, w, s in zip(lengths, _extents(node, block), strides, strict=True)
            )
            return {1: 2 * math.prod(block), 2: math.prod(counts)}
    return {}


def _reshaped(shape: _Sizes | None, wanted: list[int], allows_zero: bool) -> dict[int, int]:
    """The last open axis takes all that the fixed ones lack. An unknown rank may be any."""
    copied = set() if allows_zero else {axis for axis, size in enumerate(wanted) if not size}
    count = math.prod(size for axis, size in enumerate(wanted) if size != -1 and axis not in copied)
    sizes = {axis: size for axis, size in enumerate(shape or [None] * 6) if axis not in copied}
    open_axes = [axis for axis, size in sizes.items() if size is None]
    if not open_axes:
        return {}
    lacking = count // math.gcd(count, math.prod(filter(None, sizes.values())))
    others = {} if -1 in wanted or not count else dict.fromkeys(open_axes, 1)
    return others | {open_axes[-1 if shape else 0]: lacking} if others or lacking != 1 else {}


def _at_least(operands: _Operands) -> dict[int, int]:
    """Of the first input, for the result not to be empty."""
    node = operands.node
    if node.op_type in traits.POOLING or node.op_type in ("Conv", "ConvInteger", "QLinearConv"):
        return dict(enumerate(_extents(node, _kernel(operands)), 2))
    match node.op_type:
        case "Resize":
            scales = _known(operands.values(1 if node.version == 10 else 2) or None)
            pairs = zip(node.attribute("axes", range(len(scales))), scales, strict=True)
            return {axis: math.ceil(2 / scale) for axis, scale in pairs if scale < 0.5}
        case "Slice":
            starts = _known(operands.values(1, "starts"))
            pairs = zip(operands.values(3, "axes") or range(len(starts)), starts, strict=True)
            return {axis: start + 2 for axis, start in pairs if 0 < start < 1 << 16}
        case "STFT":
            return {1: 2 * (operands.values(3) or [operands.size(2, 0)])[0]}
        case "TopK":
            return {node.attribute("axis"): (operands.values(1) or [_known(node.attribute("k"))])[0]}
        case "ReverseSequence":
            return {node.attribute("time_axis"): max(_known(operands.values(1)))}
    return _indexed(operands) if node.op_type in traits.GATHERING | traits.SCATTERING else {}


def _kernel(operands: _Operands) -> list[int]:
    if listed := operands.node.attribute("kernel_shape"):
        return list(listed)
    weight = operands.shape(_known(traits.KERNEL_INPUT.get(operands.node.op_type)))
    return [_known(size) for size in _known(weight)[2:]]


def _indexed(operands: _Operands) -> dict[int, int]:
    node = operands.node
    lengths = [max(index + 1, -index) for index in operands.values(1) or ()]
    if node.op_type.endswith("ND"):
        depth, first = operands.size(1, -1), node.attribute("batch_dims", 0)
        return {first + axis: max(lengths[axis::depth]) for axis in range(depth) if lengths}
    if node.op_type == "Gather":
        return {node.attribute("axis"): max(lengths)} if lengths else {}
    shape = _known(operands.shape(1))
    sizes = {axis: size for axis, size in enumerate(shape) if size}
    return sizes | {node.attribute("axis") % len(shape): max(lengths, default=1)}


def _extents(node: Node, kernel: list[int]) -> list[int]:
    dilations = node.attribute("dilations", [1] * len(kernel))
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
