"""LabelEncoder."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxdiff.conversion.builders.tensors import cast, select, take
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter
from onnxdiff.model import Node
from onnxdiff.opsets.domains import ML_DOMAIN

_LISTS = {"strings": object, "int64s": np.int64, "ints": np.int64, "floats": np.float32}
_SUFFIXES = {"O": "string", "i": "int64", "f": "float"}


class _Table(NamedTuple):
    keys: NDArray[Any]
    values: NDArray[Any]
    default: Any

    def attributes(self) -> dict[str, Any]:
        """As version 2 names them."""
        keys, values = (_SUFFIXES[side.dtype.kind] for side in self[:2])
        return {
            f"keys_{keys}s": self.keys,
            f"values_{values}s": self.values,
            f"default_{values}": self.default,
        }

    def without_repeats(self, *, last_wins: bool) -> _Table:
        places = range(len(self.keys))
        keys = [key if key == key else None for key in self.keys.tolist()]
        kept = sorted({keys[place]: place for place in (places if last_wins else reversed(places))}.values())
        return _Table(self.keys[kept], self.values[kept], self.default)

    @property
    def nan_keys(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.keys != self.keys)


def listed(node: Node, prefix: str) -> NDArray[Any]:
    """The one attribute of that prefix which the node has."""
    if (tensor := node.attribute(f"{prefix}_tensor")) is not None:
        return np.ravel(tensor)
    for suffix, dtype in _LISTS.items():
        if items := node.attribute(f"{prefix}_{suffix}"):
            return np.array(items, dtype)
    raise Refusal(f"it has no `{prefix}_*` attribute")


def _table(node: Node) -> _Table:
    values, default = listed(node, "values"), node.attribute("default_tensor")
    if default is None:
        return _Table(listed(node, "keys"), values, node.attribute(f"default_{_SUFFIXES[values.dtype.kind]}"))
    return _Table(listed(node, "keys"), values, default.item())


def _write(node: Node, edit: Edit, attributes: dict[str, Any]) -> None:
    edit.set_attributes(node, **{**dict.fromkeys(node.attribute_protos()), **attributes})


@adapter("LabelEncoder", to=2, domain=ML_DOMAIN, does="classes become keys and values")
def classes_to_table(node: Node, edit: Edit) -> None:
    classes = np.array(node.attribute("classes_strings", []), object)
    positions = np.arange(len(classes), dtype=np.int64)
    if edit.elem_type(node.inputs[0]) == TensorProto.STRING:
        table = _Table(classes, positions, node.attribute("default_int64")).without_repeats(last_wins=True)
    else:
        table = _Table(positions, classes, node.attribute("default_string"))
    _write(node, edit, table.attributes())


@adapter("LabelEncoder", below=2, domain=ML_DOMAIN, does="keys and values become classes, or a lookup")
def table_to_classes(node: Node, edit: Edit) -> None:
    table = _table(node).without_repeats(last_wins=False)
    for strings, integers in (table[:2], table[1::-1]):
        order = np.argsort(integers) if strings.dtype == object and integers.dtype == np.int64 else None
        if order is not None and (integers[order] == np.arange(len(order))).all():
            default = f"default_{_SUFFIXES[table.values.dtype.kind]}"
            _write(node, edit, {"classes_strings": strings[order], default: table.default})
            return
    _look_up_positions(node, edit, table)


@adapter("LabelEncoder", to=4, domain=ML_DOMAIN, does="duplicate keys are dropped")
def drop_duplicate_keys(node: Node, edit: Edit) -> None:
    written = _table(node)
    table = written.without_repeats(last_wins=False)
    if len(table.keys) < len(written.keys):
        edit.note(
            "LabelEncoder-2 does not say which of repeated keys counts; the first does, as in onnxruntime."
        )
        _write(node, edit, table.attributes())
    if table.nan_keys.size:
        edit.note(
            "A NaN key now matches every NaN; before, the spec compared bits and onnxruntime matched none."
        )


@adapter("LabelEncoder", below=4, domain=ML_DOMAIN, does="tensor attributes become lists, or a lookup")
def tensors_to_lists(node: Node, edit: Edit) -> None:
    written = _table(node)
    table = written.without_repeats(last_wins=True)
    if has_repeats := len(table.keys) < len(written.keys):
        edit.note("Of repeated keys the last counts, as the spec says; onnxruntime takes the first.")
    if table.nan_keys.size or np.float64 in (table.keys.dtype, table.values.dtype):
        _look_up_positions(node, edit, table)
        return
    if has_repeats or any(name.endswith("_tensor") for name in node.attribute_protos()):
        _write(node, edit, table.attributes())
    if any(side.dtype.kind == "i" and side.itemsize < 8 for side in table[:2]):
        [y] = edit.variant(node, _as_key(node, edit, table))
        edit.replace(node, cast(edit, y, table.values.dtype) if table.values.dtype.kind == "i" else y)


def _as_key(node: Node, edit: Edit, table: _Table) -> str:
    return cast(edit, node.inputs[0], np.int64) if table.keys.dtype.kind == "i" else node.inputs[0]


def _look_up_positions(node: Node, edit: Edit, table: _Table) -> None:
    """For tables that the target's LabelEncoder cannot hold: find each key's position, then its value."""
    op, x, count = edit.op, _as_key(node, edit, table), len(table.keys)
    places = np.arange(count, dtype=np.int64)
    if edit.target_opset >= 2 and table.keys.dtype != np.float64:
        found = edit.at(2, ML_DOMAIN).LabelEncoder(x, **_Table(table.keys, places, count).attributes())
    elif table.keys.dtype == object:
        found = edit.at(1, ML_DOMAIN).LabelEncoder(x, classes_strings=table.keys, default_int64=count)
    else:
        matches = op.Equal(op.Unsqueeze(x, [-1]), edit.like(table.keys, x))
        from_the_end = op.ReduceSum(op.Mul(cast(edit, matches, np.int64), count - places), [-1], keepdims=0)
        found = op.Sub(count, from_the_end)
    for place in table.nan_keys.tolist():
        found = select(edit, op.IsNaN(x), edit.constant(place), found)
    edit.replace(node, take(edit, np.array([*table.values, table.default], table.values.dtype), found))
