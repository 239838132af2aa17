"""A target that lacks what `--without` names."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Node
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, domain_label
from onnxdiff.util.wording import listed


@dataclass(frozen=True)
class Without(Target):
    names: tuple[str, ...] = ()
    """Each is an operator of any domain, DOMAIN.OPERATOR, or a domain, which includes those below it."""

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
        return self.has_domain(domain) and self._excluded.isdisjoint(names)

    def __str__(self) -> str:
        return f"{super().__str__() or 'its opset'} without {listed(self.names)}"
