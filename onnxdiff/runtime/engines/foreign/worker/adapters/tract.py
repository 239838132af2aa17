"""tract."""

from __future__ import annotations

import ctypes
import math
import os
from typing import Any

import numpy as np

from . import BaseSession, LoadError, require_numpy_tensors

os.environ["RUST_BACKTRACE"] = "0"

import tract

# The high half of a datum type's byte. The low half is the size of an element.
_KINDS = {0x00: "b", 0x10: "u", 0x20: "i", 0x30: "f"}


def start(module: str) -> str:
    return tract.version()


class Session(BaseSession):
    def load(self, **settings: Any) -> None:
        model = _read(self.path)
        self._order = [model.input_name(index) for index in range(model.input_count())]
        self._as_declared = None
        self._rejection: Exception | None = None
        self._fixed: tuple[list[str], Any] | None = None
        try:
            self._as_declared = _runnable(model)
        except tract.TractError as error:
            self._rejection = LoadError(error)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        require_numpy_tensors(feeds)
        if ignored := feeds.keys() - self._order:
            raise ValueError(f"it takes {min(ignored)!r} for a constant, and not for an input")
        values = [feeds[name] for name in self._order]
        if self._as_declared is not None:
            try:
                return list(map(_array, self._as_declared.run(values)))
            except tract.TractError as error:
                self._rejection = error
        # What its users do next: tell it the shapes of the inputs, and have it forget those of the outputs.
        facts = [",".join([*map(str, value.shape), _type(value.dtype)]) for value in values]
        if self._fixed is None or self._fixed[0] != facts:
            self._fixed = facts, self._with_facts(facts)
        self.note = "it needs the shapes of the inputs, through set_input_fact"
        return list(map(_array, self._fixed[1].run(values)))

    def _with_facts(self, facts: list[str]) -> Any:
        try:
            model = _read(self.path)
            for index, fact in enumerate(facts):
                model.set_input_fact(index, fact)
            for index in range(model.output_count()):
                model.set_output_fact(index, None)
            return _runnable(model)
        except tract.TractError as error:
            # That the given sizes contradict the names in value_info is not what stops the model.
            if self._rejection and "unify Sym(" in str(error):
                raise self._rejection from None
            raise LoadError(error) from None


def _read(path: str) -> Any:
    reader = tract.onnx()
    return reader.load(path) if hasattr(reader, "load") else reader.model_for_path(path)  # Before 0.23.


def _runnable(model: Any) -> Any:
    return (model.into_model() if hasattr(model, "into_model") else model.into_optimized()).into_runnable()


def _array(value: Any) -> Any:
    if not hasattr(tract.bindings.lib, "tract_value_as_bytes"):
        return value.to_numpy()
    # Before 0.23, `to_numpy` takes the bytes of every type for float32.
    code, rank, data = ctypes.c_int(), ctypes.c_size_t(), ctypes.c_void_p()
    sizes = ctypes.POINTER(ctypes.c_size_t)()
    results = map(ctypes.byref, (code, rank, sizes, data))
    tract.bindings.check(tract.bindings.lib.tract_value_as_bytes(value.ptr, *results))
    if code.value & 0xF0 not in _KINDS:
        raise ValueError(f"an output has the datum type {code.value:#x}, which NumPy lacks")
    dtype, shape = np.dtype(f"{_KINDS[code.value & 0xF0]}{code.value & 0x0F}"), sizes[: rank.value]
    content = ctypes.string_at(data, math.prod(shape) * dtype.itemsize)
    return np.frombuffer(bytearray(content), dtype).reshape(shape)


def _type(dtype: Any) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
