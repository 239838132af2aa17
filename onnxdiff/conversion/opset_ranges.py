"""The opsets at which a model is valid as it is, and those that it can be converted to."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, takewhile

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.engine.converter import Converter, Remark, Rewritten, changes_semantics, stays
from onnxdiff.conversion.engine.version_steps import next_step
from onnxdiff.conversion.targets.parsing import DOMAINS
from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.edit.overlay import Names, Overlay
from onnxdiff.model.index import SMALL_ELEMENTS
from onnxdiff.model.likeness import likeness
from onnxdiff.opsets.schemas import newest_opset
from onnxdiff.opsets.types import FLOAT_TYPES, fixed_sizes, shape_of, type_string

_Operator = tuple[str, int | None]


@dataclass(frozen=True, slots=True)
class _Trial:
    """What became of a node at one opset."""

    opset: int
    op_types: frozenset[str]
    is_rewritten: bool = False
    refusal: str = ""


class Survey:
    """Trial conversions of one domain. Nodes that no adapter could tell apart are tried once."""

    def __init__(
        self, model: Model, domain: str, may_assume: bool = True, like: Target | None = None
    ) -> None:
        """`like` is a target whose other limits hold at each opset."""
        self._like = like or Target({})
        self._may_assume = may_assume
        self._model = model
        self._domain = domain
        self._folder = ConstantFolder()
        self._names: dict[Scope, Names] = {}
        self._by_operator: dict[_Operator, list[Node]] = {}
        self._alike: dict[tuple[_Operator, Hashable], list[list[Node]]] = {}
        self._lacking: list[Node] = []
        self._latest: dict[Node, _Trial] = {}
        roots = [model.graph, *model.training_graphs]
        nodes = [node for scope in roots for node in scope.executed()]
        called = {node.function_key for node in nodes if node.body} if model.function_protos else set()
        nodes += [
            node for key, scope in model.functions.items() if key not in called for node in scope.walk()
        ]
        for node in nodes:
            if not node.body and not self._like.has_operator(node):
                self._lacking.append(node)
            elif node.domain == domain and not node.body:
                self._by_operator.setdefault((node.op_type, node.opset), []).append(node)

    def blockers(self, opset: int) -> Iterator[Remark]:
        for nodes, trial in self._trials(opset, folding=True):
            if trial.refusal:
                yield from (Remark(node, trial.refusal) for node in nodes)
        yield from (Remark(node, why) for node in self._lacking if (why := self.blocks(node, opset)))

    def blocks(self, node: Node, opset: int) -> str:
        return self._try(node, opset).refusal

    def unchanged_range(self) -> tuple[int, int]:
        """The opsets at which the very same nodes are valid and mean the same."""

        def is_valid(opset: int) -> bool:
            # One node of each operator usually settles it, at far less cost than sorting them all.
            affected = [self._by_operator[key] for key in self._affected(opset)]
            trials = chain(
                (self._try(nodes[0], opset) for nodes in affected),
                (trial for _, trial in self._trials(opset, folding=False)),
            )
            return not any(trial.refusal or trial.is_rewritten for trial in trials)

        low, high = (
            [self._model.opsets[self._domain], *takewhile(is_valid, side)][-1] for side in self.sides()
        )
        return low, high

    def sides(self) -> tuple[range, range]:
        """The older and the newer opsets, each starting next to the model's own."""
        own = self._model.opsets[self._domain]
        return range(own - 1, 0, -1), range(own + 1, (newest_opset(self._domain) or 0) + 1)

    def nearest(self, target: int, blockers: list[Node]) -> int | None:
        """The opset closest to the target, on the same side of the model's own, that works."""
        side = next((side for side in self.sides() if target in side), ())
        suspects = list({node.op_type: node for node in blockers}.values())
        # A tool that takes an opset takes the older ones too, so those win a tie.
        for opset in sorted(side, key=lambda opset: (abs(opset - target), opset))[1:]:
            if not any(self.blocks(node, opset) for node in suspects) and not any(self.blockers(opset)):
                return opset
        return None

    def _affected(self, opset: int) -> list[_Operator]:
        return [(op, at) for op, at in self._by_operator if not (at and stays(self._domain, op, at, opset))]

    def _trials(self, opset: int, *, folding: bool) -> Iterator[tuple[list[Node], _Trial]]:
        """`folding` finds more nodes alike, which pays when they are to be rewritten many times."""
        for key in self._affected(opset):
            if self._only_types_count(key, opset):
                # Sorting by types is far cheaper, and most nodes then need nothing.
                trials = [(nodes, self._try(nodes[0], opset)) for nodes in self._groups(key, _types_of)]
                if not any(trial.refusal or trial.is_rewritten for _, trial in trials):
                    yield from trials
                    continue
            alike = self._folded_likeness if folding else self._likeness
            yield from ((nodes, self._try(nodes[0], opset)) for nodes in self._groups(key, alike))

    def _only_types_count(self, operator: _Operator, opset: int) -> bool:
        step = self._domain, operator[0], operator[1] or opset, opset
        return next_step(*step) is None and not changes_semantics(*step)

    def _groups(self, operator: _Operator, key_of: Callable[[Node], Hashable]) -> list[list[Node]]:
        if (operator, key_of) not in self._alike:
            groups: dict[Hashable, list[Node]] = {}
            for node in self._by_operator[operator]:
                groups.setdefault(node if node.subgraphs else key_of(node), []).append(node)
            self._alike[operator, key_of] = list(groups.values())
        return self._alike[operator, key_of]

    def _try(self, node: Node, opset: int) -> _Trial:
        latest = self._latest.get(node)
        if (
            latest
            and not latest.refusal
            and self._like.has_operator(node)
            and all(stays(self._domain, t, latest.opset, opset) for t in latest.op_types)
        ):
            return latest
        converter = Converter(self._model, replace(self._like, opsets={self._domain: opset}))
        converter.folder, converter.may_assume = self._folder, self._may_assume
        names = self._names.setdefault(node.scope.root, Names(node.scope.root))
        nodes = converter.convert_node(node, Overlay(node.scope, names))
        result: Rewritten = converter.result
        self._latest[node] = _Trial(
            opset,
            frozenset({node.op_type, *(new.op_type for new in nodes if new.domain == self._domain)}),
            any(rewrite.descriptions or rewrite.assumptions for rewrite in result.rewrites),
            next((blocker.text for blocker in result.blockers if blocker.node is node), ""),
        )
        return self._latest[node]

    def _folded_likeness(self, node: Node) -> Hashable:
        return self._likeness(node, folding=True)

    def _likeness(self, node: Node, folding: bool = False) -> Hashable:
        symbols: dict[str, int] = {}

        def describe(scope: Scope, name: str) -> Hashable:
            known, shape = scope.type(name), scope.shape(name)
            role = scope.is_used(name) if name in node.outputs else self._value_likeness(scope, name, folding)
            if folding and (declared := shape_of(scope.declared_type(name))) is not None:
                role = role, *fixed_sizes(declared), len(declared)
            if shape is None:
                return role, known and known.SerializeToString()
            dims = (
                f"d{symbols.setdefault(dim, len(symbols))}" if isinstance(dim, str) else dim for dim in shape
            )
            return role, scope.elem_type(name), *dims

        return likeness([node], describe)

    def _value_likeness(self, scope: Scope, name: str, folding: bool) -> Hashable:
        if not self._folder.is_fixed(scope, name):
            return None
        if (value := scope.small_constant(name)) is None:
            shape = scope.shape(name)
            sizes = [size for size in shape or () if isinstance(size, int)]
            is_open = shape is None or len(sizes) < len(shape)
            if not (folding and (is_open or math.prod(sizes) <= SMALL_ELEMENTS)):
                # No adapter is stopped by what a weight holds, as it may be by a table of indices.
                is_weight = not is_open and scope.elem_type(name) in FLOAT_TYPES
                return "weight" if folding and is_weight else (scope, name)
            value = self._folder.value(scope, name)
        if value is None:
            return None
        return repr(value.tolist()) if value.size <= SMALL_ELEMENTS else (scope, name)


def _types_of(node: Node) -> Hashable:
    types = (name and type_string(node.scope.type(name)) for name in (*node.inputs, *node.outputs))
    return len(node.inputs), *types, *map(bool, node.inputs), *node.attribute_protos()


def convertible_domains(model: Model) -> list[str]:
    return [d for d in DOMAINS if d in model.opsets and model.opsets[d] <= (newest_opset(d) or 0)]


def unchanged_range(model: Model) -> dict[str, tuple[int, int]]:
    return {domain: Survey(model, domain).unchanged_range() for domain in convertible_domains(model)}
