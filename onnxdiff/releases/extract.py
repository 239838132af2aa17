"""Reading a registry by running its release's code in another process."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxdiff.opsets.domains import plain_domain
from onnxdiff.releases.packages import Package
from onnxdiff.releases.probe_process import started_probe
from onnxdiff.schema.proto_text import default_value, function_lines
from onnxdiff.schema.records import Attribute, Operator, Parameter
from onnxdiff.schema.snapshot import Snapshot, in_order

_PROBE = Path(__file__).with_name("schema_probe.py")
_DIFFERENTIABLE = {"differentiable": True, "nondifferentiable": False}


def extract(
    package: Package,
    *,
    modules: Sequence[str] = (),
    contrib: bool = False,
    folder: Path | None = None,
    python: str = sys.executable,
) -> Snapshot:
    """The registry, with its descriptions. `modules` are imported from `folder` first, to register theirs."""
    with package.on_disk() as root:
        request = {"folder": str(root / "onnx"), "modules": list(modules), "contrib": contrib}
        with started_probe([python, "-B", _PROBE, json.dumps(request)], folder) as result:
            dump = result()
    operators = in_order({op.key: op for op in map(_operator, dump["schemas"])}.values())
    opsets = {plain_domain(domain): (low, high) for domain, (low, high) in dump["opsets"].items()}
    for operator in operators:
        low, high = opsets.get(operator.domain, (operator.version, operator.version))
        opsets[operator.domain] = min(low, operator.version), max(high, operator.version)
    proto = (
        package.read("onnx/onnx.proto").decode(errors="replace") if "onnx/onnx.proto" in package.names else ""
    )
    return Snapshot(package.version, opsets, operators, _ir_version(proto), _element_types(proto))


def _operator(schema: Mapping[str, Any]) -> Operator:
    descriptions = {("", ""): schema["doc"]} | {
        (section, entry["name"]): entry["description"]
        for section in ("inputs", "outputs", "attributes", "constraints")
        for entry in schema[section]
    }
    words = " ".join(descriptions[key] for key in sorted(descriptions)).split()
    return Operator(
        domain=plain_domain(schema["domain"]),
        name=schema["name"],
        version=schema["version"],
        inputs=_parameters(schema["inputs"], schema["min_inputs"]),
        outputs=_parameters(schema["outputs"], schema["min_outputs"]),
        attributes={
            each["name"]: Attribute(
                each["type"], each["required"], default_value(bytes.fromhex(each["default"]))
            )
            for each in schema["attributes"]
        },
        constraints={each["name"]: _type_names(each["types"]) for each in schema["constraints"]},
        deprecated=schema["deprecated"],
        experimental=schema["experimental"],
        functions={
            int(opset): None if body is None else function_lines(bytes.fromhex(body))
            for opset, body in schema["functions"].items()
        },
        doc_digest=hashlib.sha256(" ".join(words).encode()).hexdigest()[:12],
        descriptions=descriptions,
    )


def _type_names(allowed: Sequence[str]) -> tuple[str, ...]:
    """onnx reads a bare `int64` as a tensor type, and early releases spell some so."""
    return tuple(sorted({name if "(" in name else f"tensor({name})" for name in allowed}))


def _parameters(dumped: Sequence[Mapping[str, Any]], fewest: int) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(
            each["name"],
            each["type"],
            each["option"],
            min_count=fewest - position if each["option"] == "variadic" else None,
            homogeneous=each["homogeneous"] if each["option"] == "variadic" else None,
            differentiable=_DIFFERENTIABLE.get(each["differentiation"]),
        )
        for position, each in enumerate(dumped)
    )


def _ir_version(proto: str) -> int | None:
    found = re.search(r"^\s*IR_VERSION\s*=\s*(0x[0-9A-Fa-f]+|[1-9]\d*)", proto, re.MULTILINE)
    return int(found[1], 0) if found else None


def _element_types(proto: str) -> tuple[str, ...]:
    members = re.sub(r"//.*", "", proto).partition("enum DataType")[2].partition("}")[0]
    return tuple(name.lower() for name in re.findall(r"(\w+)\s*=", members) if name != "UNDEFINED")
