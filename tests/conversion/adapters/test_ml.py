import numpy as np
import pytest
from onnx import helper, numpy_helper

import onnxdiff
from tests.conversion.cases import assert_same, build, check_conversion, floats, op_types
from tests.support import rules_of, run_onnxruntime

ML = "ai.onnx.ml"
WORDS = np.array(["b", "a", "none", "c"], object)
X = np.round(floats(200, 3))
X[::7, 1] = np.nan


def encode(attributes, opset, to, x, expected=None):
    return check_conversion(f"y = {ML}.LabelEncoder<{attributes}>(x)", {ML: opset}, {ML: to}, expected, x=x)


@pytest.mark.parametrize("x", [WORDS, np.array([2, 0, 7, -1])])
def test_classes_become_a_table(x):
    default = "default_int64=9" if x.dtype == object else 'default_string="?"'
    encode(f'classes_strings=["a","b","a"], {default}', 1, 4, x)


@pytest.mark.parametrize(
    ("attributes", "x", "nodes"),
    [
        ('keys_strings=["a","b"], values_int64s=[1,0]', WORDS, 1),
        ('keys_int64s=[1,0], values_strings=["a","b"]', np.array([0, 1, 2]), 1),
        ('keys_strings=["a","b","a"], values_floats=[0.5,1.5,2.5]', WORDS, 2),
        ("keys_floats=[1.0,-2.0], values_int64s=[5,6], default_int64=3", X[:9, 0], 7),
    ],
)
def test_a_table_goes_to_the_first_version(attributes, x, nodes):
    assert len(op_types(encode(attributes, 2, 1, x).to_proto())) == nodes


def test_repeated_keys_keep_their_winner():
    table = 'keys_strings=["a","b","a"], values_int64s=[1,2,3]'
    encode(table, 2, 4, WORDS, np.array([2, 1, -1, -1]))
    encode(table, 4, 2, WORDS, np.array([2, 3, -1, -1]))


@pytest.mark.parametrize(
    ("keys", "values", "x", "expected"),
    [
        ("int16", "int32", np.int16([2, 9, 1]), np.int32([6, 7, 5])),
        ("double", "double", np.float64([2, 1 + 1e-12, 1]), np.float64([6, 7, 5])),
        ("float", "double", np.float32([2, 9, 1]), np.float64([6, 7, 5])),
    ],
)
def test_tensors_become_lists(keys, values, x, expected):
    tensors = (
        f"keys_tensor={keys}[2] {{1,2}}, values_tensor={values}[2] {{5,6}}, default_tensor={values}[1] {{7}}"
    )
    encode(tensors, 4, 2, x, expected)


def test_a_nan_key_still_matches():
    encode(
        "keys_floats=[1.0,nan], values_int64s=[5,6]", 4, 2, np.float32([np.nan, 1, 2]), np.array([6, 5, -1])
    )


def old_trees(votes, targets, *, seed=0, low=-1):
    """Three trees of depth two whose leaves vote for some targets, and a lone leaf that votes for all."""
    random, nodes, ballots = np.random.default_rng(seed), [], []
    for tree, size in ((4, 7), (1, 1), (2, 7), (9, 7)):
        for node in range(size):
            mode = (
                f"BRANCH_{random.choice(['LEQ', 'LT', 'GTE', 'GT', 'EQ', 'NEQ'])}"
                if node < size // 2
                else "LEAF"
            )
            links = (2 * node + 1, 2 * node + 2) if mode != "LEAF" else (0, 0)
            nodes.append(
                (tree, node, mode, int(random.integers(3)), float(random.integers(-1, 2)), *links, node % 2)
            )
            chosen = (
                random.permutation(targets)[: random.integers(1, 4) if size > 1 else 3]
                if mode == "LEAF"
                else []
            )
            ballots += [(tree, node, int(target), random.uniform(low, 1) / 4) for target in chosen]
    columns = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{name}" for name in columns.split()]
    names += [f"{votes}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*ballots, strict=True)]), strict=True))


def model_of(op, opset, x, **attributes):
    outputs = ["label", "scores"] if op == "TreeEnsembleClassifier" else ["scores"]
    node = helper.make_node(op, ["x"], outputs, domain=ML, **attributes)
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), ["n", 3])
    graph = helper.make_graph([node], "g", [given], list(map(helper.make_empty_tensor_value_info, outputs)))
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(ML, opset)])
    for output, value in zip(model.graph.output, run_onnxruntime(model, {"x": x}), strict=True):
        elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(elem_type, ["n", *value.shape[1:]]))
    return model


def convert_along(model, x, *opsets, tolerance=None):
    expected = run_onnxruntime(model, {"x": x})
    for opset in opsets:
        model = onnxdiff.convert(model, to={ML: opset}, inputs={"x": x}).to_proto()
        for actual, right in zip(run_onnxruntime(model, {"x": x}), expected, strict=True):
            assert_same(actual, right, tolerance)
    return model


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    ("targets", "transform"), [(1, "NONE"), (3, "NONE"), (3, "SOFTMAX"), (3, "LOGISTIC")]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_regressor_goes_up_and_back(aggregate, targets, transform, dtype):
    x, trees = X.astype(dtype), old_trees("target", range(targets))
    options = {"aggregate_function": aggregate, "post_transform": transform, "n_targets": targets}
    model = model_of(
        "TreeEnsembleRegressor", 1, x, base_values=[0.5, 0.0, -1.0][:targets], **options, **trees
    )
    convert_along(model, x, 5, 3)


@pytest.mark.parametrize(("base", "is_reported"), [([0.5, 0.5, 0.0], False), ([0.0, 0.0, 0.5], True)])
def test_the_base_value_of_a_target_without_a_vote_is_reported(base, is_reported):
    model = model_of(
        "TreeEnsembleRegressor", 3, X, n_targets=3, base_values=base, **old_trees("target", [0, 1])
    )
    result = onnxdiff.convert(model, to={ML: 5})
    assert ("meaning-chosen" in rules_of(result.report)) == is_reported
    assert (run_onnxruntime(result.to_proto(), {"x": X})[0][:, 2] == base[2]).all()


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_a_classifier_of_three_classes(transform):
    trees = old_trees("class", range(3), low=0)
    options = {
        "classlabels_strings": list("abc"),
        "post_transform": transform,
        "base_values": [0.01, 0.0, 0.02],
    }
    convert_along(model_of("TreeEnsembleClassifier", 3, X, **options, **trees), X, 5, 1, tolerance=1e-4)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize(("low", "base"), [(0, None), (-1, None), (0, [0.1]), (-1, [0.1])])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_classifier_that_votes_for_one_of_two_classes(transform, low, base, dtype):
    x, trees = np.nan_to_num(X).astype(dtype), old_trees("class", [0], low=low)
    options = {"classlabels_int64s": [7, 9], "post_transform": transform, "base_values": base}
    convert_along(model_of("TreeEnsembleClassifier", 1, x, **options, **trees), x, 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_and_shared_leaves(dtype):
    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    model = model_of(
        "TreeEnsemble",
        5,
        X.astype(dtype),
        tree_roots=[0, 2],
        nodes_featureids=[0, 1, 2],
        nodes_modes=tensor([6, 6, 0], np.uint8),
        nodes_splits=tensor([0, 0, 0.5]),
        membership_values=tensor([-1, 0, 2, np.nan, 1, np.nan]),
        nodes_truenodeids=[1, 0, 2],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 0],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0, 1, 0],
        leaf_weights=tensor([0.1, 2, 30]),
        n_targets=2,
    )
    convert_along(model, X.astype(dtype), 3, 1)
    assert "meaning-chosen" in rules_of(onnxdiff.convert(model, to={ML: 3}).report)


def precise_stump(mode, x):
    return model_of(
        "TreeEnsembleRegressor",
        3,
        x,
        **dict.fromkeys(["nodes_treeids", "nodes_featureids"], (0, 0, 0)),
        **dict.fromkeys(["target_treeids", "target_ids"], (0, 0)),
        nodes_nodeids=[0, 1, 2],
        nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"],
        nodes_values_as_tensor=numpy_helper.from_array(np.array([0.1, 0, 0])),
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        target_nodeids=[1, 2],
        target_weights_as_tensor=numpy_helper.from_array(np.array([1.0, 0.0])),
        n_targets=1,
    )


@pytest.mark.parametrize(
    ("mode", "compare"), [("LEQ", np.less_equal), ("LT", np.less), ("GT", np.greater), ("EQ", np.equal)]
)
def test_rounded_thresholds_flip_no_branch(mode, compare):
    x = np.nextafter(np.float32(0.1), np.float32([[0], [0.1], [1]])).repeat(3, 1)
    model = precise_stump(mode, x.astype(np.float64))
    with pytest.raises(onnxdiff.ConversionError, match="flip a branch"):
        onnxdiff.convert(model, to={ML: 1})
    model.graph.input[0].type.tensor_type.elem_type = 1
    for opset in (1, 5):
        [y] = run_onnxruntime(onnxdiff.convert(model, to={ML: opset}, inputs={"x": x}).to_proto(), {"x": x})
        assert_same(y, compare(x[:, :1].astype(np.float64), 0.1).astype(np.float32))


ROWS = np.float32([[1, -2, 3], [0, 0, 0], [-1, -4, -0.5], [2, 7, 0]])
TWO_SCORES = "coefficients=[1.0, -2.0, 0.5, 0.25, 2.0, -0.75], intercepts=[0.1, -0.3]"


@pytest.mark.parametrize("x", [ROWS, ROWS[0], ROWS.astype(np.int64), ROWS.astype(np.float64)])
@pytest.mark.parametrize(
    "call",
    [
        "y = Scaler<offset=[0.5, 1.0, -2.0], scale=[2.0, 0.5, 3.0]>",
        "y = Scaler<offset=[0.5], scale=[2.0]>",
        *(f'y = Normalizer<norm="{norm}">' for norm in ("MAX", "L1", "L2")),
        f"y = LinearRegressor<{TWO_SCORES}, targets=2>",
        f'y = LinearRegressor<{TWO_SCORES}, targets=2, post_transform="SOFTMAX">',
        f'y, z = LinearClassifier<{TWO_SCORES}, classlabels_ints=[7, 3], post_transform="LOGISTIC">',
        f'y, z = LinearClassifier<{TWO_SCORES}, classlabels_strings=["a", "b"]>',
    ],
)
def test_a_linear_model_is_built_from_standard_operators(call, x):
    if "Regressor" in call:
        x = x.astype(np.float32)  # onnxruntime has no other kernel.
    source, expected = build(call.replace("= ", f"= {ML}.") + "(x)", {ML: 3}, {"x": x}, dynamic=True)
    result = onnxdiff.convert(source, without=ML, inputs={"x": x}).to_proto()
    assert not any(node.domain for node in result.graph.node)
    for actual, right in zip(run_onnxruntime(result, {"x": x}), expected, strict=True):
        assert_same(actual, right, 1e-5)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (f'y = LinearRegressor<{TWO_SCORES}, targets=2, post_transform="PROBIT">', "inverse of Erf"),
        (
            "y, z = LinearClassifier<coefficients=[1.0,2.0,3.0], intercepts=[0.0], classlabels_ints=[0,1]>",
            "a score for each class",
        ),
    ],
)
def test_a_linear_model_without_such_a_form_is_refused(call, reason):
    source, _ = build(call.replace("= ", f"= {ML}.") + "(x)", {ML: 3}, {"x": ROWS})
    with pytest.raises(onnxdiff.ConversionError, match=reason):
        onnxdiff.convert(source, without=ML)
