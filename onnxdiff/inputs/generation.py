"""Random values for one input, within what its consumers allow."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, helper

from onnxdiff.errors import RunError
from onnxdiff.inputs.constraints import Constraint, constraint_on, is_named_mask
from onnxdiff.inputs.dimensions import Dimensions
from onnxdiff.model import Model
from onnxdiff.opsets.types import innermost, type_name

_SEQUENCE_LENGTH = 3
_WORDS = ["1", "2.5", "-3", "40"]  # Numerals, since a Cast may parse them.
_LENGTH_NAME = re.compile(r"(^|_)(seq)?len(gth)?s?($|_)", re.IGNORECASE)


class ValueMaker:
    """Mild values are small and positive, for a model that rejects the others or makes NaN of them."""

    def __init__(
        self,
        models: Sequence[Model],
        seed: int,
        dimensions: Dimensions,
        shapes: dict[str, tuple[int, ...]],
        is_mild: bool,
    ) -> None:
        self._graphs = [model.graph for model in models]
        self._seed = seed
        self._dimensions = dimensions
        self._shapes = shapes
        self._is_mild = is_mild

    def value(self, name: str, known: TypeProto) -> Any:
        random = np.random.default_rng([self._seed, zlib.crc32(str(name).encode())])
        graphs = [graph for graph in self._graphs if name in graph.input_positions]
        # A float that only the second model cannot take is a difference to show. An index would end the run.
        is_float = "float" in type_name(innermost(known).tensor_type.elem_type)
        constraint = constraint_on(graphs[:1] if is_float else graphs, name, self._dimensions)
        return self._of_type(name, known, constraint, random)

    def _of_type(
        self, name: str, known: TypeProto, constraint: Constraint, random: np.random.Generator
    ) -> Any:
        match known.WhichOneof("value"):
            case "optional_type":
                return self._of_type(name, known.optional_type.elem_type, constraint, random)
            case "sequence_type":
                item = known.sequence_type.elem_type
                return [self._of_type(name, item, constraint, random) for _ in range(_SEQUENCE_LENGTH)]
            case "map_type":
                keys = constraint.words or (
                    _WORDS if known.map_type.key_type == TensorProto.STRING else range(4)
                )
                values = self._tensor(name, known.map_type.value_type, (len(keys),), Constraint(), random)
                return dict(zip(keys, values.tolist(), strict=True))
        return self._tensor(name, known, self._shapes[name], constraint, random)

    def _tensor(
        self,
        name: str,
        known: TypeProto,
        shape: tuple[int, ...],
        constraint: Constraint,
        random: np.random.Generator,
    ) -> NDArray[Any]:
        if known.tensor_type.elem_type not in helper.get_all_tensor_dtypes():
            raise RunError(f"no value can be generated for input {name!r}, which has no tensor type")
        dtype = helper.tensor_dtype_to_np_dtype(known.tensor_type.elem_type)
        is_text = dtype.kind == "O"
        words = [word for word in constraint.words if isinstance(word, str) == is_text]
        if words or is_text:
            values = random.choice(np.array([*words, "other" if is_text else -7] if words else _WORDS), shape)
        elif is_named_mask(name) and shape:
            values = np.ones(shape)
            if shape[-1] > 2 and not self._is_mild:
                values.reshape(-1, shape[-1])[-1, -1] = 0  # One padded token, as in a real batch.
        elif dtype.kind == "b":
            values = random.random(shape) < 0.5 if shape else np.array(not self._is_mild)
        elif "int" in dtype.name:
            values = self._integers(name, dtype, shape, constraint, random)
        elif self._is_mild or constraint.low > -math.inf:
            low = constraint.low if constraint.low > -math.inf else 0.1
            values = random.uniform(low, max(low, min(constraint.high, low + 0.9)), shape)
        else:
            values = random.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32)
        return np.asarray(values).astype(dtype, copy=False)

    def _integers(
        self,
        name: str,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        constraint: Constraint,
        random: np.random.Generator,
    ) -> NDArray[Any]:
        if constraint.total is not None and len(shape) == 1:
            return (constraint.total + np.arange(shape[0])) // shape[0]
        if constraint.role and len(shape) == 1:
            positions = np.arange(shape[0])
            data = self._shapes.get(constraint.shape_of)
            first = -1 if data is None else math.prod(data)
            return positions if constraint.role == "axes" else np.where(positions, 1, first)
        limits = ml_dtypes.iinfo(dtype)
        low, high = (limits.min, limits.max) if dtype.itemsize == 1 else (-4, 9)
        if constraint.low > -math.inf:
            low = math.ceil(constraint.low)
            high = int(constraint.high) if constraint.high < math.inf else low + 9
        elif _LENGTH_NAME.search(str(name)) and len(shape) <= 1:
            high = min((other[1] for other in self._shapes.values() if len(other) > 1), default=3)
            return np.maximum(1, high - np.arange(math.prod(shape))).reshape(shape)
        elif self._is_mild:
            low, high = 0, 1
        high = min(max(high, low), limits.max)
        values = random.integers(min(max(low, limits.min), high), high, shape, endpoint=True)
        if constraint.first is not None and len(shape) == 1:
            values[:1] = constraint.first
        return values
