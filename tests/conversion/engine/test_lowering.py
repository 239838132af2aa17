"""Lowering onnxruntime's operators, verified against onnxruntime."""

import numpy as np
import pytest

import onnxdiff
from onnxdiff.opsets.contrib import recurrent
from tests.conversion.cases import floats
from tests.opsets.contrib.agreement import Fixed, Open, build
from tests.support import run_onnxruntime


def lowered(op_type, inputs, **attributes):
    model, feeds = build(op_type, inputs, **attributes)
    report = onnxdiff.convert(model, to=21, without="com.microsoft", inputs=feeds).report
    assert report.verdict.endswith(", verified.")
    return " ".join(finding.message for finding in report.findings if finding.rule == "meaning-chosen")


def test_nan_in_a_hidden_key_is_named_and_no_fault():
    inputs = [*(floats(1, 4, 32, seed=seed) for seed in range(3)), None, None, np.int32([3]), np.int32(4)]
    assert "hidden" in lowered("GroupQueryAttention", inputs, outputs=3, num_heads=2, kv_num_heads=2)


def test_infinity_in_a_layer_norm_is_named_and_no_fault():
    inputs = [Open(floats(2, 3, 4), "batch"), Open(floats(2, 3, 4, seed=1), "other"), Fixed(floats(4))]
    assert "infinite" in lowered("SkipLayerNormalization", inputs)


def test_an_operator_without_a_cpu_kernel_is_named_as_the_obstacle():
    with pytest.raises(onnxdiff.VerificationError, match="CPU build cannot run GroupNorm") as refusal:
        lowered("GroupNorm", [floats(1, 5, 5, 4), floats(4), floats(4)], groups=2, activation=0)
    assert "--inputs" not in refusal.value.report.verdict


def test_without_onnxruntime_a_lowering_is_not_verified(monkeypatch):
    monkeypatch.setattr("onnxdiff.conversion.pipeline.has_onnxruntime", lambda: False)
    with pytest.raises(onnxdiff.VerificationError, match="pip install onnxruntime"):
        lowered("Gelu", [floats(4)])


def test_a_cache_with_an_open_head_size_is_generated_to_fit():
    past = [Open(floats(1, 2, 3, 16, seed=seed), None, None, None, "kv_cache_dim") for seed in range(2)]
    inputs = [floats(1, 1, 128), None, None, *past, Fixed(np.int32([3])), Fixed(np.asarray(np.int32(4)))]
    model, _ = build("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2)
    assert onnxdiff.convert(model, without="com.microsoft").report.verdict.endswith(", verified.")


def quantized_product(*more, **attributes):
    weight = np.random.default_rng(0).integers(0, 256, (8, 2, 16), np.uint8)
    inputs = [Open(floats(3, 64), "rows"), Fixed(weight), Fixed(floats(8, 2, seed=1)), *more]
    model, feeds = build("MatMulNBits", inputs, K=64, N=8, block_size=32, **attributes)
    return model, feeds, onnxdiff.convert(model, without="com.microsoft", inputs=feeds)


def test_a_bias_keeps_the_shape_that_onnxruntime_asks_for():
    assert quantized_product(None, None, Fixed(floats(8)))[2].report.verdict.endswith(", verified.")


def test_the_verdict_says_how_far_rounded_activations_take_the_source():
    model, feeds, conversion = quantized_product(accuracy_level=4)
    (old,), (new,) = (run_onnxruntime(each, feeds) for each in (model, conversion.to_proto()))
    apart = conversion.report.data["verification"]["difference_from_onnxruntime_kernels"]
    assert apart == pytest.approx(np.abs(old - new).max(), rel=0.01)
    assert f"{apart:.3g} away" in conversion.report.verdict


def quantized_lstm():
    rng = np.random.default_rng(0)
    weights = [Fixed(rng.integers(-64, 64, (1, rows, 256), np.int8)) for rows in (8, 64)]
    scales = [Fixed(np.float32([0.004])), Fixed(np.int8([0]))] * 2
    inputs = [Open(floats(20, 6, 8), "steps", "batch"), *weights, *[None] * 5, *scales]
    model, feeds = build("DynamicQuantizeLSTM", inputs, outputs=3, hidden_size=64)
    return onnxdiff.convert(model, without="com.microsoft", inputs=feeds).report


def test_a_quantized_state_may_be_rounded_otherwise():
    assert any("one thread" in finding.message for finding in quantized_lstm().findings)


def test_a_fault_is_not_taken_for_the_rounding_of_a_state(monkeypatch):
    cell = recurrent._cell
    monkeypatch.setattr(recurrent, "_cell", lambda op, gates, c, *rest: cell(op, gates, c * 0.95, *rest))
    with pytest.raises(onnxdiff.ConversionError, match="not equal"):
        quantized_lstm()


def test_a_buffer_and_its_beams_are_generated_to_fit():
    inputs = [*(Open(floats(2, 1, 8, seed=seed), "batch", "tokens") for seed in range(3)), None, None, None]
    inputs += [Open(floats(2, 2, 6, 4, seed=seed), "batch", None, "rows") for seed in range(2)]
    inputs += [np.int32([3]), Open(np.zeros((2, 1, 6), np.int32), "batch", None, "rows")]
    model, _ = build("MultiHeadAttention", inputs, outputs=3, num_heads=2)
    assert onnxdiff.convert(model, without="com.microsoft").report.verdict.endswith(", verified.")
