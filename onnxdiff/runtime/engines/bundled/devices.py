"""Where kernels run: on NumPy, or on CuPy with the host for what a GPU is not meant to do."""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from onnxdiff.errors import DeviceError
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.runtime.engines.bundled.cupy_setup import import_cupy, install_command
from onnxdiff.runtime.kernels.common.numeric import NO_SUCH_TYPE, is_portable
from onnxdiff.runtime.registry import Array, Kernel, NeedsHost
from onnxdiff.runtime.values import read_only
from onnxdiff.runtime.weight_cache import Stored, WeightCache, is_mapped
from onnxdiff.util.wording import one_line

# They touch little or none of their first input, so a weight there is mapped and not read.
_READ_LITTLE = traits.GATHERING | traits.READS_ONLY_SHAPE
# Host values up to this size are taken for shapes and axes: work on them alone stays on the host.
_SHAPE_ELEMENTS = 64
_COMPUTE_TYPE_DEFAULT = 1


class _FailedOnDevice(Exception):
    """A kernel raised its argument on the device, and runs on the host."""


class Host:
    """The CPU."""

    faults: tuple[type[Exception], ...] = ()
    """The errors that the device is to blame for, and not the node."""

    def __init__(self, weights: WeightCache) -> None:
        self.weights = weights

    def active(self) -> AbstractContextManager[Any]:
        """The context that kernels run in. ONNX follows IEEE 754, where overflow and NaN are no faults."""
        return np.errstate(all="ignore")

    def to_device(self, value: Any) -> Any:
        return value

    def to_host(self, value: Any, *, keep: bool = False) -> Any:
        """With `keep`, the result is read-only, and serves later calls for as long as the value lives."""
        return self.weights.peek(value) if type(value) is Stored else value

    def explain(self, fault: Exception) -> str:
        """The cause of one of the `faults`, and what to do about it."""
        return one_line(fault)

    def launch(
        self, node: Node, kernel: Kernel, inputs: list[Any], attributes: Mapping[str, Any], is_warm: bool
    ) -> Any:
        weights = self.weights
        for position, value in enumerate(inputs):
            if type(value) is Stored:
                read = weights.peek if node.op_type in _READ_LITTLE and not position else weights.read
                inputs[position] = read(value, keep=is_warm)
            elif weights.has_mapped and is_mapped(value) and (position or node.op_type not in _READ_LITTLE):
                # An observed weight may come back as a feed. `util/sigbus.py` says why it is copied.
                inputs[position] = read_only(value.copy())
        return kernel.function(np, *inputs, **attributes)


class Cuda(Host):
    """One GPU. Each value lies where it was made, and moves when a kernel needs it elsewhere."""

    def __init__(self, weights: WeightCache, index: int, host_nodes: dict[Node, str]) -> None:
        super().__init__(weights)
        self._cupy = import_cupy(index)
        cuda = self._cupy.cuda
        self.faults = (
            _FailedOnDevice,
            cuda.compiler.CompileException,
            cuda.driver.CUDADriverError,
            cuda.memory.OutOfMemoryError,
            cuda.runtime.CUDARuntimeError,
        )
        self._name, self._device = f"cuda:{index}", cuda.Device(index)
        self._host_nodes = host_nodes
        self._resident: dict[Hashable, Array] = {}
        self._downloaded: dict[int, Array] = {}
        with self.active():
            if os.environ.get("CUPY_TF32", "0") != "0":
                # Only this variable turns TF32 on, and CuPy may have read it already.
                self._cupy._core.set_compute_type(np.float32, _COMPUTE_TYPE_DEFAULT)
            free, _ = self._device.mem_info
        self._room = free // 2

    @contextmanager
    def active(self) -> Iterator[None]:
        """A node names itself in an error. Outside one, moving feeds in and outputs out can fail too."""
        try:
            with super().active(), self._device:
                yield
        except self.faults as fault:
            raise DeviceError(self.explain(fault)) from fault

    def explain(self, fault: Exception) -> str:
        error = fault.args[0] if isinstance(fault, _FailedOnDevice) else fault
        cause = f"{type(error).__name__}: {one_line(error)[:300].rstrip('. ')}"
        remedy = "Give smaller inputs"
        if not isinstance(error, MemoryError):
            command = install_command(self._cupy.cuda.runtime.runtimeGetVersion() // 1000)
            remedy = f"Install CuPy with all its CUDA libraries ({command})"
        return f"CuPy failed on {self._name}: {cause}. {remedy}, or use --device cpu"

    def to_device(self, value: Any) -> Any:
        """Whatever CuPy cannot hold stays as it is."""
        if isinstance(value, list):
            return [self.to_device(item) for item in value]
        if type(value) is Stored and _fits_device(value):
            return self._weight(value)
        if not (isinstance(value, np.ndarray) and _fits_device(value)):
            return value
        # CuPy fills a scalar in, which turns -0 into 0, and copies a vector.
        return self._cupy.asarray(value) if value.ndim else self._cupy.asarray(value[None]).reshape(())

    def to_host(self, value: Any, *, keep: bool = False) -> Any:
        if isinstance(value, list):
            return [self.to_host(item, keep=keep) for item in value]
        if not isinstance(value, self._cupy.ndarray):
            return super().to_host(value)
        if (copy := self._downloaded.get(id(value))) is None:
            copy = self._cupy.asnumpy(value)
            if keep:
                copy = self._downloaded[id(value)] = read_only(copy)
                weakref.finalize(value, self._downloaded.pop, id(value))
        return copy

    def launch(
        self, node: Node, kernel: Kernel, inputs: list[Any], attributes: Mapping[str, Any], is_warm: bool
    ) -> Any:
        if node.op_type in traits.PASSES_TENSORS_ON:
            return kernel.function(self._cupy, *self._placed(kernel, inputs, move=False), **attributes)
        data = [value for position, value in enumerate(inputs) if position not in kernel.host_inputs]
        if not any(map(self._is_bulk, data)):
            return self._launch_on_host(node, kernel, inputs, attributes, is_warm)
        if kernel.host_only:
            reason = "the operator runs only on the host"
        elif not all(map(_fits_device, data)):
            reason = NO_SUCH_TYPE
        else:
            try:
                return kernel.function(self._cupy, *self._placed(kernel, inputs, move=True), **attributes)
            except NeedsHost as need:
                reason = str(need)
            except self.faults:
                raise
            except Exception as error:  # The errors of CUDA's libraries have no base class of their own.
                # If the node itself is at fault, the host raises in its turn, and says why.
                self._launch_on_host(node, kernel, inputs, attributes, is_warm)
                raise _FailedOnDevice(error) from error
        self._host_nodes[node] = reason
        return self._launch_on_host(node, kernel, inputs, attributes, is_warm)

    def _launch_on_host(
        self, node: Node, kernel: Kernel, inputs: list[Any], attributes: Mapping[str, Any], is_warm: bool
    ) -> Any:
        on_host = [value if type(value) is Stored else self.to_host(value) for value in inputs]
        return super().launch(node, kernel, on_host, attributes, is_warm)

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
