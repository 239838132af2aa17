"""Making a node work on types that its version at the target does not take."""

from __future__ import annotations

from onnxdiff.conversion.editing import Edit, Refusal
from onnxdiff.conversion.landing import Misfit
from onnxdiff.model import Node


def types_are_cast_to_fit(node: Node, edit: Edit, misfits: list[Misfit]) -> None:
    raise Refusal(f"{node.op_type} does not take {misfits[0].type} at opset {edit.target}")
