"""The opsets at which a model holds as it is, and those that it can be converted to."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from itertools import takewhile

from onnxdiff.conversion.engine import Converter, Remark, Rewritten
from onnxdiff.conversion.folding import Folder
from onnxdiff.conversion.targets import DOMAINS
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.inference import small_constant
from onnxdiff.model.operators import newest_opset
from onnxdiff.model.overlay import Names, Overlay


class Survey:
    """Trial conversions. Nodes that no step could tell apart are tried once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._folder = Folder()
        self._names: dict[Scope, Names] = {}
        self._alike: dict[Hashable, list[Node]] = {}
        called = set()
        for node in (node for scope in (model.graph, *model.training_graphs) for node in scope.executed()):
            if node.body:
                called.add(node.function_key)
            else:
                self._alike.setdefault(self._likeness(node), []).append(node)
        for key in model.functions.keys() - called:
            self._alike.update((node, [node]) for node in model.functions[key].walk() if not node.body)

    def blockers(self, targets: Mapping[str, int]) -> list[Remark]:
        return [
            Remark(node, blocker.text)
            for nodes, trial in self._trials(targets)
            for blocker in trial.blockers
            if blocker.node is nodes[0]
            for node in nodes
        ]

    def converts_to(self, targets: Mapping[str, int]) -> bool:
        return not any(trial.blockers for _, trial in self._trials(targets))

    def unchanged_range(self, domain: str) -> tuple[int, int]:
        """The opsets at which the very same nodes are valid and mean the same."""

        def holds(opset: int) -> bool:
            trials = (trial for _, trial in self._trials({domain: opset}))
            return not any(trial.blockers or any(r.steps for r in trial.rewrites) for trial in trials)

        opset = self._model.opsets[domain]
        sides = (range(opset - 1, 0, -1), range(opset + 1, (newest_opset(domain) or 0) + 1))
        low, high = ([opset, *takewhile(holds, side)][-1] for side in sides)
        return low, high

    def nearest(self, domain: str, target: int) -> int | None:
        """The opset closest to the target that works, other than the model's own."""
        own = self._model.opsets.get(domain, target)
        reach = range(1, own) if target < own else range(own + 1, (newest_opset(domain) or 0) + 1)
        # A tool that takes opset N takes the older ones too, so those come first.
        ordered = sorted(reach, key=lambda opset: (abs(opset - target), opset))
        return next(
            (opset for opset in ordered if opset != target and self.converts_to({domain: opset})), None
        )

    def _trials(self, targets: Mapping[str, int]) -> Iterator[tuple[list[Node], Rewritten]]:
        converter = Converter(self._model, targets)
        converter.folder = self._folder
        for nodes in self._alike.values():
            scope = nodes[0].scope
            converter.result = Rewritten(self._model, converter.targets)
            converter.convert_node(
                nodes[0], Overlay(scope, self._names.setdefault(scope.root, Names(scope.root)))
            )
            yield nodes, converter.result

    def _likeness(self, node: Node) -> Hashable:
        if node.subgraphs:
            return node
        scope = node.scope
        return (
            node.domain,
            node.op_type,
            node.opset,
            tuple(
                (name, attribute.SerializeToString()) for name, attribute in node.attribute_protos().items()
            ),
            tuple(self._input_likeness(scope, name) for name in node.inputs),
            tuple(name and (scope.is_used(name), _type_likeness(scope, name)) for name in node.outputs),
        )

    def _input_likeness(self, scope: Scope, name: str) -> Hashable:
        if (value := small_constant(scope, name)) is not None:
            return value.dtype, value.shape, repr(value.tolist())
        return name and (self._folder.is_fixed(scope, name) and (scope, name), _type_likeness(scope, name))


def _type_likeness(scope: Scope, name: str) -> Hashable:
    known = scope.type(name)
    return known and known.SerializeToString()


def convertible_domains(model: Model) -> list[str]:
    return [domain for domain in DOMAINS if model.opsets.get(domain, 1 << 31) <= (newest_opset(domain) or 0)]


def unchanged_range(model: Model) -> dict[str, tuple[int, int]]:
    survey = Survey(model)
    return {domain: survey.unchanged_range(domain) for domain in convertible_domains(model)}
