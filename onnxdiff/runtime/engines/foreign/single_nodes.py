"""Single nodes on the installed onnxruntime: which it has a kernel for, and running one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from onnx import TypeProto

from onnxdiff.model import Model, Node
from onnxdiff.model.edit.extraction import excerpt
from onnxdiff.opsets.calls import Call
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.opsets.types import without_shape
from onnxdiff.options import RunOptions, RuntimeName
from onnxdiff.runtime.fallback import has_onnxruntime
from onnxdiff.runtime.kernel_tables import Cause, installed_release, node_obstacle, releases
from onnxdiff.runtime.session import RuntimeFailure, Session
from onnxdiff.runtime.values import type_of


def may_have_kernel(node: Node) -> bool:
    """By the tables, so nothing is started. A release without one may have anything in its own domains."""
    release = installed_release()
    call = Call(node.domain, node.op_type, node.opset or 1)
    obstacle = node_obstacle(call, release or releases()[-1])
    return obstacle is None or (
        not release and has_onnxruntime() and obstacle.cause is not Cause.UNKNOWN_DOMAIN
    )


class SingleNode:
    """One node as a model of its own, which is loaded when it first runs."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._loaded: tuple[dict[str, TypeProto], Session] | None = None

    def run(self, feeds: Mapping[str, Any], seed: int, *, limited: bool, keep: bool) -> list[Any]:
        """What it reads and `feeds` lack are initializers. Raises `ValueError` if onnxruntime fails."""
        node = self._node
        types = {name: self._type(name, value) for name, value in feeds.items()}
        try:
            is_loaded = self._loaded and self._loaded[0] == types
            session = self._loaded[1] if self._loaded and is_loaded else self._open(types, seed, limited)
            self._loaded = (types, session) if keep else None
            outputs = session.run(feeds)
        except RuntimeFailure as failure:
            raise ValueError(f"onnxruntime fails on it: {failure.cause or failure.stage}") from failure
        return [outputs.get(name) for name in node.outputs]

    def _type(self, name: str, value: Any) -> TypeProto:
        """Only a fixed shape is kept, so that it loads once. onnxruntime needs that of some weights."""
        scope = self._node.scope
        known = type_of(value) or scope.type(name) or TypeProto()
        is_fixed = isinstance(value, np.ndarray) and scope.shape(name) == value.shape
        return known if is_fixed else without_shape(known)

    def _open(self, types: dict[str, TypeProto], seed: int, limited: bool) -> Session:
        from onnxdiff.runtime.engines.foreign.runtime import ForeignRuntime

        node, release = self._node, installed_release() or releases()[-1]
        home = cast(Model, node.scope.model)
        proto = excerpt([node], types, filter(None, node.outputs), home).proto
        # What else the model imports is no concern of this node, and may be too new.
        proto.ir_version = min(proto.ir_version, release.ir_version)
        for entry in () if node.subgraphs else proto.opset_import:
            if (domain := plain_domain(entry.domain)) != node.domain:
                entry.version = min(entry.version, release.opsets.get(domain, entry.version))
        model = Model(proto, home.weights)
        return ForeignRuntime(RuntimeName("onnxruntime"))(model, RunOptions(seed=seed), limited=limited)
