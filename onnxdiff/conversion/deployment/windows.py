"""Inputs that are too small for a model's windows: runtimes part on them, and nobody deploys them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Model, Node
from onnxdiff.opsets import traits
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session

_RESIZERS = "Resize", "Upsample"


def is_too_small(model: Model, feeds: Feeds, options: RunOptions) -> bool:
    """Whether a pooling window or a reflection outgrows its axis, or a Resize leaves nothing of one."""
    nodes = [node for node in model.graph.nodes if not node.domain and _has_window(node)]
    if not nodes:
        return False
    lists = {name for node in nodes if node.op_type == "Pad" for name in node.inputs[1:] if name}
    names = {name for node in nodes for name in (node.inputs[0], node.outputs[0])} | lists
    values = {name: feeds.get(name, model.graph.small_constant(name)) for name in lists}
    shapes = {name: np.shape(value) for name, value in feeds.items() if name in names}
    computed = names & model.graph.producers.keys()
    for name, value in open_session(model, options, limited=True).trace(feeds, names=computed):
        shapes[name] = np.shape(value)
        if name in lists:
            values[name] = value
    return any(
        _outgrows(node, shapes[node.inputs[0]], shapes[node.outputs[0]], values)
        for node in nodes
        if node.inputs[0] in shapes and node.outputs[0] in shapes
    )


def _has_window(node: Node) -> bool:
    if node.op_type == "Pad":
        return bool(node.attribute("mode") == "reflect")
    if node.op_type in traits.POOLING:
        return not node.attribute("auto_pad", "").startswith("SAME")
    return node.op_type in _RESIZERS


def _outgrows(node: Node, old: tuple[int, ...], new: tuple[int, ...], values: Mapping[str, Any]) -> bool:
    if node.op_type in _RESIZERS:
        return all(old) and not all(new)
    if node.op_type == "Pad":
        pads = values.get(node.input(1), node.attribute("pads"))
        axes = values.get(node.input(3), range(len(old)))
        if pads is None or axes is None:
            return False
        return bool((np.reshape(pads, (2, -1)) >= np.maximum(np.take(old, axes), 1)).any())
    windows = (np.array(node.attribute("kernel_shape")) - 1) * (node.attribute("dilations") or 1) + 1
    margins = np.reshape(node.attribute("pads") or [0, 0], (2, -1)).sum(0)
    return bool((windows > margins + old[2:]).any())
