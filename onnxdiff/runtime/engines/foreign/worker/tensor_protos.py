"""The types that NumPy lacks, between their arrays and `Raw`, for an end that has onnx."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
from onnx import TensorProto, numpy_helper

from .protocol import Raw

_STAND_INS = {"bfloat16": 16, "e4m3fn": 17, "e4m3fnuz": 18, "e5m2": 19, "e5m2fnuz": 20}
"""Before onnx took up ml_dtypes, it held these as integers with a named field."""


def to_raw(value: Any) -> Any:
    if isinstance(value, list):
        return [to_raw(item) for item in value]
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    if (fields := value.dtype.names) and fields[0] in _STAND_INS:
        return Raw(_STAND_INS[fields[0]], value.shape, value.tobytes())
    if fields or value.dtype.isbuiltin == 2:
        tensor = numpy_helper.from_array(np.asarray(value))
        return Raw(tensor.data_type, value.shape, tensor.raw_data)
    return value


def from_raw(value: Any, to_array: Callable[[TensorProto], Any] = numpy_helper.to_array) -> Any:
    if isinstance(value, list):
        return [from_raw(item, to_array) for item in value]
    if isinstance(value, Raw):
        return to_array(TensorProto(data_type=value.elem_type, dims=value.shape, raw_data=value.data)).copy()
    return value
