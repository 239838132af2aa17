"""Sessions whose model is loaded in a worker process."""

from __future__ import annotations

import math
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from onnx import TensorProto, TypeProto, helper

from onnxdiff.errors import InputError, OnnxdiffError, RunError
from onnxdiff.model import Model
from onnxdiff.options import RunOptions
from onnxdiff.runtime import limits
from onnxdiff.runtime.engines.foreign.handover import ModelFile, hand_over, is_random
from onnxdiff.runtime.engines.foreign.libraries import Library
from onnxdiff.runtime.engines.foreign.messages import cause_of
from onnxdiff.runtime.engines.foreign.outputs import as_declared
from onnxdiff.runtime.engines.foreign.process import Handle, Worker, WorkerError
from onnxdiff.runtime.engines.foreign.worker.tensor_protos import from_raw, to_raw
from onnxdiff.runtime.feeds import checked_feeds
from onnxdiff.runtime.session import Observer, RuntimeFailure, Session, Stage, cuda_index

TIMEOUT_VARIABLE = "ONNXDIFF_TIMEOUT"
BASE_SECONDS = 20
MAX_LOOP_SECONDS = 30
"""Its iterations cannot be counted, so a limited run of a model with a Loop is stopped by the clock."""
_LOOP_FACTOR = 100
_FLOATS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
_MEMORY_BYTES = limits.MAX_LIVE_TENSORS * limits.MAX_TENSOR_BYTES
_OUT_OF_MEMORY = re.compile(
    r"is smaller than requested bytes|bad_alloc|MemoryError|(failed|unable) to allocate|memory allocation of",
    re.IGNORECASE,
)
_PHRASES = {
    Stage.LOAD: "cannot load it",
    Stage.RUN: "cannot run it",
    Stage.CRASH: "crashes on it",
    Stage.HANG: "hangs on it",
}

T = TypeVar("T")


class _Loaded(NamedTuple):
    handle: Handle
    more_outputs: Sequence[str]


class ForeignSession(Session):
    def __init__(
        self,
        model: Model,
        options: RunOptions,
        limited: bool,
        label: str,
        library: Library,
        worker: Callable[[], Worker],
        file: Path | None = None,
    ) -> None:
        """`file` is the model's, and is to be loaded just as it is."""
        super().__init__(model, options, limited=limited)
        self._label, self._library, self._worker, self._file = label, library, worker, file
        self._cuda = cuda_index(options.device)
        if self._cuda is not None and not library.has_cuda:
            raise InputError(f"{label} runs on the CPU only: leave out --device {options.device}")
        worker()  # A runtime that is not there is bad usage, and says nothing of the model.
        self._is_seeded = file is None and is_random(model)
        op_types = [node.op_type for node in model.walk()]
        self._nodes, self._has_loop = len(op_types), "Loop" in op_types
        self._loaded: _Loaded | None = None

    def load(self) -> None:
        self._attempt(partial(self._load, ()))

    def run(self, feeds: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        return dict(self._values(self.model.graph.outputs, checked_feeds(self.model, feeds)))

    def trace(
        self,
        feeds: Mapping[str, Any],
        observe: Observer | None = None,
        *,
        names: Collection[str] | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """Every value is an output of one run, so the worker has all of them in memory at once."""
        graph, given = self.model.graph, checked_feeds(self.model, feeds)
        chosen, declared = None if names is None else set(names), set(graph.outputs)
        every = dict.fromkeys((*graph.producers, *graph.outputs))
        wanted = [name for name in every if chosen is None or name in chosen]
        wanted = [name for name in wanted if name in declared or self._can_trace(name)]
        if not self._library.optimizes or declared.issuperset(wanted):
            yield from self._values(wanted, given)
            return
        outputs = dict(self._values(graph.outputs, given))
        inner = self._values([name for name in wanted if name not in declared], given)
        for name in wanted:
            # The model runs. If its copy with more outputs does not, that says nothing against it.
            with suppress(RuntimeFailure, StopIteration):
                yield (name, outputs[name]) if name in declared else next(inner)

    def _values(self, names: Sequence[str], feeds: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        waiting, declared = deque(dict.fromkeys(names)), set(self.model.graph.outputs)
        more_outputs = tuple(name for name in waiting if name not in declared)
        result, batch = self._attempt(partial(self._run, more_outputs, waiting, feeds))
        while True:
            while batch:
                name = waiting.popleft()
                yield name, self._received(name, batch.popleft(), feeds)
            if not waiting:
                return
            result, batch = self._attempt(partial(self._fetch, result, more_outputs, waiting, feeds))

    def _attempt(self, action: Callable[[Worker], T]) -> T:
        while True:
            is_fresh = (worker := self._worker()).is_fresh
            try:
                return action(worker)
            except WorkerError as error:
                # An earlier model may have damaged the process. Only a crash of a new one is this model's.
                if error.kind != "crash" or is_fresh:
                    self.model.weights.require_unchanged()
                    raise self._failure(error) from None

    def _load(self, more_outputs: Sequence[str], worker: Worker) -> Handle:
        if (
            self._loaded
            and self._loaded.handle.worker is worker
            and self._loaded.more_outputs == more_outputs
        ):
            return self._loaded.handle
        self._loaded, handle, graph = None, Handle(worker), self.model.graph
        if self._file and not more_outputs:
            handover = ModelFile(self._file)
        else:
            since = self._library.takes_data_folder_from
            in_place = since is not None and tuple(map(int, worker.version.split(".")[:2])) >= since
            types = {name: self._output_type(name) for name in more_outputs}
            seed = self.seed if self._is_seeded else None
            handover = hand_over(self.model, types, seed, handle.folder, in_place=in_place)
        how = {
            "path": str(handover.path),
            "inputs": [name for name in graph.inputs if name not in graph.initializers],
            "outputs": [*graph.outputs, *more_outputs],
            "data_folder": handover.data_folder and str(handover.data_folder),
            "optimize": self._library.optimizes,
            "arena_bytes": _MEMORY_BYTES * (self.limited and self._library.has_arena),
            "cuda": self._cuda,
        }
        worker.ask(self._seconds({}), do="load", model=handle.number, how=how)
        self._loaded = _Loaded(handle, more_outputs)
        return handle

    def _can_trace(self, name: str) -> bool:
        return self._library.traces_any_value or self.model.graph.elem_type(name) in _FLOATS

    def _output_type(self, name: str) -> TypeProto | None:
        """Without the names of dimensions, which a runtime would try to unify with its own."""
        if self._library.traces_any_value:
            return None
        shape = self.model.graph.shape(name)
        sizes = None if shape is None else [dim if isinstance(dim, int) else None for dim in shape]
        return helper.make_tensor_type_proto(self.model.graph.elem_type(name), sizes)

    def _run(
        self, more_outputs: Sequence[str], wanted: Collection[str], feeds: dict[str, Any], worker: Worker
    ) -> tuple[Handle, deque[Any]]:
        handle, result = self._load(more_outputs, worker), Handle(worker)
        if self._is_seeded:
            self._loaded = None  # Its random numbers would go on from where this run leaves off.
        is_capped = self.limited and not self._library.has_arena
        is_timed = self.limited and self._has_loop
        try:
            reply, batch = worker.ask(
                _timeout(MAX_LOOP_SECONDS)
                if is_timed
                else self._seconds(feeds, _LOOP_FACTOR**self._has_loop),
                to_raw(list(feeds.values())),
                do="run",
                model=handle.number,
                result=result.number,
                inputs=list(feeds),
                wanted=list(wanted),
                # Some runtimes copy and widen the weights when they first run.
                memory=(_MEMORY_BYTES + 8 * self.model.weights.size) * is_capped,
            )
        except WorkerError as error:
            if is_timed and error.kind == "hang":
                raise self._past_limit(
                    f"loops past the limit of {_timeout(MAX_LOOP_SECONDS):g} seconds"
                ) from None
            if self.limited and _OUT_OF_MEMORY.search(error.text + error.log):
                raise self._past_limit(f"needs memory past the limit of {_MEMORY_BYTES >> 30} GiB") from None
            raise
        self.note = reply["note"]
        return result, deque(batch)

    def _fetch(
        self,
        result: Handle,
        more_outputs: Sequence[str],
        wanted: Collection[str],
        feeds: dict[str, Any],
        worker: Worker,
    ) -> tuple[Handle, deque[Any]]:
        if result.worker is not worker:  # Another model has crashed it meanwhile.
            return self._run(more_outputs, wanted, feeds, worker)
        return result, deque(worker.ask(self._seconds(feeds), do="fetch", result=result.number)[1])

    def _received(self, name: str, value: Any, feeds: Mapping[str, Any]) -> Any:
        try:
            value = from_raw(value)
        except (ValueError, TypeError, KeyError) as error:
            raise self._failure(WorkerError("run", f"it gives {name!r} in a form unknown to onnx")) from error
        return as_declared(value, name, self.model, feeds) if self._library.changes_representation else value

    def _seconds(self, feeds: Mapping[str, Any], factor: int = 1) -> float:
        """Far more than any sound load or run takes. At most, every weight meets every input."""
        weights = self.model.weights.size / 2**20
        inputs = sum(getattr(value, "nbytes", 0) for value in feeds.values()) / 2**20
        seconds = BASE_SECONDS + self._nodes / 20 + weights + 10 * inputs * (1 + weights)
        return _timeout(seconds * self._library.slowness * factor)

    def _past_limit(self, what: str) -> RunError:
        return RunError(f"{self.model.name}: {self._label} cannot run it: it {what} {limits.ADVICE}")

    def _failure(self, error: WorkerError) -> OnnxdiffError:
        if error.kind == "usage":
            return InputError(error.text)
        stage, cause = Stage.RUN if error.kind == "fetch" else Stage(error.kind), cause_of(error)
        advice = f"; {TIMEOUT_VARIABLE} sets another limit" * (stage is Stage.HANG)
        return RuntimeFailure(
            f"{self.model.name}: {self._label} {_PHRASES[stage]}: {cause}{advice}", stage, cause
        )


def _timeout(default: float) -> float:
    given = os.environ.get(TIMEOUT_VARIABLE, "").strip()
    if given and not re.fullmatch(r"[0-9]*\.?[0-9]+", given):
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds, or 0 for no limit, not {given!r}")
    return (float(given) or math.inf) if given else default
