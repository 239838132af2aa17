"""A target that lacks what `--without` names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from onnx.defs import get_all_schemas

from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import InputError
from onnxdiff.model import Node
from onnxdiff.opsets import traits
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
            f"--without {typed}: expected a domain such as com.microsoft, or an operator such as Erf"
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
        f"--without {typed}: neither onnx nor onnxruntime has such an operator or domain; {advice}"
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
    return {name.lower(): name for name in names}
