"""The tokenizer of scikit-learn's text pipelines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxdiff.opsets.contrib.body import Body, Uncovered, Value
from onnxdiff.opsets.contrib.registry import definition


def _shapes(op: Body, x: Value, **attributes: Any) -> Value:
    return x.reshape(op.Shape(x), op.unknown_size(x))


@definition("Tokenizer", shapes=_shapes)
def tokenizer(
    op: Body,
    x: Value,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Value:
    """Only its kernel can run it."""
    raise Uncovered("no standard operator finds the matches of a regular expression")
