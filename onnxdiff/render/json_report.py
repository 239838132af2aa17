"""The complete report, as `report.schema.json` beside this file describes it."""

from __future__ import annotations

from onnxdiff.findings import Report
from onnxdiff.render.escaping import LOG_COMMAND


def render(report: Report, verbose: bool) -> str:
    # The escape reads back as the same bracket, but a CI runner does not take it for a command.
    return LOG_COMMAND.sub(r"\1\\u005b", report.to_json()) + "\n"
