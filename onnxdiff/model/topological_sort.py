"""Putting nodes in an order that can be executed."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=Any)


def in_dependency_order(
    nodes: list[_Node], given: Iterable[str], error: Callable[[str], Exception]
) -> list[_Node]:
    """The nodes as they are if each follows its producers, and otherwise moved as little as needed."""
    given, ahead = {"", *given}, set[str]()
    for node in reversed(nodes):
        ahead.update(node.outputs)
        if not ahead.isdisjoint(node.reads) and ahead.intersection(node.reads) - given:
            break
    else:
        return nodes

    producer = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    for name in given:
        producer.pop(name, None)
    waiting = [{producer[name] for name in node.reads if name in producer} for node in nodes]
    dependents: list[list[int]] = [[] for _ in nodes]
    for index, producers in enumerate(waiting):
        for earlier in producers:
            dependents[earlier].append(index)
    ready = [index for index, producers in enumerate(waiting) if not producers]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for later in dependents[index]:
            waiting[later].remove(index)
            if not waiting[later]:
                heapq.heappush(ready, later)
    if len(ordered) < len(nodes):
        raise error(f"the graph has a cycle through node {nodes[_on_cycle(waiting)].where}")
    return ordered


def _on_cycle(waiting: list[set[int]]) -> int:
    index, seen = next(index for index, producers in enumerate(waiting) if producers), set()
    while index not in seen:
        seen.add(index)
        index = min(waiting[index])
    return index
