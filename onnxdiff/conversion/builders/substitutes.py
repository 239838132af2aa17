"""The types that stand in for those that a target leaves out, and values in them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from onnxdiff.conversion.edit import Refusal
from onnxdiff.model.edit.overlay import Overlay
from onnxdiff.model.storage import Blob
from onnxdiff.model.weights import INLINE_BYTES, Weights
from onnxdiff.opsets import types
from onnxdiff.opsets.types import bits_per_element, type_name

# In order of preference. Any other float becomes float32.
_SUBSTITUTES = {
    "bool": "float32 float16",
    **dict.fromkeys(["int2", "int4"], "int8 int32"),
    **dict.fromkeys(["uint2", "uint4"], "uint8 int8 int32"),
    **dict.fromkeys(["int8", "uint8", "int16", "uint16"], "int32 int64"),
    "int32": "int64",
    "uint32": "int64 int32",
    "int64": "int32",
    "uint64": "int32",
    "float32": "float16",
}
_stubs: WeakKeyDictionary[Weights, dict[tuple[str, int, int], TensorProto]] = WeakKeyDictionary()


def substitute_for(elem_type: int, excluded: Collection[int]) -> int:
    name = type_name(elem_type)
    for other in _SUBSTITUTES.get(name, "float32" if "float" in name else "").split():
        if (found := helper.np_dtype_to_tensor_dtype(np.dtype(other))) not in excluded:
            return found
    raise Refusal(f"no other type can stand in for {name}")


def is_integral(elem_type: int) -> bool:
    return "int" in type_name(elem_type)


def limits(elem_type: int) -> tuple[Any, Any]:
    """The lowest and the highest finite value."""
    return (
        (0, 1) if elem_type == TensorProto.BOOL else types.limits(helper.tensor_dtype_to_np_dtype(elem_type))
    )


def holds(elem_type: int, other: int) -> bool:
    """Whether its range includes that of the other type."""
    if not bits_per_element(other):
        return False
    (low, high), (least, most) = limits(elem_type), limits(other)
    return bool(low <= least and most <= high)


def converted(value: NDArray[Any], to: int, shift: int = 0) -> NDArray[Any]:
    """The same numbers, plus `shift`. Refuses one that is out of range."""
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if shift:
        return np.asarray(value.astype(np.int16) + shift).astype(dtype)
    if not holds(to, helper.np_dtype_to_tensor_dtype(value.dtype)):
        low, high = limits(to)
        if (outside := value[np.isfinite(value) & ((value < low) | (value > high))]).size:
            raise Refusal(f"the constant {outside[0]} does not fit {type_name(to)}")
    return value.astype(dtype)


def stored_as(overlay: Overlay, name: str, to: int, shift: int = 0) -> str | None:
    """A new constant with the numbers of a stored one. A large one is held once, outside the protobuf."""
    if (tensor := overlay.constant_tensor(name)) is None:
        return None
    weights = overlay.model.weights
    blob = weights.blob(tensor) if isinstance(tensor, TensorProto) else None
    if not (blob and isinstance(tensor, TensorProto) and blob.length > INLINE_BYTES):
        return overlay.add_tensor(numpy_helper.from_array(converted(weights.array(tensor), to, shift)))
    known, key = _stubs.setdefault(weights, {}), (tensor.external_data[0].value, to, shift)
    if key not in known:
        data = converted(weights.array(tensor), to, shift).tobytes()
        known[key] = TensorProto(data_type=to, dims=tensor.dims)
        weights.stub(known[key], Blob(data, 0, len(data), blob.placement))
    return overlay.add_tensor(known[key])
