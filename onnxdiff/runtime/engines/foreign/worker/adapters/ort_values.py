"""Values as onnxruntime's `OrtValue`, the one form in which a type that NumPy lacks gets in or out."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import onnxruntime

from ..protocol import Raw

_NUMPY_TYPES = "bool double float float16 int8 int16 int32 int64 string uint8 uint16 uint32 uint64"
_STRING, _BFLOAT16, _UINT4, _INT4 = 8, 16, 21, 22
_OLDEST_IR, _SEQUENCE_OPSET = 6, 11


def is_narrow(tensor_type: str) -> bool:
    return tensor_type[len("tensor(") : -1] not in _NUMPY_TYPES.split()


def from_ort_value(value: Any) -> Any:
    if not is_narrow(value.data_type()):
        return value.numpy()
    if hasattr(value, "tensor_size_in_bytes"):
        size = value.tensor_size_in_bytes()
    else:
        bits = {_BFLOAT16: 16, _UINT4: 4, _INT4: 4}.get(value.element_type(), 8)
        size = -(-math.prod(value.shape()) * bits // 8)
    return Raw(value.element_type(), value.shape(), ctypes.string_at(value.data_ptr(), size) if size else b"")


def to_ort_value(value: Any) -> Any:
    """Its API makes one only of NumPy's numbers. Any other is the output of a model that holds the value."""
    if isinstance(value, dict):
        raise TypeError("its Python API cannot take a map and give a type that NumPy lacks")
    if isinstance(value, list):
        names = [b"%d" % index for index in range(len(value))]
        node = _message(*((1, name) for name in names), (2, b"y"), (4, b"SequenceConstruct"))
        graph = _message((1, node), *((5, _tensor(*pair)) for pair in zip(names, value)))
    elif isinstance(value, Raw) or value.dtype == object:
        graph = _message((5, _tensor(b"y", value)))
    else:
        return onnxruntime.OrtValue.ortvalue_from_numpy(value)
    graph += _message((12, _message((1, b"y"))))
    model = _message((1, _OLDEST_IR), (7, graph), (8, _message((2, _SEQUENCE_OPSET))))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return session.run_with_ort_values(["y"], {})[0]


def _tensor(name: bytes, value: Any) -> bytes:
    """A TensorProto."""
    if isinstance(value, Raw):
        content: list[tuple[int, Any]] = [(2, value.elem_type), (9, value.data)]
    elif value.dtype == object:
        content = [(2, _STRING), *((6, text.encode(errors="surrogateescape")) for text in value.flat)]
    else:
        content = [(2, to_ort_value(value).element_type()), (9, value.tobytes())]
    return _message((8, name), *((1, size) for size in value.shape), *content)


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Protobuf by field numbers, since onnx may not be installed beside onnxruntime."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
