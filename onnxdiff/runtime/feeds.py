"""Checking what a caller feeds against the inputs that the model declares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxdiff.errors import RunError
from onnxdiff.model import Model
from onnxdiff.opsets.types import (
    Shape,
    shape_of,
    shape_text,
    type_name,
    without_shape,
)
from onnxdiff.runtime.values import Map, read_only

_decoded = np.frompyfunc(
    lambda text: text.decode(errors="surrogateescape") if isinstance(text, bytes) else str(text), 1, 1
)


def checked_feeds(model: Model, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each input that is fed or has no default, in the form that kernels take."""
    checked = {}
    for declared in model.proto.graph.input:
        name = declared.name
        if name not in feeds and name in model.graph.initializers:
            continue
        try:
            if name not in feeds and not declared.type.HasField("optional_type"):
                raise ValueError("no value was given")
            checked[name] = as_value(feeds.get(name), declared.type)
        except (ValueError, TypeError, OverflowError) as error:
            raise RunError(f"{model.name}: input {name!r}: {error}") from error
    return checked


def as_value(value: Any, declared: TypeProto) -> Any:
    match declared.WhichOneof("value"):
        case "optional_type":
            return None if value is None else as_value(value, declared.optional_type.elem_type)
        case "sequence_type":
            if not isinstance(value, list | tuple):
                raise TypeError(f"expected a sequence, as a list, not {type(value).__name__}")
            # Exporters declare one element's shape for sequences whose elements differ.
            element = without_shape(declared.sequence_type.elem_type)
            return [as_value(item, element) for item in value]
        case "map_type":
            if not isinstance(value, Mapping):
                raise TypeError(f"expected a map, as a dict, not {type(value).__name__}")
            return _as_map(value, declared.map_type.key_type, declared.map_type.value_type)
        case None if isinstance(value, Mapping):
            return _as_map(value, 0, declared)
        case None if value is None:
            return None
        case None if isinstance(value, list):
            return [as_value(item, declared) for item in value]
    array, shape = _as_array(value, declared.tensor_type.elem_type), shape_of(declared)
    if shape is not None and not has_shape(array, shape):
        raise ValueError(f"expected shape {shape_text(shape)}, not {list(array.shape)}")
    return read_only(array)


def has_shape(array: Any, shape: Shape) -> bool:
    """The rank and the fixed sizes count."""
    return len(shape) == array.ndim and all(
        dim == size for dim, size in zip(shape, array.shape, strict=True) if isinstance(dim, int)
    )


def _as_map(value: Mapping[Any, Any], key_type: int, value_type: TypeProto) -> Map:
    keys = _as_array(list(value), key_type).tolist()
    if value_type.WhichOneof("value") not in (None, "tensor_type") or any(map(np.ndim, value.values())):
        items = [as_value(item, value_type) for item in value.values()]
        return Map(zip(keys, items, strict=True), np.dtype(object))
    scalars = [item.item() if isinstance(item, np.ndarray) else item for item in value.values()]
    values = _as_array(scalars, value_type.tensor_type.elem_type)
    return Map(zip(keys, values.tolist(), strict=True), values.dtype)


def _as_array(value: Any, elem_type: int) -> Any:
    """Python numbers take the declared type. An array must have it already: a cast could lose data."""
    if value is None:
        raise TypeError("expected a tensor, not None")
    array = np.asarray(value)
    if array.dtype.kind in "SU" or (elem_type == TensorProto.STRING and not array.size):
        # NumPy's own strings drop trailing NUL characters.
        array = np.asarray(value, object)
    if array.dtype.kind == "O":
        if not all(isinstance(text, str | bytes) for text in array.flat):
            raise TypeError("expected numbers or strings, not other Python objects")
        array = np.asarray(_decoded(array), object)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if not elem_type:
        return array
    if elem_type not in helper.get_all_tensor_dtypes():
        raise TypeError(f"the installed onnx does not know element type {elem_type}")
    dtype = helper.tensor_dtype_to_np_dtype(elem_type)
    if array.dtype == dtype:
        return array
    is_typed = hasattr(value, "dtype") or "O" in (array.dtype.kind, dtype.kind)
    if is_typed or (dtype.kind in "biu" and (array.astype(dtype) != array).any()):
        raise TypeError(f"expected {type_name(dtype)}, not {type_name(array.dtype)}")
    return array.astype(dtype)
