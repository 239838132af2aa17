"""Changing the import of a domain that is not converted, where no node's version changes with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy

from onnxdiff.errors import InputError
from onnxdiff.model import Model, Node
from onnxdiff.opsets.schemas import newest_opset, schema_at
from onnxdiff.runtime.kernel_tables import releases
from onnxdiff.util.wording import nearest_names


def restamped(model: Model, opsets: Mapping[str, int]) -> Model:
    """A domain that the model does not import stays out of it."""
    for domain in opsets.keys() - model.opsets.keys():
        is_known = newest_opset(domain) or domain in releases()[-1].opsets
        if not is_known and (near := nearest_names(domain, model.opsets, cutoff=0.8)):
            raise InputError(f"{model.name}: it does not import {domain}; did you mean {near[0]}?")
    proto = deepcopy(model.proto)
    for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
        for entry in imports:
            entry.version = opsets.get(entry.domain, entry.version)
    return Model(proto, model.weights, model.path)


def restamped_if_equal(model: Model, opsets: Mapping[str, int]) -> Model:
    is_moot = all(model.opsets.get(domain, opset) == opset for domain, opset in opsets.items())
    return model if is_moot or any(restamping_blockers(model, opsets)) else restamped(model, opsets)


def restamping_blockers(model: Model, opsets: Mapping[str, int]) -> Iterator[tuple[Node, str]]:
    """Each node that may mean something else afterwards, with the reason. A local function has no version."""
    for node in model.walk() if opsets else ():
        opset = opsets.get(node.domain)
        if opset and node.opset and opset != node.opset and not node.function:
            old, new = _version(node, node.opset), _version(node, opset)
            if old is None:
                yield node, "neither onnx nor onnxruntime defines it, so its version may change"
            elif new is None:
                yield node, f"it does not exist at {node.domain} {opset}"
            elif old != new:
                yield node, f"it would go from version {old} to {new}, and {node.domain} is not converted"


def _version(node: Node, opset: int) -> int | None:
    if schema := schema_at(node.domain, node.op_type, opset):
        return schema.since_version
    known = (release.operator(node.domain, node.op_type, opset) for release in reversed(releases()))
    return next((kernels.version for kernels in known if kernels), None)
