"""What stops a release from loading a model, by the steps that it takes itself.

The model is taken to be valid, and a type that cannot be inferred is taken to fit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, lru_cache

from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.calls import call_of
from onnxdiff.opsets.calls import UNKNOWN, Call
from onnxdiff.opsets.domains import domain_label
from onnxdiff.opsets.schemas import schema_at
from onnxdiff.opsets.types import type_string
from onnxdiff.opsets.validation import signature_at
from onnxdiff.runtime.kernel_tables.known_faults import FAULTS, Fault
from onnxdiff.runtime.kernel_tables.tables import KernelSet, Release, Signature, releases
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


class _TypeNames(dict[str, str]):
    """Of the values that one scope sees."""

    def __init__(self, scope: Scope) -> None:
        self[""], self._scope = "", scope

    def __missing__(self, name: str) -> str:
        spelled = self[name] = type_string(self._scope.type(name)) or UNKNOWN
        return spelled


def _by_call(nodes: Iterable[Node]) -> dict[Call, list[Node]]:
    """Attributes count only where they differ between releases: in onnxruntime's own operators."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    outputs: dict[Hashable, tuple[str, ...]] = {}
    type_names = cache(_TypeNames)
    for node in (node for node in nodes if not node.function):
        types, operator = type_names(node.scope), (node.domain, node.op_type, node.opset)
        inputs = tuple(map(types.__getitem__, node.inputs))
        # Looking up a type takes most of the time, so it is done once for nodes that must give the same.
        if (given := outputs.get(key := (operator, inputs, len(node.outputs)))) and "" not in node.outputs:
            types.update(zip(node.outputs, given, strict=True))
        else:
            given = tuple(map(types.__getitem__, node.outputs))
            if (
                _inputs_fix_output_types(*operator)
                and {"", UNKNOWN}.isdisjoint(given)
                and UNKNOWN not in inputs
            ):
                outputs[key] = given
        names = schema_at(*operator) is None and frozenset(node.attribute_protos())
        groups[operator, inputs, given, names].append(node)
    return {call_of(group[0]): group for group in groups.values()}


@cache
def _inputs_fix_output_types(domain: str, op_type: str, opset: int | None) -> bool:
    if (signature := signature_at(domain, op_type, opset)) is None:
        return False
    bound = {each.variable for each in signature.inputs[: signature.min_inputs] if each.is_homogeneous}
    return all(each.variable in bound or len(each.allowed) == 1 for each in signature.outputs)


def model_obstacles(model: Model, among: Iterable[Release] | None = None) -> dict[Release, list[Obstacle]]:
    """For each release, with its default settings. Nodes at an opset that is too new are not judged."""
    calls, graph = _by_call(model.graph.executed()), model.proto.graph
    by_operator: dict[tuple[str, str], list[Node]] = defaultdict(list)
    declared = {type_string(value.type) for value in (*graph.input, *graph.output)}
    for call, nodes in calls.items():
        by_operator[call.domain, call.op_type] += nodes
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
        for call, users in calls.items():
            if (obstacle := node_obstacle(call, release)) and obstacle.cause is not Cause.OPSET:
                by_node.setdefault(obstacle, []).extend(users)
        obstacles += [replace(obstacle, nodes=tuple(users)) for obstacle, users in by_node.items()]
        found[release] = [*obstacles, *faults(release)]
    return found


def loading_releases(obstacles: Mapping[Release, Sequence[Obstacle]]) -> list[Release]:
    return [release for release, found in obstacles.items() if not any(o.stops_loading for o in found)]


def node_obstacle(call: Call, release: Release) -> Obstacle | None:
    """What the node alone shows. The known faults take the nodes around it too."""
    names = tuple((name, UNKNOWN) for name, _ in call.attributes)
    return _node_obstacle(call._replace(attributes=names), release)


@lru_cache(maxsize=1 << 14)
def _node_obstacle(call: Call, release: Release) -> Obstacle | None:
    if call.domain not in release.opsets:
        return Obstacle(Cause.UNKNOWN_DOMAIN, call.domain, f"does not know the domain {call.domain}")
    if call.opset > release.opsets[call.domain]:
        return _opset_obstacle(call.domain, call.opset, release)
    if unknown := _type_obstacles(call.known_types, release):
        return unknown[0]
    if (call.domain, call.op_type) == ("", "Constant"):
        return None  # It becomes an initializer.
    name = f"{call.domain}.{call.op_type}".removeprefix(".")
    if (operator := release.operator(call.domain, call.op_type, call.opset)) is None:
        return Obstacle(Cause.OPERATOR, name, f"has no {name} at opset {call.opset}")
    name = f"{name}-{operator.version}"
    if not operator.signatures:
        why = f", and cannot load its function body at opset {call.opset}" * (operator.body is not None)
        return Obstacle(Cause.OPERATOR, name, f"has no kernel for {name}{why}")
    if lacking := _lacking(call, operator):
        return Obstacle(Cause.ATTRIBUTE, name, f"has {name} without {lacking}")
    if refused := _refused_types(call, operator, release):
        return Obstacle(
            Cause.TYPES, name, f"has no kernel for {name} on {listed(map(spelled_name, refused))}"
        )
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
    names = sorted(map(spelled_name, elements - release.element_types))
    return [Obstacle(Cause.ELEMENT_TYPE, name, f"has no element type {name}") for name in names]


def _lacking(call: Call, operator: KernelSet) -> str:
    if operator.max_inputs is not None and len(call.input_types) > operator.max_inputs:
        return f"more than {operator.max_inputs} inputs"
    if operator.attributes is None:
        return ""
    unknown = [name for name in dict(call.attributes) if name not in operator.attributes and name[:2] != "__"]
    return f"the attribute {min(unknown)}" if unknown else ""


def _refused_types(call: Call, operator: KernelSet, release: Release) -> list[str]:
    """Those that no signature has, or else all that do not go together."""
    bound: dict[str, str] = {}
    for parameters, types in ((operator.inputs, call.input_types), (operator.outputs, call.output_types)):
        for position, spelled in enumerate(types if parameters else ()):
            if spelled not in ("", UNKNOWN):
                bound.setdefault(parameters[min(position, len(parameters) - 1)], spelled)
    signatures = operator.signatures
    if _fits(bound, signatures):
        return []
    if _FLOAT16 in call.input_types and operator.body is None and not call.has_subgraphs:
        # It puts Casts around the node, and tries again.
        widened = {
            parameter: _FLOAT if spelled == _FLOAT16 else spelled for parameter, spelled in bound.items()
        }
        if _fits(widened, signatures) and (call.domain or _can_widen(release, call.opset)):
            return []
    alone = [spelled for parameter, spelled in bound.items() if not _fits({parameter: spelled}, signatures)]
    return list(dict.fromkeys(alone or bound.values()))


def loading_types(operator: KernelSet) -> dict[str, set[str]]:
    """For each type parameter that is limited. Casts let a float32 kernel serve float16."""
    found = {
        parameter: set[str]().union(*(each[parameter] for each in operator.signatures))
        for parameter in operator.signatures[0]
        if all(parameter in each for each in operator.signatures)
    }
    for types in found.values() if operator.body is None else ():
        types.update([_FLOAT16] * (_FLOAT in types))
    return found


def _can_widen(release: Release, opset: int) -> bool:
    cast = release.operator("", "Cast", opset)
    return cast is not None and _fits({cast.inputs[0]: _FLOAT16, cast.outputs[0]: _FLOAT}, cast.kernels)


def _fits(bound: Mapping[str, str], signatures: Sequence[Signature]) -> bool:
    return any(
        all(bound[name] in types for name, types in each.items() if name in bound) for each in signatures
    )


def spelled_name(spelled: str) -> str:
    """As reports have it: "seq(tensor(float))" is "sequence(float32)"."""
    wrappers, _, rest = spelled.partition("tensor(")
    name, _, closing = rest.partition(")")
    return (
        wrappers.replace("seq", "sequence")
        + {"float": "float32", "double": "float64"}.get(name, name)
        + closing
    )
