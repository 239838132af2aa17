import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxdiff
from onnxdiff.diff.graph.constants import CHUNK
from tests.diff.planting import copy
from tests.diff.small_models import found, holding, noise, rules, text, weighted
from tests.support import parse

NUMERIC = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def figures(old, new, **options):
    (finding,) = found(holding(old), holding(new), **options)
    return finding.details


@pytest.mark.parametrize("size", [5, 5000])
@pytest.mark.parametrize("elem_type", NUMERIC, ids=TensorProto.DataType.Name)
def test_one_changed_element_of_any_type(elem_type, size):
    old = np.ones(size).astype(helper.tensor_dtype_to_np_dtype(elem_type))
    new = old.copy()
    new[-1] = 2 if "e8m0" in old.dtype.name else 0
    details = figures(old, new)
    assert (details["changed"], details["max_abs"]) == (1, 1)
    assert details["relative_error"] == pytest.approx(size**-0.5)
    assert found(holding(old), holding(old.copy())) == []


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_figures_agree_with_numpy_across_chunks(scale):
    old = (np.random.default_rng(0).standard_normal(3 * CHUNK + 5) * scale).astype(np.float32)
    new = old.copy()
    new[CHUNK + 7 : 2 * CHUNK] *= -0.5
    a, b = old.astype(np.float64), new.astype(np.float64)
    details = figures(old, new)
    assert details["changed"] == CHUNK - 7
    assert details["max_abs"] == pytest.approx(np.abs(a - b).max(), rel=1e-6)
    assert details["relative_error"] == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a), rel=1e-4)
    assert details["cosine"] == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), rel=1e-4)


def test_integers_beyond_what_a_double_holds():
    assert figures(np.array([2**62]), np.array([2**62 + 1]))["max_abs"] == 1
    assert figures(np.array([-(2**63)]), np.array([2**63 - 1]))["max_abs"] == 2**64 - 1


def test_signed_zeros_and_nan_payloads_differ_until_a_tolerance_is_given():
    nans = np.array([[0x7FC00000], [0x7FC00001]], np.uint32).view(np.float32)
    for old, new in (nans, np.array([[0.0], [-0.0]], np.float32)):
        assert figures(old, new)["changed"] == 1
        assert found(holding(old), holding(new), atol=0) == found(holding(new), holding(new)) == []


def test_new_nan_and_infinity_are_breaking_whatever_the_tolerance():
    old, new = np.array([1, 2, np.nan, 4], np.float32), np.array([np.nan, np.inf, np.nan, 5], np.float32)
    (finding,) = found(holding(old), holding(new), atol=1e30)
    assert (finding.rule, finding.severity) == ("weight-not-finite", "breaking")
    assert [finding.details[key] for key in ("changed", "new_nan", "new_infinite", "max_abs")] == [2, 1, 1, 1]


def test_strings():
    old = np.array(["a", "bc"] * 2000, object)
    assert figures(old, np.array(["ab", "c"] + ["a", "bc"] * 1999, object))["changed"] == 2


def sparse(values, positions, shape):
    parts = (
        numpy_helper.from_array(np.array(values, np.float32)),
        numpy_helper.from_array(np.array(positions)),
    )
    return helper.make_sparse_tensor(*parts, shape)


def test_sparse_tensors_are_compared_by_value():
    assert (
        found(holding(sparse([5], [[1, 0]], [2, 2])), holding(np.array([[0, 0], [5, 0]], np.float32))) == []
    )
    huge = [10**6, 10**6]
    assert figures(sparse([1, 2], [3, 10**11], huge), sparse([1, 2], [3, 10**11 + 1], huge))["changed"] == 2


def test_tolerances():
    old, new = np.array([1, 100], np.float32), np.array([1.01, 101], np.float32)
    assert figures(old, new, atol=0.02)["changed"] == 1
    report = onnxdiff.compare(holding(old), holding(new), rtol=0.02)
    assert (report.outcome, report.verdict) == (0, "The models are the same within the tolerance.")


@pytest.mark.parametrize(
    ("body", "old", "new", "rule"),
    [
        ("y = Reshape(x, c)", "value_ints=[2, 3]", "value_ints=[3, 2]", "constant-changed"),
        ("s = Concat<axis=0>(c, c) y = Expand(x, s)", "value_ints=[2]", "value_ints=[3]", "constant-changed"),
        ('y = Resize(x, "", c)', "value_floats=[1.0, 2.0]", "value_floats=[1.0, 3.0]", "constant-changed"),
        ("y = Gather(x, c)", "value_int=0", "value_int=1", "weight-changed"),
    ],
)
def test_no_tolerance_hides_a_shape_or_an_index(body, old, new, rule):
    assert rules(*(text(f"c = Constant<{value}>() {body}") for value in (old, new)), atol=10) == [rule]


def test_another_type_or_shape():
    values = np.linspace(0, 1, 12, dtype=np.float32)
    (finding,) = found(holding(values), holding(values.astype(ml_dtypes.bfloat16)), atol=1)
    assert finding.rule == "weight-retyped"
    assert 0 < finding.details["max_abs"] <= 2**-9
    assert rules(holding(values), holding(values.reshape(3, 4))) == ["weight-reshaped"]


def test_weights_that_nothing_reads():
    fewer = holding(np.ones(3))
    more, other = copy(fewer), copy(fewer)
    more.graph.initializer.append(numpy_helper.from_array(np.zeros(3), "spare"))
    other.graph.initializer.append(numpy_helper.from_array(np.arange(3.0), "spare"))
    assert (rules(fewer, more), rules(more, fewer)) == (["weight-added"], ["weight-removed"])
    assert rules(more, other) == ["weight-changed"]


def test_tensors_that_the_checker_rejects():
    short, other = (
        TensorProto(data_type=TensorProto.FLOAT, dims=[9], raw_data=data) for data in (b"ab", b"ac")
    )
    assert found(holding(short), holding(short)) == []
    assert rules(holding(short), holding(other)) == ["weight-changed"]


WEIGHT = np.random.default_rng(0).standard_normal((64, 32)).astype(np.float32)


def with_weights(body, **weights):
    model = text(body, 21, "(float[2, 64] x) => (float[2, 32] y)")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()
    )
    return model


def quantized(scale, zero=0):
    values = np.clip(np.round(WEIGHT / scale) + zero, -128, 127).astype(np.int8)
    return values, (values.astype(np.float32) - zero) * scale


def quantized_forms():
    scale, columns = np.float32(0.04), np.abs(WEIGHT).max(axis=0) / 127
    blocks = np.abs(WEIGHT).reshape(4, 16, 32).max(axis=1) / 127
    product = "y = MatMul(x, d)"
    values, real = quantized(scale, 3)
    yield with_weights(f"d = DequantizeLinear(q, s, z) {product}", q=values, s=scale, z=np.int8(3)), real
    transposed = "d = DequantizeLinear(q, s, z) y = Gemm<transB=1>(x, d)"
    yield with_weights(transposed, q=values.T, s=scale, z=np.int8(3)), real
    values, real = quantized(columns)
    yield with_weights(f"d = DequantizeLinear(q, s) {product}", q=values, s=columns), real
    dynamic = "a, b, c = DynamicQuantizeLinear(x) i = MatMulInteger(a, q, c) f = Cast<to=1>(i) m = Mul(b, s)"
    yield with_weights(f"{dynamic} y = Mul(f, m)", q=values, s=columns), real
    values, real = quantized(blocks.repeat(16, axis=0))
    yield (
        with_weights(f"d = DequantizeLinear<axis=0, block_size=16>(q, s) {product}", q=values, s=blocks),
        real,
    )
    nibbles = np.clip(np.round(WEIGHT.T / 0.5) + 8, 0, 15).astype(np.uint8)
    packed = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).reshape(32, 4, 8)
    body = "y = com.microsoft.MatMulNBits<K=64, N=32, bits=4, block_size=16>(x, q, s)"
    yield with_weights(body, q=packed, s=np.full(128, 0.5, np.float32)), (nibbles.T - 8.0) * 0.5


@pytest.mark.parametrize(("model", "real"), list(quantized_forms()), ids=lambda _: "")
def test_a_quantized_weight_is_compared_with_its_original(model, real):
    original = with_weights("y = MatMul(x, w)", w=WEIGHT)
    for pair in ((original, model), (model, original)):
        (finding,) = found(*pair, only="weights")
        assert finding.rule == "weight-quantized"
        assert finding.details["max_abs"] == pytest.approx(np.abs(real - WEIGHT).max(), rel=1e-4)


def test_changed_weights_are_ranked_and_rolled_up():
    def model(factors):
        result = holding(*(np.full(16, factor, np.float32) for factor in factors))
        for index, (tensor, node) in enumerate(zip(result.graph.initializer, result.graph.node, strict=True)):
            tensor.name = node.input[0] = f"blocks.{index // 3}.w{index % 3}"
        return result

    report = onnxdiff.compare(model([1] * 9), model([1.5, 1.5, 1, 3, 2, 4, 1.25, 1.25, 1.25]))
    assert [f.subject for f in report.findings[:3]] == ["blocks.1.w2", "blocks.1.w0", "blocks.1.w1"]
    assert [tuple(module.values()) for module in report.data["modules"]] == [
        ("blocks.1", 3, 3, pytest.approx((14 / 3) ** 0.5)),
        ("blocks.0", 3, 2, 0.5),
        ("blocks.2", 3, 3, 0.25),
    ]


def test_memory_does_not_grow_with_the_weights(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        onnx.save(holding(np.full(1 << 24, value, np.float32)), tmp_path / f"{name}.onnx")
    tracemalloc.start()
    (finding,) = found(tmp_path / "a.onnx", tmp_path / "b.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finding.details["changed"] == 1 << 24
    assert peak < 24 << 20


@pytest.mark.parametrize(
    "body",
    ["w = DequantizeLinear(q, s) y = Neg(w)", "p = MatMulInteger(x, q) f = Cast<to=1>(p) y = Mul(f, s)"],
)
def test_an_absolute_tolerance_does_not_hide_another_scale(body):
    signature = "(int8[2, 2] x) => (float[2, 2] y) <int8[2, 2] q = {100, -100, 5, 7}, float s = {%s}>"
    old, new, near = (text(body, signature=signature % scale) for scale in (0.0001, 0.0009, 0.00010001))
    assert [finding.subject for finding in found(old, new, atol=0.001)] == ["s"]
    assert found(old, near, rtol=0.001) == []


def test_copies_of_a_small_constant_share_a_row_of_the_ranking():
    old, new = (holding(*[np.float32([value])] * 6, np.float32([other])) for value, other in ((1, 4), (2, 5)))
    assert [row[-1] for row in onnxdiff.compare(old, new).tables[0].rows] == ["w0 and 5 more", "w6"]


def test_weights_without_a_counterpart_are_no_pass_when_only_weights_are_compared():
    bare = parse("g (float[2, 16] x) => (float[2, 16] y) { y = Relu(x) }", 13)
    grown = parse("g (float[2, 16] x) => (float[2, 16] y) { p = MatMul(x, w)\n y = Relu(p) }", 13)
    grown.graph.initializer.append(numpy_helper.from_array(np.eye(16, dtype=np.float32), "w"))
    report = onnxdiff.compare(bare, grown, only="weights")
    assert [(finding.rule, finding.old, finding.new) for finding in report.findings] == [
        ("weights-unpaired", 0, 1)
    ]
    assert report.outcome == onnxdiff.Outcome.FAILED
    assert "weights-unpaired" not in {finding.rule for finding in onnxdiff.compare(bare, grown).findings}
    assert not onnxdiff.compare(grown, grown, only="weights").findings


def test_a_packed_weight_is_called_by_its_bits():
    *_, (packed, _) = quantized_forms()
    (finding,) = found(with_weights("y = MatMul(x, w)", w=WEIGHT), packed, only="weights")
    assert "float32 -> 4-bit, largest difference" in finding.message


@pytest.mark.parametrize("per_column", [False, True])
def test_the_weights_of_a_quantized_lstm_are_compared_with_the_originals(per_column):
    weights = {"w": noise(2, 16, 8), "r": noise(2, 16, 4)}
    stored, errors = {}, {}
    for name, values in weights.items():
        scale = np.abs(values).max(axis=2 if per_column else (1, 2), keepdims=True) / 127
        codes = np.round(values / scale)
        errors[name] = np.abs(codes * scale - values).max()
        stored |= {f"q{name}": codes.transpose(0, 2, 1).astype(np.int8), f"s{name}": scale.squeeze()}
        stored[f"z{name}"] = np.zeros(scale.squeeze().shape, np.int8)
    attributes = '<hidden_size=4, direction="bidirectional">'
    old = weighted(f"y = LSTM{attributes}(x, w, r)", shape="3, 1, 8", **weights)
    body = f'y = com.microsoft.DynamicQuantizeLSTM{attributes}(x, qw, qr, "", "", "", "", "", sw, zw, sr, zr)'
    findings = found(old, weighted(body, shape="3, 1, 8", **stored), only="weights")
    assert {f.rule for f in findings} == {"weight-quantized"}
    assert {f.subject: f.details["max_abs"] for f in findings} == pytest.approx(errors, rel=1e-3)


@pytest.mark.parametrize(
    ("operator", "old", "new", "is_harmless"),
    [
        ("Add", -3e38, -65504, True),
        ("Add", 1e-12, 1e-7, True),
        ("Mul", 1e6, 65504, False),
        ("Mul", 1e-12, 1e-7, False),
    ],
)
def test_a_clipped_mask_or_epsilon_does_not_head_the_ranking(operator, old, new, is_harmless):
    def model(dtype, constant):
        body = f"v0 = {operator}(x, c) " + " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(6))
        weights = {f"w{i}": noise(8, 8, seed=i).astype(dtype) for i in range(6)}
        return weighted(f"{body} y = Neg(v6)", c=dtype(constant), **weights)

    report = onnxdiff.compare(model(np.float32, old), model(np.float16, new))
    assert (report.tables[0].rows[0][-1] != "c") == is_harmless
    assert (float(report.summary["weights"].split()[-1]) < 1e-3) == is_harmless
    assert ("clipped" in next(f.message for f in report.findings if f.subject == "c")) == is_harmless


@pytest.mark.parametrize(
    ("node", "scopes", "bias", "place"),
    [
        ("/encoder/layer.2/dense/MatMul", "", "b", "in encoder.layer.2.dense"),
        (
            "node_MatMul_7",
            "['', 'model', 'model.layers.0.up_proj', 'linear_2']",
            "b",
            "in model.layers.0.up_proj",
        ),
        ("MatMul_7", "", "fc1.bias", "in fc1"),
        ("MatMul_7", "", "b", "of MatMul_7"),
    ],
)
def test_a_numbered_weight_is_given_with_its_layer(node, scopes, bias, place):
    def model(factor):
        result = weighted(
            "t = Identity(w) p = MatMul(x, t) y = Add(p, b)", w=factor * noise(8, 8), b=noise(8)
        )
        identity, product, add = result.graph.node
        result.graph.initializer[0].name = identity.input[0] = "onnx::MatMul_435"
        result.graph.initializer[1].name = add.input[1] = bias
        product.name = node
        product.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
        return result

    (finding,) = found(model(1), model(2))
    assert finding.message.startswith(f"'onnx::MatMul_435' {place}: ")


def test_many_small_weights_get_the_figures_that_each_gets_alone():
    old = [noise(5, seed=seed).astype(np.float32) for seed in range(20)]
    new = [values * np.float32([1, 2, 1, -3, 1]) for values in old]
    old[3][:], new[4][0], new[5][:] = 0, np.nan, 0
    together = {f.subject: f.details for f in found(holding(*old), holding(*new))}
    for index, pair in enumerate(zip(old, new, strict=True)):
        alone = figures(*pair)
        for key in ("changed", "new_nan", "max_abs", "relative_error", "cosine"):
            expected = alone[key] and pytest.approx(alone[key], rel=1e-5)
            assert together[f"w{index}"][key] == expected


def test_a_changed_shape_is_no_part_of_a_modules_error():
    def model(shape, factor):
        body = "r = Reshape(x, target) y = Mul(r, w)"
        return weighted(body, shape="16", w=factor * noise(16), target=shape)

    report = onnxdiff.compare(model([1, 16], 1), model([-1, 16], 1.5))
    (module,) = report.data["modules"]
    assert (module["changed"], module["relative_error"]) == (1, pytest.approx(0.5))


def test_the_tables_of_a_quantized_embedding_are_compared_with_the_originals():
    tables = {"words": noise(40, 8), "places": noise(16, 8), "g": noise(8) + 3, "b": noise(8, seed=1)}
    ids = "i = Cast<to=6>(x)"
    old = weighted(
        f"{ids} u = Gather(words, i) v = Gather(places, at) t = Add(u, v) y = LayerNormalization(t, g, b)",
        at=np.arange(8), **tables,
    )  # fmt: skip
    codes = {f"q{name}": np.uint8(np.round(values / 0.05) + 128) for name, values in tables.items()}
    inputs = 'i, "", qwords, qplaces, "", qg, qb, "", s, s, "", s, s, z, z, "", z, z'
    body = f"{ids} y, n = com.microsoft.QEmbedLayerNormalization<epsilon=0.00001>({inputs})"
    findings = found(old, weighted(body, s=0.05, z=np.uint8(128), **codes), only="weights")
    assert {(f.rule, f.subject) for f in findings} == {("weight-quantized", name) for name in tables}
    assert max(f.details["max_abs"] for f in findings) <= 0.0251
