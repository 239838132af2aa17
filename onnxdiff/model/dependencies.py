"""What a value depends on: the nodes before it, and random numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from onnxdiff.model.index import Node
from onnxdiff.opsets import traits


def ancestors(
    names: Iterable[str], producers: Mapping[str, Node], stops: Callable[[str], bool] = lambda name: False
) -> set[Node]:
    """The nodes that compute those values from the ones at which it `stops`."""
    found, pending = set[Node](), list(names)
    while pending:
        if (node := producers.get(pending.pop())) and node not in found:
            found.add(node)
            pending += [name for name in node.reads if not stops(name)]
    return found


def leading_to(nodes: Sequence[Node], names: Iterable[str]) -> list[Node]:
    """Those of the nodes that the values need, in their order."""
    found = ancestors(names, {name: node for node in nodes for name in node.outputs if name})
    return [node for node in nodes if node in found]


def draws(node: Node) -> bool:
    """Whether the node itself may draw random numbers."""
    if node.domain or node.op_type not in traits.RANDOM:
        return False
    if node.op_type != "Dropout":
        return True
    training = node.scope.small_constant(node.input(2))
    return bool(node.input(2)) and (training is None or bool(training.any()))


def is_random(node: Node) -> bool:
    """Whether it draws, or a node in its subgraphs or its function does."""
    inner = (*node.subgraphs.values(), *filter(None, [node.body]))
    return draws(node) or any(is_random(each) for scope in inner for each in scope.nodes)
