"""Saying what a file is, when it is not a model."""

from __future__ import annotations

import re

from onnxdiff.model.io.wire import MAX_NESTING, TooDeep, Truncated

TOO_DEEP = f"its subgraphs or types are nested past the limit of {MAX_NESTING} protobuf messages"

_SIGNATURES = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": "a Git LFS pointer, not the model: run `git lfs pull`",
    rb"....ORTM": "an onnxruntime .ort file, which cannot be turned back: use the .onnx file it came from",
    rb"....TFL3": "a TensorFlow Lite model, not ONNX",
    rb'.....\0\0\0\{\s*"': "a safetensors file, which holds weights but no ONNX graph",
    rb"PK\x03\x04.*data\.pkl": "a PyTorch checkpoint, not ONNX: export it with torch.onnx.export",
    rb"PK\x03\x04": "a zip archive, not an ONNX model",
    rb"\x80[\x02-\x05]": "a pickle, such as a PyTorch checkpoint, not ONNX",
    rb"GGUF": "a GGUF file, not ONNX",
    rb"\x89HDF": "an HDF5 file, such as a Keras model, not ONNX",
    rb"\x93NUMPY": "a NumPy array, not an ONNX model",
    rb"\x1f\x8b": "gzip-compressed: unpack it first",
    rb"(?i)\s*<(!doctype|html)": "a web page, not a model: the download may have failed",
}


def foreign_kind(head: bytes) -> str | None:
    """What the first bytes of a file show it to be, if that is something other than ONNX."""
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def why_unreadable(head: bytes, error: Exception) -> str:
    if isinstance(error, TooDeep) or "depth" in str(error).lower():
        return TOO_DEEP
    if not head.startswith(b"\x08"):
        return "not an ONNX model (a text model needs its extension: .onnxtxt, .txtpb or .json)"
    if isinstance(error, Truncated):
        return "the file is truncated: it ends in the middle of the model"
    return "the file is corrupt: it is not a valid ONNX protobuf"
