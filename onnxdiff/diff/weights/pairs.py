"""Two constants that stand in the same place, and what comparing them has shown."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnxdiff.comparator.distance import Distance
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.graph.operands import Operand
from onnxdiff.findings import Area, Rule


@dataclass(slots=True)
class WeightPair:
    old: Constant
    new: Constant
    reader: Vertex | None
    operands: tuple[Operand, Operand] | None = None
    """The values that are compared, unless they are those that are stored."""
    is_measured: bool = False
    distance: Distance | None = None
    """None when the values are equal, or cannot be laid side by side."""
    rule: Rule | None = None
    """None when it has not changed."""
    is_clipped: bool = False
    """Whether it is a mask value or an epsilon that was clipped to what a narrower type holds."""
    is_beyond_rounding: bool = False
    """Whether it was quantized or halved, and differs by more than that explains."""

    @property
    def is_weight(self) -> bool:
        """As opposed to the shapes and unchanged scalars that exporters leave everywhere."""
        if self.rule:
            return self.rule.area is Area.WEIGHTS
        return self.old.count > FEW or not (self.old.node or self.old.is_integral)

    @property
    def is_recast(self) -> bool:
        return self.old.elem_type != self.new.elem_type or self.old.shape != self.new.shape

    @property
    def is_dequantized(self) -> bool:
        return self.operands is not None and self.operands[0].bits != self.operands[1].bits

    @property
    def is_read_alike(self) -> bool:
        """Whether matched nodes read the two."""
        if self.old.uses is self.new.uses:
            return True
        return self.reader is not None and any(user is self.reader.match for user, _ in self.new.uses)

    @property
    def rank(self) -> float:
        """The relative error, or infinity where that says nothing."""
        found = self.distance
        if self.is_clipped:
            return 0.0
        if found and not (found.new_nan or found.new_infinite or math.isnan(error := found.relative)):
            return error
        return 0.0 if self.is_measured and not found else math.inf
