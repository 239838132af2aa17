import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxdiff.model import load
from onnxdiff.model.storage import Blob
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session, weight_cache
from tests.support import parse

SIDE, LAYERS = 128, 12
WEIGHT_BYTES = SIDE * SIDE * 4
FEEDS = {"x0": np.ones((1, SIDE), np.float32)}


@pytest.fixture
def reads(monkeypatch):
    sizes, read = [], Blob.read
    monkeypatch.setattr(Blob, "read", lambda *where: sizes.append((data := read(*where)).size) or data)
    return sizes


def layers(folder, form="initializer"):
    """Each layer doubles its input."""
    weights = [numpy_helper.from_array(2 * np.eye(SIDE, dtype=np.float32), f"w{n}") for n in range(LAYERS)]
    source = "v" if "widened first" in form else "w"
    nodes = [f"v{n} = Abs (w{n})" for n in range(LAYERS) if source == "v"]
    nodes += [f"x{n + 1} = MatMul (x{n}, {source}{n})" for n in range(LAYERS)]
    model = parse(f"g (float[1, N] x0) => (float[1, N] x{LAYERS}) {{ {' '.join(nodes)} }}", 18)
    if "branch" in form:
        branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
        model = parse("g (float[1, N] x0) => (float[1, N] y) <bool c = {1}> {}", 18)
        model.graph.node.append(helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch))
    for weight in weights:
        if form == "constant":
            model.graph.node.insert(0, helper.make_node("Constant", [], [weight.name], value=weight))
        else:
            model.graph.initializer.append(weight)
    onnx.save(model, folder / "layers.onnx")
    return load(folder / "layers.onnx")


@pytest.mark.parametrize("form", ["initializer", "constant", "widened first", "widened first in a branch"])
def test_a_run_holds_few_weights_at_a_time(tmp_path, form):
    model = layers(tmp_path, form)
    session = open_session(model, RunOptions())
    tracemalloc.start()
    (y,) = session.run(FEEDS).values()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (y == 2**LAYERS).all()
    assert peak < 4 * WEIGHT_BYTES


@pytest.mark.parametrize(("budget", "expected"), [(LAYERS * WEIGHT_BYTES, 2), (LAYERS * WEIGHT_BYTES - 1, 4)])
def test_repeated_runs_keep_weights_that_fit_the_budget(tmp_path, reads, monkeypatch, budget, expected):
    monkeypatch.setattr(weight_cache, "KEPT_BYTES", budget)
    session = open_session(layers(tmp_path), RunOptions())
    assert not reads
    for _ in range(4):
        assert (session.run(FEEDS)[f"x{LAYERS}"] == 2**LAYERS).all()
    assert len(reads) == expected * LAYERS


def test_two_traces_in_step_read_each_weight_once(tmp_path, reads):
    model = layers(tmp_path)
    traces = [open_session(model, RunOptions()).trace(FEEDS) for _ in range(2)]
    assert all(np.array_equal(first[1], second[1]) for first, second in zip(*traces, strict=True))
    assert len(reads) == LAYERS


def test_a_matrix_product_gets_no_mapping(tmp_path, reads):
    model = parse("g (float[1, 4096] x) => (float[1, 128] y) { y = MatMul (x, w) }", 18)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((4096, 128), np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    y = open_session(load(tmp_path / "m.onnx"), RunOptions()).run({"x": np.ones((1, 4096), np.float32)})["y"]
    assert ((y == 4096).all(), reads) == (True, [4096 * 128 * 4])


@pytest.mark.parametrize("padding", range(4))
def test_gather_does_not_read_its_table_at_any_alignment(tmp_path, reads, padding):
    table = np.arange(1 << 19, dtype=np.float32).reshape(-1, 64)
    model = parse("g (int64[2] i) => (float[2, 64] y) { t = Identity (table)  y = Gather (t, i) }", 18)
    model.producer_name = "x" * (padding + 1)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(model, tmp_path / "table.onnx")
    y = open_session(load(tmp_path / "table.onnx"), RunOptions()).run({"i": [5, -1]})["y"]
    assert np.array_equal(y, table[[5, -1]])
    assert not reads
