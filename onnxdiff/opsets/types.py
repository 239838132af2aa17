"""Element types, shapes, and their names."""

from __future__ import annotations

import re
from copy import deepcopy
from functools import cache, lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, TypeProto, helper

Shape = tuple[int | str | None, ...]
"""Each dimension is a size, a name, or None when nothing is known."""

HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
FLOAT_TYPES = (*HALF_TYPES, TensorProto.FLOAT, TensorProto.DOUBLE)

_FLOAT_DTYPES = frozenset(map(helper.tensor_dtype_to_np_dtype, FLOAT_TYPES))
_NARROW_INTEGERS = frozenset(
    map(np.dtype, (ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4))
)
_PLACEHOLDER = re.compile(r"(?i)(\W+|none|null|n/a|any|dyn|dynamic|unk|unknown)_*\d*|_+")


def is_wide_float(value: object) -> bool:
    """Whether it is an array of one of `FLOAT_TYPES`."""
    return isinstance(value, np.ndarray) and value.dtype in _FLOAT_DTYPES


def is_integer_type(dtype: np.dtype[Any]) -> bool:
    """Whether the type is an integer of any width, the narrow ones included."""
    return dtype.kind in "iu" or dtype in _NARROW_INTEGERS


@cache
def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The lowest and the highest finite value, as Python numbers."""
    if is_integer_type(dtype):
        return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)


@cache
def bits_per_element(elem_type: int) -> int:
    """0 for strings, and for types that the installed onnx does not know."""
    if elem_type == TensorProto.STRING or elem_type not in helper.get_all_tensor_dtypes():
        return 0
    narrow = re.match(r"(?:U?INT|FLOAT)([246])(?!\d)", TensorProto.DataType.Name(elem_type))
    return int(narrow[1]) if narrow else 8 * helper.tensor_dtype_to_np_dtype(elem_type).itemsize


@cache
def type_name(kind: int | np.dtype[Any]) -> str:
    """Of an element type or an array's type, such as "float32" or "string"."""
    if isinstance(kind, np.dtype):
        if kind.isbuiltin != 2:  # Not one of ml_dtypes.
            return "string" if kind.kind in "OSU" else kind.name
        kind = helper.np_dtype_to_tensor_dtype(kind)
    if kind not in TensorProto.DataType.values():
        return f"type {kind}"
    name = TensorProto.DataType.Name(kind).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def shape_of(value_type: TypeProto | None) -> Shape | None:
    """None when the rank is unknown."""
    return None if value_type is None else _shape_in(value_type.SerializeToString())


@lru_cache(maxsize=1 << 12)
def _shape_in(serialized: bytes) -> Shape | None:
    """A model has few distinct types, and serializing one is far quicker than reading its fields."""
    return _dims(TypeProto.FromString(serialized).tensor_type)


def merged_shape(known: Shape | None, declared: Shape | None) -> Shape | None:
    """The first, with any size that only the second fixes."""
    if known is None or declared is None or len(known) != len(declared):
        return declared if known is None else known
    pairs = zip(known, declared, strict=True)
    return tuple(
        hint if isinstance(hint, int) and not isinstance(size, int) else size for size, hint in pairs
    )


def is_static(shape: Shape | None) -> bool:
    """Whether the rank and every size are known."""
    return shape is not None and all(isinstance(size, int) for size in shape)


def fixed_sizes(shape: Shape) -> Shape:
    """With None in the place of each name."""
    return tuple(size if isinstance(size, int) else None for size in shape)


def rank_of(value_type: TypeProto | None) -> int | None:
    if value_type is None or not value_type.tensor_type.HasField("shape"):
        return None
    return len(value_type.tensor_type.shape.dim)


def innermost(value_type: TypeProto) -> TypeProto:
    """What a sequence or an optional holds, and any other type itself."""
    kind = value_type.WhichOneof("value")
    is_container = kind in ("sequence_type", "optional_type")
    return innermost(getattr(value_type, kind).elem_type) if is_container else value_type


def without_shape(value_type: TypeProto) -> TypeProto:
    copy = deepcopy(value_type)
    if (inner := innermost(copy)).HasField("tensor_type"):
        inner.tensor_type.ClearField("shape")
    return copy


def is_placeholder(name: str | None) -> bool:
    """Whether a dimension's name only says that it is open. Two such dimensions are unrelated."""
    return not name or _PLACEHOLDER.fullmatch(str(name)) is not None


def _dims(tensor: Any) -> Shape | None:
    """Some exporters write -1 for an unknown size."""
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim[:]
    )


def shape_text(shape: Shape | None) -> str:
    return "" if shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def type_parts(value_type: TypeProto) -> tuple[str, Shape | None]:
    """The type as text, with {} for the shape of its innermost tensor, and that shape."""
    match kind := value_type.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            tensor = getattr(value_type, kind)
            return "sparse " * (kind != "tensor_type") + type_name(tensor.elem_type) + "{}", _dims(tensor)
        case "sequence_type" | "optional_type":
            text, shape = type_parts(getattr(value_type, kind).elem_type)
            return f"{kind.removesuffix('_type')}({text})", shape
        case "map_type":
            text, shape = type_parts(value_type.map_type.value_type)
            return f"map({type_name(value_type.map_type.key_type)}, {text})", shape
        case "opaque_type":
            return f"opaque({value_type.opaque_type.domain!r}, {value_type.opaque_type.name!r})", None
    return "no type", None


def type_text(value_type: TypeProto) -> str:
    """As reports spell it, such as "sequence(float32[n, 3])"."""
    text, shape = type_parts(value_type)
    return text.replace("{}", shape_text(shape))


_TENSOR_TYPES = {number: f"tensor({name.lower()})" for name, number in TensorProto.DataType.items() if number}


def type_string(value_type: TypeProto | None) -> str:
    """As schemas spell it, such as "seq(tensor(float))". Empty for maps and for what is unknown."""
    match value_type and value_type.WhichOneof("value"):
        case "tensor_type" if value_type:
            return _TENSOR_TYPES.get(value_type.tensor_type.elem_type, "")
        case "sequence_type" if value_type and (inner := type_string(value_type.sequence_type.elem_type)):
            return f"seq({inner})"
        case "optional_type" if value_type and (inner := type_string(value_type.optional_type.elem_type)):
            return f"optional({inner})"
    return ""
