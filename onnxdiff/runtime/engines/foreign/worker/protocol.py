"""The messages between onnxdiff and a worker: a line of JSON, then the bytes of its tensors.

There are no pickles, since the two ends may have different releases of NumPy.
"""

from __future__ import annotations

import json
from typing import IO, Any, NamedTuple, Sequence

import numpy as np

GREETING = b"onnxdiff worker\n"
"""It ends whatever the interpreter printed as it started."""


class Raw(NamedTuple):
    """A tensor of a type that NumPy lacks, such as bfloat16 or int4, as ONNX's `raw_data` holds it."""

    elem_type: int
    shape: Sequence[int]
    data: bytes


def send(stream: IO[bytes], fields: dict[str, Any], values: Sequence[Any] = ()) -> None:
    buffers: list[Any] = []
    header = json.dumps([fields, [_encode(value, buffers) for value in values]])
    for buffer in (f"{header}\n".encode(), *buffers):
        rest = memoryview(buffer)
        while rest:
            rest = rest[stream.write(rest) :]


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[Any]]:
    """Raises `EOFError` when the other end is gone."""
    if not (header := stream.readline()).endswith(b"\n"):
        raise EOFError
    fields, values = json.loads(header)
    return fields, [_decode(value, stream) for value in values]


def _encode(value: Any, buffers: list[Any]) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Raw):
        buffers.append(value.data)
        return ["raw", value.elem_type, list(value.shape), len(value.data)]
    if isinstance(value, (list, tuple)):
        return ["sequence", [_encode(item, buffers) for item in value]]
    if isinstance(value, dict):
        return ["map", [[_encode(_plain(part), buffers) for part in pair] for pair in value.items()]]
    array = np.asarray(value)
    if array.dtype.kind in "biufc":
        buffers.append(array.ravel().view(np.uint8))
        return ["tensor", array.dtype.str, array.shape]
    texts = [_plain(text) for text in array.flat]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{type(value).__name__} of {array.dtype} is no ONNX value")
    return ["strings", texts, array.shape]


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _decode(value: Any, stream: IO[bytes]) -> Any:
    if not isinstance(value, list):
        return value
    if value[0] == "sequence":
        return [_decode(item, stream) for item in value[1]]
    if value[0] == "map":
        return {key: _decode(item, stream) for key, item in value[1]}
    if value[0] == "strings":
        return np.array(value[1], object).reshape(value[2])
    if value[0] == "raw":
        return Raw(value[1], value[2], _filled(np.empty(value[3], np.uint8), stream).tobytes())
    return _filled(np.empty(value[2], value[1]), stream)


def _filled(array: Any, stream: Any) -> Any:
    if stream.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:
        raise EOFError
    return array
