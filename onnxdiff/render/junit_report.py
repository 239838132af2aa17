"""JUnit XML: the verdict as one test case, then a case for each finding or group."""

from __future__ import annotations

from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from onnxdiff.findings import Finding, Outcome, Report, Severity
from onnxdiff.render import outline
from onnxdiff.render.escaping import clip, printable
from onnxdiff.rules import is_undecided

MOST_ENTRIES = 1000
_MOST_MEMBERS = 20
_LONGEST_TEXT = 1000

_VERDICT_TAGS = {Outcome.PASSED: "system-out", Outcome.FAILED: "failure"}


def render(report: Report, verbose: bool) -> str:
    """A pass has neither failures nor errors. Only exit code 1 has failures; "could not tell" is an error."""

    def text(value: str) -> str:
        return printable(value if verbose else clip(value, _LONGEST_TEXT))

    root = Element("testsuites", name="onnxdiff")
    suite = SubElement(root, "testsuite", name=text(report.title))
    seen: Counter[tuple[str, str]] = Counter()

    def add_case(classname: str, name: str, tag: str, kind: str, lines: list[str]) -> None:
        # Viewers merge cases of the same name, and may keep only the one that passed.
        seen[key := (classname, text(name))] += 1
        suffix = f" ({seen[key]})" if seen[key] > 1 else ""
        result = SubElement(SubElement(suite, "testcase", classname=classname, name=key[1] + suffix), tag)
        result.text = "\n".join(map(text, lines))
        if tag != "system-out":
            result.attrib.update(type=kind, message=text(lines[0]))

    shown, note = outline.foremost(report, None if verbose else MOST_ENTRIES)
    lines = [report.verdict, *(f"{label}: {line}" for label, line in report.summary.items())]
    if note:
        lines.append(note)
    add_case("onnxdiff", "verdict", _VERDICT_TAGS.get(report.outcome, "error"), "verdict", lines)

    failing = _failing_severities(report)
    for entry in shown:
        first = entry.first
        about = first.group.removeprefix("# ") if entry.is_group else outline.full_place(first)
        name = f"{first.rule}: {about}"
        lines = [entry.sentence, *entry.members(None if verbose else _MOST_MEMBERS)]
        if not entry.is_group:
            lines += [f"{label}: {value}" for label, value in outline.values(first)]
        add_case(f"onnxdiff.{first.area}", name, _tag(first, report, failing), first.severity, lines)

    for element in (root, suite):
        for total, path in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
            element.set(total, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _failing_severities(report: Report) -> set[Severity]:
    """Those at or above the gate's threshold. Without one, the worst that occurs."""
    if report.outcome is not Outcome.FAILED:
        return set()
    order = list(Severity)
    present = {finding.severity for finding in report.findings if not is_undecided(finding)}
    threshold = report.data.get("fail_on") or min(present, key=order.index, default=Severity.BREAKING)
    return set(order[: order.index(threshold) + 1])


def _tag(finding: Finding, report: Report, failing: set[Severity]) -> str:
    if is_undecided(finding) and report.outcome is not Outcome.PASSED:
        return "error"
    return "failure" if finding.severity in failing and not finding.is_cosmetic else "system-out"
