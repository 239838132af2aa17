"""The figures of the HTML page, as coordinates and labels for its template."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any, NamedTuple

from onnxdiff.findings import Area, Finding, Severity

MOST_POINTS = 500
MOST_OPERATORS = 400
_USUAL_DECADES = 12

Record = Mapping[str, Any]


def magnitude(value: float | str | None) -> float:
    """An error to order by. One that is NaN or could not be measured counts as infinite."""
    size = math.inf if value is None else float(value)
    return math.inf if math.isnan(size) else size


def figure(value: float | str | None) -> str:
    return "n/a" if value is None else f"{float(value):.3g}"


class Bar(NamedTuple):
    module: Record
    percent: float
    is_finite: bool


def module_bars(modules: Sequence[Record], most: int | None) -> list[Bar]:
    """The modules that changed most, against the largest finite error."""
    ranked = sorted(modules, key=lambda module: -magnitude(module["relative_error"]))[:most]
    errors = [magnitude(module["relative_error"]) for module in ranked]
    scale = max(filter(math.isfinite, errors), default=0) or 1
    return [
        Bar(module, round(100 * min(error / scale, 1), 2), math.isfinite(error))
        for module, error in zip(ranked, errors, strict=True)
    ]


class Point(NamedTuple):
    x: float
    y: float
    """With `x`, from 0 to 1; `y` grows upwards."""
    value: Record


@dataclass(frozen=True, slots=True)
class ErrorChart:
    count: int
    points: list[Point]
    ticks: list[tuple[float, str]]
    first: Point | None
    """The first value that is not identical."""
    largest: Point | None


def error_chart(errors: Sequence[Record]) -> ErrorChart:
    """Relative error on a log scale, between a lane for exact agreement and one for NaN and infinity."""
    sizes = [magnitude(error["relative_error"]) for error in errors]
    logs = [math.log10(size) for size in sizes if 0 < size < math.inf]
    # A few wild values, as after an attention mask, would flatten the rest. They sit on the scale's ends.
    middle = median_low(logs or [0])
    usual = [log for log in logs if abs(log - middle) <= _USUAL_DECADES] or [0]
    low = math.floor(min(usual))
    high = max(math.ceil(max(usual)), low + 1)
    signs = {
        low: "\N{LESS-THAN OR EQUAL TO} " * any(log < low for log in logs),
        high: "\N{GREATER-THAN OR EQUAL TO} " * any(log > high for log in logs),
    }
    has_infinite = math.inf in sizes
    bottom, top = 0.12, 0.88 if has_infinite else 1.0

    def height(log: float) -> float:
        return bottom + (top - bottom) * min(max((log - low) / (high - low), 0), 1)

    def point(index: int) -> Point:
        size = sizes[index]
        y = 1.0 if size == math.inf else height(math.log10(size)) if size else 0.0
        return Point(index / max(len(sizes) - 1, 1), y, errors[index])

    # Each stretch is shown by its worst value, so that no spike is lost.
    step = math.ceil(len(sizes) / MOST_POINTS)
    stretches = (range(start, min(start + step, len(sizes))) for start in range(0, len(sizes), step))
    worst = [max(stretch, key=sizes.__getitem__) for stretch in stretches]
    first = next((index for index, size in enumerate(sizes) if size), None)
    decades = [*range(high, low, -math.ceil((high - low) / 7)), low]
    ticks = [
        (0.0, "0"),
        *((height(decade), signs.get(decade, "") + (f"1e{decade}" if decade else "1")) for decade in decades),
    ]
    return ErrorChart(
        len(sizes),
        [point(index) for index in sorted({*worst, first or 0})],
        ticks + ([(1.0, "not finite")] if has_infinite else []),
        None if first is None else point(first),
        None if first is None else point(max(worst, key=sizes.__getitem__)),
    )


class Cell(NamedTuple):
    findings: int
    severity: Severity


@dataclass(frozen=True, slots=True)
class OperatorMatrix:
    rules: list[str]
    rows: list[tuple[str, dict[str, Cell]]]
    left_out: int


def operator_matrix(findings: Iterable[Finding]) -> OperatorMatrix:
    """Operators against the kinds of schema change, the worst affected first."""
    severities: dict[str, dict[str, list[Severity]]] = defaultdict(lambda: defaultdict(list))
    for finding in findings:
        # One that is about an operator is placed at a version of it, such as Erf-13.
        if finding.area is Area.SCHEMA and f"{finding.subject}-" in finding.where:
            severities[finding.subject][finding.rule].append(finding.severity)
    rows = [
        (name, {rule: Cell(len(found), min(set(found), key=_rank)) for rule, found in rules.items()})
        for name, rules in severities.items()
    ]
    rows.sort(key=lambda row: (min(cell.severity.rank for cell in row[1].values()), row[0]))
    shown = rows[:MOST_OPERATORS]
    columns = dict.fromkeys(rule for _, cells in shown for rule in cells)
    return OperatorMatrix(list(columns), shown, len(rows) - len(shown))


def _rank(severity: Severity) -> int:
    return severity.rank
