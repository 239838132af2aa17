"""Changed weights, ranked and rolled up by the module that they belong to."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from onnxdiff.comparator.distance import relative_error
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.weights.layers import Path, path_of, place_of
from onnxdiff.diff.weights.pairs import WeightPair
from onnxdiff.findings import Finding, Table

_FEW_MODULES, _MOST_MODULES, _MOST_LAYERS = 6, 16, 200
_ROOT = "(model)"


def roll_up(pairs: Sequence[WeightPair]) -> list[dict[str, Any]]:
    """The modules, the most changed first. The error is that of a module's changed weights together."""
    weights = [(path_of(pair), pair) for pair in pairs if pair.is_weight]
    changed = [path for path, pair in weights if pair.rule]
    depth, count = 0, 1
    while depth < max(map(len, changed), default=0):
        finer = len({path[: depth + 1] for path in changed})
        # A stack of many layers is still better shown by layer than as one module.
        if finer > _MOST_MODULES and (count >= _FEW_MODULES or finer > _MOST_LAYERS):
            break
        depth, count = depth + 1, finer
    modules: dict[Path, list[WeightPair]] = {path[:depth]: [] for path in changed}
    for path, pair in weights:
        modules.get(path[:depth], []).append(pair)
    return sorted(
        (_record(*module) for module in modules.items()), key=lambda record: -(record["relative_error"] or 0)
    )


def _record(path: Path, pairs: list[WeightPair]) -> dict[str, Any]:
    changed = [pair for pair in pairs if pair.rule]
    measured = [pair.distance for pair in changed if pair.distance and not pair.is_clipped]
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
        "relative_error": None if is_unknown or math.isnan(error) else error,
    }


def tables(changed: Sequence[WeightPair], modules: list[dict[str, Any]], found: list[Finding]) -> list[Table]:
    """Only where the findings are grouped, and so no longer show each weight."""
    if not any(finding.group for finding in found):
        return []
    ranking = _ranking_table(changed)
    return [ranking, *[_module_table(modules)] * (len(modules) > 1)] if ranking.rows else []


def _module_table(modules: Sequence[dict[str, Any]]) -> Table:
    rows = []
    for m in modules:
        error = "-" if m["relative_error"] is None else f"{m['relative_error']:.3g}"
        rows.append((error, f"{m['changed']:,}", f"{m['tensors']:,}", m["module"]))
    return Table("Weights by module", ("rel. error", "changed", "tensors", "module"), tuple(rows))


def _ranking_table(changed: Sequence[WeightPair]) -> Table:
    """Copies of one small constant, such as an epsilon in every layer, share a row."""
    copies: dict[Hashable, list[WeightPair]] = defaultdict(list)
    for index, pair in enumerate(changed):
        is_small = pair.old.count <= FEW and not pair.is_dequantized
        copies[(pair.old.fingerprint, pair.new.fingerprint) if is_small else index].append(pair)
    rows = []
    for pair, *others in copies.values():
        if (found := pair.distance) and pair.old.is_numeric and not pair.is_clipped:
            label = pair.old.name + place_of(pair)
            label += f" and {len(others):,} more" if others else ""
            cosine = f"{found.cosine:.4f}" if found.old_norm and found.new_norm else "-"
            rows.append((f"{pair.rank:.3g}", f"{found.max_abs:.3g}", cosine, label))
    return Table("Weights by relative error", ("rel. error", "largest", "cosine", "weight"), tuple(rows))
