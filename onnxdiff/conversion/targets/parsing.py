"""The target that a user asks for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from onnx import IR_VERSION

from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.targets.without import Without, excluded_names
from onnxdiff.errors import InputError
from onnxdiff.opsets.domains import ML_DOMAIN, domain_label, plain_domain
from onnxdiff.opsets.schemas import newest_opset

To = int | str | Sequence[str] | Mapping[str, int | str]
"""21, "latest", "ai.onnx.ml=5", several of those, or versions by domain."""
Names = str | Iterable[str] | None
"""Operators, element types and domains, as `--without` takes them."""

DOMAINS = ("", ML_DOMAIN)
"""Those that are converted. Any other is only restamped."""


def parse_target(to: To | None, ir_version: int | None = None, without: Names = ()) -> Target:
    if ir_version is not None and not 3 <= ir_version <= IR_VERSION:
        raise InputError(
            f"--ir-version {ir_version}: the installed onnx writes IR versions 3 to {IR_VERSION}"
        )
    names = excluded_names(without)
    wanted = {} if to is None else _opsets(to)
    opsets = {domain: version or _ceiling(domain) for domain, version in wanted.items()}
    target = Without(opsets, ir_version, names=names) if names else Target(opsets, ir_version)
    return replace(target, latest=frozenset(d for d in DOMAINS if d in wanted and wanted[d] is None))


def _opsets(to: To) -> dict[str, int | None]:
    """None for the latest."""
    if isinstance(to, Mapping):
        to = [f"{domain}={version}" for domain, version in to.items()]
    parts = to if isinstance(to, list | tuple) else [to]
    targets: dict[str, int | None] = {}
    for part in ",".join(map(str, parts)).split(","):
        typed, _, wanted = (text.strip() for text in part.rpartition("="))
        known = plain_domain(typed.lower())
        domain = typed if newest_opset(known) is None else known
        wanted, newest = wanted.lower().removeprefix("opset").lstrip(":"), newest_opset(domain)
        if domain not in DOMAINS and newest is None and domain.lower().startswith("ai.onnx."):
            raise InputError(f"--to {part}: onnx has no such domain; it converts ai.onnx and ai.onnx.ml")
        if wanted != "latest" and not (wanted.isdecimal() and len(wanted) < 10):
            raise InputError(f"--to {part}: expected an opset such as 21, latest or ai.onnx.ml=5")
        version = None if wanted == "latest" else int(wanted)
        if version is not None and not 1 <= version <= (newest or version):
            limits = f"the installed onnx has {domain_label(domain)} opsets 1 to {newest}"
            raise InputError(f"--to {part}: {limits if newest else 'opsets start at 1'}")
        if targets.setdefault(domain, version) != version:
            raise InputError(f"--to {part}: {domain_label(domain)} is given two targets")
    return targets


def _ceiling(domain: str) -> int:
    from onnxdiff.runtime.kernel_tables import releases

    if not (limits := list(filter(None, (releases()[-1].opsets.get(domain), newest_opset(domain))))):
        raise InputError(f"--to {domain}=latest: neither onnx nor onnxruntime has that domain; give a number")
    return min(limits)
