"""onnx's text formats: its own syntax, text protobuf and JSON."""

from __future__ import annotations

import re
import warnings
from copy import deepcopy
from pathlib import Path

import onnx.parser
import onnx.serialization
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, numpy_helper

from onnxdiff.errors import InputError
from onnxdiff.model.io.file_kinds import TOO_DEEP
from onnxdiff.model.io.wire import MAX_NESTING
from onnxdiff.model.traversal import tensors

_SYNTAX_ERRORS = (
    onnx.parser.ParseError,
    text_format.Error,
    json_format.Error,
    DecodeError,
    ValueError,
    IndexError,
    RuntimeError,
)


def format_of(path: Path) -> str:
    """onnx's name for the text format that the extension stands for; empty for a binary model."""
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return "" if name in (None, "protobuf") else str(name)


def parse(path: Path) -> ModelProto:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: a text model must be saved as UTF-8") from error
    if _bracket_depth(text) > MAX_NESTING:
        raise InputError(f"{path}: {TOO_DEEP}")
    try:
        return _deserialize(text, format_of(path))
    except _SYNTAX_ERRORS as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        detail = " ".join(detail.split())[:300]
        raise InputError(f"{path}: not a valid {format_of(path)} model: {detail}") from error


def serialize(proto: ModelProto, path: Path) -> bytes:
    """The text for `path`. These formats drop what they cannot spell, so it is read back first."""
    try:
        text = onnx.serialization.registry.get(format_of(path)).serialize_proto(proto)
        is_whole = _content(_deserialize(text.decode(), format_of(path))) == _content(proto)
    except _SYNTAX_ERRORS:
        is_whole = False
    if not is_whole:
        raise InputError(f"{path}: the {format_of(path)} format cannot hold all of this model: write .onnx")
    return text


def _deserialize(text: str, format_name: str) -> ModelProto:
    with warnings.catch_warnings(action="ignore"):  # onnx calls its own syntax experimental.
        return onnx.serialization.registry.get(format_name).deserialize_proto(text, ModelProto())


def _bracket_depth(text: str) -> int:
    """onnx's parser recurses in native code, where too deep a text would end the process."""
    depth = deepest = 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|#.*|[{}()]', text):
        depth += (token in "{(") - (token in "})")
        deepest = max(deepest, depth)
    return deepest


def _content(proto: ModelProto) -> bytes:
    """The model without what a text may spell either way: a tensor's encoding, and empty strings."""
    copy = deepcopy(proto)
    for tensor in tensors(copy):
        if tensor.HasField("data_type") and not tensor.external_data:
            plain = numpy_helper.from_array(numpy_helper.to_array(tensor))
            for field in tensor.DESCRIPTOR.fields:
                if field.name.endswith("_data") or field.name in ("dims", "data_location"):
                    tensor.ClearField(field.name)
            tensor.MergeFrom(plain)
    _clear_empty_strings(copy)
    return copy.SerializeToString()


def _clear_empty_strings(message: Message) -> None:
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _clear_empty_strings(child)
        elif value == "":
            message.ClearField(field.name)
