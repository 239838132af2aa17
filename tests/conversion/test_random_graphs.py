"""A short run of the differential test. `python -m tests.conversion.differential 10000` is a long one."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdiff
from onnxdiff.conversion.adapters.math import activations
from tests.conversion import differential
from tests.conversion.random_graphs import NEWEST, OLDEST, random_graph

opsets = st.integers(OLDEST + 4, NEWEST)


def test_no_random_model_is_silently_wrong():
    verdicts = {seed: differential.judge(seed) for seed in range(120)}
    faults = (differential.WRONG, differential.CRASHED)
    assert {seed: cause for seed, (outcome, cause) in verdicts.items() if outcome in faults} == {}
    assert sum(outcome == differential.RIGHT for outcome, _ in verdicts.values()) > 90


def test_a_fault_that_verification_misses_is_found(monkeypatch):
    convert = onnxdiff.convert
    monkeypatch.setattr(onnxdiff, "convert", lambda model, to: convert(model, to=to, verify=False))
    monkeypatch.setattr(activations, "scaled", lambda edit, x, factor: x)
    assert differential.WRONG in (differential.judge(seed, "activation")[0] for seed in range(200))


@settings(max_examples=15)
@given(st.integers(0, 2**32), opsets, opsets)
def test_the_same_graph_gives_the_same_bytes(seed, opset, to):
    model = random_graph(np.random.default_rng(seed), opset).model(is_stale=False)

    def converted():
        try:
            return onnxdiff.convert(model, to=to, verify=False).to_proto().SerializeToString()
        except onnxdiff.ConversionError as refusal:
            return str(refusal)

    assert converted() == converted()
