"""Each compared model: its map, and the culprits, errors and findings tied to the nodes in it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from onnxdiff.findings import Area, Finding, Report
from onnxdiff.util.wording import counted

Record = dict[str, Any]

_OLD, _NEW = 2, 3
_WHERE, _FORM, _OUTPUTS = 0, 1, 3
_MOST_REGIONS = 24


class Places:
    """Finds the nodes of a map by what reports call them."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        model_map = data["map"]
        self._culprits = {record["where"]: record for record in reversed(data.get("culprits", ()))}
        self._links: dict[tuple[str, ...], deque[list[int]]] = defaultdict(deque)
        for *key, nodes in model_map["links"]:
            self._links[tuple(key)].append(nodes)
        self._named: tuple[dict[str, int], ...] = {}, {}
        self._anywhere: tuple[dict[str, int], ...] = {}, {}
        self._operators: dict[tuple[str, str], int] = {}
        for side, named, anywhere in zip((_OLD, _NEW), self._named, self._anywhere, strict=True):
            for index, node in enumerate(model_map["nodes"]):
                if own := (node[_OLD] if node[side] is True else node[side]):
                    where, form = own[_WHERE], model_map["forms"][own[_FORM]]
                    self._operators.setdefault((where, form["operator"]), index)
                    if form["kind"] == "node":
                        anywhere.setdefault(where.rpartition(" > ")[2], index)
                        named.setdefault(where, index)

    def at(self, where: str, *operators: str) -> int | None:
        found = (self._operators.get((where, operator)) for operator in operators)
        return next((index for index in found if index is not None), None)

    def of_finding(self, finding: Finding) -> list[int]:
        """Findings at one place take their links in turn, since two nodes may have one name."""
        if waiting := self._links.get((finding.rule, finding.subject, finding.where)):
            return waiting.popleft() if len(waiting) > 1 else waiting[0]
        if culprit := self._culprits.get(finding.details.get("culprit")):
            return self.of_change(culprit)[:1]
        is_stored = finding.area in (Area.WEIGHTS, Area.COSMETIC)
        kinds = ("weight", "constant") if is_stored else ("output", "input", "subgraph")
        index = self.at(finding.where, finding.subject, *kinds)
        return [] if index is None else [index]

    def of_change(self, record: Mapping[str, Any]) -> list[int]:
        """The one that stands for it comes first."""
        *scopes, last = record["where"].split(" > ")
        names = [(side, name) for side, key in enumerate(("nodes", "new_nodes")) for name in record[key]]
        names.sort(key=lambda each: not f"{last} in ".startswith(f"{each[1]} in "))
        found = (self._nearest(side, scopes, name) for side, name in names)
        return list(dict.fromkeys(index for index in found if index is not None))

    def _nearest(self, side: int, scopes: Sequence[str], name: str) -> int | None:
        """Two bodies may use one name. In the map, a function's nodes are without the call before them."""
        named = self._named[side]
        places = (" > ".join([*scopes[start:], name]) for start in range(len(scopes) + 1))
        return next((named[place] for place in places if place in named), self._anywhere[side].get(name))


def comparisons_of(report: Report) -> dict[str, Mapping[str, Any]]:
    """The `data` of each by its file. That of the report itself is under ""."""
    each = report.data.get("comparisons")
    if each:
        return {"": {}, **each}
    # The table also says where a change gives another shape or type.
    rows = next((table.rows for table in report.tables if table.title == "Culprits"), ())
    culprits = [
        {**record, "change": row[-1].removeprefix(f"{record['where']}: ")}
        for record, row in zip(report.data.get("culprits", ()), rows, strict=False)
    ]
    return {"": {**report.data, "culprits": culprits} if culprits else report.data}


def model_record(data: Mapping[str, Any], places: Places | None) -> Record:
    def change(record: Mapping[str, Any]) -> Record:
        figures = {key: record.get(key) for key in ("where", "change", "own_error", "effect")}
        return figures | {"nodes": places.of_change(record) if places else []}

    def error(record: Mapping[str, Any]) -> list[Any]:
        node = places.at(record["where"], record["op_type"]) if places else None
        place = f"{record['where']} ({record['op_type']})" if node is None else node
        return [place, record["relative_error"], record["max_abs"]]

    model_map = data.get("map")
    return {
        "map": model_map and {key: value for key, value in model_map.items() if key != "links"},
        "summary": data.get("summary", {}),
        "culprits": list(map(change, data.get("culprits", ()))),
        "changes": list(map(change, data.get("changes", ()))),
        "errors": list(map(error, data.get("errors", ()))),
        "modules": data.get("modules", ()),
        "regions": () if model_map else data.get("regions", ())[:_MOST_REGIONS],
    }


def listing(report: Report) -> list[Record]:
    """The models of a folder, a batch or the gate, each with what became of it."""
    records = [record for record in report.data.get("models", ()) if isinstance(record, Mapping)]
    table = next((table for table in report.tables if table.title == "Models"), None)
    last_cells = {row[0]: row[-1] for row in table.rows} if table else {}
    models = []
    for record in records:
        name = record.get("file") or record.get("path") or record["source"]
        status, verdict = record.get("status", ""), record.get("verdict") or last_cells.get(name, "")
        texts = ["" if verdict.lower().startswith(status) else status, verdict]
        file = PurePath(name).as_posix() if "source" in record else name
        models.append({"file": file, "result": ": ".join(filter(None, texts))})
    return models


def cuts(models: Mapping[str, Record]) -> Iterator[str]:
    """Findings name their own nodes, so they lose nothing by these."""
    mapped = [model for model in models.values() if model["map"]]
    nodes = [node for model in mapped for node in model["map"]["nodes"]]
    for side in _sides(nodes):
        side[_OUTPUTS] = []
    yield "the names of values"
    for side in _sides([node for node in nodes if node[0] == "same"]):
        side[_WHERE] = ""
    yield "the names of unchanged nodes"
    while mapped:
        mapped, dropped = mapped[: len(mapped) // 2], mapped[len(mapped) // 2 :]
        for model in dropped:
            model.update(map=None, errors=[], changes=[])
        yield f"the map and the chart of {counted(len(dropped), 'model')}"


def _sides(nodes: Sequence[list[Any]]) -> Iterator[list[Any]]:
    return (side for node in nodes for side in node[_OLD:] if isinstance(side, list))
