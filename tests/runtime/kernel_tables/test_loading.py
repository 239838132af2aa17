import subprocess
import sys

import onnxruntime
import pytest

from onnxdiff.model import load
from onnxdiff.opsets.calls import Call
from onnxdiff.options import RunOptions
from onnxdiff.runtime import RuntimeFailure, runtime_named
from onnxdiff.runtime.kernel_tables import (
    Cause,
    installed_release,
    loading_releases,
    model_obstacles,
    node_obstacle,
    release_of,
    releases,
    releases_text,
)
from tests.runtime.releases import cached_releases
from tests.support import FIXTURES, ROOT, parse

MICROSOFT = {"com.microsoft": 1}
NODES = (
    "Add (x, x)",
    "Bernoulli (x)",
    "CastLike (x, x)",
    "GlobalLpPool (x)",
    "HardSwish (x)",
    "MeanVarianceNormalization (x)",
    "RandomNormalLike (x)",
    "Sin (x)",
)


def one(node, opset, kind="float", ir_version=8, **domains):
    return load(parse(f"g ({kind}[1, 1, 2, 2] x) => (y) {{ y = {node} }}", opset, ir_version, **domains))


def messages(model, version):
    return [obstacle.message for obstacle in model_obstacles(model)[release_of(version)]]


@pytest.mark.parametrize("name", ["onnxruntime-optimized", *cached_releases("onnxruntime")])
def test_the_tables_foretell_what_a_release_loads(name):
    runtime = runtime_named(name).as_deployed
    if not (release := release_of(runtime.version)):
        pytest.skip("this release has no table")
    newest = release.opsets[""]
    models = [
        one(node, opset, kind)
        for node in NODES
        for opset in (6, 15, 19, min(22, newest), newest)
        for kind in ("float", "float16", "double")
    ]
    models += [one("com.microsoft.Gelu (x)", 15, kind, **MICROSOFT) for kind in ("float", "float16")]
    models += [one("Neg (x)", newest + 1), one("Neg (x)", 13, **{"com.microsoft": 13})]
    models += [one("Neg (x)", 13, ir_version=release.ir_version + step) for step in (0, 1)]
    wrong = []
    for model in models:
        try:
            runtime(model, RunOptions()).load()
            failure = ""
        except RuntimeFailure as error:
            failure = error.cause
        if bool(failure) != bool(foretold := model_obstacles(model, [release])[release]):
            wrong.append((model.graph.nodes[0].op_type, model.opsets, failure, foretold))
    assert not wrong


@pytest.mark.parametrize(
    ("model", "version", "expected"),
    [
        (
            load(parse("g (float[2, 2] x) => (y) { y = EyeLike <dtype = 9> (x) }", 13)),
            "1.32",
            "has no kernel for EyeLike-9 on bool",
        ),
        (one("RandomNormalLike (x)", 22), "1.32", "has no kernel for RandomNormalLike-22"),
        (one("Identity (x)", 21, "int4"), "1.18", "has no element type int4"),
        (one("Neg (x)", 21), "1.17.3", "takes ai.onnx up to opset 20, not 21"),
        (one("Neg (x)", 13, ir_version=10), "1.15", "takes IR version 9, not 10"),
        (one("Neg (x)", 13, **{"ai.onnx.ml": 5}), "1.15", "takes ai.onnx.ml up to opset 3, not 5"),
        (one("own.Magic (x)", 13, own=7), "1.32", "does not know the domain own"),
        (
            one("com.microsoft.MatMulNBits (x, x, x)", 13, **MICROSOFT),
            "1.15",
            "has no com.microsoft.MatMulNBits at opset 1",
        ),
        (
            one("com.microsoft.GroupQueryAttention <softcap = 1.0> (x)", 13, **MICROSOFT),
            "1.18",
            "has com.microsoft.GroupQueryAttention-1 without the attribute softcap",
        ),
    ],
)
def test_what_stops_a_release_is_named(model, version, expected):
    assert messages(model, version) == [expected]


def test_nodes_count_at_any_depth_with_the_types_of_each_call():
    text = """g (float[2] x, int16[2] n, bool c) => (y, z) {
        y = local.Twice (x)
        z = If (c) <then_branch = a () => (p) { p = local.Twice (n) },
                    else_branch = b () => (q) { q = Abs (n) }>
    }
    <domain: "local", opset_import: ["": 14]> Twice (v) => (w) { [sum] w = Add (v, v) }"""
    (obstacle,) = model_obstacles(load(parse(text, 14, 8, local=1)))[releases()[0]]
    assert (obstacle.cause, obstacle.subject) == (Cause.TYPES, "Add-14")
    assert [node.where for node in obstacle.nodes] == ["If(z) > then_branch > Twice(p) > Twice > sum"]


def test_a_node_can_be_asked_about_without_a_model():
    def obstacle(spelled):
        return node_obstacle(Call("", "Erf", 13, (), (spelled,), (spelled,)), releases()[0])

    assert obstacle("tensor(double)").message == "has no kernel for Erf-13 on float64"
    assert obstacle("tensor(float)") is obstacle("tensor(float16)") is obstacle("") is None


def test_releases_as_text():
    loading = loading_releases(model_obstacles(one("Neg (x)", 21, ir_version=10)))
    assert releases_text(loading) == f"1.18 to {releases()[-1].name}"
    assert releases_text([releases()[0], *releases()[2:5]]) == "1.15 and 1.17 to 1.19"
    assert [release.minor for release in releases()] == list(range(15, releases()[-1].minor + 1))


def test_the_installed_release_is_found():
    assert installed_release() is release_of(onnxruntime.__version__)


def test_it_does_not_import_onnxruntime():
    code = """import sys
from onnxdiff.model import load
from onnxdiff.runtime import kernel_tables
kernel_tables.installed_release(), kernel_tables.model_obstacles(load(sys.argv[1]))
assert "onnxruntime" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, FIXTURES / "classifier.onnxtxt"], cwd=ROOT, check=True)
