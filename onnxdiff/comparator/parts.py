"""Some nodes of a model's main graph, cut out and run on values from elsewhere."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, TypeProto, helper, numpy_helper

from onnxdiff.comparator.comparator import Side
from onnxdiff.comparator.precision import Precision
from onnxdiff.inputs.samples import Feeds
from onnxdiff.model import Model, Node
from onnxdiff.model.dependencies import ancestors, is_random
from onnxdiff.model.edit.extraction import excerpt
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Session
from onnxdiff.runtime.values import type_of

_Key = TypeVar("_Key")
_LONGEST_SHAPE = 8


class Cutter:
    """Makes the parts of one side. What is computed from constants goes into each part that needs it."""

    def __init__(self, side: Side, options: RunOptions, limited: bool, fed: Container[str] = ()) -> None:
        """`fed` has the inputs that are given although they have a default."""
        self.side, self.options, self.limited = side, options, limited
        self.graph = graph = side.model.graph
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.constants = {"", *(name for name in graph.initializers if name not in fed)}
        """The values that are the same for every sample."""
        self.nodes: list[Node] = []
        """Those that compute anything else."""
        for node in graph.nodes:
            if self.constants.issuperset(node.reads) and not is_random(node):
                self.constants.update(node.outputs)
            else:
                self.nodes.append(node)

    @cached_property
    def session(self) -> Session:
        """Of the whole model."""
        return self.side.runtime(self.side.model, self.options, limited=self.limited)

    @cached_property
    def has_halves(self) -> bool:
        return Precision(self.side.model).has_halves

    def ancestors(self, names: Iterable[str], until: Container[str] = ()) -> list[Node]:
        """In running order, the nodes that compute those values from the ones in `until`."""
        found = ancestors(names, self.graph.producers, until.__contains__)
        return sorted(found, key=self.position.__getitem__)

    def leaving(self, nodes: Sequence[Node]) -> list[str]:
        """What those nodes give to other nodes and to the caller."""
        inside, graph, outputs = set(nodes), self.graph, set(self.graph.outputs)
        return [
            name
            for node in nodes
            for name in filter(None, node.outputs)
            if name in outputs or not inside.issuperset(graph.consumers.get(name, ()))
        ]

    def part(self, nodes: Sequence[Node], outputs: Iterable[str] | None = None) -> Part:
        """By default its outputs are the values that leave it."""
        outputs = list(dict.fromkeys(self.leaving(nodes) if outputs is None else outputs))
        read = (*(name for node in nodes for name in node.reads), *outputs)
        fixed = self.ancestors(name for name in read if name in self.constants)
        return Part(self, sorted({*nodes, *fixed}, key=self.position.__getitem__), outputs)

    def values_for(
        self, feeds: Feeds, wanted: Mapping[_Key, Collection[str]]
    ) -> Iterator[tuple[_Key, Feeds]]:
        """Runs the model, and gives each key its values as soon as it has them all. None is held for longer.

        `feeds` are the model's own. A key is left out if the runtime does not give one of its values.
        """
        waiting, missing, holders = defaultdict(list), {}, Counter[str]()
        for key, names in wanted.items():
            missing[key] = {name for name in names if name not in feeds}
            holders.update(missing[key])
            for name in missing[key]:
                waiting[name].append(key)
        yield from ((key, {n: feeds[n] for n in wanted[key]}) for key in wanted if not missing[key])
        held = dict(feeds)
        for name, value in self.session.trace(feeds, names=list(waiting)) if waiting else ():
            held[name] = value
            for key in waiting.pop(name, ()):
                missing[key].remove(name)
                if not missing[key]:
                    yield key, {each: held[each] for each in wanted[key]}
                    for each in set(wanted[key]).difference(feeds):
                        holders[each] -= 1
                        if not holders[each]:
                            del held[each]
            if not waiting:
                return


class Part:
    def __init__(self, cutter: Cutter, nodes: Sequence[Node], outputs: Sequence[str]) -> None:
        self.cutter, self.nodes, self.outputs = cutter, nodes, outputs
        computed = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys((*(name for node in nodes for name in node.reads), *outputs))
        self.inputs = [name for name in read if name not in computed and name not in cutter.constants]
        self._sessions: dict[bool, tuple[object, Session]] = {}

    def run(self, values: Mapping[str, Any], *, limited: bool = False) -> Feeds:
        """Its outputs by name. `limited` is for made-up values. Raises `RunError`."""
        if not self.nodes and self.inputs:
            return {name: values[name] for name in self.outputs}
        return dict(self.trace(values, self.outputs, limited=limited))

    def trace(
        self, values: Mapping[str, Any], names: Collection[str] | None = None, *, limited: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """As `Session.trace`."""
        cutter = self.cutter
        runtime, limited = cutter.side.runtime, limited or cutter.limited
        given = {name: values[name] for name in self.inputs}
        # The bundled runtime takes any sizes. Others need to know them.
        form = [_form(value, sized=not runtime.observes_nodes) for value in given.values()]
        if limited not in self._sessions or self._sessions[limited][0] != form:
            model = self.model(given, sized=not runtime.observes_nodes)
            self._sessions[limited] = form, runtime(model, cutter.options, limited=limited)
        return self._sessions[limited][1].trace(given, names=names)

    def model(self, values: Mapping[str, Any], *, sized: bool = True) -> Model:
        """For inputs like these. If `sized` it fixes their shapes, and inner values that may be shapes."""
        graph, types, frozen = self.cutter.graph, {}, []
        declared = {value.name: value.type for value in graph.model.proto.graph.input}
        for name in self.inputs:
            if name in declared and (sized or not isinstance(values[name], np.ndarray)):
                types[name] = declared[name]
            elif sized and _may_be_shape(values[name]) and name not in self.outputs:
                frozen.append(numpy_helper.from_array(values[name], name))
            else:
                types[name] = self._type(name, values[name], sized)
        model = excerpt(self.nodes, types, self.outputs, self.cutter.side.model)
        stored = {tensor.name for tensor in model.proto.graph.initializer}
        for name in (name for name in self.outputs if name not in stored and name not in types):
            if isinstance(tensor := graph.initializers.get(name), TensorProto):
                frozen.append(tensor)
        model.proto.graph.initializer.extend(frozen)
        return model

    def _type(self, name: str, value: Any, sized: bool) -> TypeProto:
        if not isinstance(value, np.ndarray):
            return self.cutter.graph.type(name) or type_of(value) or TypeProto()
        elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_type_proto(elem_type, value.shape if sized else None)


def _may_be_shape(value: Any) -> bool:
    is_list = isinstance(value, np.ndarray) and value.ndim <= 1 and value.size <= _LONGEST_SHAPE
    return is_list and value.dtype == np.int64


def _form(value: Any, *, sized: bool) -> object:
    if not isinstance(value, np.ndarray):
        return type(value)
    return value.dtype, sized and value.shape, sized and _may_be_shape(value) and value.tobytes()
