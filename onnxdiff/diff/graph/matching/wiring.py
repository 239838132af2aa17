"""Whether two matched vertices read the same things."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from onnxdiff.diff.graph.dataflow import NOT_DATA, Constant, Role, Source, Vertex

_LONGEST_DETOUR = 48
_OPAQUE = (Role.INPUT, Role.UNDEFINED)


class Wiring(NamedTuple):
    kept: list[tuple[int, int]]
    """Old and new slots that read two matches, two constants, or one value through unmatched vertices."""
    rewired: list[tuple[int | None, int | None]]
    """The slots that read something else. None is for a slot that only one of the two has."""
    is_swapped: bool = False


def is_unmatched(source: Source) -> bool:
    """Whether it is an unmatched vertex that computes something."""
    return isinstance(source, Vertex) and source.match is None and source.role not in _OPAQUE


def is_same(old: Vertex, slot: int, new: Vertex, new_slot: int) -> bool:
    """The same value of matched vertices, or two constants that look equal."""
    one, other = old.sources[slot], new.sources[new_slot]
    if isinstance(one, Vertex):
        return other is not None and one.match is other and old.ports[slot] == new.ports[new_slot]
    if one is None:
        return other is None
    return isinstance(other, Constant) and one.fingerprint == other.fingerprint


def wiring(old: Vertex, new: Vertex) -> Wiring:
    slots, rewired = _line_up(old, new)
    doubtful = [(i, j) for i, j in slots if not is_same(old, i, new, j)]
    if not doubtful:
        return Wiring(slots, rewired)
    wrong = [(i, j) for i, j in doubtful if not _is_kept(old, i, new, j)]
    moved = _permutation(old, new, doubtful, strictly=True) or _permutation(old, new, wrong, strictly=False)
    dropped = {i for i, _ in moved or wrong}
    kept = [(i, j) for i, j in slots if i not in dropped]
    return Wiring(kept + moved, rewired, True) if moved else Wiring(kept, [*wrong, *rewired])


def _line_up(old: Vertex, new: Vertex) -> tuple[list[tuple[int, int]], list[tuple[int | None, int | None]]]:
    """Slot by slot, except that an operand put into the middle of a list does not displace the rest."""
    ours, theirs = len(old.sources), len(new.sources)
    if ours == theirs:
        return [(slot, slot) for slot in range(ours)], []
    shorter, tail = min(ours, theirs), 0
    while tail < shorter and is_same(old, ours - 1 - tail, new, theirs - 1 - tail):
        if is_same(old, shorter - 1 - tail, new, shorter - 1 - tail):
            break
        tail += 1
    longer = max(old.sources, new.sources, key=len)
    if None in longer:
        tail = 0  # Optional inputs go by position.
    head = shorter - tail
    slots = [(slot, slot) for slot in range(head)] + [(ours - n, theirs - n) for n in range(tail, 0, -1)]
    extra: list[tuple[int | None, int | None]] = [
        (i, None) for i in range(head, ours - tail) if old.sources[i]
    ]
    return slots, extra + [(None, j) for j in range(head, theirs - tail) if new.sources[j]]


def _permutation(
    old: Vertex, new: Vertex, slots: list[tuple[int, int]], *, strictly: bool
) -> list[tuple[int, int]]:
    """The same operands in another order, if that is what these slots hold."""
    if len(slots) < 2:
        return []
    if strictly:
        waiting = defaultdict(list)
        for _, j in reversed(slots):
            waiting[_identity(new, j)].append(j)
        moved = [(i, found.pop()) for i, _ in slots if (found := waiting[_identity(old, i)])]
        return moved if len(moved) == len(slots) else []
    free, moved = [j for _, j in slots[:_LONGEST_DETOUR]], []
    for i, _ in slots:
        if (fit := next((j for j in free if _is_kept(old, i, new, j)), None)) is None:
            return []
        free.remove(fit)
        moved.append((i, fit))
    return moved


def _identity(reader: Vertex, slot: int) -> Hashable:
    """Equal for two slots just if `is_same` is true."""
    source = reader.sources[slot]
    if isinstance(source, Vertex):
        return source if source.is_old else source.match or source, reader.ports[slot]
    return source and source.fingerprint


def _is_kept(old: Vertex, slot: int, new: Vertex, new_slot: int) -> bool:
    one, other = old.sources[slot], new.sources[new_slot]
    if isinstance(one, Constant) and isinstance(other, Constant):
        return True
    if is_same(old, slot, new, new_slot):
        return True
    if one is None or other is None or not (is_unmatched(one) or is_unmatched(other)):
        return False
    carried = _carried(old, slot), _carried(new, new_slot)
    if all(carried) and (carried[0] == carried[1] or (is_unmatched(one) and is_unmatched(other))):
        return True
    if _repeats(one, other) or _repeats(other, one):
        return True
    return _share_an_origin(one, old.ports[slot], other, new.ports[new_slot])


def _share_an_origin(one: Vertex | Constant, port: int, other: Vertex | Constant, new_port: int) -> bool:
    ours, theirs = _origins(one, port), _origins(other, new_port)
    if ours is None or theirs is None:
        return True
    # A constant may stand for whatever was folded into it.
    if not (ours and theirs):
        return (not ours or is_unmatched(one)) and (not theirs or is_unmatched(other))
    return not ours.isdisjoint(theirs)


def _carried(reader: Vertex, slot: int) -> Hashable:
    source, port = reader.sources[slot], reader.ports[slot]
    if isinstance(source, Vertex):
        return source.carries[port] if 0 <= port < len(source.carries) else None
    return NOT_DATA if reader.carries else None


def _repeats(unmatched: Source, other: Source) -> bool:
    """Whether `unmatched` only computes again what the match of `other` does. Optimisers merge such twins."""
    if not (isinstance(unmatched, Vertex) and isinstance(other, Vertex) and (twin := other.match)):
        return False
    return unmatched.match is None and unmatched.colour == twin.colour and unmatched.up[-1] == twin.up[-1]


def _origins(source: Vertex | Constant, port: int) -> set[tuple[Vertex, int]] | None:
    """The old model's values that it is computed from by unmatched vertices alone. None if those are many."""
    origins, seen = set(), set()
    waiting: list[tuple[Source, int]] = [(source, port)]
    while waiting:
        vertex, port = waiting.pop()
        if not isinstance(vertex, Vertex) or vertex in seen:
            continue
        if not is_unmatched(vertex):
            origins.add((vertex if vertex.is_old else vertex.match or vertex, port))
            continue
        seen.add(vertex)
        waiting += zip(vertex.sources, vertex.ports, strict=True)
        if len(seen) + len(waiting) > _LONGEST_DETOUR:
            return None
    return origins
