"""One version of one operator, as plain frozen records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onnxdiff.opsets.domains import ML_DOMAIN, domain_label, plain_domain
from onnxdiff.opsets.semantics import OperatorVersion


def element_type(type_name: str) -> str:
    """`float` for `seq(tensor(float))`."""
    return type_name.rstrip(")").rpartition("(")[2]


@dataclass(frozen=True, slots=True)
class Parameter:
    """An input or an output. None stands for what a release does not tell."""

    name: str
    type: str
    """A type variable, or a type."""
    option: str = "single"
    """`single`, `optional` or `variadic`."""
    min_count: int | None = None
    homogeneous: bool | None = None
    differentiable: bool | None = None


@dataclass(frozen=True, slots=True)
class Attribute:
    type: str
    required: bool = False
    default: Any = None


@dataclass(frozen=True, slots=True)
class Operator:
    domain: str
    name: str
    version: int
    inputs: tuple[Parameter, ...] = ()
    outputs: tuple[Parameter, ...] = ()
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    constraints: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    deprecated: bool = False
    experimental: bool = False
    functions: Mapping[int, tuple[str, ...] | None] = field(default_factory=dict)
    """Bodies by the opset that they are written in, a line for each node. None: it is built per node."""
    doc_digest: str = ""
    descriptions: Mapping[tuple[str, str], str] = field(default_factory=dict, compare=False)
    """Text by (section, name), and the operator's own under ("", ""). Snapshot files leave it out."""

    @property
    def key(self) -> OperatorVersion:
        return self.domain, self.name, self.version

    @property
    def label(self) -> str:
        """Such as `Erf-13`. Operators outside the standard share names with it, so they show their domain."""
        prefix = "" if self.domain in ("", ML_DOMAIN) else f"{self.domain}."
        return f"{prefix}{self.name}-{self.version}"

    def types_of(self, parameter: Parameter) -> frozenset[str]:
        return frozenset(self.constraints.get(parameter.type, (parameter.type,)))

    def to_dict(self) -> dict[str, Any]:
        return {
            "domain": domain_label(self.domain),
            "name": self.name,
            "version": self.version,
            "deprecated": self.deprecated,
            "experimental": self.experimental,
            "inputs": [_known_fields(parameter) for parameter in self.inputs],
            "outputs": [_known_fields(parameter) for parameter in self.outputs],
            "attributes": {name: _known_fields(self.attributes[name]) for name in sorted(self.attributes)},
            "constraints": dict(sorted(self.constraints.items())),
            "functions": {str(opset): self.functions[opset] for opset in sorted(self.functions)},
            "doc_digest": self.doc_digest,
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Operator:
        return cls(
            domain=plain_domain(str(record["domain"])),
            name=str(record["name"]),
            version=int(record["version"]),
            inputs=tuple(map(_parameter, record["inputs"])),
            outputs=tuple(map(_parameter, record["outputs"])),
            attributes={
                name: Attribute(str(attribute["type"]), bool(attribute["required"]), attribute.get("default"))
                for name, attribute in record["attributes"].items()
            },
            constraints={
                name: tuple(sorted(map(str, types))) for name, types in record["constraints"].items()
            },
            deprecated=bool(record["deprecated"]),
            experimental=bool(record["experimental"]),
            functions={
                int(opset): None if body is None else tuple(map(str, body))
                for opset, body in record["functions"].items()
            },
            doc_digest=str(record["doc_digest"]),
        )


def _parameter(record: Mapping[str, Any]) -> Parameter:
    return Parameter(
        str(record["name"]),
        str(record["type"]),
        str(record["option"]),
        int(record["min_count"]) if "min_count" in record else None,
        record.get("homogeneous"),
        record.get("differentiable"),
    )


def _known_fields(record: Parameter | Attribute) -> dict[str, Any]:
    return {name: value for name in record.__slots__ if (value := getattr(record, name)) is not None}
