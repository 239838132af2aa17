"""What every runtime offers."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar

from onnxdiff.errors import InputError, RunError
from onnxdiff.model import Model, Node, load
from onnxdiff.options import RunOptions, RuntimeName

Observer = Callable[[Node, Mapping[str, Any], Sequence[Any]], None]
"""Called after each executed node at any depth, with what it read, by name, and its outputs."""


def cuda_index(device: str) -> int | None:
    """The GPU that a name such as `cuda:1` stands for, or None for the CPU."""
    if not (match := re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", device.strip().lower())):
        raise InputError(f"unknown device {device!r}: choose cpu, cuda or cuda:N")
    return int(match[2] or 0) if match[1] == "cuda" else None


class Stage(StrEnum):
    """How a runtime failed on a model."""

    LOAD = "load"
    RUN = "run"
    CRASH = "crash"
    HANG = "hang"


class RuntimeFailure(RunError):
    """A foreign runtime failed on a model. Bad feeds and limits on generated inputs are plain `RunError`s."""

    def __init__(self, message: str, stage: Stage = Stage.RUN, cause: str = "") -> None:
        super().__init__(message)
        self.stage = stage
        self.cause = cause
        """In the runtime's own words, on one line."""


class Session(ABC):
    """A model that is ready to run. Feeds that name none of its inputs are ignored."""

    observes_nodes: ClassVar[bool] = False
    """It calls the observer, in subgraphs too, and tracing a value costs nothing."""
    has_every_kernel: ClassVar[bool] = False
    """If it cannot run a model of standard operators, the model is at fault."""

    def __init__(self, model: Model, options: RunOptions, *, limited: bool = False) -> None:
        """`limited` applies the caps on memory and loop iterations that generated inputs call for."""
        self.model = model
        self.limited = limited
        self.seed = options.seed
        """Runs with the same seed draw the same random numbers."""
        self.host_nodes: dict[Node, str] = {}
        """The nodes that have run on the host although CUDA was asked for, each with the reason."""
        self.note = ""
        """What it has taken to run the model, beyond the runtime's default settings."""

    def load(self) -> None:  # noqa: B027
        """Have the runtime load the model now, as the first run would. Some finish only given the inputs."""

    @abstractmethod
    def run(self, feeds: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        """The outputs by name. They are the caller's to change."""

    @abstractmethod
    def trace(
        self,
        feeds: Mapping[str, Any],
        observe: Observer | None = None,
        *,
        names: Collection[str] | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """Each value that the main graph computes, then any output that no node computes.

        `names` narrows them down. The values are read-only. A runtime that optimizes gives the outputs of
        the model as it is, and leaves out the inner values that it cannot give.
        """


class Runtime(ABC):
    """What runs models. Calling it opens a session. Nothing is started or installed until it is needed."""

    observes_nodes = False
    has_every_kernel = False
    """Both as on its sessions."""

    def __init__(self, name: RuntimeName) -> None:
        self.name = name
        self.label = str(name)
        """As `--runtime` takes it, such as `onnxruntime==1.15`."""

    @abstractmethod
    def __call__(self, model: Model, options: RunOptions, *, limited: bool = False) -> Session: ...

    def open_file(self, path: Path, options: RunOptions, *, limited: bool = False) -> Session:
        """The runtime reads that very file, as it will once deployed: no random node is given a seed."""
        with load(path) as model:
            return self._open_file(model, path, options, limited)

    def _open_file(self, model: Model, path: Path, options: RunOptions, limited: bool) -> Session:
        return self(model, options, limited=limited)

    @property
    @abstractmethod
    def version(self) -> str:
        """As the runtime gives it, or empty. Raises `InputError` if the runtime cannot be had."""

    @property
    def title(self) -> str:
        """With the real version, such as `onnxruntime 1.15.1`."""
        return f"{self.name.module or self.name.name} {self.version}".strip()

    @property
    def as_deployed(self) -> Runtime:
        """With the settings that its users get by default."""
        return self

    def sharing(self) -> Runtime:
        """For two models that are traced in step: what both would compute alike may be computed once."""
        return self
