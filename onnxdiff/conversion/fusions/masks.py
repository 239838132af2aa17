"""The masks of an attention, as the one that the operator takes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.layers import scaled
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.found import Found, Mismatch
from onnxdiff.conversion.fusions.scores import Mask, lowest
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node

# Adding a score to such a number leaves it as it is.
_ABSORBING = -1e30
# Exp of such a difference is 0.
_HIDING = -1e4


class Masks:
    """Making it adds to `found`. A value in `stops` is needed elsewhere."""

    def __init__(self, found: Found, masks: tuple[Mask, ...], is_guarded: bool, stops: set[str]) -> None:
        self._found, self._is_guarded, self._stops = found, is_guarded, stops
        self.masks = [self._unexpanded(mask) for mask in masks]
        if is_guarded and len(masks) == 1:
            self.masks = [self._as_condition(self.masks[0])]
        found.values |= {f"mask{i}": mask.name for i, mask in enumerate(self.masks) if mask.name}
        if not any(found.shape(mask.name) for mask in self.masks if mask.name):
            raise Mismatch("its mask has no axes")
        first, *others = self.masks
        self._is_boolean = is_guarded and not others and first.kind != "add" and first.number == -math.inf
        if not self._is_boolean:
            self._check_numbers()

    def _unexpanded(self, mask: Mask) -> Mask:
        """A condition as it was before an Expand to the shape of the scores."""
        graph, name, nodes = self._found.graph, mask.name, list[Node]()
        while name not in self._stops and (node := graph.producer(name, "Cast", "Expand")):
            nodes.append(node)
            if graph.scope.elem_type(name := node.inputs[0]) != TensorProto.BOOL:
                break
            shape = graph.producer(node.input(1), "Shape")
            scores = graph.producer(shape.inputs[0]) if shape and not shape.proto.attribute else None
            if mask.kind != "add" and scores and scores.outputs[0] in mask.node.inputs[1:]:
                self._found.nodes.update(nodes)
                return replace(mask, name=name)
        return mask

    def _as_condition(self, mask: Mask) -> Mask:
        """If it only chooses between 0 and -inf."""
        graph, is_own = self._found.graph, mask.kind == "add" and mask.name not in self._stops
        if is_own and mask.number > 0 and (node := graph.producer(mask.name, "Where")):
            scalars = map(graph.scalar, node.inputs[1:])
            numbers = [scalar.value for scalar in scalars if scalar and scalar.rank <= 2]
            if sorted(numbers) == [-math.inf, 0]:
                self._found.nodes.add(node)
                return Mask("hide" if numbers[0] else "show", node.inputs[0], -math.inf, mask.node)
        return mask

    def _check_numbers(self) -> None:
        """A score that is put in must do the same when it is added."""
        found = self._found
        types = {found.graph.scope.elem_type(mask.node.outputs[0]) for mask in self.masks}
        if len(types) > 1 or 0 in types:
            raise Mismatch("its masks are not of one known type")
        found.elem_type = types.pop()
        for position, mask in enumerate(self.masks):
            if mask.kind == "add" or mask.number <= _ABSORBING:
                continue
            if not mask.number <= _HIDING or len(self.masks) > 1:
                raise Mismatch(f"a masked score of {mask.number:g} may still count")
            # A wholly hidden row stays even only under a number that float16 does not have.
            if found.elem_type == TensorProto.FLOAT16:
                found.elem_type = TensorProto.FLOAT
            self.masks[position] = replace(mask, number=_ABSORBING)
            found.differs(EdgeCase.LARGE, f"a key now stays hidden even beside scores below {mask.number:g}")
        if found.elem_type == TensorProto.FLOAT16:
            found.undefined_on |= EdgeCase.MASKED_ROWS

    def build(self, edit: Edit, laid_out: Callable[[Mask, str], str]) -> str:
        found, op, bias = self._found, edit.op, ""
        names = [laid_out(mask, found.operand(edit, f"mask{i}")) for i, mask in enumerate(self.masks)]
        if self._is_boolean:
            return names[0] if self.masks[0].kind == "show" else op.Not(names[0])
        dtype = helper.tensor_dtype_to_np_dtype(found.elem_type)
        for mask, name in zip(self.masks, names, strict=True):
            if mask.kind == "add":
                term = scaled(edit, name, mask.number)
                bias = op.Add(bias, term) if bias else term
            else:
                fill, rest = edit.constant(mask.number, dtype), bias or edit.constant(0, dtype)
                choices = (fill, rest) if mask.kind == "hide" else (rest, fill)
                bias = op.Max(rest, fill) if mask.kind == "floor" else op.Where(name, *choices)
        return self._with_hidden_rows_as_before(edit, bias)

    def _with_hidden_rows_as_before(self, edit: Edit, bias: str) -> str:
        """The operator gives zeros for a row of -inf, and onnxruntime's for a row of finfo.min too."""
        op, elem_type, known = edit.op, self._found.elem_type, edit.known_value(bias)
        least, share = lowest(elem_type), float(ml_dtypes.finfo(edit.dtype(bias)).eps)
        if known is not None and known.size and (known.astype(np.float64).max(-1) > least).all():
            return bias
        if elem_type == TensorProto.FLOAT16:
            share = 1
            edit.note(
                "A query whose keys are all masked by a finite float16 attends by its scores, as it did on "
                "onnxruntime's CPU; where the sum was rounded to float16, it attended evenly."
            )
        # Softmax does not see a shift of a whole row. This one lifts finfo.min, and makes NaN of -inf.
        peak = op.ReduceMax(bias, [-1])
        peak = op.Max(peak, edit.like(least, bias)) if self._is_guarded else peak
        return op.Sub(bias, scaled(edit, peak, share))
