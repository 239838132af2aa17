"""Keys that are equal for nodes that are alike in all but names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from onnxdiff.model.index import Node, Scope


def likeness(nodes: Iterable[Node], describe: Callable[[Scope, str], Hashable]) -> Hashable:
    """Operators, attributes and wiring count, and what `describe` says of each value."""
    numbers: dict[str, int] = {"": 0}

    def value(scope: Scope, name: str) -> Hashable:
        if name in numbers:
            return numbers[name]
        numbers[name] = len(numbers)
        return (describe(scope, name),)

    return tuple(
        (
            node.function_key,
            node.opset,
            tuple((name, proto.SerializeToString()) for name, proto in node.attribute_protos().items()),
            tuple(value(node.scope, name) for name in node.reads),
            tuple(value(node.scope, name) for name in node.outputs),
        )
        for node in nodes
    )
