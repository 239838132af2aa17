"""Changed weights, ranked and rolled up by the module that they belong to."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from onnxdiff.diff.constants import FEW
from onnxdiff.diff.distance import relative_error
from onnxdiff.diff.weights import WeightPair
from onnxdiff.findings import Table

_MOST_MODULES = 12
_ROOT = "(model)"
Path = tuple[str, ...]


def path_of(pair: WeightPair) -> Path:
    """From the weight's name. Exporters give folded weights a number, so then from the node that reads it."""
    name = pair.old.name
    if not re.search(r"[./]", name) and pair.reader and "/" in pair.reader.name:
        name = pair.reader.name
    return tuple(filter(None, re.split(r"[./]", name)))[:-1]


def roll_up(pairs: Sequence[WeightPair]) -> list[dict[str, Any]]:
    """The modules, the most changed first. The error is that of a module's changed weights taken together."""
    weights = [
        (path_of(pair), pair) for pair in pairs if pair.rule or pair.old.node is None or pair.old.count > FEW
    ]
    modules: dict[Path, list[tuple[Path, WeightPair]]] = {(): weights}
    waiting: list[Path] = [()]
    while waiting:
        waiting.sort(key=lambda module: sum(bool(pair.rule) for _, pair in modules[module]))
        parent, children = waiting.pop(), defaultdict(list)
        for path, pair in modules[parent]:
            children[path[: len(parent) + 1]].append((path, pair))
        changed = {path: members for path, members in children.items() if any(p.rule for _, p in members)}
        is_alone = len(modules) == 1 and len(changed) <= 10 * _MOST_MODULES
        if is_alone or len(modules) + len(changed) - 1 <= _MOST_MODULES:
            del modules[parent]
            modules |= changed
            waiting += [
                path for path in changed if path != parent and len(changed[path]) > 2 * (len(changed) > 1)
            ]
    records = [_record(path, [pair for _, pair in members]) for path, members in modules.items()]
    return sorted(records, key=lambda record: -record["relative_error"])


def _record(path: Path, pairs: list[WeightPair]) -> dict[str, Any]:
    changed = [pair for pair in pairs if pair.rule]
    measured = [pair.distance for pair in changed if pair.distance]
    error = relative_error(
        math.hypot(*(found.error_norm for found in measured)),
        math.hypot(*(found.old_norm for found in measured)),
    )
    is_unknown = any(
        pair.rank == math.inf and not (pair.distance and pair.distance.error_norm) for pair in changed
    )
    return {
        "module": ".".join(path) or _ROOT,
        "tensors": len(pairs),
        "changed": len(changed),
        "relative_error": math.inf if is_unknown or math.isnan(error) else error,
    }


def module_table(modules: Sequence[dict[str, Any]]) -> Table:
    rows = [
        (f"{m['relative_error']:.3g}", f"{m['changed']:,}", f"{m['tensors']:,}", m["module"]) for m in modules
    ]
    return Table("Weights by module", ("rel. error", "changed", "tensors", "module"), tuple(rows))


def ranking_table(changed: Sequence[WeightPair]) -> Table:
    rows = []
    for pair in changed:
        if (found := pair.distance) and pair.old.is_numeric:
            name, path = pair.old.name, ".".join(path_of(pair))
            label = name if not path or re.search(r"[./]", name) else f"{name} in {path}"
            cosine = f"{found.cosine:.4f}" if found.old_norm and found.new_norm else "-"
            rows.append((f"{pair.rank:.3g}", f"{found.max_abs:.3g}", cosine, label))
    return Table("Weights by relative error", ("rel. error", "largest", "cosine", "weight"), tuple(rows))
