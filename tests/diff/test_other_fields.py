"""Nothing is left uncompared: a change to any field of the protobuf yields a finding."""

from random import Random

import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import AttributeProto, ModelProto, TensorProto, TypeProto, helper

import onnxdiff
from tests.diff.generated import Builder, scattered
from tests.diff.planting import copy, disguise
from tests.diff.small_models import found, rules, text

# Where a tensor's bytes lie is deliberately no change.
STORAGE = {"TensorProto.external_data", "TensorProto.data_location"}
TYPED_DATA = {"float": 1, "int32": 6, "string": 8, "int64": 7, "double": 11, "uint64": 13}


def all_fields(message=ModelProto.DESCRIPTOR, seen=None):
    seen = {} if seen is None else seen
    for field in message.fields:
        if (name := field.full_name.removeprefix("onnx.")) not in seen:
            seen[name] = field
            if field.message_type:
                all_fields(field.message_type, seen)
    return seen


def is_repeated(field):
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED


def fill(message):
    """Give each field of a message that stands for no part of the graph a value."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(message, field.name)
            fill(value.add() if is_repeated(field) else value)
        else:
            change(message, field)


def change(message, field):
    value = getattr(message, field.name)
    step = {FieldDescriptor.TYPE_STRING: "z", FieldDescriptor.TYPE_BYTES: b"z"}.get(field.type, 1)
    if field.message_type and is_repeated(field):
        value.pop() if value else fill(value.add())
    elif field.message_type:
        value.Clear() if message.HasField(field.name) else fill(value)
    elif field.enum_type:
        setattr(message, field.name, value % (len(field.enum_type.values) - 1) + 1)
    elif not is_repeated(field):
        setattr(message, field.name, value + step if field.name != "raw_data" else bytes(len(value)))
    elif value:
        value[-1] += step
    else:
        value.append(step)


def complete_model():
    """It holds every kind of message, in every place that gives it another meaning."""
    header = '<domain: "local", opset_import: ["": 17]>'
    body = "m = Mul(p, o) q = Elu<alpha: float = @r>(m)"
    model = text(
        "k = Constant<value=float[1] {3}>() a = local.F<r=1.0>(x, k) y = custom.Op(a)",
        after=f"{header} F <r, s: float = 2.0> (p, o) => (q) {{ {body} }}",
        local=1,
        custom=1,
    )
    graph, node, tensor = (
        model.graph,
        model.graph.node[-1],
        helper.make_tensor("t", 1, [1], b"abcd", raw=True),
    )
    sparse = helper.make_sparse_tensor(tensor, helper.make_tensor("i", TensorProto.INT64, [1], [0]), [3])
    inner, plain = text("y = Neg(x)").graph, helper.make_tensor_type_proto(1, [2, "n"])
    values = {"f": 1.0, "i": 1, "s": "s", "t": tensor, "g": inner, "sp": sparse, "tp": plain}
    node.attribute.extend(helper.make_attribute(name, value) for name, value in values.items())
    node.attribute.extend(helper.make_attribute(f"{name}_list", [value]) for name, value in values.items())
    for name, elem_type in TYPED_DATA.items():
        graph.initializer.add(name=name, data_type=elem_type, dims=[1])
        getattr(graph.initializer[-1], f"{name}_data").append(b"a" if name == "string" else 1)
    graph.initializer.add(name="raw", data_type=1, dims=[1], raw_data=b"abcd", segment={"begin": 0, "end": 1})
    graph.sparse_initializer.append(sparse)
    node.input.extend([*TYPED_DATA, "raw", "t"])
    types = [
        helper.make_sequence_type_proto(plain),
        helper.make_optional_type_proto(plain),
        helper.make_map_type_proto(TensorProto.INT64, plain),
        helper.make_sparse_tensor_type_proto(1, [2]),
        TypeProto(opaque_type={"domain": "d", "name": "n"}),
    ]
    graph.input.extend(helper.make_value_info(f"input{index}", kind) for index, kind in enumerate(types))
    graph.value_info.append(helper.make_value_info("a", plain))
    model.functions[0].value_info.append(helper.make_value_info("m", plain))
    training = model.training_info.add(initialization=inner, algorithm=inner)
    extras = (
        model.configuration,
        model.metadata_props,
        node.device_configurations,
        graph.quantization_annotation,
    )
    for repeated in (*extras, training.update_binding):
        fill(repeated.add())
    return model


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if is_repeated(field) else [value]:
                yield from messages_in(inner)


MODEL = complete_model()
MAY_BE_UNSET = {"doc_string", "metadata_props", "denotation", "overload", "device_configurations"}


@pytest.mark.parametrize("name", sorted(all_fields().keys() - STORAGE))
def test_a_change_to_any_field_yields_a_finding(name):
    field = all_fields()[name]
    holders = [(i, m) for i, m in enumerate(messages_in(MODEL)) if m.DESCRIPTOR is field.containing_type]
    places = [i for i, m in holders if field.name in MAY_BE_UNSET or field in dict(m.ListFields())]
    noticed = 0
    for place in places or [holders[0][0]]:
        changed = copy(MODEL)
        change(list(messages_in(changed))[place], field)
        try:
            assert onnxdiff.compare(MODEL, changed).findings, place
            noticed += 1
        except onnxdiff.InputError:
            continue
    assert noticed


def test_the_complete_model_equals_itself():
    assert onnxdiff.compare(MODEL, copy(MODEL)).findings == ()


@pytest.mark.parametrize("kind", [ModelProto, TensorProto, AttributeProto, type(MODEL.graph.node[0])])
def test_a_field_that_onnx_does_not_know_yet_is_never_cosmetic(kind):
    changed = copy(MODEL)
    next(m for m in messages_in(changed) if isinstance(m, kind)).MergeFromString(b"\xf8\x7f\x01")
    assert rules(MODEL, changed) == ["field-changed"]


def test_cosmetics_are_reported_and_pass():
    model = scattered(Builder(Random(0)), 30)
    changed = disguise(model, Random(0))
    changed.doc_string = "Now documented."
    changed.graph.value_info.add(name=changed.graph.node[0].output[0])
    assert found(model, changed) == []
    assert {finding.rule for finding in onnxdiff.compare(model, changed).findings} == {
        "names-changed",
        "order-changed",
        "metadata-changed",
        "value-info-changed",
    }
