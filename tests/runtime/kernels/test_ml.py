import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from onnxdiff import backend
from onnxdiff.errors import RunError
from tests.runtime.single_node import assert_close, build, floats, generators, normal, strings
from tests.support import run_onnxruntime

ML = "ai.onnx.ml"
TESTS = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
transforms = st.sampled_from(["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
number_types = st.sampled_from([np.float32, np.float64, np.int64, np.int32])
kernel_types = st.sampled_from(["LINEAR", "POLY", "RBF", "SIGMOID"])


def ml_model(op_type, opset, *inputs, outputs=1, **attributes):
    model, feeds = build(op_type, 17, inputs, outputs, attributes)
    model.graph.node[0].domain = ML
    model.opset_import.append(helper.make_opsetid(ML, opset))
    return model, feeds


def run(*node, **attributes):
    return list(backend.run_model(*ml_model(*node, **attributes)))


def assert_agrees(*node, tolerance=2e-5, **attributes):
    assert_close(run(*node, **attributes), run_onnxruntime(*ml_model(*node, **attributes)), tolerance)


def reals(rng, count):
    return normal(rng, count).tolist()


def if_several(count, transform):
    """onnxruntime leaves a lone score as it is, whatever post_transform says."""
    return transform if count > 1 else "NONE"


def features(rng, dtype=np.float32):
    """Whole numbers, so that equality tests matter."""
    x = rng.integers(-2, 3, (20, 4)).astype(dtype)
    if x.dtype.kind == "f":
        x[rng.random(x.shape) < 0.1] = np.nan
    return x


def forest(rng, votes, targets_of_leaf, weight, trees=4):
    nodes, leaves = [], []
    for tree in range(trees):
        pending, count = [(0, 0)], 1
        while pending:
            node, depth = pending.pop(0)
            if depth == 4 or rng.random() < 0.2:
                nodes.append((tree, node, 0, 0.0, "LEAF", 0, 0, 0))
                leaves += [(tree, node, int(target), float(weight())) for target in targets_of_leaf()]
                continue
            test = (
                int(rng.integers(4)),
                float(rng.integers(-2, 3)),
                str(rng.choice(TESTS)),
                int(rng.integers(2)),
            )
            nodes.append((tree, node, *test, count, count + 1))
            pending += [(count, depth + 1), (count + 1, depth + 1)]
            count += 2
    columns = "treeids nodeids featureids values modes missing_value_tracks_true truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in columns.split()]
    names += [f"{votes}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


@given(
    generators,
    st.sampled_from([1, 3]),
    st.integers(1, 3),
    st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]),
    transforms,
    st.booleans(),
)
def test_tree_regressor(rng, opset, targets, aggregate, transform, has_base):
    def voted():
        # onnxruntime leaves the base value out of a target that gets no vote.
        return rng.permutation(targets)[: None if has_base else rng.integers(targets) + 1]

    trees = forest(rng, "target", voted, rng.normal)
    assert_agrees(
        "TreeEnsembleRegressor",
        opset,
        features(rng),
        n_targets=targets,
        aggregate_function=aggregate,
        post_transform=if_several(targets, transform),
        base_values=reals(rng, targets) if has_base else None,
        **trees,
    )


@given(generators, st.integers(3, 4), transforms, number_types, st.booleans())
def test_tree_classifier(rng, classes, transform, dtype, has_base):
    trees = forest(rng, "class", lambda: range(classes), rng.normal)
    assert_agrees(
        "TreeEnsembleClassifier",
        3,
        features(rng, dtype),
        outputs=2,
        classlabels_strings=list("dcba"[:classes]),
        post_transform=transform,
        base_values=reals(rng, classes) if has_base else None,
        **trees,
    )


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("base_values", [None, [0.25]])
@pytest.mark.parametrize("is_signed", [False, True])
def test_two_classes_with_votes_for_one(is_signed, base_values, transform):
    rng = np.random.default_rng(1)
    trees = forest(rng, "class", lambda: [0], rng.normal if is_signed else lambda: rng.random() / 4)
    assert_agrees(
        "TreeEnsembleClassifier",
        3,
        features(rng),
        outputs=2,
        classlabels_int64s=[7, 9],
        post_transform=transform,
        base_values=base_values,
        **trees,
    )


def test_two_classes_with_votes_for_both_give_the_top_class():
    rng = np.random.default_rng(2)
    trees = forest(rng, "class", lambda: [0, 1], rng.random)
    labels, scores = run(
        "TreeEnsembleClassifier", 3, features(rng), outputs=2, classlabels_int64s=[7, 9], **trees
    )
    assert labels.tolist() == np.where(scores[:, 0] >= scores[:, 1], 7, 9).tolist()
    assert set(labels.tolist()) == {7, 9}


def stump(**changes):
    nodes = {"treeids": [0, 0, 0], "nodeids": [0, 1, 2], "featureids": [0, 0, 0], "values": [0.5, 0.0, 0.0]}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    votes = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [1.0, 2.0]}
    return (
        {f"nodes_{k}": v for k, v in nodes.items()} | {f"target_{k}": v for k, v in votes.items()} | changes
    )


def test_double_thresholds_keep_their_precision():
    thresholds = numpy_helper.from_array(np.array([1 + 1e-12, 0, 0]))
    tree = stump(nodes_values=None, nodes_values_as_tensor=thresholds)
    (y,) = run("TreeEnsembleRegressor", 3, np.array([[1 + 1e-13], [1 + 1e-11]]), n_targets=1, **tree)
    assert y.tolist() == [[1], [2]]


def test_many_rows_are_walked_in_blocks():
    x = normal(np.random.default_rng(0), 70_001, 1)
    assert_close(
        run("TreeEnsembleRegressor", 3, x, n_targets=1, **stump())[0], floats(np.where(x <= 0.5, 1, 2))
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "does not exist"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids"),
        ({"nodes_featureids": [1, 0, 0]}, "nodes_featureids"),
        ({"target_ids": [0, 1]}, "targets"),
    ],
)
def test_a_broken_tree_is_refused(changes, reason):
    with pytest.raises(RunError, match=reason):
        run("TreeEnsembleRegressor", 3, floats([[0], [1]]), n_targets=1, **stump(**changes))


@given(generators, st.integers(0, 3), st.sampled_from([np.float32, np.float64]))
def test_tree_ensemble(rng, aggregate, dtype):
    modes = rng.integers(7, size=6).astype(np.uint8)
    sets = [value for _ in range((modes == 6).sum()) for value in (*rng.permutation(5)[:2] - 2, np.nan)]
    assert_agrees(
        "TreeEnsemble",
        5,
        features(rng, dtype),
        n_targets=2,
        tree_roots=[0, 3],
        aggregate_function=aggregate,
        nodes_modes=numpy_helper.from_array(modes),
        nodes_splits=numpy_helper.from_array(rng.integers(-2, 3, 6).astype(dtype)),
        nodes_featureids=rng.integers(4, size=6).tolist(),
        nodes_missing_value_tracks_true=rng.integers(2, size=6).tolist(),
        nodes_truenodeids=[1, 0, 2, 4, 4, 6],
        nodes_falsenodeids=[2, 1, 3, 5, 5, 7],
        nodes_trueleafs=[0, 1, 1] * 2,
        nodes_falseleafs=[0, 1, 1] * 2,
        leaf_targetids=rng.integers(2, size=8).tolist(),
        leaf_weights=numpy_helper.from_array(normal(rng, 8, dtype=dtype)),
        membership_values=numpy_helper.from_array(np.array(sets, dtype)) if sets else None,
    )


@given(generators, st.integers(1, 3), transforms, number_types)
def test_linear_models(rng, count, transform, dtype):
    x = (3 * normal(rng, 5, 4)).astype(dtype)
    model = {
        "coefficients": reals(rng, 4 * count),
        "intercepts": reals(rng, count),
        "post_transform": if_several(count, transform),
    }
    assert_agrees("LinearRegressor", 1, floats(x), targets=count, **model)
    assert_agrees("LinearClassifier", 1, x, outputs=2, classlabels_ints=[5, 3, 8][: max(count, 2)], **model)


def test_probit_is_the_normal_quantile():
    (y,) = run(
        "LinearRegressor", 1, floats([[0.5], [0.975], [1]]), coefficients=[1.0], post_transform="PROBIT"
    )
    assert_close(y, floats([[0], [1.959964], [np.inf]]))


@given(generators, kernel_types, st.integers(0, 3), st.integers(0, 1))
def test_svm_regressor(rng, kind, supports, one_class):
    assert_agrees(
        "SVMRegressor",
        1,
        normal(rng, 6, 4),
        kernel_type=kind,
        kernel_params=[0.3, 0.5, 3.0],
        n_supports=supports,
        support_vectors=reals(rng, 4 * supports) or None,
        coefficients=reals(rng, supports or 4),
        rho=[0.2],
        one_class=one_class,
    )


@given(generators, kernel_types, st.integers(2, 4), st.booleans(), transforms)
def test_svm_classifier(rng, kind, classes, has_probabilities, transform):
    sizes, pairs = rng.integers(1, 4, classes).tolist(), classes * (classes - 1) // 2
    probabilities = {"prob_a": reals(rng, pairs), "prob_b": reals(rng, pairs)} if has_probabilities else {}
    assert_agrees(
        "SVMClassifier",
        1,
        normal(rng, 6, 4),
        outputs=2,
        kernel_type=kind,
        kernel_params=[0.3, 0.5, 2.0],
        vectors_per_class=sizes,
        support_vectors=reals(rng, 4 * sum(sizes)),
        rho=reals(rng, pairs),
        coefficients=reals(rng, (classes - 1) * sum(sizes)),
        classlabels_strings=list("dcba"[:classes]),
        post_transform=transform if transform == "LOGISTIC" else if_several(pairs, transform),
        **probabilities,
    )


def test_svm_classifier_without_support_vectors():
    rng = np.random.default_rng(0)
    model = {"coefficients": reals(rng, 12), "rho": [0.5], "kernel_params": [0.0, 0.0, 0.0]}
    assert_agrees("SVMClassifier", 1, normal(rng, 6, 4), outputs=2, classlabels_ints=[4, 5, 6], **model)


@given(generators, number_types, st.sampled_from([(3,), (2, 3)]), st.sampled_from([1, 3]))
def test_feature_operators(rng, dtype, shape, count):
    x = rng.integers(-2, 3, shape).astype(dtype)
    assert_agrees("Scaler", 1, x, offset=reals(rng, count), scale=reals(rng, count))
    for norm in ("MAX", "L1", "L2"):
        assert_agrees("Normalizer", 1, x, norm=norm)
    assert_agrees("ArrayFeatureExtractor", 1, x, np.array([2, 0]))
    assert_agrees("FeatureVectorizer", 1, x, x, x, inputdimensions=[2, 3, 5])
    assert_agrees("Binarizer", 1, floats(x), threshold=1.0)
    assert_agrees("OneHotEncoder", 1, floats(x) + floats(0.5), cats_int64s=[1, 0, -1])
    assert_agrees(
        "Imputer", 1, x.astype(np.int64), imputed_value_int64s=[7, 8, 9][:count], replaced_value_int64=1
    )
    gaps = floats(np.where(x > 0, np.nan, x))
    assert_agrees("Imputer", 1, gaps, imputed_value_floats=reals(rng, count), replaced_value_float=np.nan)


@pytest.mark.parametrize("x", [strings("b", "z", "a"), np.array([[1, 5], [-1, 0]]), np.array(1)])
def test_strings_and_integers_map_both_ways(x):
    assert_agrees("LabelEncoder", 1, x, classes_strings=["a", "b", "a"], default_int64=9)
    assert_agrees("CategoryMapper", 1, x, cats_strings=["a", "b"], cats_int64s=[5, 1], default_string="?")


def test_label_encoder_versions_differ_on_repeated_and_nan_keys():
    other_nan = np.array([0x7FC00001], np.uint32).view(np.float32)
    x = np.concatenate([floats([1, np.nan, 2]), other_nan])
    table = {"keys_floats": [1.0, 1.0, np.nan], "values_int64s": [10, 11, 12]}
    assert run("LabelEncoder", 2, x, **table)[0].tolist() == [10, 12, -1, -1]
    assert run("LabelEncoder", 4, x, **table)[0].tolist() == [11, 12, -1, 12]


def test_an_unknown_category_can_be_an_error():
    with pytest.raises(RunError, match="'c' is not among the categories"):
        run("OneHotEncoder", 1, strings("a", "c"), cats_strings=["a", "b"], zeros=0)


def map_model(op_type, key_type, value_type, **attributes):
    model, _ = ml_model(op_type, 1, floats(0), **attributes)
    values = helper.make_tensor_type_proto(value_type, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key_type, values))
    return model


@pytest.mark.parametrize("entries", [{"b": 1.5, "z": 2.0}, {}])
def test_dict_vectorizer(entries):
    model = map_model("DictVectorizer", TensorProto.STRING, TensorProto.FLOAT, string_vocabulary=["a", "b"])
    assert_close(backend.run_model(model, [entries])[0], floats([[0, entries.get("b", 0)]]))


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(cast_to, form):
    model = map_model(
        "CastMap", TensorProto.INT64, TensorProto.FLOAT, cast_to=cast_to, map_form=form, max_map=5
    )
    feeds = {"x0": {3: 1.5, 0: -2.25}}
    assert_close(list(backend.run_model(model, feeds)), run_onnxruntime(model, feeds))


def test_zip_map():
    node = ("ZipMap", 1, floats([[0.1, 0.9], [1, 0]]))
    assert run(*node, classlabels_strings=["a", "b"]) == run_onnxruntime(
        *ml_model(*node, classlabels_strings=["a", "b"])
    )


def test_a_lone_score_is_transformed_as_the_spec_says():
    (y,) = run("TreeEnsembleRegressor", 3, floats([[0]]), n_targets=1, post_transform="LOGISTIC", **stump())
    assert_close(y, floats([[1 / (1 + np.exp(-1))]]))


@pytest.mark.parametrize(("number", "expected"), [(1, [0.75, 0.25]), (2, [0.75, 0.5]), (3, [1, 0])])
def test_tree_ensemble_numbers_its_transforms_as_the_spec_does(number, expected):
    one_leaf = {
        f"nodes_{side}{kind}": [int(kind == "leafs")]
        for side in ("true", "false")
        for kind in ("leafs", "nodeids")
    }
    (y,) = run(
        "TreeEnsemble",
        5,
        floats([[0]]),
        n_targets=2,
        tree_roots=[0],
        post_transform=number,
        nodes_featureids=[0],
        nodes_modes=numpy_helper.from_array(np.zeros(1, np.uint8)),
        nodes_splits=numpy_helper.from_array(floats([0])),
        leaf_targetids=[0],
        leaf_weights=numpy_helper.from_array(floats([np.log(3)])),
        **one_leaf,
    )
    assert_close(y, floats([expected]))
