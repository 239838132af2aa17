"""Every version of every operator has one implementation, and a new one never runs on old semantics."""

import inspect

import onnx.defs
import pytest

from onnxdiff import backend
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import dispatch, open_session
from onnxdiff.runtime.registry import KERNELS
from tests.runtime.single_node import floats
from tests.support import parse

SCHEMAS = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain in dispatch.REVIEWED_OPSETS]


def test_every_operator_version_has_an_implementation():
    missing = []
    for schema in SCHEMAS:
        try:
            dispatch.operator_at(schema.domain, schema.name, schema.since_version)
        except dispatch.Unsupported:
            missing.append(f"{schema.name}-{schema.since_version}")
    assert len(SCHEMAS) > 500
    assert missing == []


def test_each_version_has_one_kernel_which_takes_all_its_attributes():
    """So must its estimates, which count as zero when they raise."""
    dispatch.import_kernels()
    faults = []
    for schema in SCHEMAS:
        version = schema.since_version
        kernels = [
            k for k in KERNELS.get((schema.domain, schema.name), ()) if k.since <= version < (k.until or 1e9)
        ]
        faults += [f"{schema.name}-{version} has several kernels"] * (len(kernels) > 1)
        for kernel in kernels:
            try:
                attributes = dict.fromkeys(schema.attributes.keys() - {"consumed_inputs"})
                if "call" in inspect.signature(kernel.function).parameters:
                    attributes["call"] = None
                for function in filter(None, (kernel.function, kernel.size, kernel.flops)):
                    inspect.signature(function).bind_partial(**attributes)
            except TypeError as error:
                faults.append(f"{schema.name}-{version}: {error}")
    assert faults == []


@pytest.fixture
def reviewed_up_to(monkeypatch):
    def pretend(opset):
        monkeypatch.setitem(dispatch.REVIEWED_OPSETS, "", opset)
        dispatch.operator_at.cache_clear()

    yield pretend
    dispatch.operator_at.cache_clear()


def test_an_unreviewed_version_keeps_its_kernel_only_if_its_types_widened(reviewed_up_to):
    reviewed_up_to(12)
    x = floats([[1, 4]])
    assert backend.run_model(parse("g (float[1, 2] x) => (float[1, 2] y) { y = Sqrt (x) }", 13), x)[
        0
    ].tolist() == [[1, 2]]
    with pytest.raises(dispatch.Unsupported, match="no kernel for Hardmax-13"):
        dispatch.operator_at("", "Hardmax", 13)


def test_an_unreviewed_version_runs_as_its_function_body_unobserved(reviewed_up_to):
    reviewed_up_to(17)
    assert dispatch.operator_at("", "Mish", 18).kernel is None
    session = open_session(load(parse("g (float[N] x) => (float[N] y) { y = Mish (x) }", 18)), RunOptions())
    seen = []
    for x, expected in (([0, 30], [0, 30]), ([60], [60])):
        assert (
            session.run({"x": floats(x)}, lambda node, *_: seen.append(node.op_type))["y"].tolist()
            == expected
        )
    assert seen == ["Mish"] * 2
