"""Lowering onnxruntime's operators, verified against onnxruntime."""

import numpy as np
import pytest

import onnxdiff
from tests.conversion.cases import floats
from tests.opsets.contrib.agreement import Fixed, Open, build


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


def test_without_onnxruntime_a_lowering_is_not_verified(monkeypatch):
    monkeypatch.setattr("onnxdiff.conversion.pipeline.has_onnxruntime", lambda: False)
    with pytest.raises(onnxdiff.VerificationError, match="pip install onnxruntime"):
        lowered("Gelu", [floats(4)])


def test_a_cache_with_an_open_head_size_is_generated_to_fit():
    past = [Open(floats(1, 2, 3, 16, seed=seed), None, None, None, "kv_cache_dim") for seed in range(2)]
    inputs = [floats(1, 1, 128), None, None, *past, Fixed(np.int32([3])), Fixed(np.asarray(np.int32(4)))]
    model, _ = build("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2)
    assert onnxdiff.convert(model, without="com.microsoft").report.verdict.endswith(", verified.")
