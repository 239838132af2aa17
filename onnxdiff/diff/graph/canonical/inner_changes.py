"""What differs inside a fusion, and so would be lost in the one line that reports it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import AttributeProto

from onnxdiff.diff.graph.canonical.correspondence import Correspondence, Factors, OperandPair
from onnxdiff.diff.graph.canonical.graph import Operation
from onnxdiff.diff.graph.canonical.steps import Step
from onnxdiff.diff.graph.canonical_attributes import Attributes, default_of, plain_item
from onnxdiff.diff.graph.changes import Change, of_pair
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.diff.graph.operands import MASKING, Operand, relative_error, rounding_of
from onnxdiff.findings import Finding
from onnxdiff.opsets import traits
from onnxdiff.rules import models as rules
from onnxdiff.util.wording import listed

_WINDOW = ("dilations", "group", "pads", "strides")


def inner_changes(found: Correspondence) -> Iterator[Change]:
    for old, new in found.operations:
        if old.node and not old.members[0].match:
            yield from _operation(old, new)
    for each in found.operands:
        if not (each.old.stored and each.new.stored) and each.readers[0].match is not each.readers[1]:
            yield from _constant(each)
    for factors in found.factors:
        if (products := factors.products) and not _is_rounding(factors) and max(products) > MASKING:
            readers = factors.old[-1].vertex, factors.new[-1].vertex
            if readers[0].match is not readers[1]:
                yield _changed(*readers, "scale", *map(plain_item, products))


def merged_scales(found: Correspondence) -> Iterator[Finding]:
    """Where factors were multiplied out or became an attribute, and not merely put in another order."""
    for factors in found.factors:
        if not ((products := factors.products) and _is_rounding(factors)):
            continue
        old, new = factors.old[-1].vertex, factors.new[-1].vertex
        name = _attribute_holding(new, products[1])
        if old.match is not new and (name or len(factors.old) != len(factors.new)):
            was, now = (plain_item(product) for product in products)
            error = abs(products[1] - products[0]) / (abs(products[0]) or 1)
            place = f"{name} of {new.operator}" if name else _operators(factors.new)
            sources = _operators(factors.old)
            yield rules.WEIGHT_FOLDED.finding(
                old.operator, old.where,
                f"The scale {was} of {sources} is merged into {place}, with a relative error of {error:.3g}.",
                old=was, new=now, group=f"scale merged into {place}",
                details={"new_where": new.where, "relative_error": error},
            )  # fmt: skip


def _operators(steps: Sequence[Step]) -> str:
    return listed(vertex.operator for vertex in dict.fromkeys(step.vertex for step in steps))


def _is_rounding(factors: Factors) -> bool:
    operands = [each for step in factors.old + factors.new for each in step.operands if each]
    return (products := factors.products) is not None and math.isclose(
        *products, rel_tol=rounding_of(*operands)
    )


def _operation(old: Operation, new: Operation) -> Iterator[Change]:
    assert old.node and new.node
    ours, theirs = old.members[0], new.members[0]
    if old.kind != new.kind:
        is_inside = old.node is not ours.node or new.node is not theirs.node
        if is_inside and {old.op_type, new.op_type} <= traits.ELEMENTWISE:
            text = f"{old.op_type} became {new.op_type} inside {_fused(ours, theirs).operator}"
            yield of_pair(
                rules.OPERATOR_CHANGED, ours, theirs, f"{text}.", old=old.op_type, new=new.op_type, group=text
            )
        return
    if old.op_type in traits.WINDOWED | traits.ELEMENTWISE:
        yield from _attributes(old, new)


def _attributes(old: Operation, new: Operation) -> Iterator[Change]:
    assert old.node and new.node
    sides = [
        Attributes.of(node.attribute_protos().values(), node.scope, node) for node in (old.node, new.node)
    ]
    if any("auto_pad" in side.non_default for side in sides):
        return
    for name in sorted({*sides[0].non_default, *sides[1].non_default}):
        before, after = (
            side.written.get(name) or default_of(each.node, name)
            for side, each in zip(sides, (old, new), strict=True)
        )
        was, now = (each.plain() if each else None for each in (before, after))
        is_number = bool(before and after and before.proto.type == AttributeProto.FLOAT)
        is_window = name in _WINDOW and not (name == "group" and {was, now} <= {1, None})
        if was != now and (is_number or is_window):
            yield _changed(old.members[0], new.members[0], name, was, now)


def _constant(found: OperandPair) -> Iterator[Change]:
    """One of the two is an attribute, or a number in an operator's definition."""
    old, new, (ours, theirs) = found
    if not (old.is_known and new.is_known and old.count == new.count <= FEW):
        return
    if relative_error(old, new) <= rounding_of(old, new) or max(*old.sample, *new.sample) <= MASKING:
        return
    name = _attribute_holding(ours, _number(old)) or _attribute_holding(theirs, _number(new))
    yield _changed(ours, theirs, name or "constant", _plain(old.sample), _plain(new.sample))


def _number(operand: Operand) -> float:
    return math.nan if operand.stored or operand.count != 1 else operand.sample.item()


def _plain(values: Sequence[float] | np.ndarray) -> object:
    items = [plain_item(float(value)) for value in values]
    return items[0] if len(items) == 1 else items


def _attribute_holding(vertex: Vertex, value: float) -> str:
    protos = {**vertex.node.default_protos(), **vertex.node.attribute_protos()} if vertex.node else {}
    holders = (
        name
        for name, each in protos.items()
        if any(
            math.isclose(x, value, rel_tol=1e-6)
            for x in (*each.floats, each.f)
            if x or each.type == each.FLOAT
        )
    )
    return next(holders, "")


def _fused(old: Vertex, new: Vertex) -> Vertex:
    """Whichever of the two is no plain piece of arithmetic."""
    return old if new.operator in traits.BROADCASTING | traits.ELEMENTWISE - traits.FUSED else new


def _changed(old: Vertex, new: Vertex, name: str, was: object, now: object) -> Change:
    before, after = ("unset" if value is None else value for value in (was, now))
    text = f"{_fused(old, new).operator} {name}: {before} -> {after}"
    return of_pair(
        rules.ATTRIBUTE_CHANGED, old, new, f"{text}.",
        old=was, new=now, group=text, details={"attribute": name},
    )  # fmt: skip
