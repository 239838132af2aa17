"""A graph or function body as a list of instructions, each of which knows the values that die with it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnxdiff.errors import OnnxdiffError, RunError
from onnxdiff.model import Node, Scope
from onnxdiff.model.weights import INLINE_BYTES
from onnxdiff.opsets import traits
from onnxdiff.runtime.dispatch import Unsupported
from onnxdiff.runtime.engines.bundled.contrib import instruction_for
from onnxdiff.runtime.engines.bundled.instructions import ConstantInstruction, Instruction
from onnxdiff.runtime.values import describe
from onnxdiff.runtime.weight_cache import Stored, value_of
from onnxdiff.util.wording import one_line


class Plan:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        weights = scope.model.weights
        self.constants: dict[str, Any] = {
            name: value_of(tensor, weights) for name, tensor in scope.initializers.items()
        }
        self.instructions = _with_weights_late([compiled(node) for node in scope.nodes], scope)
        self.constants[""] = None
        live = {"", *scope.outputs}
        for instruction in reversed(self.instructions):
            node = instruction.node
            instruction.frees = tuple({name for name in node.reads + node.outputs if name not in live})
            live.difference_update(node.outputs)
            live.update(node.reads)
            live.add("")
        undefined = live.difference(self.constants, scope.inputs)
        if undefined and scope.owner is None:
            raise RunError(f"{scope.model.name}: nothing defines the value {min(undefined)!r}")


def compiled(node: Node) -> Instruction:
    try:
        return instruction_for(node)
    except (Unsupported, ValueError) as error:
        raise failure(node, error) from error


def failure(node: Node, error: Exception, inputs: Sequence[Any] = ()) -> OnnxdiffError:
    """The error that a user sees."""
    cause = one_line(error)
    if isinstance(error, MemoryError):
        cause = f"out of memory: {cause}".removesuffix(": ")
    elif not isinstance(error, Unsupported | ValueError):
        cause = f"{type(error).__name__}: {cause}"
    return RunError(f"{cannot_run(node, inputs)}: {cause}")


def cannot_run(node: Node, inputs: Sequence[Any]) -> str:
    """How an error starts: the node's path, its operator version and the shapes of its inputs."""
    operator = f"{node.op_type}-{node.version}" if node.version else node.op_type
    given = f" on {', '.join(map(describe, inputs[:8]))}{', ...' * (len(inputs) > 8)}" if inputs else ""
    return f"{node.scope.model.name}: cannot run {node.where} ({operator}{given})"


def _with_weights_late(instructions: list[Instruction], scope: Scope) -> list[Instruction]:
    """Put off work on weights alone until its result is needed.

    Quantizers and float16 converters put the nodes that widen the weights first in the file. In that
    order, all of the model would be in memory at once.
    """
    tensors = dict(scope.initializers)
    for name in (*scope.captured, *scope.inputs) if scope.owner else ():
        if (origin := scope.origin(name)) and origin[1] in origin[0].initializers:
            tensors[name] = origin[0].initializers[origin[1]]
    fixed = {"", *tensors}
    heavy = {name for name, tensor in tensors.items() if math.prod(tensor.dims) > INLINE_BYTES}
    waiting: dict[str, Instruction] = {}
    ordered: list[Instruction] = []

    def schedule(instruction: Instruction) -> None:
        stack = [(instruction, iter(instruction.node.reads))]
        while stack:
            if needed := next((waiting[name] for name in stack[-1][1] if name in waiting), None):
                for name in needed.node.outputs:
                    waiting.pop(name, None)
                stack.append((needed, iter(needed.node.reads)))
            else:
                ordered.append(stack.pop()[0])

    for instruction in instructions:
        node = instruction.node
        if isinstance(instruction, ConstantInstruction) and type(instruction.value) is Stored:
            heavy.update(node.outputs)
        if fixed.issuperset(node.reads) and not _may_be_random(node):
            fixed.update(node.outputs)
            if not heavy.isdisjoint(node.reads) and any(map(node.scope.consumers.get, node.outputs)):
                heavy.update(node.outputs)
                waiting.update((name, instruction) for name in node.outputs if name)
                continue
        if waiting:
            schedule(instruction)
        else:
            ordered.append(instruction)
    return ordered


def _may_be_random(node: Node) -> bool:
    return node.op_type in traits.RANDOM or bool(node.subgraphs or node.function)
