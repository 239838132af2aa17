"""A stand-in for CuPy that computes with NumPy, and is as strict as CuPy or stricter.

Its arrays cannot be handed to NumPy, NumPy arrays cannot be mixed with them, and it has neither
strings nor narrow types. An index array that is out of range wraps, and a write that would race raises.
Where CuPy 14 is known to give another type or value than NumPy, so does it. It shows that a kernel keeps
to its namespace, not what a GPU computes.
"""

import contextlib
import functools
import os
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from onnxdiff import backend

ON_GPU = bool(os.environ.get("ONNXDIFF_TEST_GPU"))
"""Set by `.ci/gpu`. The kernels' tests then use the GPU, and without one they fail."""

needs_gpu = pytest.mark.skipif(not (ON_GPU or backend.supports_device("CUDA")), reason="needs CuPy and a GPU")

# What NumPy has and CuPy 14.3 lacks, or has only in part.
_LACKING = {
    *("accumulate", "block", "char", "einsum_path", "errstate", "fromiter", "frompyfunc", "geomspace"),
    *("insert", "matvec", "ndenumerate", "nditer", "spacing", "strings", "unstack"),
    *("vecdot", "vecmat"),
}
_LACKING_KEYWORDS = {"initial", "mode", "stable", "where"}


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data):
        self._data = data = np.asarray(data)
        if data.dtype.kind in "OSU" or (data.itemsize == 1 and data.dtype.kind not in "biu"):
            raise TypeError(f"the device has no type {data.dtype}")

    def __array__(self, *args, **kwargs):
        raise TypeError("NumPy was called on a device array")

    def __array_function__(self, function, *rest):
        raise TypeError(f"numpy.{function.__name__} was called on a device array")

    def __getattr__(self, name):
        if name.startswith("_") or name in ("flat", "data"):
            raise AttributeError(name)
        found = getattr(self._data, name)
        if name in ("item", "tolist", "tobytes"):
            return found
        if name == "take":
            return lambda indices, axis=None: _wrapped(found(_unwrapped(indices), axis, mode="wrap"))
        return _on_device(found) if callable(found) else _wrapped(found)

    # CuPy moves a NumPy subscript to the device by itself.
    def __getitem__(self, index):
        return _wrapped(self._data[self._subscript(index)])

    def __setitem__(self, index, value):
        subscript = self._subscript(index)
        if any(isinstance(part, np.ndarray) for part in subscript):
            places = np.arange(self.size).reshape(self.shape)[subscript]
            if np.size(_unwrapped(value)) > 1 and np.unique(places).size < places.size:
                raise AssertionError("assignment through duplicate indices is undefined on the device")
        self._data[subscript] = _unwrapped(value)

    def _subscript(self, index):
        parts = list(_unwrapped(index if isinstance(index, tuple) else (index,), strict=False))
        widths = [
            0 if part is None or part is ... else part.ndim if getattr(part, "dtype", None) == np.bool else 1
            for part in parts
        ]
        axis = 0
        for position, (part, width) in enumerate(zip(parts, widths, strict=True)):
            if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and self.shape[axis]:
                parts[position] = np.asarray(part.astype(np.int64) % self.shape[axis])
            axis += self.ndim - sum(widths) if part is ... else width
        return tuple(parts)

    def __iter__(self):
        return map(_wrapped, self._data)


def _unwrapped(value, strict=True):
    if isinstance(value, DeviceArray):
        return value._data
    if isinstance(value, np.ndarray) and strict:
        raise TypeError("a NumPy array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(_unwrapped(item, strict) for item in value)
    return value


def _wrapped(value):
    if isinstance(value, list | tuple):
        return [_wrapped(item) for item in value] if isinstance(value, list) else tuple(map(_wrapped, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*args, **kwargs):
        if function is not np.copyto and (lacking := _LACKING_KEYWORDS.intersection(kwargs)):
            raise TypeError(f"the device does not take {lacking}")
        if isinstance(function, np.ufunc) and any(isinstance(operand, list | tuple) for operand in args):
            raise TypeError("an elementwise function takes only arrays and scalars")
        return _wrapped(function(*_unwrapped(args), **{name: _unwrapped(v) for name, v in kwargs.items()}))

    return call


_BINARY = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_OTHER = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "len", "bool", "int", "float")
for _name in (*(side + name for side in ("", "r", "i") for name in _BINARY), *_OTHER):
    setattr(DeviceArray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))


def _where(condition, a, b):
    chosen = np.where(condition, a, b)
    return chosen.astype(np.float32) if chosen.dtype == ml_dtypes.bfloat16 else chosen


def _fmod(a, b):
    dtype = np.result_type(a, b)
    return np.fmod(a, b, dtype=np.float64).astype(dtype) if dtype.kind in "iu" else np.fmod(a, b)


def _remainder(a, b):
    return a % b if np.result_type(a, b).kind in "iu" else a - np.floor(a / b) * b


def _at(ufunc, target, index, values):
    """Atomic updates, which come in no fixed order."""
    types = ("int32", "uint32", "int64", "uint64", "float32", "float64", *["float16"] * (ufunc is np.add))
    if ufunc not in (np.add, np.maximum, np.minimum) or target.dtype.name not in types:
        raise TypeError(f"the device has no {ufunc.__name__}.at for {target.dtype}")
    if ufunc is not np.add and target.dtype.kind == "f":
        ufunc, values = np.fmax if ufunc is np.maximum else np.fmin, np.float32(values)
    places = np.arange(target.size).reshape(target.shape)[index]
    backwards = np.unravel_index(places.ravel()[::-1], target.shape)
    ufunc.at(target, backwards, np.broadcast_to(values, places.shape).ravel()[::-1])


_UNLIKE_NUMPY = {"fmod": _fmod, "mod": _remainder, "remainder": _remainder, "where": _where}


class _Mirror:
    """A NumPy module or function that takes and gives device arrays."""

    def __init__(self, original, path=""):
        self._original, self._path = original, path

    def __call__(self, *args, **kwargs):
        return _on_device(self._original)(*args, **kwargs)

    def __getattr__(self, name):
        path = f"{self._path}.{name}".lstrip(".")
        if name.startswith("_") or name in _LACKING or path in _LACKING:
            raise AttributeError(f"the device has no {path}")
        if name == "at":
            return _on_device(functools.partial(_at, self._original))
        found = _UNLIKE_NUMPY.get(path) or getattr(self._original, name)
        is_plain = isinstance(found, type | float | int) or found is None
        return found if is_plain else _Mirror(found, path)


class _Device(contextlib.nullcontext):
    mem_info = (1 << 30, 1 << 30)


class CompileException(Exception):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class FakeCupy(_Mirror):
    ndarray = DeviceArray

    def __init__(self, count):
        super().__init__(np)
        self.uploads = []
        self.downloads = []
        self.devices = []
        self.cuda = SimpleNamespace(
            Device=lambda index: self.devices.append(index) or _Device(),
            compiler=SimpleNamespace(CompileException=CompileException),
            driver=SimpleNamespace(CUDADriverError=CUDARuntimeError),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                getDeviceCount=lambda: count,
                runtimeGetVersion=lambda: 13000,
            ),
        )

    def asarray(self, value, dtype=None):
        if isinstance(value, DeviceArray):
            return DeviceArray(np.asarray(value._data, dtype))
        self.uploads.append(np.shape(value))
        copy = np.array(value, dtype)
        if not copy.ndim and copy == 0:
            copy.fill(0)  # Even for -0.
        return DeviceArray(copy)

    array = asarray

    def asnumpy(self, value):
        self.downloads.append(value.shape)
        return np.array(_unwrapped(value, strict=False))


def install(monkeypatch, count=1):
    """Make `import cupy` give a fake with that many GPUs."""
    fake = FakeCupy(count)
    monkeypatch.setitem(sys.modules, "cupy", fake)
    return fake


@contextlib.contextmanager
def unless_on_gpu():
    with pytest.MonkeyPatch.context() as patch:
        if not ON_GPU:
            install(patch)
        yield
