"""Sizes as polynomials in those of the graph's inputs, so that a fusion can tell which are equal.

onnx's inference loses that at a Reshape with -1, at a sum of sizes, and where two open sizes broadcast.
No declaration counts. What is said here holds wherever the model runs and no tensor is empty.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, helper

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.fusions.polynomial import Polynomial, polynomial
from onnxdiff.model import Node, Scope
from onnxdiff.model.inference.forward import infer_outputs
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import shape_of
from onnxdiff.opsets.validation import signature_at

Dim = int | Polynomial
Dims = tuple[Dim, ...]
_Elements = Sequence[Dim]
"""Of a short vector of integers, or of a scalar."""
_Guess = Sequence[Dim | None]
"""None is for what is not known."""
_Key = tuple[Scope, str]

_MOST_ELEMENTS = 16
_HOLD_SIZES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
# As a bound of a Slice, it is past any axis.
_ENDLESS = 2**31 - 1


def is_standard(node: Node) -> bool:
    return not node.domain and node.schema is not None and node.function is None


def fused_transposes(node: Node) -> tuple[bool, bool] | None:
    """Of onnxruntime's FusedMatMul: whether it transposes each matrix. None if it moves other axes too."""
    if not node.definition or node.op_type not in ("FusedMatMul", "TransposeMatMul") or len(node.inputs) != 2:
        return None
    if node.attribute("transBatchA") or node.attribute("transBatchB"):
        return None
    return bool(node.attribute("transA")), bool(node.attribute("transB"))


def input_named(node: Node, name: str) -> str:
    """Empty where it is omitted, or an attribute at the node's opset."""
    signature = signature_at(node.domain, node.op_type, node.opset)
    names = signature.input_names if signature else []
    return node.input(names.index(name)) if name in names else ""


class SymbolicShapes:
    def __init__(self, main: Scope) -> None:
        self.folder = ConstantFolder(self.type)
        self._main = main
        self._shapes: dict[_Key, Dims | None] = {}
        self._elements: dict[_Key, _Elements] = {}
        self._symbols: dict[Hashable, Polynomial] = {}
        self._names: dict[Dim, str] = {}
        self._named: dict[str, Dim] = {}
        self._broadcast_from: dict[Dim, frozenset[Dim]] = {}
        self._at_most: dict[Dim, Dims] = {}

    def shape(self, scope: Scope, name: str) -> Dims | None:
        pending = [key] if (key := scope.origin(name)) else []
        while pending:
            home, wanted = top = pending[-1]
            node = home.producers.get(wanted)
            if top in self._shapes:
                pending.pop()
            elif node is None or node.op_type == "Constant" or self._is_settled(home, wanted):
                self._record(top, None, None)
            elif unknown := [at for at in self._sources(node, wanted) if at and at not in self._shapes]:
                pending += unknown
            else:
                self._infer(node, wanted)
        return self._shapes[key] if key else None

    def type(self, scope: Scope, name: str) -> TypeProto:
        """Equal sizes have equal names."""
        shape = self.shape(scope, name)
        dims = None if shape is None else [dim if isinstance(dim, int) else self._name(dim) for dim in shape]
        return helper.make_tensor_type_proto(scope.elem_type(name), dims)

    def is_plain(self, scope: Scope, name: str) -> bool:
        """Whether onnx's inference says all that there is to say of its sizes."""
        shape = scope.shape(name)
        return shape is not None and all(isinstance(d, int) or d in self._input_symbols for d in shape)

    def integers(self, node: Node, name: str) -> list[int] | None:
        """The node's attribute or constant input of that name. Empty if it has none."""
        found = self._operand(node, name)
        return [e for e in found if isinstance(e, int)] if found is not None and _are_fixed(found) else None

    def slices(self, node: Node) -> dict[int, tuple[Any, Any, int]] | None:
        """The start, end and step of a Slice for each axis that it names."""
        starts, ends = self._operand(node, "starts"), self._operand(node, "ends")
        axes, steps = self.integers(node, "axes"), self.integers(node, "steps")
        shape = self.shape(node.scope, node.inputs[0])
        if not starts or not ends or axes is None or steps is None or not shape:
            return None
        bounds = zip(starts, ends, steps or [1] * len(starts), strict=False)
        return dict(zip((axis % len(shape) for axis in axes or range(len(starts))), bounds, strict=False))

    def broadcast(self, *dims: Dim) -> Dim:
        parts = {part for dim in dims for part in self.parts(dim)}
        if fixed := [part for part in parts if isinstance(part, int)]:
            return max(fixed)
        parts = {part for part in parts if parts.isdisjoint(self._at_most.get(part, ()))}
        if len(parts) < 2:
            return next(iter(parts), 1)
        self._broadcast_from[result := self._symbol(frozenset(parts))] = frozenset(parts)
        return result

    def parts(self, dim: Dim) -> frozenset[Dim]:
        """The sizes that broadcast to this one."""
        return self._broadcast_from.get(dim) or frozenset({dim} - {1})

    def broadcast_shapes(self, shapes: Iterable[Sequence[Dim]]) -> Dims:
        columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
        return tuple(self.broadcast(*column) for column in columns)[::-1]

    @cached_property
    def _input_symbols(self) -> set[Any]:
        return {dim for name in self._main.inputs for dim in self._main.shape(name) or ()} - {None}

    def _symbol(self, key: Hashable) -> Polynomial:
        if key not in self._symbols:
            self._symbols[key] = Polynomial.of(len(self._symbols))
        return self._symbols[key]

    def _unknown(self, key: Hashable) -> Polynomial:
        """An integer of any sign. A symbol alone is a size, and so is positive."""
        return self._symbol(("plus", key)) - self._symbol(("minus", key))

    def _name(self, dim: Dim) -> str:
        self._named[name := self._names.setdefault(dim, f"size{len(self._names)}")] = dim
        return name

    def _is_settled(self, scope: Scope, name: str) -> bool:
        may_hold_sizes = scope.elem_type(name) in _HOLD_SIZES and len(scope.shape(name) or ()) < 2
        return not may_hold_sizes and self.is_plain(scope, name)

    def _record(self, key: _Key, found: _Guess | None, elements: _Guess | None) -> None:
        """What onnx's inference knows goes first. A size that nobody knows gets a symbol of its own."""
        scope, name = key
        known = scope.shape(name)
        if known is not None and (found is None or len(found) != len(known)):
            found = [None] * len(known)
        dims: list[Dim] = []
        for axis, (mine, theirs) in enumerate(zip_longest(found or (), known or ())):
            if isinstance(theirs, int):
                dims.append(theirs)
            elif theirs in self._input_symbols:
                dims.append(self._symbol(theirs))
            else:
                dims.append(self._symbol((key, axis)) if mine is None else mine)
        self._shapes[key] = None if found is None else tuple(dims)
        if found is not None and len(dims) < 2:
            self._record_elements(key, dims[0] if dims else 1, elements)

    def _record_elements(self, key: _Key, count: Dim, elements: _Guess | None) -> None:
        scope, name = key
        if isinstance(count, int) and count <= _MOST_ELEMENTS and scope.elem_type(name) in _HOLD_SIZES:
            if elements is None and (value := self.folder.value(scope, name)) is not None:
                elements = [int(element) for element in value.flat]
            given = elements if elements and len(elements) == count else [None] * count
            self._elements[key] = [self._unknown((key, i)) if e is None else e for i, e in enumerate(given)]

    def _sources(self, node: Node, name: str) -> list[_Key | None]:
        inputs = [node.scope.origin(read) for read in node.inputs]
        return [*inputs, self._passed_on(node, name)] if node.body or node.subgraphs else inputs

    def _passed_on(self, node: Node, name: str) -> _Key | None:
        """The value within a function, or within the one branch that can be taken."""
        body = node.body
        if node.op_type == "If" and is_standard(node):
            branches: dict[tuple[Dim, ...], str] = {(0,): "else_branch", (1,): "then_branch"}
            body = node.subgraphs.get(branches.get(tuple(self._elements_of(node, 0) or ()), ""))
        position = node.outputs.index(name)
        return body.origin(body.outputs[position]) if body and position < len(body.outputs) else None

    def _shape_of(self, node: Node, position: int) -> Dims | None:
        return self._shapes.get(key) if (key := node.scope.origin(node.input(position))) else None

    def _elements_of(self, node: Node, position: int) -> _Elements | None:
        return self._elements.get(key) if (key := node.scope.origin(node.input(position))) else None

    def _operand(self, node: Node, name: str) -> _Elements | None:
        if not (given := input_named(node, name)):
            return list(node.attribute(name, ()))
        self.shape(node.scope, given)
        return self._elements_of(node, node.inputs.index(given))

    def _infer(self, node: Node, name: str) -> None:
        key = node.scope, name
        if node.definition:
            self._record(key, self._defined_shape(node, name), None)
            return
        if node.body or node.subgraphs or not is_standard(node):
            inner = self._passed_on(node, name)
            self._record(key, *((self._shapes[inner], self._elements.get(inner)) if inner else (None, None)))
            return
        shape = self._own_shape(node) if name == node.outputs[0] else None
        holds_sizes = node.scope.elem_type(name) in _HOLD_SIZES and len(node.outputs) == 1
        elements = self._own_elements(node) if holds_sizes else None
        self._record(key, self._onnx_shape(node, name) if shape is None else shape, elements)

    def _defined_shape(self, node: Node, name: str) -> _Guess | None:
        """Of one of onnxruntime's own operators."""
        a, b, turns = self._shape_of(node, 0), self._shape_of(node, 1), fused_transposes(node)
        if turns and a and b and min(len(a), len(b)) > 1:
            return *self.broadcast_shapes([a[:-2], b[:-2]]), a[turns[0] - 2], b[-1 - turns[1]]
        is_product = node.op_type in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat") and len(b or ()) == 2
        # The fourth output of a Skip form is the sum that it normalizes.
        is_result = name in (node.output(0), node.output(3))
        if a and is_result and (is_product or node.op_type in traits.KEEPS_LEADING_SIZES):
            return *a[:-1], None
        return None

    def _onnx_shape(self, node: Node, name: str) -> _Guess | None:
        scope, values = node.scope, dict[str, NDArray[Any] | None]()
        for position, read in enumerate(node.inputs):
            if (found := self._elements_of(node, position)) is not None and _are_fixed(found):
                values[read] = self.folder.value(scope, read)
        types = {read: self.type(scope, read) for read in node.inputs if scope.elem_type(read)}
        shape = shape_of(infer_outputs(node, types, values).get(name))
        return None if shape is None else [self._named.get(d) if isinstance(d, str) else d for d in shape]

    def _own_shape(self, node: Node) -> _Guess | None:
        """None leaves it to onnx."""
        first, op_type = self._shape_of(node, 0), node.op_type
        if op_type in ("ConstantOfShape", "Range", "Reshape"):
            return self._made_shape(node, first)
        if first is None or op_type in traits.ELEMENTWISE:
            return first
        if op_type == "Slice" and (bounds := self.slices(node)):
            return [self._sliced(dim, *bounds[a]) if a in bounds else dim for a, dim in enumerate(first)]
        if op_type in ("Expand", "Tile") and (given := self._elements_of(node, 1)) is not None:
            tiled = (_plain(dim * size) for dim, size in zip(first, given, strict=False))
            return list(tiled) if op_type == "Tile" else self.broadcast_shapes([first, given])
        if op_type == "Flatten":
            axis = node.attribute("axis")
            return _product(first[:axis]), _product(first[axis:])
        shapes = [shape for i in range(len(node.inputs)) if (shape := self._shape_of(node, i)) is not None]
        return self._joint_shape(node, shapes) if len(shapes) == len(node.inputs) else None

    def _joint_shape(self, node: Node, shapes: Sequence[Dims]) -> Sequence[Dim] | None:
        if node.op_type in traits.BROADCASTING and (node.opset or 0) >= 7:
            return self.broadcast_shapes(shapes)
        if node.op_type == "MatMul" and min(map(len, shapes)) > 1:
            return *self.broadcast_shapes(shape[:-2] for shape in shapes), shapes[0][-2], shapes[1][-1]
        if node.op_type == "Concat" and shapes[0] and len(set(map(len, shapes))) == 1:
            axis, columns = node.attribute("axis", 1) % len(shapes[0]), zip(*shapes, strict=True)
            return [_plain(sum(dims)) if a == axis else _plainest(dims) for a, dims in enumerate(columns)]
        return None

    def _made_shape(self, node: Node, first: Dims | None) -> _Guess | None:
        given = self._elements_of(node, int(node.op_type == "Reshape"))
        if given is None or node.op_type == "ConstantOfShape":
            return given
        if node.op_type == "Range":
            end, step = (self._elements_of(node, position) for position in (1, 2))
            is_plain = given and end and step == [1] and not _are_fixed([*given, *end])
            return [_plain(end[0] - given[0])] if end and is_plain else None
        return self._reshaped(node, first, given)

    def _reshaped(self, node: Node, first: Dims | None, given: _Elements) -> _Guess:
        may_copy = not node.attribute("allowzero")
        if first and may_copy:
            given = [first[a] if size == 0 and a < len(first) else size for a, size in enumerate(given)]
        # A computed 0 or -1 would not stand for itself.
        is_literal = -1 in given and not may_copy
        sizes = [
            size if _is_positive(size) or (is_literal and size != -1) else self._symbol((node, axis))
            for axis, size in enumerate(given)
        ]
        if first is not None and -1 in given:
            axis = given.index(-1)
            sizes[axis] = self._quotient(first, sizes[:axis] + sizes[axis + 1 :])
        return sizes

    def _quotient(self, dividends: Sequence[Dim], divisors: Sequence[Dim]) -> Dim:
        above, below = list(dividends), []
        for divisor in divisors:
            above.remove(divisor) if divisor in above else below.append(divisor)
        total, share = polynomial(_product(above)), polynomial(_product(below))
        if len(share.terms) == 1:
            ((monomial, factor),) = share.terms.items()
            rest = total / Polynomial([(monomial, 1)])
            if all(c % factor == 0 and all(power > 0 for _, power in m) for m, c in rest.terms.items()):
                return _plain(Polynomial((m, c // factor) for m, c in rest.terms.items()))
        return self._symbol(("quotient", total, share))

    def _sliced(self, dim: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
        if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int):
            return len(range(dim)[start:end:step]) if step > 0 else None
        is_endless = end == dim or (isinstance(end, int) and end >= _ENDLESS)
        if start == 0 and step == 1 and (is_endless or (dim == 1 and _is_positive(end))):
            return dim
        result = self._symbol(("slice", dim, start, end, step))
        if step == 1 and _is_positive(end) and (start == 0 or _is_positive(start)):
            self._at_most[result] = dim, _plain(end - start)
        return result

    def _own_elements(self, node: Node) -> _Guess | None:
        op_type, shape, first = node.op_type, self._shape_of(node, 0), self._elements_of(node, 0)
        if op_type in traits.READS_ONLY_SHAPE and shape is not None:
            picked = shape[node.attribute("start") : node.attribute("end")]
            return list(picked) if op_type == "Shape" else [_product(shape)]
        if first is None or op_type in traits.RESHAPING:
            return first
        if op_type == "Cast":
            return first if node.attribute("to") != TensorProto.BOOL else None
        if op_type == "Slice" and (bounds := self.slices(node)) and _are_fixed(bounds[0]):
            return first[slice(*bounds[0])] if bounds[0][2] > 0 else None
        if op_type == "Gather" and (places := self.integers(node, "indices")) is not None:
            return [first[place] if -len(first) <= place < len(first) else None for place in places]
        if op_type == "ReduceProd" and (axes := self.integers(node, "axes")) is not None:
            return first if not axes and node.attribute("noop_with_empty_axes") else [_product(first)]
        return self._joint_elements(node)

    def _joint_elements(self, node: Node) -> _Guess | None:
        operands = [each for i in range(len(node.inputs)) if (each := self._elements_of(node, i)) is not None]
        if len(operands) < len(node.inputs):
            return None
        if (op_type := node.op_type) == "Concat":
            return [element for operand in operands for element in operand]
        if op_type == "Max":
            return operands[0] if all(each == operands[0] for each in operands) else None
        if op_type not in ("Add", "Div", "Equal", "Mul", "Sub", "Where"):
            return None
        length = max(map(len, operands))
        rows = zip(*([*each] * length if len(each) == 1 else each for each in operands), strict=False)
        return [self._element(op_type, *row) for row in rows]

    def _element(self, op_type: str, first: Any, second: Any, third: Any = None) -> Dim | None:
        match op_type:
            case "Where":
                return {1: second, 0: third}.get(first)
            case "Equal":
                pair = first, second
                differ = _are_fixed(pair) or (-1 in pair and any(map(_is_positive, pair)))
                return 1 if first == second else 0 if differ else None
            case "Div" if _is_positive(first) and _is_positive(second):
                return first // second if _are_fixed((first, second)) else self._quotient([first], [second])
            case "Div":
                return None if _are_fixed((first, second)) else self._unknown(("Div", first, second))
            case "Add" | "Sub":
                return _plain(first + second if op_type == "Add" else first - second)
        return _plain(first * second)


def _plain(dim: Dim) -> Dim:
    return dim if isinstance(dim, int) or dim.constant is None else int(dim.constant)


def _product(dims: Iterable[Any]) -> Dim:
    return _plain(math.prod(dims))


def _plainest(equal: Sequence[Dim]) -> Dim:
    return next((dim for dim in equal if isinstance(dim, int)), equal[0])


def _are_fixed(elements: Iterable[Dim | None]) -> bool:
    return all(isinstance(element, int) for element in elements)


def _is_positive(dim: Dim) -> bool:
    return dim > 0 if isinstance(dim, int) else min(dim.terms.values()) > 0
