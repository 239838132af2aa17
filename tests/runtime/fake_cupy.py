"""A stand-in for CuPy that computes with NumPy, and is as strict as CuPy or stricter.

Its arrays cannot be handed to NumPy, NumPy arrays cannot be mixed with them, and it has neither
strings nor narrow types. An index array that is out of range wraps. It shows that a kernel keeps to
its namespace, not what a GPU computes.
"""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np

# What NumPy has and CuPy 14.3 lacks, or has only in part.
_LACKING = {
    *("accumulate", "block", "char", "einsum_path", "errstate", "fromiter", "frompyfunc", "geomspace"),
    *("insert", "matvec", "multiply.at", "ndenumerate", "nditer", "spacing", "strings", "unstack"),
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
        self._data[self._subscript(index)] = _unwrapped(value)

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
        found = getattr(self._original, name)
        is_plain = isinstance(found, type | float | int) or found is None
        return found if is_plain else _Mirror(found, path)


class _Device(contextlib.nullcontext):
    mem_info = (1 << 30, 1 << 30)


class FakeCupy(_Mirror):
    ndarray = DeviceArray

    def __init__(self, count):
        super().__init__(np)
        self.uploads = []
        self.devices = []
        self.cuda = SimpleNamespace(
            Device=lambda index: self.devices.append(index) or _Device(),
            runtime=SimpleNamespace(getDeviceCount=lambda: count),
        )

    def asarray(self, value, dtype=None):
        if isinstance(value, DeviceArray):
            return DeviceArray(np.asarray(value._data, dtype))
        self.uploads.append(np.shape(value))
        return DeviceArray(np.array(value, dtype))

    array = asarray

    def asnumpy(self, value):
        return np.array(_unwrapped(value, strict=False))


def install(monkeypatch, count=1):
    """Make `import cupy` give a fake with that many GPUs."""
    fake = FakeCupy(count)
    monkeypatch.setitem(sys.modules, "cupy", fake)
    return fake
