"""What the installed onnxruntime has no kernel for."""

from __future__ import annotations

import os
from functools import cache

from onnxdiff.model import Model, Node
from onnxdiff.model.traversal import bodies
from onnxdiff.opsets.schemas import has_body, schema_at

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_CPU = "CPUExecutionProvider"


def missing_kernels(model: Model) -> list[Node]:
    """The nodes whose operator version the installed onnxruntime cannot run on the CPU, at any type.

    Empty when it is not installed. Domains that it does not know are left out: a plug-in may supply them.
    """
    try:
        kernels, newest = _registry()
    except ImportError:
        return []

    def is_listed(domain: str, op_type: str, opset: int) -> bool:
        version = schema.since_version if (schema := schema_at(domain, op_type, opset)) else 1
        # A kernel without a last version serves its first alone.
        ranges = kernels.get((domain, op_type), [])
        fits = any(low == version or low < version <= high < 2**31 - 1 for low, high in ranges)
        return opset <= newest.get(domain, 0) and (fits or op_type == "Constant")

    # The usual answer needs no index of the model.
    used = {(node.domain, node.op_type) for body in bodies(model.proto) for node in body.node}
    if all(is_listed(domain, op_type, model.opsets.get(domain, 1)) for domain, op_type in used):
        return []
    verdicts: dict[tuple[str, str, int], bool] = {}

    def runs(node: Node, opset: int) -> bool:
        key = node.domain, node.op_type, opset
        if key not in verdicts:
            verdicts[key] = opset <= newest[node.domain] and has_kernel(Node(node.proto, node.scope, opset))
        return verdicts[key]

    def has_kernel(node: Node) -> bool:
        if is_listed(node.domain, node.op_type, node.opset or 1):
            return True
        if not has_body(node.schema):
            return False
        body = node.expansion()
        inner = [] if body is None else [n for n in body.walk() if n.domain == node.domain]
        return all(runs(part, node.opset or 1) for part in inner)

    nodes = (node for node in model.walk() if node.domain in newest and not node.function)
    return [node for node in nodes if not runs(node, node.opset or 1)]


@cache
def _registry() -> tuple[dict[tuple[str, str], list[tuple[int, int]]], dict[str, int]]:
    """The version ranges of each operator's kernels, and the newest opset of each domain."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema, get_all_opkernel_def

    kernels: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == _CPU:
            kernels.setdefault((kernel.domain, kernel.op_name), []).append(kernel.version_range)
    newest: dict[str, int] = {}
    for schema in get_all_operator_schema():
        newest[schema.domain] = max(newest.get(schema.domain, 0), schema.since_version)
    return kernels, newest
