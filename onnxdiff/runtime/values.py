"""Values as they pass between nodes, and as they enter and leave a run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxdiff.opsets.types import (
    type_name,
)


class Map(dict[Any, Any]):
    """A map of Python values that remembers their element type, which those do not show."""

    def __init__(self, items: Iterable[tuple[Any, Any]], value_type: np.dtype[Any]) -> None:
        super().__init__(items)
        self.value_type = value_type


def read_only(array: Any) -> Any:
    """A view that no kernel can write to, and by which `owned` knows borrowed memory."""
    view = array.view()
    view.flags.writeable = False
    return view


def owned(values: Iterable[Any]) -> list[Any]:
    """Host values that share memory with no weight, no feed and no other among them."""
    taken: set[int] = set()

    def own(value: Any) -> Any:
        if isinstance(value, list):
            return [own(item) for item in value]
        if isinstance(value, dict):
            return dict(value)
        if not isinstance(value, np.ndarray):
            return value
        base = value.base if isinstance(value.base, np.ndarray) else value
        is_whole = value.flags.writeable and value.flags.c_contiguous and base.nbytes == value.nbytes
        if not is_whole or id(base) in taken:
            return value.copy()
        taken.add(id(base))
        return value

    return [own(value) for value in list(values)]


def describe(value: Any) -> str:
    """The type and shape, such as `float32[2, 3]`."""
    if isinstance(value, list):
        return f"sequence of {len(value)}"
    if isinstance(value, dict):
        return f"map of {len(value)}"
    return "none" if value is None else f"{type_name(value.dtype)}{list(value.shape)}"


def type_of(value: Any) -> TypeProto | None:
    """None for a map or an absent value."""
    if isinstance(value, list):
        element = type_of(value[0]) if value else None
        return helper.make_sequence_type_proto(
            element or helper.make_tensor_type_proto(TensorProto.FLOAT, None)
        )
    if value is None or isinstance(value, dict):
        return None
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
