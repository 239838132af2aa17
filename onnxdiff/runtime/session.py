"""What every runtime offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from onnxdiff.model import Model, Node
from onnxdiff.options import RunOptions

Observer = Callable[[Node, Mapping[str, Any], Sequence[Any]], None]
"""Called after each executed node at any depth, with what it read, by name, and its outputs."""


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

        `names` narrows them down. The values are read-only.
        """
