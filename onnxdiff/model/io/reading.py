"""Opening a model file, or adopting a protobuf, while leaving the weights where they are."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, TensorProto

from onnxdiff.errors import InputError
from onnxdiff.model.document import Model
from onnxdiff.model.io import text, wire
from onnxdiff.model.io.external_data import attach_external_data
from onnxdiff.model.io.file_kinds import TOO_DEEP, foreign_kind, why_unreadable
from onnxdiff.model.storage import Blob, FileWindow, SourceFile
from onnxdiff.model.traversal import tensors
from onnxdiff.model.weights import INLINE_BYTES, STUB_PREFIX, Weights, byte_size, placement_of

ModelSource = str | os.PathLike[str] | ModelProto | Model

MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")
"""What counts as a model in a folder, in any case. A file that is named outright may have any name."""

# A small file is mostly nodes, and plain bytes are walked faster.
_READ_WHOLE_BYTES = 1 << 23

_DATA_FIELDS = {f.number: f.name for f in TensorProto.DESCRIPTOR.fields if f.name.endswith("_data")}
# Packed floats lie on the wire exactly as raw data does.
_PACKED_TYPES = {"float_data": TensorProto.FLOAT, "double_data": TensorProto.DOUBLE}


def load(source: ModelSource) -> Model:
    """Open a model. A protobuf is copied, never changed."""
    if isinstance(source, Model):
        return source
    if isinstance(source, ModelProto):
        copy = ModelProto()
        copy.CopyFrom(source)
        return _adopt(copy, Weights("the model"), None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path or a ModelProto, not {type(source).__name__}")
    path = Path(source)
    weights = Weights(str(path))
    with ExitStack() as on_failure:
        on_failure.callback(weights.close)
        try:
            model = _open(path, weights)
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror}") from error
        on_failure.pop_all()
    in_use = {id(blob.source) for blob in weights.blobs.values()}
    for file in weights.files:
        if id(file) not in in_use:
            file.release()
    return model


def loaded(source: ModelSource) -> AbstractContextManager[Model]:
    """`load`, for use in `with`. A `Model` stays open, since it is its caller's."""
    return nullcontext(source) if isinstance(source, Model) else load(source)


def _open(path: Path, weights: Weights) -> Model:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "not a regular file" if path.exists() else "no such file"
        raise InputError(f"{path}: {cause}")
    file = SourceFile(path)
    weights.files.append(file)
    if not file.size:
        raise InputError(f"{path}: the file is empty")
    buffer: wire.Buffer = FileWindow(file) if file.size > _READ_WHOLE_BYTES else FileWindow(file)[:]
    head = buffer[:256]
    if not head.startswith(b"\x08") and (kind := foreign_kind(head)):
        raise InputError(f"{path}: this is {kind}")
    if text.format_of(path):
        return _adopt(text.parse(path), weights, path)
    try:
        skeleton = _without_weights(buffer, file, weights)
        proto = wire.parse_model(skeleton)
    except DecodeError as error:
        raise InputError(f"{path}: {foreign_kind(head) or why_unreadable(head, error)}") from error
    # Walking every node is slow, and needless when the stubs account for each mention of a location.
    if skeleton.count(b"location") > skeleton.count(STUB_PREFIX.encode()):
        attach_external_data(proto, weights, path)
    return _complete(proto, skeleton, weights, path)


def _without_weights(buffer: wire.Buffer, file: SourceFile, weights: Weights) -> bytes:
    def hollow(start: int, end: int) -> list[wire.Piece] | None:
        data = [field for field in wire.fields(buffer, start, end) if field[0] in _DATA_FIELDS]
        if len(data) != 1:
            return None
        number, kind, tag, payload, stop = data[0]
        name, length = _DATA_FIELDS[number], stop - payload
        tensor = TensorProto.FromString(buffer[start:tag] + buffer[stop:end])
        is_raw = name == "raw_data" or _PACKED_TYPES.get(name) == tensor.data_type
        if not (is_raw and kind == wire.LENGTH_DELIMITED and _can_stub(tensor, length)):
            return None
        weights.stub(tensor, Blob(file, payload, length, placement_of(tensor), name))
        return [tensor.SerializeToString()]

    pieces = wire.swap_tensors(buffer, lambda start, end: end - start > INLINE_BYTES, hollow, skip_short=True)
    return b"".join(piece for piece in pieces if isinstance(piece, bytes))


def _can_stub(tensor: TensorProto, length: int) -> bool:
    # A tensor of the wrong length stays whole, so that the checker can see its fault.
    is_whole = INLINE_BYTES < length == byte_size(tensor) and min(tensor.dims, default=0) > 0
    return is_whole and tensor.data_location != TensorProto.EXTERNAL


def _adopt(proto: ModelProto, weights: Weights, path: Path | None) -> Model:
    try:
        for tensor in tensors(proto):
            if byte_size(tensor) > INLINE_BYTES:
                _move_data_out(tensor, weights)
        attach_external_data(proto, weights, path)
        # A cleared field keeps its memory for as long as its message lives.
        compact = ModelProto.FromString(skeleton := proto.SerializeToString())
    except DecodeError as error:
        raise InputError(f"{weights.origin}: {TOO_DEEP}") from error
    except EncodeError as error:
        raise InputError(
            f"{weights.origin}: it passes protobuf's 2 GB: store its weights as raw_data"
        ) from error
    return _complete(compact, skeleton, weights, path)


def _move_data_out(tensor: TensorProto, weights: Weights) -> None:
    name, data, offset = "raw_data", tensor.raw_data, 0
    packed = next((name for name, kind in _PACKED_TYPES.items() if kind == tensor.data_type), None)
    length = len(data)
    if packed and not data and getattr(tensor, packed):
        name, data = packed, tensor.SerializeToString()
        spans = {_DATA_FIELDS.get(field[0]): field[3:] for field in wire.fields(data, 0, len(data))}
        offset, length = spans[name][0], spans[name][1] - spans[name][0]
    if _can_stub(tensor, length):
        tensor.ClearField(name)
        weights.stub(tensor, Blob(data, offset, length, placement_of(tensor), name))


def _complete(proto: ModelProto, skeleton: bytes, weights: Weights, path: Path | None) -> Model:
    if not proto.HasField("graph"):
        raise InputError(f"{weights.origin}: it has no graph: it is truncated, or not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise InputError(f"{weights.origin}: it imports no opset: it is truncated or incomplete")
    if name := wire.invalid_name(skeleton):
        raise InputError(f"{weights.origin}: {name} is not UTF-8, as ONNX requires")
    return Model(proto, weights, path)
