"""What the installed onnxruntime has no kernel for."""

from __future__ import annotations

from onnxdiff.model import Model, Node
from onnxdiff.model.traversal import bodies
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.runtime.kernel_tables import Cause, Usage, installed_release, node_obstacle


def missing_kernels(model: Model) -> list[Node]:
    """The nodes whose operator version it cannot run on the CPU, at any type.

    Empty when it is not installed or has no table. A plug-in may supply a domain that it does not know.
    """
    if not (release := installed_release()):
        return []
    used = {(plain_domain(node.domain), node.op_type) for body in bodies(model.proto) for node in body.node}
    obstacles = {
        key: node_obstacle(Usage(*key, model.opsets.get(key[0], 1), (), ()), release) for key in used
    }
    missing = {key for key, found in obstacles.items() if found and found.cause is not Cause.UNKNOWN_DOMAIN}
    # The usual answer needs no index of the model.
    nodes = model.walk() if missing else ()
    return [node for node in nodes if (node.domain, node.op_type) in missing and not node.function]
