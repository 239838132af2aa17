"""The target that a user asks for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from onnx import IR_VERSION
from onnx.defs import get_all_schemas

from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.targets.without import Without
from onnxdiff.errors import InputError
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, ML_DOMAIN, domain_label, plain_domain
from onnxdiff.opsets.schemas import newest_opset

To = int | str | Sequence[str] | Mapping[str, int | str]
"""21, "latest", "ai.onnx.ml=5", several of those, or versions by domain."""
Names = str | Iterable[str] | None
"""Operators and domains, as `--without` takes them."""

DOMAINS = ("", ML_DOMAIN)


def parse_target(to: To | None, ir_version: int | None = None, without: Names = ()) -> Target:
    if ir_version is not None and not 3 <= ir_version <= IR_VERSION:
        raise InputError(
            f"--ir-version {ir_version}: the installed onnx writes IR versions 3 to {IR_VERSION}"
        )
    names = _excluded(without)
    if to is None and not names:
        raise InputError("give --to, or --without to stay at the model's opset")
    opsets = {} if to is None else _opsets(to)
    return Without(opsets, ir_version, names=names) if names else Target(opsets, ir_version)


def _opsets(to: To) -> dict[str, int]:
    if isinstance(to, Mapping):
        to = [f"{domain}={version}" for domain, version in to.items()]
    parts = to if isinstance(to, list | tuple) else [to]
    targets: dict[str, int] = {}
    for part in ",".join(map(str, parts)).split(","):
        domain, _, wanted = (text.strip() for text in part.lower().rpartition("="))
        domain, wanted = plain_domain(domain), wanted.removeprefix("opset").lstrip(":")
        newest = newest_opset(domain)
        if domain not in DOMAINS or newest is None:
            raise InputError(f"--to {part}: only ai.onnx and ai.onnx.ml can be converted")
        if wanted != "latest" and not wanted.isdecimal():
            raise InputError(f"--to {part}: expected an opset such as 21, latest or ai.onnx.ml=5")
        version = newest if wanted == "latest" else int(wanted)
        if not 1 <= version <= newest:
            raise InputError(
                f"--to {part}: the installed onnx has {domain_label(domain)} opsets 1 to {newest}"
            )
        if targets.setdefault(domain, version) != version:
            raise InputError(f"--to {part}: {domain_label(domain)} is given two targets")
    return targets


def _excluded(without: Names) -> tuple[str, ...]:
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
