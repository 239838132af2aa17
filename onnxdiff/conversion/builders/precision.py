"""Float types, and computing half types in float32."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnxdiff.conversion.builders.tensors import cast
from onnxdiff.conversion.edit import Edit
from onnxdiff.model import Node
from onnxdiff.opsets.types import FLOAT_TYPES, HALF_TYPES


def widened(edit: Edit, x: str) -> str:
    """Half types become float32, in which a chain of operators keeps the accuracy of a single one."""
    return cast(edit, x, np.float32) if edit.overlay.elem_type(x) in HALF_TYPES else x


def narrowed(edit: Edit, result: str, original: str) -> str:
    """Undo `widened(original)` on a result."""
    elem_type = edit.overlay.elem_type(original)
    return cast(edit, result, elem_type) if elem_type in HALF_TYPES else result


def replace_in_float32(node: Node, edit: Edit, formula: Callable[[str], str]) -> None:
    """Replace a node with a formula of its first input. Half types are rounded once, at the end."""
    x = node.inputs[0]
    edit.replace(node, narrowed(edit, formula(widened(edit, x)), x))


def fits_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float32), values, equal_nan=True)


def may_be_nan(edit: Edit, x: str) -> bool:
    if edit.overlay.elem_type(x) not in (0, *FLOAT_TYPES):
        return False
    known = edit.known_value(x)
    return known is None or bool(np.isnan(known).any())
