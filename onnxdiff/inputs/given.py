"""The inputs that a user supplies."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import MAGIC_PREFIX, read_array
from onnx import TypeProto, helper

from onnxdiff.errors import InputError
from onnxdiff.opsets.types import shape_of
from onnxdiff.options import RunOptions
from onnxdiff.runtime.feeds import has_shape
from onnxdiff.util.environments import files_in
from onnxdiff.util.wording import listed, natural_order, one_line

# A RuntimeError is an encrypted member or an unknown compression. An array's header is parsed as Python.
_DAMAGE = (ValueError, TypeError, EOFError, zlib.error, MemoryError, RuntimeError, SyntaxError, TokenError)
_EXPECTED = "expected a path or a mapping from input names to arrays"


class Given(NamedTuple):
    label: str
    """Its file, or its position."""
    values: dict[str, Any]


def given_samples(
    options: RunOptions, declared: Mapping[str, TypeProto], required: Collection[str]
) -> Iterator[Given]:
    """Each is read when its turn comes. `required` leaves out the inputs that have a default."""
    number = 0
    try:
        entries = iter(options.samples)
    except TypeError:
        raise InputError(f"inputs: {_EXPECTED}, or an iterable of those") from None
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, Mapping):
            label = "inputs" if entry is options.inputs else f"sample {number}"
            yield Given(label, _conformed(label, dict(entry), options, declared))
        elif isinstance(entry, str | PathLike):
            for path in files_of(options.folder / entry):
                label = str(_shown(path, options.folder.absolute()))
                yield Given(label, _conformed(label, _read(path, required or declared), options, declared))
        else:
            raise InputError(f"inputs: sample {number} is a {type(entry).__name__}: {_EXPECTED}")
    if options.inputs is not None and not number:
        raise InputError("inputs: there is no sample")


def _shown(path: Path, folder: Path) -> Path:
    """The same in a report from any worker."""
    return path.relative_to(folder) if path.is_relative_to(folder) else path


def files_of(path: Path) -> list[Path]:
    """Of a folder, the samples at any depth that are not hidden, in the order of their names."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir may raise)
        return [path]
    if not (found := files_in(path, (".npz", ".npy"))):
        raise InputError(f"{path}: the folder has no .npz or .npy file")
    return sorted(found, key=lambda file: natural_order(str(file)))


def _conformed(
    source: str | Path, values: dict[str, Any], options: RunOptions, declared: Mapping[str, TypeProto]
) -> dict[str, Any]:
    """Each as the type that the model declares."""
    for name in values:
        if name not in declared:
            names = listed(declared) or "none"
            raise InputError(f"{source}: {name!r} is not an input of the model, whose inputs are: {names}")
    given = {name: _conform(value, declared[name], f"{source}: {name!r}") for name, value in values.items()}
    for name, value in given.items():
        for dim, size in zip(shape_of(declared[name]) or (), getattr(value, "shape", ()), strict=False):
            if isinstance(dim, str) and options.dims.get(dim, size) != size:
                raise InputError(
                    f"--dim {dim}={options.dims[dim]} contradicts {source}, where {name!r} has {size}"
                )
    return given


def _read(path: Path, names: Collection[str]) -> dict[str, Any]:
    """An `.npz` has arrays by name, and an `.npy` the model's only input."""
    try:
        with path.open("rb") as stream:
            if not stream.peek(len(MAGIC_PREFIX)).startswith(MAGIC_PREFIX):
                with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                    return {name: archive[name] for name in archive.files}
            if len(names) != 1:
                raise InputError(
                    f"{path}: it has one array, but the model's inputs are: {listed(names) or 'none'}. "
                    "Name them with numpy.savez(path, name=array)"
                )
            return dict.fromkeys(names, read_array(stream, allow_pickle=False))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{path}: not a whole .npz or .npy file: write it with numpy.savez(path, name=array)"
        ) from error
    except _DAMAGE as error:
        is_pickled = "allow_pickle=False" in str(error)
        cause = (
            "it holds pickled objects, which are never loaded: save text as str arrays"
            if is_pickled
            else f"it cannot be read: {one_line(error)}"
        )
        raise InputError(f"{path}: {cause}") from error


def _conform(value: Any, declared: TypeProto, label: str) -> Any:
    if declared.HasField("optional_type") and value is not None:
        return _conform(value, declared.optional_type.elem_type, label)
    if declared.HasField("sequence_type"):
        if getattr(value, "shape", None) == ():
            raise InputError(f"{label} is a scalar, but the model takes a sequence")
        return [_conform(item, declared.sequence_type.elem_type, label) for item in value]
    if not declared.tensor_type.elem_type:
        return value
    array, dtype = np.asarray(value), helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    shape = shape_of(declared)
    if shape is not None and not has_shape(array, shape):
        raise InputError(f"{label} has shape {list(array.shape)}, but the model takes {list(shape)}")
    return array if array.dtype == dtype else _as_type(array, dtype, label)


def _as_type(array: Any, dtype: np.dtype[Any], label: str) -> Any:
    if dtype.kind == "O" and array.dtype.kind in "US":
        try:
            return (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).astype(object)
        except UnicodeDecodeError as error:
            text = error.object[:40]
            raise InputError(
                f"{label} holds {text!r}, which is not UTF-8, as ONNX requires of strings"
            ) from error
    if array.dtype.kind == "V" and array.dtype.itemsize == dtype.itemsize and dtype.isbuiltin != 1:
        return array.view(dtype)  # NumPy saves bfloat16 and its kin as plain bytes.
    if array.dtype.kind in "biuf" and dtype.kind != "O":
        # NumPy defaults to float64 and int64. Rounding a float is expected; changing an integer is not.
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        if "float" in dtype.name or np.array_equal(cast.astype(array.dtype), array):
            return cast
    raise InputError(f"{label} holds {array.dtype} values that do not fit the model's {dtype}")
