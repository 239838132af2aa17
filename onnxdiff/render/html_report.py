"""The HTML page: one file that loads nothing."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
from markupsafe import Markup

from onnxdiff import __version__
from onnxdiff.findings import Finding, Report, Severity
from onnxdiff.render import charts, drawing, outline
from onnxdiff.render.escaping import clip, printable
from onnxdiff.util.wording import counted

MOST_REGIONS = 24
MOST_TABLE_ROWS = 500
_MOST_HUNK_LINES = 120
_LONGEST_TEXT = 1000
# Roughly the characters that the findings may take, which keeps the page under 2 MB and quick to filter.
_FINDINGS_BUDGET = 900_000
_MARKUP_PER_FINDING = 260


@dataclass(frozen=True, slots=True)
class _Item:
    """An entry, and those of its findings whose particulars the page has room for."""

    entry: outline.Entry
    detailed: list[Finding] = field(default_factory=list)


def render(report: Report, verbose: bool) -> str:
    most_hunk_lines = None if verbose else _MOST_HUNK_LINES
    sections = outline.sections(report.findings)
    items = list(_items(sections, verbose))
    regions = report.data.get("regions", ())
    drawn = regions if verbose else regions[:MOST_REGIONS]
    modules = report.data.get("modules", ())
    errors = report.data.get("errors")
    style, script = (
        files(__package__).joinpath("templates", name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    return _template(verbose).render(
        report=report,
        version=__version__,
        sections=sections,
        severities=Counter(finding.severity for finding in report.findings),
        all_severities=Severity,
        items=items,
        findings_left_out=len(report.findings) - outline.count_findings(item.entry for item in items),
        hunk_lines=lambda finding: outline.hunk_lines(finding, most_hunk_lines),
        drawings=[drawing.draw(region) for region in drawn],
        regions_left_out=len(regions) - len(drawn),
        modules=modules,
        errors=charts.error_chart(errors) if errors else None,
        operators=charts.operator_matrix(report.findings),
        # The chart of modules says all that their table does.
        tables=[
            table for table in report.tables if table.rows and not (modules and "module" in table.columns)
        ],
        most_rows=None if verbose else MOST_TABLE_ROWS,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
    )


def _template(verbose: bool) -> jinja2.Template:
    def as_text(value: object) -> object:
        if isinstance(value, str) and not isinstance(value, Markup):
            return printable(value if verbose or len(value) < _LONGEST_TEXT else clip(value, _LONGEST_TEXT))
        return value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onnxdiff.render"),
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(outline=outline, charts=charts, counted=counted)
    return environment.get_template("page.html")


def _digest(source: str) -> str:
    """Names an inline style or script in the content security policy, which lets nothing else run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _items(sections: Sequence[outline.Section], verbose: bool) -> Iterator[_Item]:
    """In the order of the text report. Entries get room first, then their findings in turn."""
    if verbose:
        return (_Item(entry, entry.findings) for section in sections for entry in section.entries)
    room = _FINDINGS_BUDGET
    chosen: dict[int, _Item] = {}
    for entry in outline.by_importance(sections):
        if room < _FINDINGS_BUDGET // 3:
            break
        room -= _size([entry.text, entry.place, entry.first.subject])
        chosen[id(entry)] = _Item(entry)
    waiting = list(chosen.values())
    while waiting and room > 0:
        for item in waiting:
            if room > 0:
                finding = item.entry.findings[len(item.detailed)]
                item.detailed.append(finding)
                room -= _size_of_particulars(finding, item.entry)
        waiting = [item for item in waiting if len(item.detailed) < len(item.entry.findings)]
    return (chosen[id(entry)] for section in sections for entry in section.entries if id(entry) in chosen)


def _size_of_particulars(finding: Finding, entry: outline.Entry) -> int:
    texts = [value for _, value in outline.values(finding)] + outline.hunk_lines(finding, _MOST_HUNK_LINES)
    return _size(
        [*texts, finding.message, finding.file, finding.where, finding.subject] if entry.is_group else texts
    )


def _size(texts: Sequence[str]) -> int:
    return _MARKUP_PER_FINDING + sum(len(Markup.escape(text[:_LONGEST_TEXT])) + 20 for text in texts)
