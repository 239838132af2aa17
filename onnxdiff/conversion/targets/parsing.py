"""The target that a user asks for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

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


def parse_target(to: To | None, ir_version: int | None = None, without: Names = ()) -> Target:
    if ir_version is not None and not 3 <= ir_version <= IR_VERSION:
        raise InputError(
            f"--ir-version {ir_version}: the installed onnx writes IR versions 3 to {IR_VERSION}"
        )
    names = excluded_names(without)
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
