"""Workflow commands that GitHub Actions shows as annotations."""

from __future__ import annotations

from onnxdiff.findings import Outcome, Report, Severity
from onnxdiff.render import outline
from onnxdiff.render.escaping import clip, printable

# GitHub keeps 50 annotations for a job. The verdict and the note on what is left out are two of them.
MOST_ENTRIES = 48
_LONGEST_MESSAGE, _LONGEST_TITLE = 4000, 200

_LEVELS = {Severity.BREAKING: "error", Severity.WARNING: "warning", Severity.INFO: "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render(report: Report, verbose: bool) -> str:
    """There is an error annotation exactly when the command did not pass."""
    passed = report.outcome is Outcome.PASSED
    levels = _LEVELS | ({Severity.BREAKING: "warning"} if passed else {})
    verdict = [report.verdict, *(f"{label}: {text}" for label, text in report.summary.items())]
    commands = [_command("notice" if passed else "error", f"onnxdiff: {report.title}", verdict)]
    shown, note = outline.foremost(report, None if verbose else MOST_ENTRIES)
    for entry in shown:
        first = entry.first
        file = first.file if all(finding.file == first.file for finding in entry.findings) else ""
        lines = [entry.sentence, *(entry.members() if verbose else ())]
        commands.append(_command(levels[first.severity], f"onnxdiff: {first.rule}", lines, file))
    if note:
        commands.append(_command("notice", "onnxdiff", [note]))
    return "".join(commands)


def _command(level: str, title: str, lines: list[str], file: str = "") -> str:
    properties = {"file": file, "title": clip(title, _LONGEST_TITLE)}
    settings = ",".join(
        f"{name}={printable(value).translate(_PROPERTY_ESCAPES)}"
        for name, value in properties.items()
        if value
    )
    message = "\n".join(printable(clip(line, _LONGEST_MESSAGE)) for line in lines)
    return f"::{level} {settings}::{message.translate(_MESSAGE_ESCAPES)}\n"
