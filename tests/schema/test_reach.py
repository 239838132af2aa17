import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.opsets.calls import UNKNOWN, Call
from onnxdiff.opsets.semantics import NEW_RESTRICTIONS, SEMANTIC_CHANGES
from onnxdiff.schema.diff import diff_snapshots
from onnxdiff.schema.reach import CONDITIONS
from onnxdiff.schema.records import Attribute, Parameter
from onnxdiff.schema.usage import Usage, obstacles
from tests.schema.builders import DOUBLE, FLOAT, X, operator, registry

B, OPTIONAL = Parameter("B", "T"), Parameter("B", "T", "optional")
TWO_TYPES = {"constraints": {"T": (DOUBLE, FLOAT), "U": (DOUBLE, FLOAT)}}


def usage(*inputs, output=FLOAT, **attributes):
    call = Call("", "Twist", 1, tuple(attributes.items()), inputs or (FLOAT,), (output,))
    return Usage(8, {"": 1}, frozenset([call]))


def attribute(*fields):
    return {"attributes": {"k": Attribute(*fields)}}


def many(fewest, homogeneous=True):
    return {"inputs": (Parameter("X", "T", "variadic", fewest, homogeneous),)}


@pytest.mark.parametrize(
    ("old", "new", "spared", "reached"),
    [
        ({}, {"constraints": {"T": (FLOAT,)}}, usage(UNKNOWN), usage(UNKNOWN, output=UNKNOWN)),
        ({}, {"constraints": {"T": (FLOAT,)}}, usage(FLOAT), usage(DOUBLE, output=DOUBLE)),
        (attribute("int"), {}, usage(), usage(k="1")),
        (attribute("int"), attribute("float"), usage(), usage(k="1")),
        (attribute("int"), attribute("int", True), usage(k="1"), usage()),
        (attribute("int", False, 1), attribute("int", False, 2), usage(k="1"), usage()),
        ({}, attribute("int"), usage(), usage(k="1")),
        ({"inputs": (X, OPTIONAL)}, {}, usage(FLOAT, ""), usage(FLOAT, UNKNOWN)),
        ({"inputs": (X, OPTIONAL)}, {"inputs": (X, B)}, usage(FLOAT, FLOAT), usage(FLOAT, "")),
        (many(1), many(2), usage(FLOAT, FLOAT), usage(FLOAT)),
        (many(1, False), many(1), usage(FLOAT, FLOAT), usage(FLOAT, DOUBLE)),
        (many(1), {}, usage(FLOAT), usage(FLOAT, FLOAT)),
        (
            {"inputs": (X, Parameter("B", "U")), **TWO_TYPES},
            {"inputs": (X, B)},
            usage(FLOAT, FLOAT),
            usage(FLOAT, DOUBLE),
        ),
    ],
)
def test_a_change_counts_only_for_a_node_that_it_reaches(old, new, spared, reached):
    old, new = registry(operator(**old)), registry(operator(**new))
    assert diff_snapshots(old, new, [spared]) == []
    assert diff_snapshots(old, new, [spared, reached]) == diff_snapshots(old, new) != []


types = st.sampled_from([FLOAT, DOUBLE])
allowed = st.sets(types, min_size=1).map(tuple)
parameters = st.builds(
    Parameter, st.sampled_from("ABk"), st.sampled_from("TU"), st.sampled_from(["single", "optional"])
)
operators = st.builds(
    operator,
    inputs=st.lists(parameters, min_size=1, max_size=2, unique_by=lambda each: each.name).map(tuple),
    attributes=st.dictionaries(st.just("k"), st.builds(Attribute, st.just("int"), st.booleans())),
    constraints=st.fixed_dictionaries({"T": allowed, "U": allowed}),
)


@given(operators, operators, st.data())
def test_a_node_that_stops_being_valid_is_always_reached(old, new, data):
    required = max((at + 1 for at, each in enumerate(old.inputs) if each.option == "single"), default=1)
    chosen = {name: data.draw(st.sampled_from(types)) for name, types in old.constraints.items()}
    inputs = [chosen[each.type] for each in old.inputs[: data.draw(st.integers(required, 2))]]
    written = {
        name: "1" for name, each in old.attributes.items() if each.required or data.draw(st.booleans())
    }
    node = usage(*inputs, output=chosen["T"], **written)
    assert not obstacles(node, registry(old))
    if obstacles(node, registry(new)):
        assert diff_snapshots(registry(old), registry(new), [node])


def test_every_condition_belongs_to_a_described_change():
    assert CONDITIONS.keys() <= SEMANTIC_CHANGES.keys() ^ NEW_RESTRICTIONS.keys()
