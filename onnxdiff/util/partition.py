"""Disjoint sets."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

_Item = TypeVar("_Item", bound=Hashable)


class Partition(Generic[_Item]):
    def __init__(self) -> None:
        self._leaders: dict[_Item, _Item] = {}

    def __contains__(self, item: object) -> bool:
        return item in self._leaders

    def __iter__(self) -> Iterator[list[_Item]]:
        """Each set, in the order in which items were first joined."""
        sets: dict[_Item, list[_Item]] = {}
        for item in self._leaders:
            sets.setdefault(self.leader(item), []).append(item)
        return iter(sets.values())

    def join(self, first: _Item, *others: _Item) -> None:
        leader = self.leader(self._leaders.setdefault(first, first))
        for other in others:
            self._leaders[self.leader(self._leaders.setdefault(other, other))] = leader

    def leader(self, item: _Item) -> _Item:
        """The same for all items of a set. One that was never joined is its own."""
        leaders = self._leaders
        while (above := leaders.get(item, item)) != item:
            leaders[item] = item = leaders[above]
        return item
