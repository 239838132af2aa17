"""Replacing sets of nodes, as fusions do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxdiff.conversion.edit import Context, Edit, Note, Refusal
from onnxdiff.conversion.engine.node_converter import NodeConverter
from onnxdiff.model import Node, Scope
from onnxdiff.model.dependencies import ancestors
from onnxdiff.model.edit.assembly import still_needed
from onnxdiff.model.edit.overlay import Overlay, rename_values
from onnxdiff.model.edit.rewrite import Rewrite


@dataclass(frozen=True, slots=True)
class Match:
    """Nodes of one scope that one edit of the last replaces together. One that is still read stays."""

    nodes: Sequence[Node]
    """In running order."""
    op_type: str
    """What they become. They stay as they are if the target does not take it. Empty for any form."""
    apply: Callable[[Edit], None]
    stand_in: Callable[[Overlay], Sequence[Node]] | None = None
    """Makes the nodes to verify in their place, if the edit is right only for inputs of a certain form."""


Finder = Callable[[Scope, Context], Iterable[Match]]
"""No two of its matches replace the same value."""


class Replacements:
    """The matches of one scope, applied."""

    def __init__(
        self, matches: Iterable[Match], overlay: Overlay, context: Context, pinned: Collection[str] = ()
    ) -> None:
        self.nodes: dict[Node, list[Node]] = {}
        """What stands for each node that goes, be it one of a match or one that only those read."""
        self.rewrites: list[tuple[Rewrite, list[Note]]] = []
        self._overlay, self._context = overlay, context
        self._made: dict[Hashable, Node] = {}
        if not (applied := list(self._applied(matches))):
            return
        scope = overlay.base
        self._positions = {node: position for position, node in enumerate(scope.nodes)}
        needed = still_needed(scope, [node for _, new, _ in applied for node in new], pinned)
        self.nodes = {node: [] for node in scope.nodes if node not in needed}
        self._unclaimed = set(self.nodes)
        placed: set[Node] = set()
        for match, new, notes in applied:
            self.nodes[match.nodes[-1]] = [node for node in new if node not in placed]
            placed.update(new)
            old = match.stand_in(Overlay(scope, overlay.names)) if match.stand_in else self._old(match, new)
            self.rewrites.append((Rewrite(old, new, fused_into=match.op_type), notes))

    def _applied(self, matches: Iterable[Match]) -> Iterator[tuple[Match, list[Node], list[Note]]]:
        for match in matches:
            last = match.nodes[-1]
            converter = NodeConverter(last, self._overlay, self._context)
            edit = converter.edit(last, last.opset)
            try:
                match.apply(edit)
                new = converter.settle(edit)
            except Refusal:
                continue
            if not match.op_type or any(node.op_type == match.op_type for node in new):
                yield match, self._merged(new), list(dict.fromkeys(edit.notes + converter.notes))

    def _merged(self, new: Sequence[Node]) -> list[Node]:
        """A node that an earlier replacement has made too, such as for a mask of all layers, is made once."""
        merged, new_names = {}, dict[str, str]()
        for node in new:
            if not new_names.keys().isdisjoint(node.reads):
                node = Node(rename_values(node.proto, new_names), self._overlay, node.opset)
            if len(node.outputs) == 1 and not self._overlay.base.defines(node.outputs[0]):
                key = node.function_key, node.inputs, *(a.SerializeToString() for a in node.proto.attribute)
                name, node = node.outputs[0], self._made.setdefault(key, node)
                new_names[name] = node.outputs[0]
            merged[node] = True
        return list(merged)

    def _old(self, match: Match, new: Sequence[Node]) -> list[Node]:
        """The nodes that compute the same as the new ones, from the same values."""
        scope = self._overlay.base
        given = {name for node in new for name in node.outputs}
        read = {name for node in new for name in node.reads if name not in given and scope.home(name)}
        members = {name: node for node in match.nodes for name in node.outputs}
        old = _upstream(given, members, read.__contains__)
        inputs = {name for node in old for name in node.reads}
        if not read <= inputs:
            # The replacement reaches past the set, so the nodes in between belong to what is verified.
            is_fixed = self._context.folder.is_fixed
            between = _upstream(inputs, scope.producers, lambda name: name in read or is_fixed(scope, name))
            sources = read - inputs
            for node in sorted(between, key=self._positions.__getitem__):
                if not sources.isdisjoint(node.reads):
                    sources.update(node.outputs)
                    old.add(node)
        # Verification follows a node for one rewrite only, and one that stays may have its own.
        ordered = sorted(old, key=self._positions.__getitem__)
        ordered = [n if n in self._unclaimed else Node(n.proto, scope, n.opset) for n in ordered]
        self._unclaimed -= old
        return ordered


def _upstream(names: Iterable[str], producers: Mapping[str, Node], stops: Callable[[str], bool]) -> set[Node]:
    return ancestors((name for name in names if not stops(name)), producers, stops)
