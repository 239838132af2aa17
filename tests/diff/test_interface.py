import pytest

from tests.diff.small_models import found, text

X, Y = "float[n, 3] x", "float[n, 3] y"


def model(inputs=X, outputs=Y, body="y = Relu(x)", initializers="", **options):
    return text(body, signature=f"({inputs}) => ({outputs}) {initializers}", **options)


def judged(old, new):
    return [(finding.rule, finding.severity) for finding in found(old, new)]


@pytest.mark.parametrize(
    ("change", "rule", "severity"),
    [
        ({"inputs": "float[n, 3] z", "body": "y = Relu(z)"}, "input-renamed", "breaking"),
        ({"outputs": "float[n, 3] z", "body": "z = Relu(x)"}, "output-renamed", "breaking"),
        ({"inputs": f"{X}, float z"}, "input-added", "breaking"),
        ({"inputs": f"{X}, optional(float) z"}, "input-added", "info"),
        ({"outputs": f"{Y}, {X}"}, "output-added", "info"),
        ({"outputs": f"{X}, {Y}"}, "output-added", "warning"),
        ({"inputs": "double[n, 3] x"}, "type-changed", "breaking"),
        ({"outputs": "seq(float[n, 3]) y"}, "type-changed", "breaking"),
        ({"inputs": "float[1, 3] x"}, "shape-changed", "breaking"),
        ({"inputs": "float[n, 4] x"}, "shape-changed", "breaking"),
        ({"inputs": "float[n, 3, 1] x"}, "shape-changed", "breaking"),
        ({"inputs": "float[n, m] x"}, "shape-changed", "info"),
        ({"inputs": "float[] x"}, "shape-changed", "info"),
        ({"inputs": "float[batch, 3] x"}, "shape-changed", "info"),
        ({"outputs": "float[n, 4] y"}, "shape-changed", "breaking"),
        ({"outputs": "float[n, m] y"}, "shape-changed", "warning"),
    ],
)
def test_a_change_is_judged_by_what_it_does_to_a_caller(change, rule, severity):
    assert judged(model(), model(**change)) == [(rule, severity)]


def test_removals_are_breaking():
    assert judged(model(f"{X}, float z"), model()) == [("input-removed", "breaking")]
    assert judged(model(outputs=f"{Y}, {X}"), model()) == [("output-removed", "breaking")]


def test_another_output_in_the_place_of_one_is_not_a_rename():
    body = "a = Neg(x) y = Relu(a)"
    new = model(outputs="float[n, 3] a", body=body)
    assert [rule for rule, _ in judged(model(body=body), new)] == ["output-removed", "output-added"]


def test_dimensions_that_become_tied_are_narrowed():
    assert judged(model("float[n, m] x"), model("float[n, n] x")) == [("shape-changed", "breaking")]


def test_another_order():
    assert judged(model(f"{X}, float z"), model(f"float z, {X}")) == [("interface-reordered", "warning")]


def test_defaults():
    parts = {"inputs": f"{X}, float w", "body": "y = Add(x, w)"}
    required, optional = model(**parts), model(**parts, initializers="<float w = {1}>")
    assert ("input-default-changed", "breaking") in judged(optional, required)
    assert ("input-default-changed", "info") in judged(required, optional)
    assert not [f for f in found(optional, required) if f.area == "graph"]


def test_inputs_with_equal_defaults_are_not_interchangeable():
    parts = {"inputs": f"{X}, float v, float w", "initializers": "<float v = {1}, float w = {1}>"}
    assert judged(model(**parts, body="y = Add(x, v)"), model(**parts, body="y = Add(x, w)")) == [
        ("input-rewired", "warning")
    ]


def test_before_ir_4_initializers_are_no_inputs():
    def old(name, ir_version=3):
        return model(
            f"{X}, float {name}", Y, f"y = Add(x, {name})", f"<float {name} = {{1}}>", ir_version=ir_version
        )

    assert judged(old("v"), old("w")) == []
    assert judged(old("v"), old("v", 4)) == [("ir-version-changed", "info")]


@pytest.mark.parametrize(
    ("inputs", "body", "is_renamed"),
    [
        ("float[3] bias", "a = Neg(x) y = Mul(a, bias)", True),
        ("int64[3] bias", "a = Neg(x) c = Cast<to=1>(bias) y = Mul(a, c)", True),
        ("float[3] bias", "a = Neg(x) y = Add(a, bias)", False),
        ("float[3] bias", "b = Add(x, bias) y = Neg(b)", False),
        ("bool[5] flag", "y = Neg(x)", False),
    ],
)
def test_an_input_is_renamed_only_on_evidence(inputs, body, is_renamed):
    old = model(f"{X}, float[3] mask", body="a = Neg(x) y = Mul(a, mask)")
    found_rules = {rule for rule, _ in judged(old, model(f"{X}, {inputs}", body=body))}
    expected = {"input-renamed"} if is_renamed else {"input-removed", "input-added"}
    assert found_rules & {"input-renamed", "input-removed", "input-added"} == expected


def test_an_output_of_another_type_from_another_operator_is_no_rename():
    for signature, expected in (("bool[n, 3] z", "output-removed"), ("float[n, 3] z", "output-renamed")):
        assert judged(model(), model(outputs=signature, body="z = Other(x)"))[0][0] == expected
