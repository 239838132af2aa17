"""Keys that are equal for nodes that are alike in all but names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from onnxdiff.model.index import Node, Scope


def likeness(nodes: Iterable[Node], describe: Callable[[Scope, str], Hashable]) -> Hashable:
    """Operators, attributes and wiring count, and what `describe` says of each value."""
    numbers: dict[str, int] = {"": 0}
    key: list[Hashable] = []
    for node in nodes:
        key += node.function_key, node.opset, len(node.inputs), len(node.reads)
        key += [(name, proto.SerializeToString()) for name, proto in node.attribute_protos().items()]
        for name in node.reads + node.outputs:
            key.append(numbers[name] if name in numbers else (describe(node.scope, name),))
            numbers.setdefault(name, len(numbers))
    return tuple(key)
