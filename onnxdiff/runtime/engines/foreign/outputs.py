"""Giving an output its declared type and shape back, where a runtime has changed only its representation."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from onnx import helper

from onnxdiff.model import Model
from onnxdiff.opsets.types import Shape, bits_per_element, shape_of


def as_declared(value: Any, name: str, model: Model, feeds: Mapping[str, Any]) -> Any:
    """What would take more than that stays as it came, so a comparison shows it."""
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return value
    graph = model.graph
    declared = next((output.type for output in model.proto.graph.output if output.name == name), None)
    elem_type = (declared.tensor_type.elem_type if declared else 0) or graph.elem_type(name)
    if bits_per_element(elem_type):
        value = _in_type(value, helper.tensor_dtype_to_np_dtype(elem_type))
    if (shape := shape_of(declared)) is None:
        shape = graph.shape(name)
    if shape is None or len(shape) == value.ndim:
        return value
    sizes = {
        dim: size
        for fed in model.proto.graph.input
        for dim, size in zip(
            shape_of(fed.type) or (), getattr(feeds.get(fed.name), "shape", ()), strict=False
        )
        if isinstance(dim, str)
    }
    return _in_shape(value, tuple(sizes.get(dim) if isinstance(dim, str) else dim for dim in shape))


def _in_type(value: Any, dtype: np.dtype[Any]) -> Any:
    if value.dtype == dtype or value.dtype.kind == "c":
        return value
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
    are_floats = "float" in dtype.name and "float" in value.dtype.name
    return cast if are_floats or np.array_equal(cast, value) else value


def _in_shape(value: Any, shape: Shape) -> Any:
    """With axes of size 1 added or dropped. Of several ways, the one that has its sizes earliest."""
    if not value.size and None not in shape and 0 in shape:
        return value.reshape(shape)
    sizes = [size for size in value.shape if size != 1]
    for axes in combinations(range(len(shape)), len(sizes)):
        placed = dict(zip(axes, sizes, strict=True))
        fitted = [placed.get(axis, 1) for axis in range(len(shape))]
        if all(dim in (None, size) for dim, size in zip(shape, fitted, strict=True)):
            return value.reshape(fitted)
    return value
