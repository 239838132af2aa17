"""What the consumers of an input allow its values to be."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from onnxdiff.inputs.dimensions import Dimensions
from onnxdiff.inputs.edge_cases import NO_EDGE_CASE, EdgeCase
from onnxdiff.model import Node, Scope
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import ML_DOMAIN
from onnxdiff.opsets.types import type_name
from onnxdiff.opsets.validation import signature_at

# The lowest and highest value of an input: by operator and position, or by its name in any schema.
_RANGES: list[tuple[tuple[float, float], str]] = [
    ((0.1, math.inf), "Log:0 Sqrt:0 Pow:0 ReduceLogSum:0 BatchNormalization:4"),
    ((0.5, math.inf), "Div:1 Mod:1 Reciprocal:0"),
    ((1.1, math.inf), "Acosh:0"),
    ((-0.9, 0.9), "Acos:0 Asin:0 Atanh:0 Log1p:0"),
    ((0.05, 0.9), "Bernoulli:0 ratio x_scale y_scale w_scale a_scale b_scale iou_threshold score_threshold"),
    ((0, 0), "axis position batch_indices write_indices MultiHeadAttention:9"),
    ((0, 1), "position_ids starts DynamicSlice:1 pads Range:0 Trilu:1 MultiHeadAttention:8"),
    ((0, 3), "Pow:1 BitShift:1"),
    ((1, 1), "steps Range:2 Expand:1 sequence_lens nonpad_kv_seqlen"),
    ((2, 2), "ConstantOfShape:0 repeats Loop:0 TopK:1 SplitToSequence:1 block_shape"),
    (
        (2, 4),
        "ends DynamicSlice:2 scales sizes depth Range:1 CenterCropPad:1 max_output_boxes_per_class",
    ),
    ((2, 4), "frame_step"),
    ((5, 9), "size dft_length frame_length"),
]
_LIMITS = {use: limits for limits, uses in _RANGES for use in uses.split()}
_BACKWARDS = {"starts": (-1.0, -1.0), "ends": (-5.0, -4.0)}
_PARAMETERS = {*_LIMITS, *traits.STRUCTURAL_INPUTS, "indices", "rois", "values", "training_mode"}
_TAKES_SCORES = {*traits.SOFTMAXES, "ReduceLogSumExp"}
_ATTENDS = {"Attention", *_TAKES_SCORES}
# By operator and the position of its indices: that of the table whose rows they pick.
_EMBEDDINGS = {
    **{("EmbedLayerNormalization", indices): table for indices, table in ((0, 2), (1, 4), (8, 3))},
    ("GatherBlockQuantized", 1): 0,
}
_ROLES = {"Reshape:1": "shape", "axes": "axes", "DynamicSlice:3": "axes"}
_POSITIVE_NAME = re.compile(
    r"(?i)(^|_)(scale|temperature|speed|rate|ratio|std|sigma|eps(ilon)?|variance)s?($|_)"
)
_KEEPS_VALUES = traits.MOVES_VALUES | traits.CASTS
_MOVES_LATER_INPUTS = traits.MOVES_VALUES - traits.MOVES_FIRST_INPUT
_MAX_USES = 2000


@dataclass(slots=True)
class Constraint:
    low: float = -math.inf
    high: float = math.inf
    words: list[Any] = field(default_factory=list)
    """Values that a consumer looks up."""
    role: str = ""
    """For a list whose elements depend on each other: shape or axes."""
    shape_of: str = ""
    """The input whose size a shape has to spell out: where zeros are allowed, -1 seldom is."""
    total: int | None = None
    """What the elements must add up to."""
    first: int | None = None
    """What the first element must be."""
    edge_cases: EdgeCase = ~NO_EDGE_CASE
    """Those that are valid values. None is for an index, a scale or any other parameter."""
    is_mask: bool = False
    is_additive: bool = False
    """It is a mask that is added to scores, or scores that may have had one added."""

    def narrow(self, low: float, high: float) -> None:
        self.low, self.high = max(self.low, low), min(self.high, high)


def constraint_on(graphs: list[Scope], name: str, dimensions: Dimensions) -> Constraint:
    constraint = Constraint(low=0.5 if _POSITIVE_NAME.search(name) else -math.inf)
    for node, position in (use for graph in graphs for use in _uses(graph, name)):
        formal = node.schema.inputs if node.schema else []
        formal_name = formal[position].name if position < len(formal) else ""
        limits = _BACKWARDS if formal_name in _BACKWARDS and _steps_backwards(node) else _LIMITS
        for use in _keys_of(node, position, formal_name):
            constraint.narrow(*limits.get(use, (-math.inf, math.inf)))
            constraint.role = _ROLES.get(use, constraint.role)
        constraint.edge_cases &= _edge_cases(node, position, formal_name)
        is_mask = formal_name == "attn_mask" or (is_named_mask(name) and node.op_type not in _ATTENDS)
        constraint.is_mask |= is_mask
        constraint.is_additive |= node.op_type in (("Add", "Attention") if is_mask else _TAKES_SCORES)
        if (table := _EMBEDDINGS.get((node.op_type, position))) is not None:
            constraint.narrow(
                0, (dimensions.known((node.scope.shape(node.input(table)) or [None])[0]) or 2) - 1
            )
        elif position == 1:
            _fit_to_first_input(constraint, node, dimensions)
        constraint.words += _looked_up(node)
    return constraint


def _looked_up(node: Node) -> list[Any]:
    if node.domain != ML_DOMAIN and node.op_type != "TfIdfVectorizer":
        return []
    tables = (name for name in node.attribute_protos() if re.match(r"(keys|cats|pool)_|.*_vocabulary", name))
    return [word for name in tables for word in list(node.attribute(name))[:20]]


def _fit_to_first_input(constraint: Constraint, node: Node, dimensions: Dimensions) -> None:
    if (size := _indexed_size(node, dimensions)) is not None:
        constraint.narrow(0, size - 1)
    elif node.op_type == "Split" and (shape := node.scope.shape(node.input(0))):
        constraint.total = dimensions.known(shape[node.attribute("axis", 0) % len(shape)])
    elif node.op_type == "Reshape" and node.attribute("allowzero"):
        constraint.shape_of = node.input(0)
    elif node.op_type == "AffineGrid" and (shape := node.scope.shape(node.input(0))):
        constraint.first = dimensions.known(shape[0])


def _keys_of(node: Node, position: int, formal_name: str) -> tuple[str, ...]:
    """Those of the tables. The base of a whole power that does not divide may be any number."""
    exponent = node.scope.small_constant(node.input(1)) if node.op_type == "Pow" and not position else None
    is_free = exponent is not None and ((exponent >= 0) & (exponent % 1 == 0)).all()
    return () if is_free else (f"{node.op_type}:{position}", formal_name)


def _steps_backwards(node: Node) -> bool:
    steps = node.scope.small_constant(node.input(4))
    return steps is not None and bool((steps < 0).all())


def _edge_cases(node: Node, position: int, formal_name: str) -> EdgeCase:
    signature = signature_at(node.domain, node.op_type, node.opset)
    is_integer = "int" in type_name(node.scope.elem_type(node.input(position)))
    if node.op_type == "Range":
        return EdgeCase.LARGE if is_integer and position < 2 else NO_EDGE_CASE
    if formal_name in _PARAMETERS or formal_name.endswith("zero_point"):
        return NO_EDGE_CASE
    if formal_name == "grid" and node.attribute("padding_mode") == "reflection":
        return ~EdgeCase.LARGE  # A large coordinate has no bits left for its place within a period.
    if is_integer and node.op_type not in traits.ELEMENTWISE | traits.BROADCASTING:
        # An integer that may as well be a float is data. The others index or count.
        formal = signature.parameters(position + 1, True)[-1:] if signature else []
        if not (formal and "tensor(float)" in formal[0].allowed):
            return NO_EDGE_CASE
    # What overflows an integer type is undefined.
    return ~EdgeCase.LARGE if is_integer and node.op_type in traits.OVERFLOWS_INTEGERS else ~NO_EDGE_CASE


def _uses(graph: Scope, name: str) -> Iterator[tuple[Node, int]]:
    """Each node that reads the input's values, however they were moved about, and at which position."""
    pending = [(graph, name)]
    seen: set[tuple[Scope, str]] = set()
    while pending and len(seen) < _MAX_USES:
        scope, name = pending.pop()
        if (scope, name) in seen:
            continue
        seen.add((scope, name))
        if scope.owner and name in scope.outputs and (not scope.parent or scope.owner.op_type == "If"):
            pending.append((scope.owner.scope, scope.owner.output(scope.outputs.index(name))))
        for node in scope.consumers.get(name, ()):
            pending += [(subgraph, name) for subgraph in node.subgraphs.values()]
            for position in (position for position, read in enumerate(node.inputs) if read == name):
                yield node, position
                if node.op_type in (_MOVES_LATER_INPUTS if position else _KEEPS_VALUES):
                    pending += [(scope, output) for output in node.outputs]
                elif (body := node.body or node.subgraphs.get("body")) and position < len(body.inputs):
                    pending.append((body, body.inputs[position]))


def _indexed_size(node: Node, dimensions: Dimensions) -> int | None:
    """The length of what the node's second input indexes."""
    if node.op_type in traits.GATHERING | traits.SCATTERING:
        axis = node.attribute("axis")
        axes = slice(node.attribute("batch_dims"), None) if axis is None else slice(axis, axis + 1 or None)
    elif node.op_type in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        axes = slice(1, 2)
    elif node.op_type == "ArrayFeatureExtractor":
        axes = slice(-1, None)
    else:
        return None
    shape = node.scope.shape(node.input(0)) or ()
    return min((dimensions.known(dim) or 2 for dim in shape[axes]), default=2)


def is_named_mask(name: str) -> bool:
    return "mask" in str(name).lower()
