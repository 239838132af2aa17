"""Workflow commands that GitHub Actions shows as annotations."""

from __future__ import annotations

from bisect import bisect
from itertools import accumulate

from onnxdiff.findings import Outcome, Report, Severity
from onnxdiff.render import outline
from onnxdiff.render.escaping import clip, printable
from onnxdiff.util.wording import counted

# A runner keeps this many annotations of each level for a step, and cuts a message at 4,096 characters.
MOST_OF_A_LEVEL = 10
_LONGEST_MESSAGE, _LONGEST_TITLE = 4000, 200

_LEVELS = {Severity.BREAKING: "error", Severity.WARNING: "warning", Severity.INFO: "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render(report: Report, verbose: bool) -> str:
    """There is an error annotation exactly when the command did not pass."""
    passed = report.outcome is Outcome.PASSED
    levels = _LEVELS | ({Severity.BREAKING: "warning"} if passed else {})
    verdict = [report.verdict, *(f"{label}: {text}" for label, text in report.summary.items())]
    first_level = "notice" if passed else "error"
    commands = [_command(first_level, f"onnxdiff: {report.title}", verdict)]
    entries, _ = outline.foremost(report, None)
    for level in _LEVELS.values():
        own = [entry for entry in entries if levels[entry.first.severity] == level]
        room = MOST_OF_A_LEVEL - (level == first_level)
        alone = len(own) if len(own) <= room else room - 1
        commands += (_annotation(level, entry, verbose) for entry in own[:alone])
        if rest := own[alone:]:
            commands.append(_gathered(level, rest))
            # These reach only the log.
            commands += (_annotation(level, entry, verbose) for entry in rest if verbose)
    return "".join(commands)


def _annotation(level: str, entry: outline.Entry, verbose: bool) -> str:
    first = entry.first
    file = first.file if all(finding.file == first.file for finding in entry.findings) else ""
    use = first.details.get("uses", [{}])[0]
    line = "" if "cell" in use else str(use.get("line", ""))
    lines = [entry.sentence, *(entry.members() if verbose else ())]
    return _command(level, f"onnxdiff: {first.rule}", lines, file, line)


def _gathered(level: str, entries: list[outline.Entry]) -> str:
    """The last annotation of a level lists as much of the rest as its message holds."""
    lines = [printable(clip(entry.sentence, _LONGEST_TITLE)) for entry in entries[:_LONGEST_MESSAGE]]
    count = bisect(list(accumulate(len(line) + 1 for line in lines)), _LONGEST_MESSAGE)
    note = outline.left_out_note([("finding", outline.count_findings(entries[count:]))])
    title = f"onnxdiff: {counted(outline.count_findings(entries), 'more finding')}"
    return _command(level, title, [*lines[:count], *filter(None, [note])])


def _command(level: str, title: str, lines: list[str], file: str = "", line: str = "") -> str:
    properties = {"file": file, "line": line, "title": clip(title, _LONGEST_TITLE)}
    settings = ",".join(
        f"{name}={printable(value).translate(_PROPERTY_ESCAPES)}"
        for name, value in properties.items()
        if value
    )
    message = "\n".join(printable(clip(line, _LONGEST_MESSAGE)) for line in lines)
    return f"::{level} {settings}::{message.translate(_MESSAGE_ESCAPES)}\n"
