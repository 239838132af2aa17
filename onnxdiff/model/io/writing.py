"""Writing a model: streamed from where its weights lie, and renamed into place when whole."""

from __future__ import annotations

import filecmp
import hashlib
import itertools
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from io import FileIO
from operator import and_
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from onnxdiff.errors import InputError
from onnxdiff.model.document import Model
from onnxdiff.model.io import text, wire
from onnxdiff.model.io.external_data import checksum_of, location_of, sha1_of
from onnxdiff.model.io.reading import load
from onnxdiff.model.storage import Blob, SourceFile
from onnxdiff.model.traversal import tensors
from onnxdiff.model.weights import STUB_PREFIX, Weights, place
from onnxdiff.util import atomic, progress

PROTOBUF_LIMIT = 2**31 - 1
_ALIGNMENT = 4096
_COPY_BYTES = 1 << 24

# Given a stub's blob, the placement that it gets as external data, or None to write it inline.
Placer = Callable[[Blob], TensorProto | None]


def to_proto(model: Model) -> ModelProto:
    """The model with its weights inside. External data that was never loaded stays a reference."""
    proto = deepcopy(model.proto)
    for tensor in tensors(proto):
        if blob := model.weights.blob(tensor):
            place(tensor, blob.placement if blob.source is None else _inline_placement(blob))
            if blob.source is not None:
                tensor.MergeFromString(_data_header(blob) + blob.read().tobytes())
    return proto


def save(model: Model, path: str | os.PathLike[str], *, in_place: bool = False) -> list[Path]:
    """Write the model, and return the files written. Only `in_place` may replace the model's own file.

    External tensors stay external, in a data file of the new model's own, and inline ones join them
    when the model would pass 2 GB.
    """
    path = Path(path)
    check_destination(model, path, in_place=in_place)
    is_own = in_place and model.path is not None and model.weights.files[0].is_named(path)
    moved: list[Blob] = []
    with atomic.staged(path) as temporary, atomic.staged(path) as data:
        if text.format_of(path):
            pieces: list[wire.Piece] = [text.serialize(to_proto(model), path)]
        else:
            skeleton = model.proto.SerializeToString()
            moved, placements = _layout(model, skeleton, path, in_place)
            if moved:
                data_path, external = _write_data_file(data, path, moved, is_own)
                placements |= external
            pieces = _filled(model, skeleton, lambda blob: placements.get(id(blob)))
        files = model.weights.files
        with atomic.created(temporary, path, _mode(files if text.format_of(path) else files[:1])) as stream:
            _write(stream, pieces, path)
        written = temporary.stat()
        model.weights.require_unchanged()
        if is_own:
            files[0].release()
            if stale := [file.path for file in files if not file.is_current()]:
                raise InputError(f"{stale[0]}: the file changed during the conversion; nothing was written")
        try:
            if moved and not os.path.lexists(data_path):
                data.rename(data_path)
            atomic.publish(temporary, path)
        finally:
            # An interrupt may come just after either rename, so the files are asked which took place.
            if moved and temporary.exists() and not data.exists():
                data_path.unlink()
    if is_own:
        model.path = path
        _move_weights(model.weights, SourceFile(path, written), pieces)
    return [path, data_path] if moved else [path]


def _mode(sources: Iterable[object]) -> int:
    """For a new file. As with `cp`, a copy of what is private is private."""
    return reduce(and_, (file.mode for file in sources if isinstance(file, SourceFile)), 0o666) | 0o600


def has_content(path: Path, model: Model) -> bool:
    """Whether the file is that model, wherever each keeps its weights."""
    try:
        with load(path) as stored:
            return _digest(stored) == _digest(model)
    except InputError:
        return False


def _digest(model: Model) -> bytes:
    digest = hashlib.sha256()
    for piece in _filled(model, model.proto.SerializeToString(), lambda blob: None):
        if isinstance(piece, bytes):
            digest.update(piece)
        else:
            for start in range(0, piece.length, _COPY_BYTES):
                digest.update(piece.read(start, start + _COPY_BYTES).data)
    return digest.digest()


def _move_weights(weights: Weights, file: SourceFile, pieces: list[wire.Piece]) -> None:
    """The weights that lay in the model's replaced file now lie in the new one, which holds the pieces."""
    starts = itertools.accumulate((wire.size_of([piece]) for piece in pieces), initial=0)
    offsets = {id(piece): start for piece, start in zip(pieces, starts, strict=False)}
    for location, blob in weights.blobs.items():
        if blob.source is weights.files[0] and id(blob) in offsets:
            weights.blobs[location] = replace(blob, source=file, offset=offsets[id(blob)])
    weights.files[0] = file


def _layout(
    model: Model, skeleton: bytes, path: Path, in_place: bool
) -> tuple[list[Blob], dict[int, TensorProto]]:
    """The blobs for a new data file, and the placements of those that stay in theirs."""
    blobs = _blobs_in(model, skeleton)
    too_large = len(skeleton) + sum(b.length for b in blobs if not b.is_external) > PROTOBUF_LIMIT
    kept = {id(b): b.placement for b in blobs if in_place and _stays_reachable(b, path)}
    return [b for b in blobs if id(b) not in kept and (b.is_external or too_large)], kept


def check_destination(model: Model, path: Path, *, in_place: bool = False) -> None:
    """Refuse a destination that cannot be written, or that the model depends on."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, not a file to write")
    if not path.parent.is_dir():
        raise InputError(f"{path}: cannot be written: its folder does not exist")
    for file in model.weights.files:
        if file.is_at(path) and file.path != model.path:
            raise InputError(f"{path}: holds the external data of {model.name}, and is not overwritten")
        if file.is_at(path) and not in_place:
            raise InputError(f"{path}: is the source model; use --in-place to replace it")


def _blobs_in(model: Model, skeleton: bytes) -> list[Blob]:
    locations = re.findall(STUB_PREFIX.encode() + rb"\d+#", skeleton)
    return [model.weights.blobs[location.decode()] for location in dict.fromkeys(locations)]


def _stays_reachable(blob: Blob, path: Path) -> bool:
    """Whether an external tensor's file lies in the folder itself, rather than behind a link out of it."""
    data_path = path.parent / location_of(blob.placement)
    return (
        blob.is_external
        and isinstance(blob.source, SourceFile)
        and blob.source.is_at(data_path)
        and data_path.resolve().is_relative_to(path.parent.resolve())
    )


def _write_data_file(
    temporary: Path, model_path: Path, blobs: list[Blob], is_own: bool
) -> tuple[Path, dict[int, TensorProto]]:
    """Returns the name that it is to get, and the placement of each blob."""
    pieces: list[wire.Piece] = []
    offsets, end = [], 0
    for blob in blobs:
        padding = -end % _ALIGNMENT
        pieces += [bytes(padding), blob]
        offsets.append(end + padding)
        end += padding + blob.length
    mode = _mode(blob.source for blob in blobs)
    with atomic.created(temporary, model_path if is_own else None, mode) as stream:
        _write(stream, pieces, model_path)
    path, checksum = _name_for(temporary, model_path), {}
    # A checksum covers a whole file, so the source's is void here. A model that had one gets a new one.
    if any(checksum_of(blob.placement) for blob in blobs):
        with FileIO(temporary) as written:
            checksum["checksum"] = sha1_of(written)
    return path, {
        id(blob): _external_placement(location=path.name, offset=offset, length=blob.length, **checksum)
        for blob, offset in zip(blobs, offsets, strict=True)
    }


def _name_for(data: Path, model_path: Path) -> Path:
    """A free name, or one with the same content. Any other file may be some model's, so none is replaced."""
    suffixes = (f".{number}.data" if number else ".data" for number in itertools.count())
    return next(
        path
        for path in (model_path.with_name(model_path.name + suffix) for suffix in suffixes)
        if not os.path.lexists(path) or (not path.is_symlink() and filecmp.cmp(data, path, shallow=False))
    )


def _filled(model: Model, skeleton: bytes, placer: Placer) -> list[wire.Piece]:
    marks = [match.start() for match in re.finditer(STUB_PREFIX.encode(), skeleton)] + [len(skeleton)]

    def fill(start: int, end: int) -> list[wire.Piece]:
        tensor = TensorProto.FromString(skeleton[start:end])
        blob = model.weights.blobs[tensor.external_data[0].value]
        external = placer(blob)
        place(tensor, external or _inline_placement(blob))
        rest = tensor.SerializeToString()
        if external:
            return [rest]
        # Fields go in the order of their numbers, as protobuf itself writes them.
        later = (tag for number, _, tag, _, _ in wire.fields(rest, 0, len(rest)) if number > _number(blob))
        split = next(later, len(rest))
        return [rest[:split], _data_header(blob), blob, rest[split:]]

    return wire.swap_tensors(skeleton, lambda start, end: marks[bisect_left(marks, start)] < end, fill)


def _number(blob: Blob) -> int:
    return TensorProto.DESCRIPTOR.fields_by_name[blob.field].number


def _data_header(blob: Blob) -> bytes:
    return wire.field_header(_number(blob), blob.length)


def _inline_placement(blob: Blob) -> TensorProto:
    return TensorProto(data_location=TensorProto.DEFAULT) if blob.is_external else blob.placement


def _external_placement(**entries: object) -> TensorProto:
    placement = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        placement.external_data.add(key=key, value=str(value))
    return placement


def _write(stream: BinaryIO, pieces: list[wire.Piece], path: Path) -> None:
    total = sum(piece.length for piece in pieces if isinstance(piece, Blob))
    with progress.task(f"Writing {path.name}", total) as advance:
        for piece in pieces:
            if isinstance(piece, bytes):
                stream.write(piece)
                continue
            done = 0
            while done < piece.length:
                count = _copy_in_kernel(piece, done, stream) or stream.write(
                    piece.read(done, done + _COPY_BYTES).data
                )
                done += count
                advance(count)


def _copy_in_kernel(blob: Blob, start: int, stream: BinaryIO) -> int:
    """The bytes copied, or 0 where the system or the file system cannot do it."""
    if isinstance(blob.source, SourceFile) and hasattr(os, "copy_file_range"):
        stream.flush()
        with blob.source.opened() as source, suppress(OSError):
            count = min(blob.length - start, _COPY_BYTES)
            return os.copy_file_range(source.fileno(), stream.fileno(), count, blob.offset + start)
    return 0
