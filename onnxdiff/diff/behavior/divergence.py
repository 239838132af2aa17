"""Where along the graph the values start to differ, and where the error grows most."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from onnxdiff.comparator.tolerance import Closeness
from onnxdiff.diff.behavior.outputs import figures
from onnxdiff.diff.behavior.value_pairs import Origin
from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.findings import Finding, Rule
from onnxdiff.rules import models as rules

Measured = list[tuple[Origin, Closeness]]


def divergence_findings(inner: Measured, vertices: list[Vertex]) -> Iterator[Finding]:
    def finding(rule: Rule, origin: Origin, found: Closeness, text: str) -> Finding:
        culprit = origin.culprit
        return rule.finding(culprit.operator, culprit.where, text, details=figures(found))

    if not (first := next((item for item in inner if not item[1].agrees), None)):
        return
    origin, found = first
    text = f"The values first differ at this {origin.culprit.operator}: {found.describe()}."
    yield finding(rules.FIRST_DIVERGENCE, origin, found, text)

    by_vertex = defaultdict(list)
    for origin, found in inner:
        if not _is_fed(origin.vertex):
            by_vertex[origin.vertex].append((origin, found))
    levels: dict[Vertex, float] = {}
    steepest = 0.0, 0.0, first
    for vertex in vertices:
        before = max((levels[source] for source in vertex.sources if isinstance(source, Vertex)), default=0.0)
        # A level never falls: a huge mask can hide an error for a node or two, which is no growth after it.
        levels[vertex] = max([before, *(found.relative for _, found in by_vertex[vertex])])
        for item in by_vertex[vertex]:
            if not (item[1].agrees or item[1].mismatch) and item[1].relative - before > steepest[0]:
                steepest = item[1].relative - before, before, item
    _, before, (origin, found) = steepest
    if origin is not first[0]:
        growth = f"from {before:.3g} to {found.relative:.3g}"
        text = f"The relative error grows most at this {origin.culprit.operator}, {growth}."
        yield finding(rules.ERROR_GROWS, origin, found, text)


def _is_fed(vertex: Vertex) -> bool:
    """Whether it lies in a function or a loop's body. The error of their inputs is not known here."""
    return vertex.entry is not None and (bool(vertex.entry.outputs) or _is_fed(vertex.entry))
