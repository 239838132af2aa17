"""The HTML page: one file that loads nothing. Its scripts build it from two blocks of data."""

from __future__ import annotations

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from onnxdiff import __version__
from onnxdiff.findings import Report, Table
from onnxdiff.render import outline
from onnxdiff.render.page import finding_list, models
from onnxdiff.render.page.packing import Block, as_shown, packed, shown
from onnxdiff.render.page.strips import strips_of
from onnxdiff.util.gc import gc_enabled
from onnxdiff.util.wording import counted

_MOST_TABLE_ROWS = 500
_MOST_WITHOUT_SCRIPTS = 100
# In bytes. With the tables, they keep the page under 5 MB.
_FINDINGS_BUDGET, _MODELS_BUDGET = 1_700_000, 2_800_000
_STYLES = ("theme", "page", "findings", "map", "figures", "panel")
_SCRIPTS = (
    *("elements", "address", "model", "search", "surroundings", "layout", "drawing"),
    *("overview", "strips", "map", "findings", "regions", "weights", "errors", "operators", "panel", "main"),
)


@gc_enabled(False)
def render(report: Report, verbose: bool) -> str:
    style = _joined("styles", _STYLES, "css")
    script = _joined("scripts", _SCRIPTS, "js")
    foremost, note = outline.foremost(report, _MOST_WITHOUT_SCRIPTS)
    return _template(verbose).render(
        report=report,
        version=__version__,
        blocks=_blocks(report, verbose),
        foremost=foremost,
        has_more=bool(note),
        tables=[table for table in report.tables if table.rows],
        most_rows=None if verbose else _MOST_TABLE_ROWS,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
    )


def _blocks(report: Report, verbose: bool) -> dict[str, Block]:
    comparisons = models.comparisons_of(report)
    places = {file: models.Places(data) for file, data in comparisons.items() if "map" in data}
    entries = [entry for section in outline.sections(report.findings) for entry in section.entries]
    # The list has no headings for the areas, and only its start is shown at first.
    entries.sort(key=lambda entry: finding_list.LEVELS.index(finding_list.level_of(entry.first)))
    overview = {
        "entries": finding_list.entry_records(entries, places, verbose),
        "listing": models.listing(report),
        "strips": strips_of(report),
    }
    records = {file: models.model_record(data, places.get(file)) for file, data in comparisons.items()}
    overview, records = as_shown(overview, verbose), as_shown(records, verbose)
    return {
        "report": packed(
            overview, _FINDINGS_BUDGET, () if verbose else finding_list.cuts(overview["entries"])
        ),
        "models": packed(records, _MODELS_BUDGET, () if verbose else models.cuts(records)),
    }


def _is_drawn(table: Table, report: Report) -> bool:
    """Whether the scripts replace the table by a part with links that says as much."""
    shown_by = {
        "Culprits": "culprits",
        "Weights by relative error": "map",
        "Weights by module": "modules",
        "Models": "models",
    }
    return bool(report.data.get(shown_by.get(table.title, "")))


def _joined(folder: str, names: tuple[str, ...], suffix: str) -> str:
    home = files(__package__).joinpath("templates", folder)
    return "\n".join(home.joinpath(f"{name}.{suffix}").read_text("utf-8") for name in names)


@cache
def _template(verbose: bool) -> jinja2.Template:
    def as_text(value: object) -> object:
        return shown(value, verbose) if isinstance(value, str) and not isinstance(value, Markup) else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onnxdiff.render"),
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(outline=outline, counted=counted, is_drawn=_is_drawn)
    return environment.get_template("page.html")


def _digest(source: str) -> str:
    """Names an inline style or script in the content security policy, which lets nothing else run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
