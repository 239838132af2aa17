"""The IR version and the opset imports, which a runtime may reject before it looks at any node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache, partial

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.deployment.remedies import Remedy, to_opset
from onnxdiff.conversion.deployment.samples import Sample
from onnxdiff.conversion.deployment.trials import Failure, Trials
from onnxdiff.conversion.engine.model_versions import drop_unused_imports, ir_version_for
from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Model, load
from onnxdiff.opsets.domains import domain_label
from onnxdiff.util.wording import listed

_PLAIN_IR, _PLAIN_OPSET = 7, 13


def version_remedies(model: Model, trials: Trials) -> Iterator[tuple[str, Failure, Remedy]]:
    """Each with what it is about. The runtime is asked with a model of one Relu."""

    @cache
    def failure(ir_version: int = _PLAIN_IR, domain: str = "", opset: int = _PLAIN_OPSET) -> Failure | None:
        sample = Sample("one Relu", {"x": np.ones((2, 3), np.float32)}, {})
        return trials.part(_one_relu(ir_version, {"": _PLAIN_OPSET, domain: opset}), sample)

    if failure():
        return
    own_ir, used = model.proto.ir_version, _used_domains(model)
    ir_version = next((ir for ir in range(own_ir, _PLAIN_IR, -1) if not failure(ir)), min(own_ir, _PLAIN_IR))
    ir_failure = failure(own_ir) if ir_version < own_ir else None
    unused = {d: why for d, v in model.opsets.items() if d not in used and (why := failure(_PLAIN_IR, d, v))}
    if unused:
        does = f"the unused import of {listed(unused)} is dropped"
        yield "opset_import", next(iter(unused.values())), Remedy(does, edit=partial(_without, set(unused)))
    for domain, own in used.items():
        too_new = ir_failure if ir_version_for(domain, own) > ir_version else None
        if not (why := failure(_PLAIN_IR, domain, own) or too_new):
            continue
        older = (v for v in range(own - 1, 0, -1) if ir_version_for(domain, v) <= max(ir_version, _PLAIN_IR))
        if opset := next((v for v in older if not failure(_PLAIN_IR, domain, v)), None):
            yield f"{domain_label(domain)} opset {own}", why, to_opset(domain, opset)
    if ir_failure:
        yield (
            f"IR version {own_ir}",
            ir_failure,
            Remedy("the IR version is lowered", target=Target({}, lowers_ir_version=True)),
        )


def _used_domains(model: Model) -> dict[str, int]:
    """The nodes of a misstamped domain cannot be converted, so ai.onnx comes last."""
    used = {"", *(node.domain for node in model.walk())}
    return {domain: model.opsets[domain] for domain in sorted(used & model.opsets.keys(), reverse=True)}


def _one_relu(ir_version: int, opsets: Mapping[str, int]) -> Model:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (2, 3)) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    return load(helper.make_model(graph, ir_version=ir_version, opset_imports=imports))


def _without(domains: set[str], model: Model) -> Model:
    proto = deepcopy(model.proto)
    drop_unused_imports(proto, domains)
    return Model(proto, model.weights, model.path)
