"""A target that lacks what `--without` names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from onnx import TensorProto, helper
from onnx.defs import get_all_schemas

from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import InputError
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, domain_label
from onnxdiff.opsets.types import innermost, type_name
from onnxdiff.opsets.validation import Parameter, signature_at
from onnxdiff.util.wording import listed


@dataclass(frozen=True)
class Without(Target):
    names: tuple[str, ...] = ()
    """Each is an operator of any domain, DOMAIN.OPERATOR, or a domain, which includes those below it.

    Or it is an element type, which then stays only in the interface and where a schema has no other.
    """

    @cached_property
    def types(self) -> frozenset[int]:
        return frozenset(number for name in self.names for number in _type_names().get(name, ()))

    @cached_property
    def with_all_types(self) -> Target:
        return replace(self, names=tuple(name for name in self.names if name not in _type_names()))

    @cached_property
    def _excluded(self) -> frozenset[str]:
        return frozenset(name.lower() for name in self.names)

    def has_domain(self, domain: str) -> bool:
        parts = domain.lower().split(".")
        return self._excluded.isdisjoint(".".join(parts[:count]) for count in range(1, len(parts) + 1))

    def has_operator(self, node: Node) -> bool:
        """onnxruntime's own operators count as com.microsoft, also where they stand in the default domain."""
        domain, op_type = CONTRIB_DOMAIN if node.definition else node.domain, node.op_type.lower()
        names = (op_type, *(f"{domain_label(d).lower()}.{op_type}" for d in (domain, node.domain)))
        return self.has_domain(domain) and self._excluded.isdisjoint(names) and not excluded_slots(node, self)

    def allowed_types(self, node: Node, parameter: Parameter) -> frozenset[str]:
        """A few operators have to take any type, to get values into and out of the substitutes."""
        if node.op_type in ("Cast", "Constant", "Identity", *traits.ONLY_INT64):
            return parameter.allowed
        spelled = {f"tensor({TensorProto.DataType.Name(number).lower()})" for number in self.types}
        return parameter.allowed - spelled or parameter.allowed

    def __str__(self) -> str:
        types = [name for name in self.names if name in _type_names()]
        parts = [name for name in self.names if name not in types]
        parts += [f"{' or '.join(types)} computation"] * bool(types)
        return f"{super().__str__() or 'its opset'} without {listed(parts)}"


class Slot(NamedTuple):
    """An input or output of a type that the target leaves out."""

    is_input: bool
    position: int
    elem_type: int
    is_tensor: bool
    is_fixed: bool
    """The schema allows no other type there."""


def excluded_types(target: Target) -> frozenset[int]:
    return target.types if isinstance(target, Without) else frozenset()


def takes_operator(target: Target, node: Node) -> bool:
    """As `has_operator`, whatever the node's types."""
    return (target.with_all_types if isinstance(target, Without) else target).has_operator(node)


def excluded_slots(node: Node, target: Target) -> list[Slot]:
    if not (excluded := excluded_types(target)):
        return []
    signature, slots = signature_at(node.domain, node.op_type, node.opset), []
    for is_input, names in ((True, node.inputs), (False, node.outputs)):
        formal = signature.parameters(len(names), is_input) if signature else []
        for position, known in enumerate(map(node.scope.type, names)):
            if known and (elem_type := innermost(known).tensor_type.elem_type) in excluded:
                is_fixed = position < len(formal) and len(formal[position].allowed) == 1
                is_fixed |= is_input and not node.domain and traits.ONLY_INT64.get(node.op_type) == position
                slots.append(Slot(is_input, position, elem_type, known.HasField("tensor_type"), is_fixed))
    return slots


@cache
def _type_names() -> dict[str, tuple[int, ...]]:
    """Each type as reports spell it, and the families of small floats."""
    names = {type_name(number): (number,) for number in helper.get_all_tensor_dtypes()}
    families = {
        family: tuple(numbers[0] for name, numbers in names.items() if name.startswith(f"{family}e"))
        for family in ("float4", "float6", "float8")
    }
    return {**names, **{family: numbers for family, numbers in families.items() if numbers}}


def _type_spellings() -> dict[str, str]:
    """onnx's, its schemas', NumPy's and the usual abbreviations."""
    spellings = {name: name for name in _type_names()}
    for number in helper.get_all_tensor_dtypes():
        own = TensorProto.DataType.Name(number).lower()
        others = own, f"tensor({own})", helper.tensor_dtype_to_np_dtype(number).name
        spellings.update(dict.fromkeys(others, type_name(number)))
    short = {"half": "float16", "single": "float32", "bf16": "bfloat16"}
    return spellings | short | {f"fp{bits}": f"float{bits}" for bits in (8, 16, 32, 64)}


def excluded_names(without: str | Iterable[str] | None) -> tuple[str, ...]:
    texts = [without] if isinstance(without, str) else list(without or ())
    names = (_checked(name.strip()) for text in texts for name in text.split(","))
    return tuple(dict.fromkeys(names))


def _checked(typed: str) -> str:
    """A misspelt name would exclude nothing, and the conversion would seem to have worked."""
    from difflib import get_close_matches

    name, known = typed.removesuffix(".*"), _known_names()
    if name.lower() in ("", "ai", "ai.onnx"):
        raise InputError(
            f"--without {typed}: expected a domain such as com.microsoft, an operator such as Erf, "
            "or an element type such as int64"
        )
    if name.lower() in known:
        return known[name.lower()]
    near = [
        known[each] for each in get_close_matches(name.lower(), known, 1, 0.7 if "." not in name else 0.9)
    ]
    is_under_known = name.lower().startswith(("ai.onnx.", f"{CONTRIB_DOMAIN}."))
    if typed.endswith(".*") or ("." in name and not (near or is_under_known)):
        return name
    advice = f"did you mean {near[0]}?" if near else "write one of your own as DOMAIN.OPERATOR, or DOMAIN.*"
    raise InputError(
        f"--without {typed}: neither onnx nor onnxruntime has such an operator, type or domain; {advice}"
    )


@cache
def _known_names() -> dict[str, str]:
    """By their spelling in lower case."""
    from onnxdiff.runtime.kernel_tables import releases

    operators = {(schema.domain, schema.name) for schema in get_all_schemas()}
    operators.update((domain, op_type) for domain, op_type, _ in releases()[-1].operators())
    operators.update(("", op_type) for op_type in traits.EXPERIMENTAL)
    operators.update((CONTRIB_DOMAIN, op_type) for op_type in traits.IN_DEFAULT_DOMAIN)
    names = (
        name
        for domain, op_type in sorted(operators)
        for name in (domain_label(domain), op_type, f"{domain_label(domain)}.{op_type}")
    )
    return {name.lower(): name for name in names} | _type_spellings()
