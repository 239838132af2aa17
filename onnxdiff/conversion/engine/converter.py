"""Rewriting a whole model, in memory, for a target."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import starmap

from onnx import FunctionProto, ModelProto, NodeProto

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.edit import Note, Refusal
from onnxdiff.conversion.engine import function_constants
from onnxdiff.conversion.engine.assumptions import Declarations, assuming, with_fewest
from onnxdiff.conversion.engine.matches import Finder, Replacements
from onnxdiff.conversion.engine.model_versions import drop_unused_imports, set_ir_version, set_opset_imports
from onnxdiff.conversion.engine.node_converter import NodeConverter
from onnxdiff.conversion.engine.type_removal import CastRemoval, what_is_left
from onnxdiff.conversion.engine.version_steps import next_step
from onnxdiff.conversion.reinference import Reinference
from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.targets.without import Without, excluded_types
from onnxdiff.findings import Rule
from onnxdiff.inputs.edge_cases import NO_EDGE_CASE, EdgeCase
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.edit.assembly import assemble, inline
from onnxdiff.model.edit.node_edit import WRITING_OPSET
from onnxdiff.model.edit.overlay import Names, Overlay
from onnxdiff.model.edit.rewrite import Assumption, Rewrite
from onnxdiff.model.index import FunctionKey
from onnxdiff.model.traversal import Body, copy_of, graphs_in
from onnxdiff.opsets.domains import CONTRIB_DOMAIN
from onnxdiff.opsets.schemas import opsets_of, schema_at
from onnxdiff.opsets.semantics import SEMANTIC_CHANGES
from onnxdiff.opsets.validation import narrows
from onnxdiff.rules.conversions import MEANING_CHOSEN

_TWO_OPSETS = "It keeps the semantics of its function's opset {}; onnxruntime reads it at the model's, {}."


@dataclass(frozen=True, slots=True)
class Remark:
    node: Node
    text: str
    rule: Rule = MEANING_CHOSEN
    """Of a note."""


@dataclass(slots=True)
class Rewritten:
    model: Model
    """The source itself when there are blockers."""
    target: Target
    rewrites: list[Rewrite] = field(default_factory=list)
    blockers: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    undefined_on: dict[Node, EdgeCase] = field(default_factory=dict)
    """The edge cases on which each node's adapters say that the result is open."""

    def add_notes(self, node: Node, notes: Iterable[Note]) -> None:
        """One without a text is only for the verification."""
        for text, undefined_on in dict.fromkeys(notes):
            self.notes += [Remark(node, text)] * bool(text)
            self.undefined_on[node] = self.undefined_on.get(node, NO_EDGE_CASE) | undefined_on


def rewrite(
    model: Model,
    target: Target,
    *,
    inline_functions: bool = False,
    find: Finder | None = None,
    may_assume: bool = True,
) -> Rewritten:
    """Nothing is checked or executed, and `model` is not changed.

    With `may_assume`, a node that would be refused may rest on declarations. Its rewrite then says so.
    """
    model.require_known_opsets()
    converter = Converter(model, target, inline_functions, find)
    converter.may_assume = may_assume
    proto = converter.convert_model()
    result = converter.result
    if excluded_types(target) and not result.blockers:
        removal = CastRemoval(model, target, _pinned(model))
        proto = removal.applied_to(proto)
        result.blockers += starmap(Remark, removal.blockers)
    if not result.blockers:
        _finish(result, proto, target)
        if excluded_types(target):
            result.notes += starmap(Remark, what_is_left(model, result.model, target))
    return result


def lower(model: Model, opset: int | None = None) -> Rewritten:
    """The model with onnxruntime's own operators in standard ones, by default at the opset that it has.

    Each of the `rewrites` has one such node and those that stand for it. The nodes that cannot be lowered
    stay, and are the `blockers`. Nothing is checked or executed, and no declaration is believed.
    """
    target = Without({"": opset} if opset else {}, names=(CONTRIB_DOMAIN,))
    if opset is None and not any(node.definition for node in model.walk()):
        return Rewritten(model, target)
    converter = Converter(model, target)
    converter.may_assume = False
    _finish(converter.result, converter.convert_model(), target)
    return converter.result


def _finish(result: Rewritten, proto: ModelProto, target: Target) -> None:
    model = result.model
    set_opset_imports(
        proto, {**_function_opsets(model), **model.opsets, **result.target.opsets}, target.opsets
    )
    imported = {*model.opsets, *_function_opsets(model)}
    # onnxruntime imports every domain that it knows into the models that it saves.
    is_standard = not target.has_domain(CONTRIB_DOMAIN) and CONTRIB_DOMAIN in imported
    if gone := {d for d in imported if (is_standard and d not in target.opsets) or not target.has_domain(d)}:
        drop_unused_imports(proto, gone)
    set_ir_version(proto, model, target)
    result.model = Model(proto, model.weights, model.path)


def _pinned(model: Model) -> set[str]:
    """The values of the main graph that training needs."""
    steps = model.proto.training_info
    bound = {entry.key for step in steps for entry in (*step.initialization_binding, *step.update_binding)}
    return bound.union(*(graph.captured for graph in model.training_graphs))


def _function_opsets(model: Model) -> dict[str, int]:
    return opsets_of(entry for function in model.proto.functions for entry in function.opset_import)


class Converter:
    def __init__(
        self, model: Model, target: Target, inline_functions: bool = False, find: Finder | None = None
    ) -> None:
        # Adapters of any domain may add ai.onnx nodes, which then go to the opset that the model has.
        self.target = replace(target, opsets={"": model.opsets.get("", WRITING_OPSET), **target.opsets})
        self.folder = ConstantFolder()
        self.reinference = Reinference(self.folder)
        self.result = Rewritten(model, self.target)
        self.may_assume = True
        self._declarations = Declarations()
        self._model = model
        self._find = find
        self._inline_functions = inline_functions
        # For each function, the different forms that its calls need, by their bytes.
        self._forms: dict[FunctionKey, dict[bytes, FunctionProto]] = defaultdict(dict)
        self._function_names = {name for _, name, _ in model.function_protos}

    def convert_model(self) -> ModelProto:
        model, proto = self._model, copy_of(self._model.proto)
        names = Names(model.graph, *model.training_graphs)
        pinned, steps = _pinned(model), proto.training_info
        self._convert_body(model.graph, proto.graph, names, pinned)
        places = [(step, role) for step in steps for role in ("initialization", "algorithm")]
        for (step, role), scope in zip(places, model.training_graphs, strict=True):
            if scope.nodes:
                self._convert_body(scope, getattr(step, role), names, pinned)
        del proto.functions[:]
        if self._inline_functions:
            drop_unused_imports(proto, {domain for domain, _, _ in model.function_protos})
        else:
            # Callers come first, so that only a function that nothing calls is converted blind.
            for key in reversed(model.callees):
                call = NodeProto(domain=key[0], op_type=key[1], overload=key[2])
                if not (self._forms[key] or self._inlines(Node(call, model.graph))):
                    self._form_for(key, model.functions[key])
            proto.functions.extend(
                form for key in model.function_protos for form in self._forms[key].values()
            )
        return proto

    def convert_expansion(self, body: Scope) -> FunctionProto:
        """A schema's function body at the target. It is one rewrite, so its own are not recorded."""
        outer, self.result = self.result, Rewritten(self._model, self.target)
        may_assume, self.may_assume = self.may_assume, False
        find, self._find = self._find, None
        try:
            function, blockers = self._function(body), self.result.blockers
        finally:
            self.result, self.may_assume, self._find = outer, may_assume, find
        if blockers:
            raise Refusal(f"it is built with {blockers[0].node.op_type}, and {blockers[0].text}")
        return function

    def convert_node(self, node: Node, overlay: Overlay) -> list[Node]:
        """What stands for the node at the target. If it cannot go there, it is recorded as a blocker."""
        current = self._with_converted_subgraphs(node, overlay) if node.subgraphs else node
        try:
            if node.body:
                return self._call(node, current, overlay)
            opset = self.target.opsets.get(node.domain)
            if not self._needs_a_look(node, opset):
                return [current]
            (converter, nodes), assumptions = self._converted(node, current, overlay)
        except Refusal as refusal:
            self.result.blockers.append(Remark(node, str(refusal)))
            return [current]
        self.result.add_notes(node, converter.notes)
        descriptions = tuple(converter.descriptions)
        is_affected = node.opset and opset and changes_semantics(node.domain, node.op_type, node.opset, opset)
        if descriptions or assumptions or is_affected:
            self.result.rewrites.append(Rewrite([node], nodes, descriptions, assumptions))
        return nodes

    def _needs_a_look(self, node: Node, opset: int | None) -> bool:
        if opset is not None:
            if node.opset is None:
                raise Refusal("the model imports no opset for its domain")
            imported = self._model.opsets.get(node.domain, node.opset)
            if changes_semantics(node.domain, node.op_type, node.opset, imported):
                self.result.notes.append(Remark(node, _TWO_OPSETS.format(node.opset, imported)))
            if not stays(node.domain, node.op_type, node.opset, opset) or self.target.restricts(node):
                return True
        return not self.target.has_operator(node)

    def _converted(
        self, node: Node, current: Node, overlay: Overlay
    ) -> tuple[tuple[NodeConverter, list[Node]], tuple[Assumption, ...]]:
        """In the form that needs no declaration, if there is one."""

        def attempt(assumptions: Sequence[Assumption]) -> tuple[NodeConverter, list[Node]]:
            converter = NodeConverter(node, overlay, self)
            with assuming(assumptions, current, overlay) if assumptions else nullcontext(current) as assumed:
                return converter, converter.convert(assumed, node.opset)

        try:
            return attempt(()), ()
        except Refusal:
            offered = self._declarations.offered(node, self) if self.may_assume else []
            if found := with_fewest(offered, attempt):
                return found
            raise

    def _convert_body(self, scope: Scope, copy: Body, names: Names, pinned: Collection[str] = ()) -> None:
        """`copy` is one of the scope's protobuf, and becomes the result."""
        overlay = Overlay(scope, names)
        matched = Replacements(self._find(scope, self) if self._find else (), overlay, self, pinned)
        for fused, notes in matched.rewrites:
            self.result.rewrites.append(fused)
            self.result.add_notes(fused.node, notes)
        replaced = matched.nodes
        nodes = [
            new
            for node in scope.nodes
            for new in (replaced[node] if node in replaced else self.convert_node(node, overlay))
        ]
        assemble(overlay, scope.sorted(nodes) if replaced else nodes, pinned, copy)

    def _function(self, scope: Scope) -> FunctionProto:
        function = copy_of(scope.proto)
        assert isinstance(function, FunctionProto)
        self._convert_body(scope, function, Names(scope))
        return function

    def _with_converted_subgraphs(self, node: Node, overlay: Overlay) -> Node:
        proto = copy_of(node.proto)
        places = (graph for attribute in proto.attribute for graph in graphs_in(attribute))
        for place, scope in zip(places, node.subgraphs.values(), strict=False):
            self._convert_body(scope, place, overlay.names)
        return Node(proto, overlay, node.opset)

    def _call(self, node: Node, current: Node, overlay: Overlay) -> list[Node]:
        assert node.body is not None
        converter = NodeConverter(node, overlay, self)
        edit = converter.edit(current, current.opset)
        if self._inlines(node):
            blockers = len(self.result.blockers)
            function = self._function(node.body)
            if len(self.result.blockers) > blockers:
                return [current]
            inline(edit, current, function, {**node.body.opsets, **self.target.opsets})
            return converter.settle(edit)
        form = self._form_for(node.function_key, node.body)
        edit.node.proto.op_type = form.name
        function_constants.withhold_absorbed_weights(edit, node.body, form)
        return [Node(edit.node.proto, overlay, node.opset)]

    def _inlines(self, call: Node) -> bool:
        return self._inline_functions or not self.target.has_operator(call)

    def _form_for(self, key: FunctionKey, body: Scope) -> FunctionProto:
        """The function as this call needs it. Calls that need the same rewrites share one function."""
        function, forms = self._function(body), self._forms[key]
        if self.target.opsets[""] in function_constants.OPSETS:
            function_constants.cast_integer_constants(function, self._model)
        content = function.SerializeToString()
        if content not in forms:
            number = len(forms)
            while forms and function.name in self._function_names:
                number += 1
                function.name = f"{key[1]}_{number}"
            self._function_names.add(function.name)
            forms[content] = function
        return forms[content]


@cache
def stays(domain: str, op_type: str, opset: int, target: int) -> bool:
    """Whether no node of this operator needs even a look."""
    if opset == target:
        return True
    schema = schema_at(domain, op_type, opset)
    is_same = schema is not None and schema is schema_at(domain, op_type, target)
    is_free_upgrade = opset < target and not narrows(domain, op_type, opset, target)
    needs_nothing = (is_same or is_free_upgrade) and next_step(domain, op_type, opset, target) is None
    return needs_nothing and not changes_semantics(domain, op_type, opset, target)


@cache
def changes_semantics(domain: str, op_type: str, opset: int, target: int) -> bool:
    crossed = range(min(opset, target) + 1, max(opset, target) + 1)
    return any((domain, op_type, version) in SEMANTIC_CHANGES for version in crossed)
