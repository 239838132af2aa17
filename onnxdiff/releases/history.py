"""One operator's history: what each version changed, and what converting across it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from onnxdiff.errors import InputError
from onnxdiff.findings import Outcome, Report, Table
from onnxdiff.opsets.domains import domain_label, plain_domain
from onnxdiff.releases import shipped
from onnxdiff.schema.operator_versions import version_changes
from onnxdiff.schema.records import Operator, Parameter
from onnxdiff.schema.snapshot import Snapshot
from onnxdiff.util.wording import counted, listed, nearest_names

Explain = Callable[[str, str, int], tuple[str, str]]
"""For a domain, an operator and a version: what upgrading into it does, and downgrading out of it."""


def history_report(snapshot: Snapshot, name: str, explain: Explain) -> Report:
    """`name` may start with a domain, as in `ai.onnx.ml.LabelEncoder`."""
    history = _find(snapshot, name.strip())
    latest = history[-1]
    versions = []
    for previous, operator in zip([None, *history], history, strict=False):
        changes = [change.text for change in version_changes(previous, operator)] if previous else ["is new"]
        upgrade, downgrade = explain(*operator.key)
        versions.append(
            {
                "version": operator.version,
                "release": _first_release(operator),
                "changes": changes,
                "upgrade": upgrade,
                "downgrade": downgrade,
            }
        )
    numbers = listed((str(operator.version) for operator in history), most=len(history))
    return Report(
        "schema",
        f"{latest.name} in {domain_label(latest.domain)}, as of onnx {snapshot.release}",
        Outcome.PASSED,
        f"{counted(len(history), 'version')}: {numbers}.{' It is deprecated.' if latest.deprecated else ''}",
        summary={label: line for label, line in _signature(latest).items() if line},
        tables=(Table("History", ("version", "onnx", "", "what"), tuple(_rows(versions))),),
        data={"versions": versions, "schemas": [operator.to_dict() for operator in history]},
    )


def _find(snapshot: Snapshot, spelling: str) -> list[Operator]:
    domain, _, name = spelling.rpartition(".")
    for (its_domain, its_name), history in snapshot.histories.items():
        if its_name.lower() == name.lower() and (not domain or plain_domain(domain) == its_domain):
            return history
    nearest = nearest_names(name, (its_name for _, its_name in snapshot.histories))
    hint = f"; did you mean {' or '.join(nearest)}?" if nearest else ""
    raise InputError(f"{spelling}: no such operator in onnx {snapshot.release}{hint}")


def _first_release(operator: Operator) -> str:
    release = shipped.first_release_with(operator)
    return f"<={release}" if release == shipped.versions()[0] else release or ""


def _signature(operator: Operator) -> dict[str, str]:
    attributes = (
        f"{name} (required)" if each.required else name if each.default is None else f"{name}={each.default}"
        for name, each in sorted(operator.attributes.items())
    )
    return {
        "inputs": ", ".join(map(_parameter, operator.inputs)),
        "outputs": ", ".join(map(_parameter, operator.outputs)),
        "attributes": ", ".join(attributes),
    }


def _parameter(parameter: Parameter) -> str:
    return parameter.name if parameter.option == "single" else f"{parameter.name} ({parameter.option})"


def _rows(versions: list[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    for entry in reversed(versions):
        lines = [("", change) for change in entry["changes"]]
        lines += [(direction, entry[direction]) for direction in ("upgrade", "downgrade") if entry[direction]]
        for index, line in enumerate(lines):
            yield (*(("", "") if index else (str(entry["version"]), entry["release"])), *line)
