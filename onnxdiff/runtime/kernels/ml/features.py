"""The operators of ai.onnx.ml that prepare features and look up labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from onnxdiff.opsets.domains import ML_DOMAIN
from onnxdiff.runtime.kernels.common.checks import check_below, check_choice
from onnxdiff.runtime.kernels.common.estimates import OBJECT_BYTES, elements, nbytes
from onnxdiff.runtime.kernels.common.numeric import is_integer, zero_of
from onnxdiff.runtime.kernels.tensor.cast import convert
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel
from onnxdiff.runtime.values import Map

ml_kernel = partial(kernel, domain=ML_DOMAIN, host_only=True)

_Sides = Callable[[], tuple[Array, Array]]

_LIST_TYPES = {"strings": object, "int64s": np.int64, "ints": np.int64, "floats": np.float32, "tensor": None}
_MAP_CASTS = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}


def typed_list(attributes: Mapping[str, Any], prefix: str) -> Array:
    """The one list among such as `keys_strings` and `keys_int64s` that is given."""
    given = [kind for kind in _LIST_TYPES if f"{prefix}_{kind}" in attributes]
    given = [kind for kind in given if len(attributes[f"{prefix}_{kind}"])] or given[:1]
    if len(given) != 1:
        raise ValueError(f"exactly one {prefix}_* attribute is needed")
    return np.asarray(attributes[f"{prefix}_{given[0]}"], _LIST_TYPES[given[0]])


def as_rows(x: Array) -> Array:
    """A batch of feature vectors. A single vector is a batch of one."""
    if x.ndim > 2:
        raise ValueError("the input must have at most two axes")
    return np.atleast_2d(x)


def _per_feature(name: str, values: list[float], x: Array, dtype: Any) -> Array:
    features = x.shape[-1] if x.ndim else 1
    if len(values) not in (1, features):
        raise ValueError(f"{name} must have one value, or one for each of the {features} features")
    return np.array(values[0] if len(values) == 1 else values, dtype)


@ml_kernel("ArrayFeatureExtractor")
def array_feature_extractor(xp: Namespace, x: Array, indices: Array) -> Array:
    check_below("Y", indices, x.shape[-1])
    return np.atleast_2d(x)[..., indices.ravel()]


@ml_kernel("Binarizer")
def binarizer(xp: Namespace, x: Array, *, threshold: float) -> Array:
    return (x > threshold).astype(x.dtype)


@ml_kernel("Scaler")
def scaler(xp: Namespace, x: Array, *, offset: Any = (0,), scale: Any = (1,)) -> Array:
    x = x.astype(np.float32) if is_integer(x) else x
    shifted = x - _per_feature("offset", offset, x, np.float32)
    return (shifted * _per_feature("scale", scale, x, np.float32)).astype(np.float32)


@ml_kernel("Imputer")
def imputer(xp: Namespace, x: Array, **attributes: Any) -> Array:
    kind = "int64" if is_integer(x) else "float"
    missing, name = attributes[f"replaced_value_{kind}"], f"imputed_value_{kind}s"
    imputed = _per_feature(name, attributes.get(name, []), x, x.dtype)
    return np.where(np.isnan(x) if np.isnan(missing) else x == missing, imputed, x)


@ml_kernel("Normalizer")
def normalizer(xp: Namespace, x: Array, *, norm: str) -> Array:
    check_choice("norm", norm, ("MAX", "L1", "L2"))
    rows = as_rows(x).astype(np.float64)
    if norm == "MAX":
        divisor = rows.max(axis=1, keepdims=True, initial=-np.inf)
    else:
        divisor = np.linalg.norm(rows, int(norm[1]), axis=1, keepdims=True)
    return (rows / np.where(divisor == 0, 1, divisor)).astype(np.float32).reshape(x.shape)


def _vectorized_size(x: Array, *_: Array, inputdimensions: list[int]) -> float:
    return nbytes([*x.shape[:-1][:1], sum(inputdimensions)])


@ml_kernel("FeatureVectorizer", size=_vectorized_size)
def feature_vectorizer(xp: Namespace, *inputs: Array, inputdimensions: Any = ()) -> Array:
    """An input is cut, or padded with zeros, to its stated size."""
    blocks = [as_rows(x).astype(np.float32) for x in inputs]
    if len(sizes := inputdimensions or [block.shape[1] for block in blocks]) != len(blocks):
        raise ValueError("inputdimensions must have a size for each input")
    pairs = zip(blocks, sizes, strict=True)
    return np.hstack([np.pad(x[:, :size], ((0, 0), (0, max(size - x.shape[1], 0)))) for x, size in pairs])


class _Lookup:
    """Finds the position of each element among some keys, or -1. Of repeated keys, the last counts."""

    def __init__(self, keys: Array, *, first_counts: bool = False, by_bits: bool = False) -> None:
        self._kind = keys.dtype.kind
        self._by_bits = by_bits
        pairs = list(zip(self._hashable(keys), range(keys.size), strict=True))
        self._positions = dict(reversed(pairs) if first_counts else pairs)

    def __call__(self, x: Array) -> Array:
        if (x.dtype.kind == "O") != (self._kind == "O"):
            raise ValueError("the keys and the input must be both strings or both numbers")
        found = (self._positions.get(item, -1) for item in self._hashable(x))
        return np.fromiter(found, np.int64, x.size).reshape(x.shape)

    def _hashable(self, x: Array) -> Iterable[Any]:
        flat = x.ravel()
        items = flat.tolist()
        if x.dtype.kind == "f":
            for position in np.flatnonzero(np.isnan(flat)):
                items[position] = flat[position].tobytes() if self._by_bits else b"NaN"
        return items


def _translated(x: Array, call: Call, sides: _Sides, attributes: Any, **matching: bool) -> Array:
    def tables() -> tuple[_Lookup, Array]:
        known, results = sides()
        if known.shape != results.shape:
            raise ValueError("there must be as many keys as values")
        name = {"O": "default_string", "f": "default_float"}.get(results.dtype.kind, "default_int64")
        default = np.asarray(attributes.get("default_tensor", attributes[name]), results.dtype)
        return _Lookup(known, **matching), np.append(results, default)

    lookup, results = call.once(tables)
    return results[lookup(x), ...]


@ml_kernel("CategoryMapper")
def category_mapper(xp: Namespace, x: Array, *, call: Call, **attributes: Any) -> Array:
    def sides() -> tuple[Array, Array]:
        return np.array(attributes["cats_strings"], object), np.array(attributes["cats_int64s"], np.int64)

    return _between_strings_and_integers(x, call, sides, attributes)


@ml_kernel("LabelEncoder", until=2)
def label_encoder_by_position(xp: Namespace, x: Array, *, call: Call, **attributes: Any) -> Array:
    def sides() -> tuple[Array, Array]:
        classes = np.array(attributes.get("classes_strings", []), object)
        return classes, np.arange(len(classes), dtype=np.int64)

    return _between_strings_and_integers(x, call, sides, attributes)


@ml_kernel("LabelEncoder", since=2)
def label_encoder(xp: Namespace, x: Array, *, call: Call, **attributes: Any) -> Array:
    """Version 2 compares NaN keys by their bits. Of repeated keys it takes the first, as onnxruntime."""
    is_old = call.version < 4

    def sides() -> tuple[Array, Array]:
        return typed_list(attributes, "keys"), typed_list(attributes, "values")

    return _translated(x, call, sides, attributes, first_counts=is_old, by_bits=is_old)


def _between_strings_and_integers(x: Array, call: Call, sides: _Sides, attributes: Any) -> Array:
    return _translated(x, call, sides if x.dtype.kind == "O" else lambda: sides()[::-1], attributes)


def _one_hot_size(x: Array, *, cats_int64s: Any = (), cats_strings: Any = (), **_: Any) -> float:
    return nbytes([*x.shape, len(cats_int64s or cats_strings)])


@ml_kernel("OneHotEncoder", size=_one_hot_size)
def one_hot_encoder(xp: Namespace, x: Array, *, zeros: int, call: Call, **attributes: Any) -> Array:
    lookup, count = call.once(lambda: (_Lookup(cats := typed_list(attributes, "cats")), len(cats)))
    positions = lookup(x.astype(np.int64) if x.dtype.kind == "f" else x)
    if not zeros and (positions < 0).any():
        raise ValueError(f"{x[positions < 0].tolist()[0]!r} is not among the categories")
    return (positions[..., None] == np.arange(count)).astype(np.float32)


@ml_kernel("DictVectorizer")
def dict_vectorizer(
    xp: Namespace, x: Map, *, string_vocabulary: Any = (), int64_vocabulary: Any = ()
) -> Array:
    """Keys outside the vocabulary are passed over, as scikit-learn and onnxruntime do."""
    dtype = x.value_type
    return np.array([[x.get(key, zero_of(dtype)) for key in string_vocabulary or int64_vocabulary]], dtype)


@ml_kernel("CastMap")
def cast_map(xp: Namespace, x: Map, *, cast_to: str, map_form: str, max_map: int) -> Array:
    check_choice("cast_to", cast_to, _MAP_CASTS)
    check_choice("map_form", map_form, ("DENSE", "SPARSE"))
    keys, dtype = np.array(sorted(x), np.int64), np.dtype(_MAP_CASTS[cast_to])
    values = np.array([x[key] for key in keys.tolist()], x.value_type)
    if cast_to == "TO_STRING" and values.dtype != object:
        values = np.array([f"{value:f}" for value in values.tolist()], object)
    values = convert(np, values, dtype)
    if map_form == "DENSE":
        return values[None]
    check_below("the map", keys, max_map)
    dense = np.full((1, max_map), "0.f" if cast_to == "TO_STRING" else 0, dtype)
    dense[0, keys] = values
    return dense


@ml_kernel("ZipMap", size=lambda x, **_: elements(x) * OBJECT_BYTES)
def zip_map(xp: Namespace, x: Array, **attributes: Any) -> list[Map]:
    labels, rows = typed_list(attributes, "classlabels").tolist(), as_rows(x)
    if rows.shape[1] != len(labels):
        raise ValueError(f"there are {len(labels)} labels for {rows.shape[1]} columns")
    return [Map(zip(labels, row, strict=True), x.dtype) for row in rows.tolist()]
