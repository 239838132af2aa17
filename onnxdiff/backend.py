"""The bundled runtime as an `onnx.backend.base.Backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from onnx import IR_VERSION, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from onnxdiff.errors import InputError, OnnxdiffError
from onnxdiff.model import Model, ModelSource, load
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.opsets.schemas import newest_opset
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Session, has_device, open_session, require_implementations

__all__ = [
    "OnnxdiffBackend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class PreparedModel(BackendRep):
    """A model that is ready to run again and again. Each run draws new random numbers, with the next seed."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = namedtupledict("Outputs", session.model.graph.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or one array.

        The result is a tuple that also takes an output's name as its index.
        """
        model = self.session.model
        outputs = self.session.run(_by_name(model, inputs))
        model.weights.require_unchanged()
        self.session.seed += 1
        return self._outputs(*(outputs[name] for name in model.graph.outputs))

    def close(self) -> None:
        """Close the model's files, in which its weights lie."""
        self.session.model.weights.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


class OnnxdiffBackend(Backend):
    """Wherever it takes a model, that is a `ModelProto` or a path."""

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is there, and every node at any depth has an implementation."""
        try:
            with load(model) as loaded:
                require_implementations(loaded)
        except OnnxdiffError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Takes the keywords `seed` and `runtime`, and ignores others, as onnx's test runner expects."""
        chosen = {name: kwargs[name] for name in ("seed", "runtime") if name in kwargs}
        return PreparedModel(open_session(load(model), RunOptions(device=device, **chosen)))

    @classmethod
    def run_model(
        cls, model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        with cls.prepare(model, device, **kwargs) as prepared:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node at the `opset_version` of its own domain: by default the newest.

        A list of inputs has one value for each that the node names, or for each that it lists.
        """
        named = [name for name in node.input if name]
        if isinstance(inputs, list | tuple) and len(inputs) in (len(node.input), len(named)):
            pairs = zip(node.input if len(inputs) == len(node.input) else named, inputs, strict=True)
            inputs = {name: value for name, value in pairs if name}
        names = dict.fromkeys([*named, *(inputs if isinstance(inputs, Mapping) else ())])
        graph = GraphProto(
            node=[node],
            input=[ValueInfoProto(name=name) for name in names],
            output=[ValueInfoProto(name=name) for name in node.output if name],
        )
        domain = plain_domain(node.domain)
        opsets = {"": newest_opset(""), domain: kwargs.get("opset_version") or newest_opset(domain)}
        imports = [helper.make_opsetid(name, version or 1) for name, version in opsets.items()]
        model = ModelProto(ir_version=IR_VERSION, graph=graph, opset_import=imports)
        return cls.run_model(model, inputs, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return has_device(device)


def _by_name(model: Model, inputs: Any) -> Mapping[str, Any]:
    graph = model.graph
    if isinstance(inputs, Mapping):
        if unknown := [name for name in inputs if name not in graph.input_positions]:
            raise InputError(f"{model.name}: it has no input {unknown[0]!r}, only {list(graph.inputs)}")
        return inputs
    values = inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str | np.generic) else [inputs]
    required = [name for name in graph.inputs if name not in graph.initializers]
    if len(values) == len(required):
        return dict(zip(required, values, strict=True))
    if len(values) > len(graph.inputs):
        raise InputError(f"{model.name}: {len(values)} values were given for the inputs {list(graph.inputs)}")
    return dict(zip(required if len(values) < len(required) else graph.inputs, values, strict=False))


is_compatible = OnnxdiffBackend.is_compatible
prepare = OnnxdiffBackend.prepare
run_model = OnnxdiffBackend.run_model
run_node = OnnxdiffBackend.run_node
supports_device = OnnxdiffBackend.supports_device
