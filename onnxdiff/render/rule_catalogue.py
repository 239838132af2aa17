"""The rule catalogue as a report, and as the Markdown page in the docs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict

from onnxdiff.findings import Area, Outcome, Report, Rule, Table
from onnxdiff.render.markdown_report import escaped
from onnxdiff.util.wording import counted

_UNDECIDED = "It says that something could not be checked, so the command does not pass."

_PREFACE = """\
# Rules

Every finding names its rule. `onnxdiff rules` lists them, and `onnxdiff rules ID` explains one. The
severity is the rule's usual one: a finding can carry another where its case is milder or worse, and the
gate's policy can set it. A rule marked *undecided* says that something could not be checked, so a report
that holds it is never a pass.

This page is generated. To change it, edit `onnxdiff/rules/` and run
`onnxdiff rules --format markdown > docs/rules.md`.
"""


def listing(rules: Iterable[Rule]) -> Report:
    areas = _by_area(rules)
    tables = tuple(
        Table(
            area.capitalize(),
            ("rule", "severity", "meaning"),
            tuple((rule.id, rule.severity.value, _first_sentence(rule.explanation)) for rule in members),
        )
        for area, members in areas.items()
    )
    records = [asdict(rule) for members in areas.values() for rule in members]
    verdict = f"{counted(len(records), 'rule')}; 'onnxdiff rules ID' explains one."
    return Report("rules", "Rule catalogue", Outcome.PASSED, verdict, tables=tables, data={"rules": records})


def explanation(rule: Rule) -> Report:
    summary = {"meaning": rule.explanation, "remedy": rule.remedy}
    if rule.undecided:
        summary["undecided"] = _UNDECIDED
    verdict = f"Area {rule.area}, severity {rule.severity}."
    return Report("rules", rule.id, Outcome.PASSED, verdict, summary=summary, data={"rules": [asdict(rule)]})


def docs_page(rules: Iterable[Rule]) -> str:
    page = _PREFACE
    for area, members in _by_area(rules).items():
        page += f"\n## {area.capitalize()}\n\n| Rule | Severity | Meaning | Remedy |\n|---|---|---|---|\n"
        for rule in members:
            severity = rule.severity + (", *undecided*" if rule.undecided else "")
            page += f"| `{rule.id}` | {severity} | {_prose(rule.explanation)} | {_prose(rule.remedy)} |\n"
    return page


def _by_area(rules: Iterable[Rule]) -> dict[Area, list[Rule]]:
    ordered = sorted(rules, key=lambda rule: (rule.severity.rank, rule.id))
    return {area: members for area in Area if (members := [rule for rule in ordered if rule.area is area])}


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) (?=[A-Z])", text, maxsplit=1)[0]


def _prose(text: str) -> str:
    """A rule's text is ours, so its code spans stay code."""
    return "".join(
        "`" + piece.replace("|", r"\|") + "`" if index % 2 else escaped(piece)
        for index, piece in enumerate(text.split("`"))
    )
