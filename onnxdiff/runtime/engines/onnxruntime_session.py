"""Sessions on onnxruntime: a second opinion, and the way to run its own operators."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnxdiff.errors import InputError, OnnxdiffError, RunError
from onnxdiff.model import Model, Node
from onnxdiff.model.traversal import bodies
from onnxdiff.opsets.schemas import has_body, schema_at
from onnxdiff.options import RunOptions
from onnxdiff.runtime import limits
from onnxdiff.runtime.engines.bundled.devices import cuda_index
from onnxdiff.runtime.engines.onnxruntime_model import Handover, is_random
from onnxdiff.runtime.feeds import checked_feeds
from onnxdiff.runtime.session import Observer, Session
from onnxdiff.runtime.values import owned
from onnxdiff.util.wording import one_line

# Once imported, onnxruntime would otherwise store a device id and send usage events to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MAX_LOOP_SECONDS = 30
"""onnxruntime cannot count iterations, so a limited run of a model with a Loop is stopped by the clock."""

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4
_ARENA_BYTES = limits.MAX_LIVE_TENSORS * limits.MAX_TENSOR_BYTES
_NUMPY_TENSORS = frozenset(
    f"tensor({name})"
    for name in "bool double float float16 int8 int16 int32 int64 string uint8 uint16 uint32 uint64".split()  # noqa: SIM905
)


class OnnxruntimeSession(Session):
    """It runs with graph optimisations and TF32 off, and never falls back to the CPU."""

    def __init__(self, model: Model, options: RunOptions, *, limited: bool = False) -> None:
        super().__init__(model, options, limited=limited)
        try:
            import onnxruntime
        except ImportError as error:
            raise InputError(
                "--runtime onnxruntime needs the onnxruntime extra: pip install onnxruntime"
            ) from error
        self._onnxruntime = onnxruntime
        self._provider: tuple[str, dict[str, str]] = (_CPU, {})
        if (index := cuda_index(options.device)) is not None:
            if _CUDA not in onnxruntime.get_available_providers():
                raise InputError("this onnxruntime has no CUDA: install onnxruntime-gpu in its place")
            self._provider = (_CUDA, {"device_id": str(index), "use_tf32": "0"})
        self._is_random = is_random(model)
        self._has_loop = any(node.op_type == "Loop" for node in model.walk())
        self._loaded: tuple[Sequence[str], Any, Handover] | None = None

    def run(self, feeds: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        return self._values(self.model.graph.outputs, feeds)

    def trace(
        self,
        feeds: Mapping[str, Any],
        observe: Observer | None = None,
        *,
        names: Collection[str] | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """Every value is an output of one run, so all of them are in memory at once."""
        graph = self.model.graph
        every = dict.fromkeys((*graph.producers, *graph.outputs))
        wanted = every.keys() if names is None else every.keys() & names
        values = self._values([name for name in every if name in wanted] + list(graph.outputs), feeds)
        for name in every:
            if name in wanted:
                yield name, values.pop(name)

    def _values(self, names: Sequence[str], feeds: Mapping[str, Any]) -> dict[str, Any]:
        names, given = list(dict.fromkeys(names)), checked_feeds(self.model, feeds)
        try:
            # A session's random numbers go on from where its last run left off.
            if self._is_random or self._loaded is None or self._loaded[0] != names:
                self._loaded = None
                handover = Handover(self.model, names, self.seed)
                self._loaded = names, self._load(handover), handover
            with self._run_options() as options:
                values = self._fetch(self._loaded[1], names, given, options)
        except OnnxdiffError:
            raise
        except Exception as error:  # Its errors have no base class of their own.
            cause = one_line(error)
            if "terminate flag" in cause:
                cause = f"it loops past the limit of {MAX_LOOP_SECONDS} seconds {limits.ADVICE}"
            elif self.limited and "is smaller than requested bytes" in cause:
                cause = f"it needs memory past the limit of {_ARENA_BYTES >> 30} GiB {limits.ADVICE}"
            raise RunError(f"{self.model.name}: onnxruntime cannot run it: {cause}") from error
        return dict(zip(names, owned(values[name] for name in names), strict=True))

    def _load(self, handover: Handover) -> Any:
        options = self._onnxruntime.SessionOptions()
        options.graph_optimization_level = self._onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        if handover.folder:
            entry = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(entry, str(handover.folder))
        if self.limited:
            _register_capped_arena(self._onnxruntime)
            options.add_session_config_entry("session.use_env_allocators", "1")
            options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
            options.add_session_config_entry("session.disable_prepacking", "1")
        session = self._onnxruntime.InferenceSession(
            handover.take(), options, [self._provider], enable_fallback=0
        )
        session.disable_fallback()
        if self._provider[0] not in session.get_providers():
            raise InputError(
                "onnxruntime could not start CUDA: check the driver, and its CUDA and cuDNN libraries"
            )
        return session

    @contextmanager
    def _run_options(self) -> Iterator[Any]:
        options = self._onnxruntime.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        timer = threading.Timer(MAX_LOOP_SECONDS, setattr, (options, "terminate", True))
        if self.limited and self._has_loop:
            timer.start()
        try:
            yield options
        finally:
            timer.cancel()

    def _fetch(self, session: Any, names: list[str], feeds: dict[str, Any], options: Any) -> dict[str, Any]:
        """Types that NumPy lacks, such as bfloat16, pass as raw bytes."""
        raw = [
            o.name
            for o in session.get_outputs()
            if o.type.startswith("tensor") and o.type not in _NUMPY_TENSORS
        ]
        plain = [name for name in names if name not in raw]
        values: dict[str, Any] = {}
        given = {name: self._handed(value, bool(raw)) for name, value in feeds.items() if value is not None}
        if plain:
            values.update(zip(plain, session.run(plain, given, options), strict=True))
        if raw:
            values.update(
                zip(raw, map(_decoded, session.run_with_ort_values(raw, given, options)), strict=True)
            )
        return values

    def _handed(self, value: Any, as_bytes: bool) -> Any:
        if isinstance(value, dict):
            return dict(value)
        if not isinstance(value, np.ndarray) or (value.dtype.isbuiltin == 1 and not as_bytes):
            return value
        tensor = numpy_helper.from_array(value)
        handed = self._onnxruntime.OrtValue.ortvalue_from_shape_and_type(value.shape, tensor.data_type)
        data = tensor.raw_data
        if len(data) != handed.tensor_size_in_bytes():
            raise ValueError(f"it stores {value.dtype} in another way than onnx does")
        ctypes.memmove(handed.data_ptr(), data, len(data))
        return handed


def _decoded(value: Any) -> Any:
    if not (size := value.tensor_size_in_bytes()):
        return np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    data = ctypes.string_at(value.data_ptr(), size)
    return numpy_helper.to_array(
        TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    )


@cache
def _register_capped_arena(onnxruntime: Any) -> None:
    """One for the process. Only the sessions that ask for it use it."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({"max_mem": _ARENA_BYTES}))


def missing_kernels(model: Model) -> list[Node]:
    """The nodes whose operator version the installed onnxruntime cannot run on the CPU, at any type.

    Empty when it is not installed. Domains that it does not know are left out: a plug-in may supply them.
    """
    try:
        kernels, newest = _registry()
    except ImportError:
        return []

    def is_listed(domain: str, op_type: str, opset: int) -> bool:
        version = schema.since_version if (schema := schema_at(domain, op_type, opset)) else 1
        # A kernel without a last version serves its first alone.
        ranges = kernels.get((domain, op_type), [])
        fits = any(low == version or low < version <= high < 2**31 - 1 for low, high in ranges)
        return opset <= newest.get(domain, 0) and (fits or op_type == "Constant")

    # The usual answer needs no index of the model.
    used = {(node.domain, node.op_type) for body in bodies(model.proto) for node in body.node}
    if all(is_listed(domain, op_type, model.opsets.get(domain, 1)) for domain, op_type in used):
        return []
    verdicts: dict[tuple[str, str, int], bool] = {}

    def runs(node: Node, opset: int) -> bool:
        key = node.domain, node.op_type, opset
        if key not in verdicts:
            verdicts[key] = opset <= newest[node.domain] and has_kernel(Node(node.proto, node.scope, opset))
        return verdicts[key]

    def has_kernel(node: Node) -> bool:
        if is_listed(node.domain, node.op_type, node.opset or 1):
            return True
        if not has_body(node.schema):
            return False
        body = node.expansion()
        inner = [] if body is None else [n for n in body.walk() if n.domain == node.domain]
        return all(runs(part, node.opset or 1) for part in inner)

    nodes = (node for node in model.walk() if node.domain in newest and not node.function)
    return [node for node in nodes if not runs(node, node.opset or 1)]


@cache
def _registry() -> tuple[dict[tuple[str, str], list[tuple[int, int]]], dict[str, int]]:
    """The version ranges of each operator's kernels, and the newest opset of each domain."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema, get_all_opkernel_def

    kernels: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == _CPU:
            kernels.setdefault((kernel.domain, kernel.op_name), []).append(kernel.version_range)
    newest: dict[str, int] = {}
    for schema in get_all_operator_schema():
        newest[schema.domain] = max(newest.get(schema.domain, 0), schema.since_version)
    return kernels, newest
