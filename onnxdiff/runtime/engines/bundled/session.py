"""Sessions on the bundled kernels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from onnxdiff.errors import InputError, RunError
from onnxdiff.model import Model, Node
from onnxdiff.options import RunOptions
from onnxdiff.runtime.engines.bundled.cupy_setup import import_cupy
from onnxdiff.runtime.engines.bundled.devices import Cuda, Host
from onnxdiff.runtime.engines.bundled.execution import Frame
from onnxdiff.runtime.engines.bundled.instructions import Run
from onnxdiff.runtime.engines.bundled.plan import Plan, compiled
from onnxdiff.runtime.engines.bundled.sharing import SharedResults
from onnxdiff.runtime.feeds import checked_feeds
from onnxdiff.runtime.limits import Limits
from onnxdiff.runtime.random_numbers import RandomNumbers
from onnxdiff.runtime.session import Observer, Session, cuda_index
from onnxdiff.runtime.values import owned, read_only
from onnxdiff.runtime.weight_cache import cache_for
from onnxdiff.util import progress


class BundledSession(Session):
    observes_nodes = has_every_kernel = True

    def __init__(
        self, model: Model, options: RunOptions, *, limited: bool = False, shared: SharedResults | None = None
    ) -> None:
        super().__init__(model, options, limited=limited)
        weights, index = cache_for(model.weights), cuda_index(options.device)
        self._device = Host(weights) if index is None else Cuda(weights, index, self.host_nodes)
        self._shared = shared if index is None else None
        self._plan = Plan(model.graph)
        self._plans = {model.graph: self._plan}

    def run(self, feeds: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        device, instructions, names = self._device, self._plan.instructions, self.model.graph.outputs
        with (
            self._memory_guard(),
            device.active(),
            progress.task(f"Running {self.model.name}", len(instructions)) as advance,
        ):
            frame = self._frame(feeds, observe)
            for instruction in instructions:
                frame.perform(instruction)
                advance(1)
            outputs = [frame.values[name] for name in names]
            if limits := frame.run.limits:
                try:
                    limits.check_together(outputs)
                except ValueError as error:
                    raise RunError(f"{self.model.name}: as outputs, {error}") from error
            return dict(zip(names, owned(map(device.to_host, outputs)), strict=True))

    def trace(
        self,
        feeds: Mapping[str, Any],
        observe: Observer | None = None,
        *,
        names: Collection[str] | None = None,
    ) -> Iterator[tuple[str, Any]]:
        device, graph = self._device, self.model.graph
        is_wanted = bool if names is None else set(names).__contains__
        with self._memory_guard(), device.active():
            frame = self._frame(feeds, observe)
        frame.run.shared = self._shared
        device.weights.traces += 1
        try:
            for instruction in self._plan.instructions:
                # The context is left before each yield, or it would leak into the caller.
                with device.active():
                    outputs = zip(instruction.node.outputs, frame.perform(instruction), strict=True)
                    computed = [(name, device.to_host(value)) for name, value in outputs if is_wanted(name)]
                del outputs
                while computed:
                    yield computed.pop(0)
            for name in dict.fromkeys(graph.outputs):
                if name not in graph.producers and is_wanted(name):
                    with device.active():
                        value = device.to_host(frame.values[name])
                    yield name, value
        finally:
            device.weights.end_trace()
            if self._shared:
                self._shared.clear()

    @contextmanager
    def _memory_guard(self) -> Iterator[None]:
        """A node reports its own lack of memory. This is for moving feeds in and outputs out."""
        try:
            yield
        except MemoryError as error:
            raise RunError(
                f"{self.model.name}: its inputs or outputs do not fit in memory: {error}"
            ) from error

    def _frame(self, feeds: Mapping[str, Any], observe: Observer | None) -> Frame:
        limits = Limits(self.model.weights) if self.limited else None
        run = Run(self._device, RandomNumbers(self.seed), limits, observe, may_fall_back=True)
        fed = {name: run.device.to_device(value) for name, value in checked_feeds(self.model, feeds).items()}
        return Frame(run, self._plans, self._plan.constants | fed, observed=True, graph_arguments={})


def has_device(name: str) -> bool:
    try:
        if (index := cuda_index(name)) is not None:
            import_cupy(index)
    except InputError:
        return False
    return True


def require_implementations(model: Model) -> None:
    """Raises `RunError` for the first node, at any depth, that nothing could execute."""
    for node in model.graph.executed():
        compiled(node)


def evaluate_node(node: Node, inputs: Sequence[Any]) -> list[Any]:
    """The outputs of one node, on the CPU and within the limits.

    `inputs` follow `node.reads`: its inputs, None for an omitted one, then whatever its subgraphs capture.
    """
    weights = node.scope.model.weights
    run = Run(Host(cache_for(weights)), RandomNumbers(0), Limits(weights))
    borrowed = (read_only(np.asarray(x)) if isinstance(x, np.ndarray | np.generic) else x for x in inputs)
    values = dict(zip(node.reads, borrowed, strict=False)) | {"": None}
    with run.device.active():
        outputs = Frame(run, {}, values, observed=False, graph_arguments={}).perform(compiled(node))
        return owned(map(run.device.to_host, outputs))
