"""Finding the files that hold a model's external data."""

from __future__ import annotations

import hashlib
import posixpath
from io import FileIO
from pathlib import Path, PureWindowsPath

from onnx import ModelProto, TensorProto

from onnxdiff.errors import InputError
from onnxdiff.model.storage import Blob, SourceFile
from onnxdiff.model.traversal import tensors
from onnxdiff.model.weights import INLINE_BYTES, Weights, byte_size, is_stub, place, placement_of

# Exporters can write a file per tensor, more than a process may have open.
_HELD_FILES = 16


def external_tensors(proto: ModelProto) -> list[TensorProto]:
    return [t for t in tensors(proto) if t.data_location == TensorProto.EXTERNAL and not is_stub(t)]


def location_of(tensor: TensorProto) -> str:
    return _entry(tensor, "location")


def checksum_of(tensor: TensorProto) -> str:
    """The SHA-1 digest that the tensor claims for the whole of its data file, if any."""
    return _entry(tensor, "checksum").strip().lower()


def _entry(tensor: TensorProto, key: str) -> str:
    return str({entry.key: entry.value for entry in tensor.external_data}.get(key, ""))


def sha1_of(stream: FileIO) -> str:
    stream.seek(0)
    return hashlib.file_digest(stream, lambda: hashlib.sha1(usedforsecurity=False)).hexdigest()


def leaves_folder(location: str) -> bool:
    """Whether the text of a location, read as any system would, leads out of the model's folder."""
    normal = posixpath.normpath(location.replace("\\", "/"))
    return bool(PureWindowsPath(location).anchor) or normal.split("/")[0] == ".."


def attach_external_data(proto: ModelProto, weights: Weights, path: Path | None) -> None:
    """Turn each external tensor into a stub, or, if it is small, into an inline tensor."""
    files: dict[str, SourceFile] = {}
    digests: dict[str, str] = {}
    for tensor in external_tensors(proto):
        location, size = location_of(tensor), byte_size(tensor)
        if path is None:
            weights.stub(tensor, Blob(None, 0, size, placement_of(tensor)))
            continue
        if location not in files:
            files[location] = _open_data_file(path, location, tensor.name)
            weights.files.append(files[location])
            if len(files) > _HELD_FILES:
                files[location].release()
        blob = Blob(files[location], _offset(path, tensor, files[location]), size, placement_of(tensor))
        if claimed := checksum_of(tensor):
            if location not in digests:
                with files[location].opened() as stream:
                    digests[location] = sha1_of(stream)
            if claimed != digests[location]:
                raise InputError(
                    f"{path}: its external data file {location!r} has the SHA-1 digest {digests[location]}, "
                    f"not the checksum {claimed[:64]!r} of tensor {tensor.name!r}: "
                    "it is damaged, or belongs to another model"
                )
        if size > INLINE_BYTES:
            weights.stub(tensor, blob)
        else:
            place(tensor, TensorProto(data_location=TensorProto.DEFAULT, raw_data=blob.read().tobytes()))


def _open_data_file(model_path: Path, location: str, tensor_name: str) -> SourceFile:
    if not location or "\0" in location:
        raise InputError(f"{model_path}: external tensor {tensor_name!r} names no data file")
    path = model_path.parent / location
    # A cache may keep both files as links into one folder of blobs, so the link's folder counts too.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    if leaves_folder(location) or not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise InputError(f"{model_path}: external data location {location!r} leads out of the model's folder")
    if not path.is_file():
        raise InputError(f"{model_path}: its external data file {location!r} is missing")
    return SourceFile(path)


def _offset(model_path: Path, tensor: TensorProto, file: SourceFile) -> int:
    entries, size = {entry.key: str(entry.value) for entry in tensor.external_data}, byte_size(tensor)
    offset, length = entries.get("offset", "0"), entries.get("length", "0")
    if not (offset.isdecimal() and length.isdecimal() and int(length) in (0, size) and size >= 0):
        raise InputError(
            f"{model_path}: external tensor {tensor.name!r} needs {size} bytes, "
            f"but has offset {offset!r} and length {length!r}"
        )
    if int(offset) + size > file.size:
        with file.opened() as stream:
            is_pointer = stream.read(24).startswith(b"version https://git-lfs")
        cause = "a Git LFS pointer: run `git lfs pull`" if is_pointer else "too short (truncated?)"
        raise InputError(
            f"{model_path}: its external data file {file.path.name!r} is {cause}; "
            f"tensor {tensor.name!r} ends at byte {int(offset) + size} of {file.size}"
        )
    return int(offset)
