"""Values as an `.npz` file."""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxdiff.errors import InputError
from onnxdiff.opsets.types import is_integer_type
from onnxdiff.util import atomic


def plain_arrays(name: str, value: Any, *, keys: bool = True) -> Iterator[tuple[str, Any]]:
    """A value as arrays that NumPy can load by itself, and without pickles."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from plain_arrays(f"{name}[{index}]", item, keys=keys)
    elif isinstance(value, dict):
        if keys:
            yield f"{name}.keys", np.array(list(value))
        yield from plain_arrays(f"{name}.values", np.array(list(value.values())))
    elif value is not None:
        if value.dtype.kind == "O":
            value = value.astype(str)
        elif value.dtype.isbuiltin == 2:
            # A type of ml_dtypes. The wider one holds each of its values exactly.
            value = value.astype(np.int8 if is_integer_type(value.dtype) else np.float32)
        yield name, value


def save_values(outputs: Mapping[str, Any], path: Path) -> None:
    """Not `numpy.savez`, which takes outputs named `file` or `allow_pickle` for its own arguments."""
    arrays = [pair for name, value in outputs.items() for pair in plain_arrays(name, value)]
    if repeated := [name for name, count in Counter(name for name, _ in arrays).items() if count > 1]:
        raise InputError(f"{path}: two outputs would both be saved as {repeated[0]!r}")
    with atomic.replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
