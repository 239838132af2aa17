"""Where kernels run: on NumPy, or on CuPy with the host to fall back on."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from onnxdiff.errors import DATA_ERRORS, InputError
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.runtime.kernels.common.numeric import is_portable
from onnxdiff.runtime.registry import Array, Kernel, Namespace
from onnxdiff.runtime.weight_cache import Stored, WeightCache
from onnxdiff.util.wording import one_line

# They touch little or none of their first input, so a weight there is mapped and not read.
_READ_LITTLE = traits.GATHERING | traits.READS_ONLY_SHAPE
# Host values up to this size are taken for shapes and axes: work on them alone stays on the host.
_SHAPE_ELEMENTS = 64
_COMPUTE_TYPE_DEFAULT = 1

DEVICE_FAULT = "CuPy failed"
"""Starts the reason for a node that was meant to run on the device."""


def cuda_index(device: str) -> int | None:
    """The GPU that a name such as `cuda:1` stands for, or None for the CPU."""
    if not (match := re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", device.strip().lower())):
        raise InputError(f"unknown device {device!r}: choose cpu, cuda or cuda:N")
    return int(match[2] or 0) if match[1] == "cuda" else None


def import_cupy(index: int) -> Namespace:
    """CuPy, once it is known to reach that GPU."""
    try:
        import cupy

        runtime = cupy.cuda.runtime  # Any folder named cupy imports, as an empty package.
    except (ImportError, AttributeError) as error:
        raise InputError(
            "CUDA needs CuPy, the cuda extra, which cannot be imported: pip install cupy-cuda12x"
        ) from error
    try:
        count = runtime.getDeviceCount()
    except RuntimeError as error:
        raise InputError(f"CUDA needs an NVIDIA GPU and its driver, and CuPy finds none: {error}") from error
    if index >= count:
        raise InputError(f"there is no device cuda:{index}: CuPy finds {count}")
    return cupy


class Host:
    """The CPU."""

    def __init__(self, weights: WeightCache) -> None:
        self.weights = weights

    def active(self) -> AbstractContextManager[Any]:
        """The context that kernels run in. ONNX follows IEEE 754, where overflow and NaN are no faults."""
        return np.errstate(all="ignore")

    def to_device(self, value: Any) -> Any:
        return value

    def to_host(self, value: Any) -> Any:
        return self.weights.peek(value) if type(value) is Stored else value

    def launch(
        self, node: Node, kernel: Kernel, inputs: list[Any], attributes: Mapping[str, Any], is_warm: bool
    ) -> Any:
        for position, value in enumerate(inputs):
            if type(value) is Stored:
                read = (
                    self.weights.peek if node.op_type in _READ_LITTLE and not position else self.weights.read
                )
                inputs[position] = read(value, keep=is_warm)
        return kernel.function(np, *inputs, **attributes)


class Cuda(Host):
    """One GPU. Each value lies where it was made, and moves when a kernel needs it elsewhere."""

    def __init__(self, weights: WeightCache, index: int, host_nodes: dict[Node, str]) -> None:
        super().__init__(weights)
        self._cupy = import_cupy(index)
        self._device = self._cupy.cuda.Device(index)
        if os.environ.get("CUPY_TF32", "0") != "0":
            # Only this variable turns TF32 on, and CuPy may have read it already.
            self._cupy._core.set_compute_type(np.float32, _COMPUTE_TYPE_DEFAULT)
        try:
            # CuPy loads its compiler and cuBLAS on first use. Without them every node would fall to the host.
            with self._device:
                probe = self._cupy.ones((2, 2), np.float32)
                (probe @ probe).sum().item()
        except Exception as error:
            raise InputError(
                f"CuPy cannot compute on cuda:{index}: install the CUDA Toolkit, "
                f"or pip install 'cupy-cuda12x[ctk]': {error}"
            ) from error
        self._host_nodes = host_nodes
        self._resident: dict[Hashable, Array] = {}
        free, _ = self._device.mem_info
        self._room = free // 2

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active(), self._device:
            yield

    def to_device(self, value: Any) -> Any:
        """Whatever CuPy cannot hold stays as it is."""
        if isinstance(value, list):
            return [self.to_device(item) for item in value]
        if type(value) is Stored and _fits_device(value):
            return self._weight(value)
        return self._cupy.asarray(value) if isinstance(value, np.ndarray) and _fits_device(value) else value

    def to_host(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.to_host(item) for item in value]
        return self._cupy.asnumpy(value) if isinstance(value, self._cupy.ndarray) else super().to_host(value)

    def launch(
        self, node: Node, kernel: Kernel, inputs: list[Any], attributes: Mapping[str, Any], is_warm: bool
    ) -> Any:
        if node.op_type in traits.PASSES_TENSORS_ON:
            return kernel.function(self._cupy, *self._placed(kernel, inputs, move=False), **attributes)
        data = [value for position, value in enumerate(inputs) if position not in kernel.host_inputs]
        reason = ""
        if any(map(self._is_bulk, data)):
            if kernel.host_only:
                reason = "the operator runs only on the host"
            elif not all(map(_fits_device, data)):
                reason = "CuPy has no such element type"
            else:
                try:
                    return kernel.function(self._cupy, *self._placed(kernel, inputs, move=True), **attributes)
                except (*DATA_ERRORS, MemoryError, RuntimeError, ImportError, OSError) as error:
                    reason = f"{DEVICE_FAULT}: {type(error).__name__}: {one_line(error)[:200]}"
        on_host = [value if type(value) is Stored else self.to_host(value) for value in inputs]
        # If the node itself is at fault, the host raises in its turn.
        outputs = super().launch(node, kernel, on_host, attributes, is_warm)
        if reason:
            self._host_nodes[node] = reason
        return outputs

    def _placed(self, kernel: Kernel, inputs: list[Any], *, move: bool) -> list[Any]:
        placed = []
        for position, value in enumerate(inputs):
            if position in kernel.host_inputs:
                value = self.to_host(value)
            elif move or type(value) is Stored:
                value = self.to_device(value)
            placed.append(self.weights.read(value) if type(value) is Stored else value)
        return placed

    def _is_bulk(self, value: Any) -> bool:
        if isinstance(value, list):
            return any(map(self._is_bulk, value))
        if isinstance(value, np.ndarray):
            return value.size > _SHAPE_ELEMENTS or not _fits_device(value)
        return value is not None

    def _weight(self, stored: Stored) -> Array:
        if (array := self._resident.get(stored.key)) is None:
            array = self._cupy.asarray(self.weights.read(stored))
            if stored.nbytes <= self._room:
                self._room -= stored.nbytes
                self._resident[stored.key] = array
        return array


def _fits_device(value: Any) -> bool:
    """CuPy has no strings, no maps and none of the one-byte types of ml_dtypes."""
    if isinstance(value, list):
        return all(map(_fits_device, value))
    if value is None or isinstance(value, dict):
        return value is None
    return is_portable(value.dtype)
