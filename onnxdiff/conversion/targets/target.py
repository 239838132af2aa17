"""What a model is converted for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxdiff.model import Node
from onnxdiff.opsets.types import type_string
from onnxdiff.opsets.validation import Parameter, signature_at


class TypeViolation(NamedTuple):
    """An input or output whose type the target does not allow."""

    is_input: bool
    position: int
    parameter: str
    """The schema's type parameter, such as "T"."""
    type: str
    allowed: frozenset[str]


@dataclass(frozen=True)
class Target:
    """All that the schemas of these opsets allow. A subclass takes less, by overriding the next four."""

    opsets: Mapping[str, int]
    """Nodes of other domains stay as they are."""
    ir_version: int | None = None
    """None leaves it to the opsets and the content."""
    lowers_ir_version: bool = False
    """Even if no opset goes down."""
    latest: frozenset[str] = field(default=frozenset(), kw_only=True)
    """The domains whose opset is only an upper limit, until it is resolved for a model."""
    reason: str = field(default="", kw_only=True)
    """Why it was resolved to these opsets."""

    def restricts(self, node: Node) -> bool:
        """Whether it may reject the types of a node that is valid at its opsets."""
        return False

    def has_domain(self, domain: str) -> bool:
        """If not, the result does not import it."""
        return True

    def has_operator(self, node: Node) -> bool:
        """It is asked of every node, in any domain, and of calls of local functions."""
        return self.has_domain(node.domain)

    def allowed_types(self, node: Node, parameter: Parameter) -> frozenset[str]:
        return parameter.allowed

    def parameters(self, node: Node, is_input: bool) -> list[tuple[str, frozenset[str]]]:
        """The type parameter of each input or output, and the types that it allows."""
        signature = signature_at(node.domain, node.op_type, self.opsets[node.domain])
        count = len(node.inputs if is_input else node.outputs)
        formal = signature.parameters(count, is_input) if signature else []
        return [(parameter.variable, self.allowed_types(node, parameter)) for parameter in formal]

    def violations(self, node: Node) -> list[TypeViolation]:
        """A value whose type cannot be inferred is taken to fit."""
        found = []
        for is_input, names in ((True, node.inputs), (False, node.outputs)):
            for position, (parameter, allowed) in enumerate(self.parameters(node, is_input)):
                spelled = type_string(node.scope.type(names[position]))
                if spelled and spelled not in allowed:
                    found.append(TypeViolation(is_input, position, parameter, spelled, allowed))
        return found

    def __str__(self) -> str:
        return " and ".join(
            f"the latest {domain or 'opset'}" if domain in self.latest else f"{domain or 'opset'} {version}"
            for domain, version in sorted(self.opsets.items())
        )
