"""The bounds, epsilons and limits in which the sides of a region differ. Random values seldom show those."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.tolerance import is_float
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_BOUNDS = dict.fromkeys(traits.COMPARISONS | {"Clip", "Max", "Min"}, slice(None))
_BOUNDS["NonMaxSuppression"] = slice(4, 5)
_MOST_BOXES = "max_output_boxes_per_class"
_LIMITS = {
    "Loop": {0: "trip count"},
    "NonMaxSuppression": {2: _MOST_BOXES, 3: "iou_threshold", 4: "score_threshold"},
    "Slice": {1: "start", 2: "end"},
}
_BREAKS_TIES = {"ArgMax", "ArgMin", "Hardmax", "TopK"}
_ROUNDS = {"Add", "Ceil", "Floor", "Round", "Sub"}
_LARGEST_EPSILON = 1e-2
_TO_THE_END, _UNLIMITED = 1 << 24, (1 << 31) - 1


def is_only_edited(region: Region) -> bool:
    """The same operators in the same order: no optimizer has reasoned about what can reach them."""
    old, new = ([node.op_type for node in region.computing(side)] for side in (0, 1))
    return old == new


def bounds(region: Region) -> list[float]:
    """What only one side clips at or compares with, or compares with in another way."""

    def of(node: Node) -> Iterator[float]:
        return _scalars(node, node.inputs[_BOUNDS[node.op_type]] if node.op_type in _BOUNDS else ())

    return _one_sided(region, of, by_operator=is_one_comparison(region))


def is_one_comparison(region: Region) -> bool:
    """Then no rounding comes between a value and its bound."""
    sides = [[node.op_type for node in region.computing(side)] for side in (0, 1)]
    return all(len(side) == 1 and side[0] in traits.COMPARISONS for side in sides)


def epsilons(region: Region) -> list[float]:
    """That of a BatchNormalization is added to a constant, so any value shows it."""

    def of(node: Node) -> Iterator[float]:
        found = list(_scalars(node, node.inputs if node.op_type == "Add" else ()))
        written = {**node.default_protos(), **node.attribute_protos()}.get("epsilon")
        found += [written.f] if written and node.op_type != "BatchNormalization" else []
        return (each for each in found if 0 < each <= _LARGEST_EPSILON)

    return _one_sided(region, of)


def breaks_ties(region: Region) -> bool:
    """And does nothing else, so that what is a tie for one side is one for the other."""
    old, new = ({node.op_type for node in region.computing(side)} for side in (0, 1))
    is_picking = len(old) == 1 and old <= _BREAKS_TIES and new <= _BREAKS_TIES
    return is_picking or is_one_comparison(region) or ("Round" in old | new and old | new <= _ROUNDS)


def unreached_limit(region: Region, values: Feeds) -> str:
    """Of a region that agrees on `values`: an edited limit that more data would meet, in words."""
    pairs = zip(region.computing(0), region.computing(1), strict=True) if is_only_edited(region) else ()
    for old, new in pairs:
        for slot, words in _LIMITS.get(old.op_type, {}).items():
            for index, one, other in _edited_elements(old, new, slot):
                if old.op_type == "Slice" and not _may_grow_past(old, index, one, other, values):
                    continue
                if words != _MOST_BOXES or min(one, other) < (_fixed_size(old, 1) or math.inf):
                    return f"{words} {_spelled(one)} -> {_spelled(other)}"
    return ""


def _edited_elements(old: Node, new: Node, slot: int) -> Iterator[tuple[int, float, float]]:
    ours, theirs = (node.scope.small_constant(node.input(slot)) for node in (old, new))
    if ours is not None and theirs is not None and ours.shape == theirs.shape:
        for index, (one, other) in enumerate(
            zip(map(float, ours.flat), map(float, theirs.flat), strict=True)
        ):
            if not math.isclose(one, other, rel_tol=1e-3 * is_float(ours)):
                yield index, one, other


def _may_grow_past(node: Node, index: int, one: float, other: float, values: Feeds) -> bool:
    """Optimizers write the size of a fixed axis in place of "to the end", and count from the other end."""
    axes, value = node.scope.small_constant(node.input(3)), values.get(node.input(0))
    if not isinstance(value, np.ndarray) or (one < 0) != (other < 0) or (axes is None and node.input(3)):
        return False
    axis = index if axes is None else int(axes.flat[index])
    nearer = min(abs(one), abs(other))
    return not _fixed_size(node, axis) and value.shape[axis] < nearer < _TO_THE_END


def _fixed_size(node: Node, axis: int) -> int | None:
    """Of its first input."""
    shape = node.scope.shape(node.input(0)) or ()
    return size if -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int) else None


def _spelled(limit: float) -> str:
    return "unlimited" if abs(limit) >= _UNLIMITED else f"{limit:.7g}"


def _scalars(node: Node, names: Sequence[str]) -> Iterator[float]:
    values = (node.scope.constant(name, 1) for name in names)
    return (float(v.item()) for v in values if v is not None and v.size and v.dtype.kind not in "bOSUc")


def _one_sided(
    region: Region, of: Callable[[Node], Iterable[float]], *, by_operator: bool = False
) -> list[float]:
    """Without those that float16 has only rounded."""
    old, new = (
        {(value, node.op_type * by_operator) for node in nodes for value in of(node) if math.isfinite(value)}
        for nodes in (region.old, region.new)
    )
    rounding = 1e-3 * region.has_halves
    return sorted(
        {
            value
            for ours, theirs in ((old, new), (new, old))
            for value, kind in ours
            if not any(
                kind == other[1] and math.isclose(value, other[0], rel_tol=rounding) for other in theirs
            )
        }
    )
