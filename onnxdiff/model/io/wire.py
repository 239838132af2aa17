"""Swapping the tensors inside a serialised model without parsing, or even reading, the rest."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnxdiff.model.storage import Blob, FileWindow

Descriptor = Any  # The class depends on protobuf's backend.
Buffer = bytes | FileWindow
Piece = bytes | Blob

MAX_NESTING = 100
"""Protobuf's own limit on nested messages. A subgraph takes three levels."""
SHORT = 1024
NODE_END = f"#{secrets.token_hex(8)}"

_BODIES = (GraphProto.DESCRIPTOR, FunctionProto.DESCRIPTOR)
_FREE_TEXT = ("doc_string", "key", "value", "producer_name", "producer_version")
_VARINT, _FIXED64, LENGTH_DELIMITED, _GROUP_START, _GROUP_END, _FIXED32 = range(6)
_PLAIN_LISTS = {
    AttributeProto.DESCRIPTOR.fields_by_name[name].number for name in ("floats", "ints", "strings")
}


class Truncated(DecodeError):
    """A field runs past the end of its message."""


class TooDeep(DecodeError):
    """Messages are nested past `MAX_NESTING`."""


def fields(
    buffer: Buffer, start: int, end: int, *, skip_short: bool = False
) -> Iterator[tuple[int, int, int, int, int]]:
    """Each field of a message: its number and wire type, then where its tag, payload and end lie.

    With `skip_short`, strings and messages of up to `SHORT` bytes may be left out.
    """
    open_groups = 0
    while start < end:
        if skip_short and (start := _past_short_fields(buffer, start, end)) == end:
            return
        tag, payload = _read_varint(buffer, start, end, 5)
        kind = tag & 7
        if kind == LENGTH_DELIMITED:
            length, payload = _read_varint(buffer, payload, end, 5)
            stop = payload + length
        elif kind == _VARINT:
            stop = _read_varint(buffer, payload, end, 10)[1]
        elif kind in (_FIXED64, _FIXED32):
            stop = payload + (8 if kind == _FIXED64 else 4)
        elif kind in (_GROUP_START, _GROUP_END):
            stop = payload
            open_groups += 1 if kind == _GROUP_START else -1
        else:
            raise DecodeError("unknown wire type")
        if stop > end:
            raise Truncated
        if not open_groups:
            yield tag >> 3, kind, start, payload, stop
        start = stop


def _past_short_fields(buffer: Buffer, start: int, end: int) -> int:
    """A graph is mostly these, so this loop is what loading it costs."""
    if not isinstance(buffer, bytes):
        piece = buffer[start : min(start + 8 * SHORT, end)]
        return start + _past_short_fields(piece, 0, len(piece))
    last = end - SHORT - 3
    while start < last and buffer[start] & 0x87 == LENGTH_DELIMITED:
        if (length := buffer[start + 1]) < 0x80:
            start += length + 2
        elif (high := buffer[start + 2]) < SHORT >> 7:
            start += length + (high << 7) - 0x80 + 3
        else:
            break
    return start


def _read_varint(buffer: Buffer, position: int, end: int, longest: int) -> tuple[int, int]:
    if position < end and (byte := buffer[position]) < 0x80:
        return byte, position + 1
    value = 0
    for index in range(longest):
        if position + index >= end:
            raise Truncated
        byte = buffer[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError("overlong integer")


def field_header(number: int, length: int) -> bytes:
    header = bytearray()
    for value in (number << 3 | LENGTH_DELIMITED, length):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def size_of(pieces: list[Piece]) -> int:
    return sum(piece.length if isinstance(piece, Blob) else len(piece) for piece in pieces)


def swap_tensors(
    buffer: Buffer,
    may_hold: Callable[[int, int], bool],
    swap: Callable[[int, int], list[Piece] | None],
    *,
    skip_short: bool = False,
) -> list[Piece]:
    """The model in `buffer` with tensors replaced by `swap`, and the lengths around them put right.

    Both functions take a range of the buffer. Only messages that `may_hold` accepts are entered.
    `skip_short` is a promise that it accepts no node or tensor of up to `SHORT` bytes.
    """

    def visit(message: Descriptor, start: int, end: int, depth: int) -> list[Piece] | None:
        if message is TensorProto.DESCRIPTOR:
            return swap(start, end)
        if depth > MAX_NESTING:
            raise TooDeep
        routes, seen = _routes_to_tensors(message), set()
        pieces: list[Piece] = []
        for number, kind, tag, payload, stop in fields(
            buffer, start, end, skip_short=skip_short and message in _BODIES
        ):
            if message is AttributeProto.DESCRIPTOR and number in _PLAIN_LISTS:
                # It holds no tensor, and a tree ensemble's list has millions of fields.
                break
            if kind != LENGTH_DELIMITED or number not in routes:
                continue
            child, singular = routes[number]
            if singular:
                # Protobuf merges a repeat into the first, which a stub could not follow.
                if number in seen:
                    return None
                seen.add(number)
            if may_hold(payload, stop) and (inner := visit(child, payload, stop, depth + 1)):
                pieces += [buffer[start:tag], field_header(number, size_of(inner)), *inner]
                start = stop
        return [*pieces, buffer[start:end]] if pieces else None

    return visit(ModelProto.DESCRIPTOR, 0, len(buffer), 0) or [buffer[:]]


def parse_model(serialized: bytes) -> ModelProto:
    """Raises `TooDeep` for subgraphs past the limit, which older protobuf does not tell from damage."""
    try:
        return ModelProto.FromString(serialized)
    except DecodeError:
        with suppress(Truncated):
            swap_tensors(serialized, lambda start, end: True, lambda start, end: None)
        raise


def invalid_name(serialized: bytes) -> str | None:
    """The first string but free text that is not UTF-8, with its field. onnx hands those over as bytes."""
    try:
        _strict_model_class().FromString(serialized)
    except DecodeError:
        return next(_invalid_names(ModelProto.FromString(serialized)), "a name")
    return None


def _invalid_names(message: Any) -> Iterator[str]:
    for field, value in message.ListFields():
        items = [value] if field.has_presence else value
        if field.message_type:
            for item in items:
                yield from _invalid_names(item)
        elif field.type == field.TYPE_STRING and field.name not in _FREE_TEXT:
            place = f"{message.DESCRIPTOR.name}.{field.name}"
            yield from (f"{place} {item[:80]!r}" for item in items if isinstance(item, bytes))


def serialized_nodes(graph: GraphProto) -> list[bytes]:
    return list(_column_class("Graph").FromString(graph.SerializeToString()).node)


def merged_nodes(nodes: list[bytes]) -> Any:
    """One message with the `input`, `output`, `op_type` and `domain` of all. `NODE_END` follows each node's
    inputs and outputs. Its `attribute` has the `g` and `graphs` of all, as bytes."""
    end = NodeProto(input=[NODE_END], output=[NODE_END]).SerializeToString()
    return _column_class("Nodes").FromString(end.join([*nodes, b""]))


@cache
def _column_class(name: str) -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto")
    for label, like, names in (
        ("Graph", GraphProto, ["node"]),
        ("Attributes", AttributeProto, ["g", "graphs"]),
        ("Nodes", NodeProto, ["input", "output", "op_type", "domain"]),
    ):
        message = file.message_type.add(name=label)
        for field in (like.DESCRIPTOR.fields_by_name[each] for each in names):
            kind = kinds.TYPE_BYTES if field.message_type else kinds.TYPE_STRING
            message.field.add(name=field.name, number=field.number, type=kind, label=kinds.LABEL_REPEATED)
    number = NodeProto.DESCRIPTOR.fields_by_name["attribute"].number
    message.field.add(
        name="attribute",
        number=number,
        type_name=".Attributes",
        label=kinds.LABEL_OPTIONAL,
        type=kinds.TYPE_MESSAGE,
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


@cache
def _strict_model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"  # Unlike proto2, it checks strings as it parses.
    for field in (field for message in file.message_type for field in message.field):
        field.label = field.LABEL_OPTIONAL  # Each item of a list is still checked, and none is kept.
        field.ClearField("options")
        if field.type == field.TYPE_STRING and field.name in _FREE_TEXT:
            field.type = field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(ModelProto.DESCRIPTOR.full_name))


@cache
def _routes_to_tensors(message: Descriptor) -> dict[int, tuple[Descriptor, bool]]:
    holders = {"Graph", "Node", "Attribute", "Function", "TrainingInfo", "Tensor", "SparseTensor"}
    return {
        field.number: (field.message_type, field.has_presence)
        for field in message.fields
        if field.message_type and field.message_type.name.removesuffix("Proto") in holders
    }
