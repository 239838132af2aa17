"""Nodes that onnx does not define, or that have no kernel: on their definition, or on onnxruntime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.opsets.contrib.body import Uncovered
from onnxdiff.opsets.contrib.registry import HARDWARE_LAYOUT, Definition
from onnxdiff.opsets.domains import NCHWC_DOMAIN
from onnxdiff.runtime import fallback
from onnxdiff.runtime.dispatch import Unsupported, contrib_operator
from onnxdiff.runtime.engines.bundled.instructions import (
    Context,
    ExpansionInstruction,
    Instruction,
    KernelInstruction,
    standard_instruction,
)
from onnxdiff.runtime.weight_cache import Stored

_STATE_ERROR = 4 / 255


class OnnxruntimeInstruction(Instruction):
    __slots__ = ("_alone", "_is_warm", "_reason")

    def __init__(self, node: Node, reason: str = "") -> None:
        """`reason` says what the bundled runtime lacks. Raises `Unsupported` if onnxruntime does too."""
        from onnxdiff.runtime.engines.foreign import single_nodes

        super().__init__(node)
        if not single_nodes.may_have_kernel(node):
            raise Unsupported(reason or "onnxruntime has no kernel for it on the CPU")
        if not fallback.has_onnxruntime():
            advice = f"onnxruntime would run this node: {fallback.INSTALL_ONNXRUNTIME}"
            raise Unsupported(f"{reason}; {advice}" if reason else advice)
        self._alone, self._reason, self._is_warm = single_nodes.SingleNode(node), reason, False

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        node, run = self.node, frame.run
        if self._reason and not run.may_fall_back:
            raise ValueError(self._reason)
        feeds = {}
        for name in filter(None, node.reads):
            home, value = node.scope.home(name), frame.values[name]
            if not (type(value) is Stored and home and home.initializers.get(name) is value.tensor):
                feeds[name] = run.device.to_host(value)
        # Loaded, it holds its weights. So it stays only for a node that has shown that it runs again.
        outputs = self._alone.run(feeds, run.random.seed, limited=bool(run.limits), keep=self._is_warm)
        self._is_warm = True
        if self._reason:
            fallback.count_fallback(node)
        return outputs


class DefinedInstruction(Instruction):
    """Some of what a definition does not cover shows only in the inputs."""

    __slots__ = ("_own",)

    def __init__(self, node: Node, definition: Definition) -> None:
        super().__init__(node)
        attributes = definition.arguments(node.inputs, node.attribute_protos())
        operator = contrib_operator(node.op_type)
        self._own: Instruction = ExpansionInstruction(node)
        if operator.kernel:
            self._own = KernelInstruction(node, replace(operator, defaults=attributes), operator.kernel, {})

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        try:
            return self._own.compute(frame, inputs)
        except Uncovered as gap:
            self._own = OnnxruntimeInstruction(self.node, str(gap))
        return self._own.compute(frame, inputs)


class ReferenceInstruction(OnnxruntimeInstruction):
    """onnxruntime in the place of a definition that is to be verified.

    Its kernels round to integers in an order of their own, so a value that lies halfway may come out one step
    apart. Only there is the definition's result taken, or all that follows would differ too. The same goes
    for a recurrence that rounds its state, with a range that depends on how threads share the batch.
    """

    __slots__ = ("_defined",)

    def __init__(self, node: Node, definition: Definition) -> None:
        super().__init__(node)
        rounds = node.op_type in traits.REQUANTIZES or node.op_type in traits.QUANTIZES_STATE
        self._defined = DefinedInstruction(node, definition) if rounds else None

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        outputs = super().compute(frame, inputs)
        if self.node.op_type in traits.QUANTIZES_STATE:
            return self._within_rounding_of_state(frame, inputs, outputs)
        if self._defined is None or (theirs := outputs[0]).dtype.kind not in "iu":
            return outputs
        ours = frame.run.device.to_host(self._defined.compute(frame, inputs)[0])
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return outputs
        return [np.where(np.abs(ours.astype(np.int32) - theirs) <= 1, ours, theirs)]

    def _within_rounding_of_state(
        self, frame: Context, inputs: list[Any], theirs: Sequence[Any]
    ) -> Sequence[Any]:
        """Ours, if theirs is nearer to it than it is to itself with the state scaled by a few steps."""
        assert self._defined
        nudged, place = list(inputs), traits.QUANTIZES_STATE[self.node.op_type]
        nudged[place] = inputs[place] * np.float32(1 + _STATE_ERROR)
        ours, other = (
            [frame.run.device.to_host(y) for y in self._defined.compute(frame, each)]
            for each in (inputs, nudged)
        )
        given = [position for position, name in enumerate(self.node.outputs) if name]
        error, allowed = (sum(np.square(ours[i] - each[i]).sum() for i in given) for each in (theirs, other))
        return ours if error <= allowed else theirs


def instruction_for(node: Node) -> Instruction:
    """Raises `Unsupported`, or `ValueError` for a node that is not valid."""
    try:
        if (definition := node.definition) is None:
            return standard_instruction(node)
        if not fallback.is_definition_withheld(node):
            return DefinedInstruction(node, definition)
    except (Unsupported, Uncovered) as gap:
        if node.domain == NCHWC_DOMAIN:
            raise Unsupported(HARDWARE_LAYOUT) from gap
        return OnnxruntimeInstruction(node, str(gap))
    return ReferenceInstruction(node, definition)
