"""Whether a change to an operator reaches a node, going by the node's own types and attributes.

What is unknown of a node counts as reached.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from onnxdiff.opsets.calls import UNKNOWN, Call
from onnxdiff.opsets.semantics import OperatorVersion
from onnxdiff.schema.records import Operator, Parameter

Reach = Callable[[Call], bool]


@dataclass(frozen=True, slots=True)
class Slot:
    """An input or an output of an operator version."""

    operator: Operator
    side: str
    position: int

    @property
    def parameter(self) -> Parameter:
        return (self.operator.inputs if self.side == "input" else self.operator.outputs)[self.position]

    def written(self, call: Call) -> list[str]:
        """The type of each value that the node has there."""
        types = call.input_types if self.side == "input" else call.output_types
        end = None if self.parameter.option == "variadic" else self.position + 1
        return list(filter(None, types[self.position : end]))

    def types(self, call: Call) -> set[str]:
        """An unknown type is that of any other value with the same type variable."""
        types, operator = set(self.written(call)), self.operator
        if UNKNOWN not in types or self.parameter.homogeneous is False:
            return types
        sides = ("input", operator.inputs), ("output", operator.outputs)
        tied = (
            Slot(operator, side, position)
            for side, parameters in sides
            for position, each in enumerate(parameters)
            if each.type == self.parameter.type and each.homogeneous is not False
        )
        return {each for slot in tied for each in slot.written(call)} - {UNKNOWN} or types


def always(call: Call) -> bool:
    return True


def sets(attribute: str) -> Reach:
    return lambda call: attribute in dict(call.attributes)


def omits(attribute: str) -> Reach:
    return lambda call: attribute not in dict(call.attributes)


def either(*conditions: Reach) -> Reach:
    return lambda call: any(condition(call) for condition in conditions)


def uses(*slots: Slot) -> Reach:
    return lambda call: any(slot.written(call) for slot in slots)


def has_other_count(old: Slot, new: Slot) -> Reach:
    """One value suits a required, an optional and a variadic parameter alike."""
    return lambda call: any(len(slot.written(call)) != 1 for slot in (old, new))


def has_type(wanted: Iterable[tuple[Slot, Collection[str]]]) -> Reach:
    listed = [(slot, {UNKNOWN, *types}) for slot, types in wanted]
    return lambda call: any(slot.types(call) & types for slot, types in listed)


def mixes_types(*slots: Slot) -> Reach:
    def reaches(call: Call) -> bool:
        types = [each for slot in slots for each in slot.written(call)]
        return len(types) > 1 and (UNKNOWN in types or len(set(types)) > 1)

    return reaches


def _is(attribute: str, *values: str) -> Reach:
    return lambda call: dict(call.attributes).get(attribute) in (UNKNOWN, *values)


def _has_second_output(call: Call) -> bool:
    return any(call.output_types[1:])


def _is_not_float32(call: Call) -> bool:
    return call.input_types[:1] != ("tensor(float)",)


_DESCRIBED: dict[tuple[str, int], Reach] = {
    ("Attention", 24): lambda call: any(call.input_types[3:4]),
    ("AveragePool LpPool MaxPool", 22): lambda call: dict(call.attributes).get("ceil_mode", "0") != "0",
    ("BatchNormalization", 14): _has_second_output,
    ("Cast CastLike", 24): lambda call: any("fnuz" in each or each == UNKNOWN for each in call.output_types),
    ("Clip", 6): _is_not_float32,
    ("Clip", 11): _is_not_float32,
    ("ConvTranspose", 11): either(sets("output_shape"), _is("auto_pad", "SAME_UPPER", "SAME_LOWER")),
    ("Dropout", 10): _has_second_output,
    ("GridSample", 20): _is("mode", "bilinear", "bicubic", "linear", "cubic"),
    ("Hardmax LogSoftmax Softmax", 13): lambda call: dict(call.attributes).get("axis") != "-1",
    ("Resize", 13): _is("coordinate_transformation_mode", "tf_half_pixel_for_nn"),
    ("Selu", 6): either(omits("alpha"), omits("gamma")),
    ("Split", 18): lambda call: omits("split")(call) and not any(call.input_types[1:]),
    ("Upsample", 7): _is("mode", "bilinear", "linear"),
}
CONDITIONS: dict[OperatorVersion, Reach] = {
    ("", op_type, version): reach
    for (names, version), reach in _DESCRIBED.items()
    for op_type in names.split()
}
"""For the versions in `opsets/semantics.py` whose change spares some nodes, which ones it does not."""
