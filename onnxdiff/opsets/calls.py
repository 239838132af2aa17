"""A node, as far as its operator goes. It does not import onnx."""

from __future__ import annotations

from typing import NamedTuple

UNKNOWN = "?"


class Call(NamedTuple):
    """One way in which nodes use an operator."""

    domain: str
    op_type: str
    opset: int
    attributes: tuple[tuple[str, str], ...] = ()
    """Names, with the value as text if it is one integer or one string, and otherwise `UNKNOWN`."""
    input_types: tuple[str, ...] = ()
    """Such as `tensor(float)`, or `UNKNOWN`, or "" where the input is left out."""
    output_types: tuple[str, ...] = ()
    has_subgraphs: bool = False

    @property
    def known_types(self) -> set[str]:
        return {*self.input_types, *self.output_types} - {"", UNKNOWN}
