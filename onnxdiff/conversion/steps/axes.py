"""Axes and split sizes, which moved from attributes to inputs."""

from __future__ import annotations

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.registry import step
from onnxdiff.model import Node


@step("Squeeze", "Unsqueeze", "ReduceSum", to=13)
def axes_become_an_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "axes")


@step("Unsqueeze", below=13)
def axes_become_an_attribute(node: Node, edit: Edit) -> None:
    edit.input_to_attribute(node, 1, "axes")
