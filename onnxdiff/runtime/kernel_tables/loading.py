"""What stops a release from loading a model, by the steps that it takes itself.

The model is taken to be valid, and a type that cannot be inferred is taken to fit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from onnxdiff.model import Model, Node
from onnxdiff.opsets.domains import domain_label
from onnxdiff.opsets.types import type_string
from onnxdiff.runtime.kernel_tables.known_faults import FAULTS, Fault
from onnxdiff.runtime.kernel_tables.tables import Operator, Release, Signature, releases
from onnxdiff.util.wording import listed

_FLOAT16, _FLOAT = "tensor(float16)", "tensor(float)"


class Cause(StrEnum):
    IR_VERSION = "ir-version"
    OPSET = "opset"
    ELEMENT_TYPE = "element-type"
    UNKNOWN_DOMAIN = "unknown-domain"
    """A plug-in may supply it."""
    OPERATOR = "operator"
    """It has no kernel for that version, at any type."""
    TYPES = "types"
    ATTRIBUTE = "attribute"
    FAULT = "fault"


@dataclass(frozen=True, slots=True)
class Obstacle:
    cause: Cause
    subject: str
    """Such as "EyeLike-9", "ai.onnx.ml" or "int4"."""
    message: str
    """It reads on from the release's name: "has no kernel for EyeLike-9 on bool"."""
    nodes: tuple[Node, ...] = ()
    fault: Fault | None = None

    @property
    def stops_loading(self) -> bool:
        """Otherwise the model loads, and gives wrong results."""
        return self.fault is None or self.fault.stops_loading


class Usage(NamedTuple):
    """A node, as far as finding its kernel goes."""

    domain: str
    op_type: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """Types as schemas spell them. Empty where one is unknown, or the value is omitted."""
    attributes: frozenset[str] = frozenset()
    has_subgraphs: bool = False


def usage_of(node: Node) -> Usage:
    return _usage(node, {})


def _usage(node: Node, known: dict[tuple[object, str], str]) -> Usage:
    def spelled(name: str) -> str:
        if (key := (node.scope, name)) not in known:
            known[key] = type_string(node.scope.type(name)) if name else ""
        return known[key]

    inputs, outputs = tuple(map(spelled, node.inputs)), tuple(map(spelled, node.outputs))
    attributes = frozenset(node.attribute_protos())
    return Usage(
        node.domain, node.op_type, node.opset or 1, inputs, outputs, attributes, bool(node.subgraphs)
    )


def model_obstacles(model: Model, among: Iterable[Release] | None = None) -> dict[Release, list[Obstacle]]:
    """For each release, with its default settings. Nodes at an opset that is too new are not judged."""
    nodes, known, usages = list(model.graph.executed()), dict[tuple[object, str], str](), defaultdict(list)
    for node in nodes:
        if not node.function:
            usages[_usage(node, known)].append(node)
    graph, by_operator = model.proto.graph, defaultdict(list)
    declared = {type_string(value.type) for value in (*graph.input, *graph.output)}
    for node in nodes:
        by_operator[node.domain, node.op_type].append(node)
    matches: dict[Fault, tuple[Node, ...]] = {}

    def faults(release: Release) -> Iterator[Obstacle]:
        for fault in (fault for fault in FAULTS if release.minor in fault.minors):
            if fault not in matches:
                candidates = (node for op_type in fault.op_types for node in by_operator["", op_type])
                matches[fault] = tuple(
                    n for n in candidates if (n.opset or 1) in fault.opsets and fault.matches(n)
                )
            if found := matches[fault]:
                yield Obstacle(Cause.FAULT, found[0].op_type, fault.message, found, fault)

    found = {}
    for release in releases() if among is None else among:
        obstacles = list(_version_obstacles(model, release))
        by_node: dict[Obstacle, list[Node]] = {o: [] for o in _type_obstacles(declared, release)}
        for usage, users in usages.items():
            if (obstacle := node_obstacle(usage, release)) and obstacle.cause is not Cause.OPSET:
                by_node.setdefault(obstacle, []).extend(users)
        obstacles += [replace(obstacle, nodes=tuple(users)) for obstacle, users in by_node.items()]
        found[release] = [*obstacles, *faults(release)]
    return found


def loading_releases(obstacles: Mapping[Release, Sequence[Obstacle]]) -> list[Release]:
    return [release for release, found in obstacles.items() if not any(o.stops_loading for o in found)]


@lru_cache(maxsize=1 << 14)
def node_obstacle(usage: Usage, release: Release) -> Obstacle | None:
    """What the node alone shows. The known faults take the nodes around it too."""
    if usage.domain not in release.opsets:
        return Obstacle(Cause.UNKNOWN_DOMAIN, usage.domain, f"does not know the domain {usage.domain}")
    if usage.opset > release.opsets[usage.domain]:
        return _opset_obstacle(usage.domain, usage.opset, release)
    if unknown := _type_obstacles({*usage.inputs, *usage.outputs}, release):
        return unknown[0]
    if (usage.domain, usage.op_type) == ("", "Constant"):
        return None  # It becomes an initializer.
    name = f"{usage.domain}.{usage.op_type}".removeprefix(".")
    if (operator := release.operator(usage.domain, usage.op_type, usage.opset)) is None:
        return Obstacle(Cause.OPERATOR, name, f"has no {name} at opset {usage.opset}")
    name = f"{name}-{operator.version}"
    if not operator.signatures:
        why = f", and cannot load its function body at opset {usage.opset}" * (operator.body is not None)
        return Obstacle(Cause.OPERATOR, name, f"has no kernel for {name}{why}")
    if lacking := _lacking(usage, operator):
        return Obstacle(Cause.ATTRIBUTE, name, f"has {name} without {lacking}")
    if refused := _refused_types(usage, operator, release):
        return Obstacle(Cause.TYPES, name, f"has no kernel for {name} on {listed(map(_type_name, refused))}")
    return None


def _version_obstacles(model: Model, release: Release) -> Iterator[Obstacle]:
    if (version := model.proto.ir_version) > release.ir_version:
        yield Obstacle(
            Cause.IR_VERSION, "ir_version", f"takes IR version {release.ir_version}, not {version}"
        )
    for domain, opset in model.opsets.items():
        if opset > release.opsets.get(domain, opset):
            yield _opset_obstacle(domain, opset, release)


def _opset_obstacle(domain: str, opset: int, release: Release) -> Obstacle:
    label = domain_label(domain)
    return Obstacle(Cause.OPSET, label, f"takes {label} up to opset {release.opsets[domain]}, not {opset}")


def _type_obstacles(types: set[str], release: Release) -> list[Obstacle]:
    elements = {spelled[spelled.index("tensor(") : spelled.index(")") + 1] for spelled in types if spelled}
    names = sorted(map(_type_name, elements - release.element_types))
    return [Obstacle(Cause.ELEMENT_TYPE, name, f"has no element type {name}") for name in names]


def _lacking(usage: Usage, operator: Operator) -> str:
    if operator.max_inputs is not None and len(usage.inputs) > operator.max_inputs:
        return f"more than {operator.max_inputs} inputs"
    if operator.attributes is None:
        return ""
    unknown = [name for name in usage.attributes.difference(operator.attributes) if name[:2] != "__"]
    return f"the attribute {min(unknown)}" if unknown else ""


def _refused_types(usage: Usage, operator: Operator, release: Release) -> list[str]:
    """Those that no signature has, or else all that do not go together."""
    bound: dict[str, str] = {}
    for parameters, types in ((operator.inputs, usage.inputs), (operator.outputs, usage.outputs)):
        for position, spelled in enumerate(types if parameters else ()):
            if spelled:
                bound.setdefault(parameters[min(position, len(parameters) - 1)], spelled)
    signatures = operator.signatures
    if _fits(bound, signatures):
        return []
    if _FLOAT16 in usage.inputs and operator.body is None and not usage.has_subgraphs:
        # It puts Casts around the node, and tries again.
        widened = {
            parameter: _FLOAT if spelled == _FLOAT16 else spelled for parameter, spelled in bound.items()
        }
        if _fits(widened, signatures) and (usage.domain or _can_widen(release, usage.opset)):
            return []
    alone = [spelled for parameter, spelled in bound.items() if not _fits({parameter: spelled}, signatures)]
    return list(dict.fromkeys(alone or bound.values()))


def _can_widen(release: Release, opset: int) -> bool:
    cast = release.operator("", "Cast", opset)
    return cast is not None and _fits({cast.inputs[0]: _FLOAT16, cast.outputs[0]: _FLOAT}, cast.kernels)


def _fits(bound: Mapping[str, str], signatures: Sequence[Signature]) -> bool:
    return any(
        all(bound[name] in types for name, types in each.items() if name in bound) for each in signatures
    )


def _type_name(spelled: str) -> str:
    """As reports have it: "seq(tensor(float))" is "sequence(float32)"."""
    wrappers, _, rest = spelled.partition("tensor(")
    name, _, closing = rest.partition(")")
    return (
        wrappers.replace("seq", "sequence")
        + {"float": "float32", "double": "float64"}.get(name, name)
        + closing
    )
