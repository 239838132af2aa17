from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.opsets.semantics import NEW_RESTRICTIONS, SEMANTIC_CHANGES
from onnxdiff.releases import shipped
from onnxdiff.schema.diff import diff_snapshots
from onnxdiff.schema.records import Attribute, Parameter
from tests.schema.builders import DOUBLE, FLOAT, INT8, X, Y, operator, registry


def axis(*fields):
    return {"attributes": {"axis": Attribute(*fields)}}


def inputs(*parameters):
    return {"inputs": parameters}


B = Parameter("B", "T")
OPTIONAL_B = replace(B, option="optional")
MANY = Parameter("X", "T", "variadic", min_count=1, homogeneous=False)
TWO_VARIABLES = {"inputs": (X, Parameter("B", "U")), "constraints": dict.fromkeys("TU", (DOUBLE, FLOAT))}

SIGNATURE_EDITS = [
    ({}, axis("int"), "attribute-added", "info"),
    ({}, axis("int", True), "attribute-added", "breaking"),
    (axis("int"), {}, "attribute-removed", "breaking"),
    (axis("int"), axis("ints"), "attribute-changed", "breaking"),
    (axis("int"), axis("int", True), "attribute-changed", "breaking"),
    (axis("int", True), axis("int"), "attribute-changed", "info"),
    (axis("int", False, 0), axis("int", False, 1), "default-changed", "breaking"),
    (axis("ints", False, [0, 1]), axis("ints", False, [1, 0]), "default-changed", "breaking"),
    (axis("int", False, 0), axis("int"), "default-changed", "warning"),
    (axis("int"), axis("int", False, 0), "default-changed", "info"),
    (axis("int"), inputs(X, Parameter("Axis", INT8)), "attribute-became-input", "breaking"),
    ({}, inputs(X, OPTIONAL_B), "parameter-added", "info"),
    ({}, inputs(X, B), "parameter-added", "breaking"),
    ({"outputs": (Y, OPTIONAL_B)}, {}, "parameter-removed", "breaking"),
    ({}, inputs(B), "parameter-described", "info"),
    (
        inputs(replace(X, differentiable=True)),
        inputs(replace(X, differentiable=False)),
        "parameter-described",
        "info",
    ),
    (inputs(X, OPTIONAL_B), inputs(X, B), "arity-changed", "breaking"),
    (inputs(X, B), inputs(X, OPTIONAL_B), "arity-changed", "info"),
    (inputs(MANY), inputs(replace(MANY, min_count=2)), "arity-changed", "breaking"),
    (inputs(MANY), inputs(replace(MANY, homogeneous=True)), "arity-changed", "breaking"),
    ({}, {"constraints": {"T": (DOUBLE, FLOAT, INT8)}}, "types-added", "info"),
    ({}, {"constraints": {"T": (FLOAT,)}}, "types-removed", "breaking"),
    (TWO_VARIABLES, inputs(X, B), "types-tied", "breaking"),
    ({}, {"deprecated": True}, "operator-deprecated", "breaking"),
]
EDITS_ONLY_IN_PLACE = [
    ({"deprecated": True}, {}, "status-changed", "info"),
    ({"experimental": True}, {}, "status-changed", "info"),
    ({}, {"functions": {1: ("Y = Abs(X)",)}}, "function-changed", "info"),
    ({"functions": {1: ("Y = Neg(X)",)}}, {"functions": {1: ("Y = Abs(X)",)}}, "function-changed", "warning"),
    ({"functions": {1: None}}, {}, "function-changed", "warning"),
    ({}, {"doc_digest": "other"}, "description-changed", "info"),
]


def rated(old, new):
    return [(each.rule.removeprefix("schema-"), each.severity) for each in diff_snapshots(old, new)]


@pytest.mark.parametrize(("before", "after", "rule", "severity"), SIGNATURE_EDITS + EDITS_ONLY_IN_PLACE)
def test_one_edit_in_place_is_one_finding(before, after, rule, severity):
    old, new = registry(operator(**before)), registry(operator(**after))
    assert rated(old, new) == [(rule, severity)]
    assert rated(old, old) == rated(new, new) == []


@pytest.mark.parametrize(("before", "after", "rule", "severity"), SIGNATURE_EDITS)
def test_a_new_version_breaks_only_models_that_reach_it(before, after, rule, severity):
    first, second = operator(**before), operator(version=2, **after)
    new = registry(first, second, opset=2)
    softened = "warning" if severity == "breaking" else severity
    assert rated(registry(first), new) == [("opsets-added", "info"), (rule, softened)]
    assert rated(registry(first, opset=2), new) == [("released-opset-extended", "warning"), (rule, severity)]
    assert rated(new.at_opset("", 1), new.at_opset("", 2)) == [("opsets-added", "info"), (rule, severity)]


def test_swapped_inputs_are_not_called_renamed():
    old, new = registry(operator(**inputs(X, B))), registry(operator(**inputs(B, X)))
    assert rated(old, new) == [("arity-changed", "breaking")] * 2


def test_renamed_type_variables_and_tags_that_a_release_cannot_tell_are_no_change():
    renamed = {"inputs": (Parameter("X", "U", differentiable=True),), "outputs": (Parameter("Y", "U"),)}
    assert (
        rated(registry(operator()), registry(operator(**renamed, constraints={"U": (DOUBLE, FLOAT)}))) == []
    )


def test_an_attribute_with_a_private_looking_name_is_compared():
    old, new = (registry(operator(attributes={"__k": Attribute("int", False, k)})) for k in (1, 2))
    assert [(each.old, each.new) for each in diff_snapshots(old, new)] == [(1, 2)]


def test_what_comes_and_goes_with_an_opset():
    old = registry(operator(), ir_version=3, element_types=("float",))
    operators = operator(), operator(version=2), operator("Turn", 2)
    new = registry(*operators, opset=2, ir_version=4, element_types=("float", "int4"))
    added = ["opsets-added", "ir-version-changed", "element-types-added", "operator-added", "version-added"]
    gone = [
        "opsets-removed",
        "ir-version-changed",
        "element-types-removed",
        "operator-removed",
        "version-removed",
    ]
    assert rated(old, new) == [(rule, "info") for rule in added]
    assert rated(new, old) == [(rule, "breaking") for rule in gone]


def test_a_custom_domain_grows_within_its_one_version():
    old = replace(registry(operator(domain="my")), opsets={"my": (1, 1)})
    new = replace(old, operators=(operator("Turn", domain="my"), *old.operators))
    assert rated(old, new) == [("operator-added", "info")]


@pytest.mark.parametrize(
    ("key", "rule"),
    [(key, "schema-meaning-changed") for key in SEMANTIC_CHANGES]
    + [(key, "schema-restriction-added") for key in NEW_RESTRICTIONS],
)
def test_each_listed_version_exists_and_is_reported(key, rule):
    domain, op_type, version = key
    newest = shipped.newest()
    own = replace(newest, operators=tuple(newest.histories[domain, op_type]))
    findings = diff_snapshots(own.at_opset(domain, version - 1), own.at_opset(domain, version))
    assert [each.severity for each in findings if each.rule == rule] == ["breaking"]


@given(st.sampled_from(shipped.versions()), st.sampled_from(shipped.versions()))
def test_every_version_that_only_one_release_has_is_reported(first, second):
    old, new = shipped.snapshot_of(first), shipped.snapshot_of(second)
    before, after = ({each.label for each in side.operators} for side in (old, new))
    assert before ^ after <= {finding.where for finding in diff_snapshots(old, new)}
