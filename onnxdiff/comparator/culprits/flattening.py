"""Two models as one sample runs through them: with calls, and the branches that it takes, inlined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from onnx import ModelProto, NodeProto, TensorProto, helper

from onnxdiff.comparator.comparator import Comparator, Pairing, Side
from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.comparator.parts import Cutter
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.edit.extraction import rename
from onnxdiff.model.places import MAIN, ValueKey, node_key, scope_key
from onnxdiff.opsets import traits

_DEEPEST_BRANCH = 6
_Calls = tuple[ValueKey, ...]


class Flattened(NamedTuple):
    comparator: Comparator
    origins: Mapping[Node, Node | None] = {}
    """The node of the file that each stands for, or None. One that is left out is the file's own."""
    steering: frozenset[str] = frozenset()
    """The new values that an inlined If reads, in either branch."""
    dequantized: frozenset[str] = frozenset()
    """The new values that show, as floats, what one quantized operator gives to another."""


def flattened(comparator: Comparator, feeds: Feeds) -> Flattened:
    """Loops stay whole, and so does an If whose counterpart takes the other branch."""
    sides = comparator.old, comparator.new
    nodes = [side.model.graph.nodes for side in sides]
    is_quantized = [any(n.op_type in traits.QLINEAR for n in side.model.walk()) for side in sides]
    dequantizes = is_quantized == [False, True]
    if not (dequantizes or any(node.op_type == "If" or node.function for each in nodes for node in each)):
        return Flattened(comparator)
    calls = comparator.pairing.calls if comparator.pairing else {}
    taken: list[dict[str, bool | None]] = [{}, {}]
    for _ in range(_DEEPEST_BRANCH):
        old = _Inliner(sides[0].model, {}, taken[0], dequantizes=False)
        new = _Inliner(sides[1].model, calls, taken[1], dequantizes=dequantizes)
        flat = _paired(comparator, old, new)
        if not _decide(flat, feeds, taken):
            break
    return Flattened(flat, old.origins | new.origins, frozenset(new.steering), frozenset(new.floats.values()))


def _paired(comparator: Comparator, old: _Inliner, new: _Inliner) -> Comparator:
    pairs = [pair for pair in comparator.pairs if pair.is_output]
    for pair in (pair for pair in comparator.pairs if not pair.is_output):
        for calls, name in old.names.get(pair.old, {}).items():
            if other := new.names.get(pair.new, {}).get(calls):
                pairs.append(ValuePair((MAIN, name), (MAIN, new.floats.get(other, other))))
    pairing = (comparator.pairing or Pairing(()))._replace(values=pairs, calls={})
    equal = {
        (ours, theirs)
        for one, other in pairing.equal_weights
        for ours in old.aliases.get(one, [one])
        for theirs in new.aliases.get(other, [other])
    }
    return replace(
        comparator,
        old=comparator.old._replace(model=old.model),
        new=comparator.new._replace(model=new.model),
        pairing=pairing._replace(equal_weights=equal),
    )


def _decide(flat: Comparator, feeds: Feeds, taken: list[dict[str, bool | None]]) -> bool:
    """Adds the branch of each new If, by the name of its first output. False if none is to be inlined."""
    found = [
        _conditions(flat, side, feeds, known) for side, known in zip((flat.old, flat.new), taken, strict=True)
    ]
    for pair in flat.pairs:
        if {found[0].get(pair.old[1]), found[1].get(pair.new[1])} == {True, False}:
            found[0][pair.old[1]] = found[1][pair.new[1]] = None
    for known, more in zip(taken, found, strict=True):
        known.update(more)
    return any(branch is not None for more in found for branch in more.values())


def _conditions(
    flat: Comparator, side: Side, feeds: Feeds, known: Mapping[str, object]
) -> dict[str, bool | None]:
    nodes = [n for n in side.model.graph.nodes if n.op_type == "If" and n.output(0) not in known]
    if not nodes:
        return {}
    own, names = side.feeds(feeds), [node.input(0) for node in nodes]
    cutter = Cutter(side, flat.options, flat.limited, own)
    values = cutter.part(cutter.ancestors(names), names).run(own)
    return {node.output(0): bool(values[node.input(0)].item()) for node in nodes}


class _Inliner:
    def __init__(
        self,
        source: Model,
        calls: Mapping[ValueKey, ValueKey],
        taken: Mapping[str, bool | None],
        *,
        dequantizes: bool,
    ) -> None:
        self.names: dict[ValueKey, dict[_Calls, str]] = defaultdict(dict)
        """What each computed value is called now, for each chain of the old model's calls."""
        self.aliases: dict[str, list[str]] = defaultdict(list)
        self.steering: set[str] = set()
        self.floats: dict[str, str] = {}
        self._calls, self._taken, self._dequantizes = calls, taken, dequantizes
        self._opsets = dict(source.opsets)
        self._proto = ModelProto()
        self._proto.CopyFrom(source.proto)
        self._graph = self._proto.graph
        del self._graph.node[:], self._graph.value_info[:]
        self._origins: list[Node | None] = []
        for name in source.graph.initializers:
            self.aliases[name].append(name)
        self._add(source.graph, str, ())
        del self._proto.opset_import[:]
        self._proto.opset_import.extend(helper.make_opsetid(*opset) for opset in self._opsets.items())
        self.model = Model(self._proto, source.weights)
        self.origins = dict(zip(self.model.graph.nodes, self._origins, strict=True))

    def _add(self, scope: Scope, named: Callable[[str], str], calls: _Calls) -> None:
        key = scope_key(scope)
        for node in scope.nodes:
            outputs = [named(name) for name in node.outputs]
            if inner := self._inner(node, outputs):
                self._inline(node, inner, named, calls)
            else:
                self._copy(node, named)
            for name, output in zip(node.outputs, outputs, strict=True):
                self.names[key, name][calls] = output
                self.aliases[name] += [output] * (node.op_type == "Constant")

    def _inner(self, node: Node, outputs: list[str]) -> Scope | None:
        if node.op_type == "If" and outputs and (branch := self._taken.get(outputs[0])) is not None:
            inner = node.subgraphs["then_branch" if branch else "else_branch"]
            return inner if all(isinstance(t, TensorProto) for t in inner.initializers.values()) else None
        if not (body := node.body) or node.subgraphs or len(node.outputs) > len(body.outputs):
            return None
        if any(self._opsets.setdefault(domain, opset) != opset for domain, opset in body.opsets.items()):
            return None
        return body

    def _inline(self, node: Node, inner: Scope, outer: Callable[[str], str], calls: _Calls) -> None:
        prefix = f"{outer(node_key(node)[1])}//{inner.label}/"
        arguments = {name: outer(node.input(position)) for position, name in enumerate(inner.inputs)}

        def named(name: str) -> str:
            if name in arguments or not name:
                return arguments.get(name, "")
            return outer(name) if inner.parent and not inner.defines(name) else prefix + name

        if inner.parent:
            self.steering.update(map(outer, node.reads))
        else:
            calls = (*calls, self._calls.get(node_key(node), node_key(node)))
        for name, tensor in inner.initializers.items():
            assert isinstance(tensor, TensorProto)
            self._graph.initializer.append(tensor)
            self._graph.initializer[-1].name = named(name)
            self.aliases[name].append(named(name))
        self._add(inner, named, calls)
        for result, output in zip(inner.outputs, node.outputs, strict=False):
            if output:
                self._append(helper.make_node("Identity", [named(result)], [outer(output)]), None)

    def _copy(self, node: Node, named: Callable[[str], str]) -> None:
        proto = self._append(node.bound_proto(), node)
        if named is not str:
            rename(proto, named)
        for position in range(len(node.inputs) - 2) if self._dequantizes else ():
            if node.op_type in traits.QLINEAR and _is_quantized_activation(node, position):
                name, parameters = proto.input[position], proto.input[position + 1 : position + 3]
                proto.input[position] = f"{name}//quantized"
                if name not in self.floats:
                    proto = self._show_as_float(name, parameters)

    def _show_as_float(self, name: str, parameters: list[str]) -> NodeProto:
        """Puts an exact round trip before the last node, and returns that node."""
        reader, origin, floats = NodeProto(), self._origins.pop(), f"{name}//float"
        reader.CopyFrom(self._graph.node.pop())
        self.floats[name] = floats
        self._append(helper.make_node("DequantizeLinear", [name, *parameters], [floats]), None)
        self._append(helper.make_node("QuantizeLinear", [floats, *parameters], [f"{name}//quantized"]), None)
        return self._append(reader, origin)

    def _append(self, proto: NodeProto, origin: Node | None) -> NodeProto:
        self._graph.node.append(proto)
        self._origins.append(origin)
        # Runtimes refuse two nodes of one name, as two calls would give.
        self._graph.node[-1].name = ""
        return self._graph.node[-1]


def _is_quantized_activation(node: Node, position: int) -> bool:
    """It is computed, and a scale and a zero point follow it."""
    scope = node.scope
    parameters: list[Any] = [scope.constant(name, 1) for name in node.inputs[position + 1 : position + 3]]
    is_computed = scope.producer(node.inputs[position]) and not scope.constant_tensor(node.inputs[position])
    return bool(is_computed) and [getattr(p, "itemsize", 0) for p in parameters] == [4, 1]
