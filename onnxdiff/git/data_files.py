"""The external data files that a model names, found before any of them is at hand."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from onnxdiff.errors import InputError

if TYPE_CHECKING:
    from onnxdiff.model.storage import FileWindow

# Up to this size, searching a file for the word is quicker than importing onnx to parse it.
_SEARCHED_BYTES = 1 << 25


def data_locations(model: Path) -> list[str]:
    """Relative to the model's folder. A file that is no model has none; loading it says what it is."""
    if not (model.is_file() and (size := model.stat().st_size)):
        return []
    if size <= _SEARCHED_BYTES and b"location" not in model.read_bytes():
        return []
    from onnxdiff.model.storage import FileWindow, SourceFile

    file = SourceFile(model)
    try:
        return _parsed_locations(model, FileWindow(file))
    finally:
        file.release()


def _parsed_locations(model: Path, buffer: FileWindow) -> list[str]:
    from google.protobuf.message import DecodeError
    from onnx import ModelProto, TensorProto

    from onnxdiff.model.io import text, wire
    from onnxdiff.model.io.external_data import external_tensors, leaves_folder, location_of
    from onnxdiff.model.weights import INLINE_BYTES

    placement = (TensorProto.EXTERNAL_DATA_FIELD_NUMBER, TensorProto.DATA_LOCATION_FIELD_NUMBER)

    def only_placement(start: int, end: int) -> list[wire.Piece]:
        fields = wire.fields(buffer, start, end)
        return [b"".join(buffer[tag:stop] for number, _, tag, _, stop in fields if number in placement)]

    try:
        if text.format_of(model):
            proto = text.parse(model)
        else:
            pieces = wire.swap_tensors(buffer, lambda start, end: end - start > INLINE_BYTES, only_placement)
            proto = ModelProto.FromString(b"".join(piece for piece in pieces if isinstance(piece, bytes)))
    except (DecodeError, InputError):
        return []
    locations = {location_of(tensor) for tensor in external_tensors(proto)}
    return sorted(each for each in locations if each and "\0" not in each and not leaves_folder(each))
