"""Kernels, keyed by domain, operator and version.

A kernel is `function(xp, *inputs, **attributes)`. `xp` is NumPy or CuPy. An omitted input is None.
Attributes come with the defaults of the node's own schema version, and one that has neither value
nor default is not passed. Strings are `str`, lists are lists, tensors are host arrays. A kernel
returns one value, or a tuple for several outputs, and never writes to its inputs.

A tensor is an array (strings: objects of `str`; narrow types: ml_dtypes), a sequence is a list, a
map is a dict, and an empty optional is None.

A kernel whose result can dwarf its inputs has a size estimate, in bytes, and one that can compute for
hours on tensors that fit has a FLOP estimate, in multiply-adds. Each is `function(*inputs, **attributes)`,
and need only tell a gigabyte from a terabyte. A large weight has only `shape`, `dtype` and `nbytes` there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from onnxdiff.model import Scope

Array: TypeAlias = Any
Namespace: TypeAlias = Any
Estimate: TypeAlias = Callable[..., float]
Built = TypeVar("Built")
Function = TypeVar("Function", bound=Callable[..., Any])


class NeedsHost(Exception):
    """A kernel has no form on the device for these types or attributes. The message says what CuPy lacks.

    The node then runs on NumPy, and is counted. Any other error that only the device raises ends the run.
    """


class Call(Protocol):
    """What a kernel that has a keyword parameter named `call` is told about its node."""

    op_type: str
    version: int
    outputs: tuple[bool, ...]
    """For each output that the node lists, whether it has a name."""

    def uniform(self, shape: Sequence[int]) -> Array:
        """Host float64 random numbers in [0, 1). Two models with the same draws get the same numbers."""

    def normal(self, shape: Sequence[int]) -> Array:
        """Host float64 standard normal random numbers, shared in the same way."""

    def once(self, build: Callable[[], Built]) -> Built:
        """What `build` gave on the node's first call: tables made from its attributes."""


class Subgraph(Protocol):
    """What a kernel gets for a graph attribute: a function from the graph's inputs to its outputs."""

    scope: Scope
    device: Any
    limits: Any

    def iterations(
        self, count: int | None, *, is_certain: bool = True, is_loop: bool = False
    ) -> Iterator[int]:
        """The numbers of the calls to come, within the run's limits. None stands for no end."""

    def __call__(self, *inputs: Any) -> list[Any]: ...


@dataclass(frozen=True, slots=True)
class Kernel:
    function: Callable[..., Any]
    since: int
    until: int | None
    host_inputs: tuple[int, ...]
    host_only: bool
    size: Estimate | None
    flops: Estimate | None


KERNELS: dict[tuple[str, str], list[Kernel]] = defaultdict(list)


def kernel(
    *op_types: str,
    since: int = 1,
    until: int | None = None,
    domain: str = "",
    host_inputs: tuple[int, ...] = (),
    host_only: bool = False,
    size: Estimate | None = None,
    flops: Estimate | None = None,
) -> Callable[[Function], Function]:
    """Register a function for the operator versions from `since` up to, but not including, `until`.

    Inputs at the positions in `host_inputs` (shapes, axes, pads) are NumPy arrays on every device.
    A `host_only` kernel always runs on NumPy.
    """

    def register(function: Function) -> Function:
        entry = Kernel(function, since, until, host_inputs, host_only, size, flops)
        for op_type in op_types:
            KERNELS[domain, op_type].append(entry)
        return function

    return register
