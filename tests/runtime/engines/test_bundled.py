import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from onnxdiff.errors import RunError
from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import evaluate_node, open_session
from tests.runtime.single_node import floats
from tests.support import parse, run_onnxruntime

X = floats([1, -2, 3])
FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def session(text, opset=18, seed=0, **opsets):
    return open_session(load(parse(text, opset, **opsets)), RunOptions(seed=seed))


def test_functions_take_references_defaults_omitted_inputs_and_overloads():
    model = parse(
        f"""g (float[3] x) => (float[3] a, float[3] b, float[3] c) {{
            a = local.Outer <slope = 0.5> (x)
            b = local.Outer (x, x)
            c = local.Outer:other (x)
        }}
        {FUNCTION} Outer <slope: float = 0.25> (x, unused) => (y) {{
            y = local.Inner <a: float = @slope> (x)
        }}
        {FUNCTION} Inner <a> (x, low) => (y) {{ t = LeakyRelu <alpha: float = @a> (x)  y = Clip (t, low) }}
        <domain: "local", overload: "other", opset_import: ["": 18]> Outer (x) => (y) {{ y = Neg (x) }}""",
        18,
        local=1,
    )
    outputs = open_session(load(model), RunOptions()).run({"x": X})
    assert [y.tolist() for y in outputs.values()] == [[1, -1, 3], [1, -0.5, 3], [-1, 2, -3]]


def test_a_graph_passed_to_a_function_reads_the_values_of_its_caller():
    running = session(
        f"""g (float[3] x, bool c) => (float[3] y) {{
            y = local.Choose <yes = yes () => (float[3] r) {{ r = Neg (x) }}> (c)
        }}
        {FUNCTION} Choose <yes> (c) => (y) {{
            y = If <then_branch: graph = @yes, else_branch: graph = @yes> (c)
        }}""",
        local=1,
    )
    assert running.run({"x": X, "c": True})["y"].tolist() == [-1, 2, -3]


def test_the_observer_sees_the_index_nodes_at_every_depth():
    running = session(
        f"""g (float[3] x, bool c) => (float[3] y) {{
            y = If (c) <then_branch = t () => (float[3] r) {{ r = local.F (x) }},
                        else_branch = e () => (float[3] s) {{ s = Abs (x) }}>
        }}
        {FUNCTION} F (a) => (b) {{ b = Neg (a) }}""",
        local=1,
    )
    seen = []
    running.run({"x": X, "c": True}, lambda node, inputs, outputs: seen.append((node, dict(inputs), outputs)))
    branch = running.model.graph.nodes[0]
    call = branch.subgraphs["then_branch"].nodes[0]
    assert [node for node, _, _ in seen] == [call.body.nodes[0], call, branch]
    assert [sorted(inputs) for _, inputs, _ in seen] == [["a"], ["x"], ["c", "x"]]
    assert all(outputs[0].tolist() == [-1, 2, -3] for _, _, outputs in seen)


def test_a_trace_is_lazy_and_ends_with_outputs_that_no_node_computes():
    running = session("g (float[3] x) => (float[3] b, float[3] x) { a = Neg (x)  b = Abs (a) }")
    done = []
    trace = running.trace({"x": X}, lambda node, *_: done.append(node.op_type))
    assert (next(trace)[0], done) == ("a", ["Neg"])
    assert np.geterr()["divide"] == "warn"
    assert [name for name, _ in trace] == ["b", "x"]
    assert [name for name, _ in running.trace({"x": X}, names={"b"})] == ["b"]


def test_scalars_are_arrays_and_floating_point_faults_are_silent():
    with warnings.catch_warnings(action="error"):
        y = session("g (float x) => (float y) { y = Log (x) }").run({"x": 0.0})["y"]
    assert (type(y), y.shape, y.dtype, y.item()) == (np.ndarray, (), np.float32, -np.inf)


def test_values_are_freed_after_their_last_use():
    chain = " ".join(f"v{index + 1} = Neg (v{index})  dead{index} = Abs (v{index})" for index in range(40))
    running, x = session(f"g (float[N] v0) => (float[N] v40) {{ {chain} }}"), np.ones(1 << 18, np.float32)
    tracemalloc.start()
    running.run({"v0": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_outputs_share_memory_with_nothing():
    running = session(
        """g (float[3] x) => (float[3] w, float[3] a, float[3] b, float[3] c, float[3] d, float[3] e)
        <float[3] w = {1, 2, 3}> {
            a = Identity (x)  b = Neg (x)  c = Identity (b)  d = Transpose (w)
            e = Constant <value_floats = [4.0, 5.0, 6.0]> ()
        }"""
    )
    x = X.copy()
    first = running.run({"x": x})
    expected = {name: value.tolist() for name, value in first.items()}
    for name, value in first.items():
        assert value.tolist() == expected[name]
        value.fill(0)
    assert {name: value.tolist() for name, value in running.run({"x": x}).items()} == expected


def test_an_initializer_that_is_an_input_is_its_default():
    running = session(
        "g (float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 1, 1}> { y = Add (x, w) }"
    )
    assert running.run({"x": X, "w": X})["y"].tolist() == [2, -4, 6]
    assert running.run({"x": X})["y"].tolist() == [2, -1, 4]


@pytest.mark.parametrize("size", [3, 3000])
def test_sparse_initializers(size):
    model = parse("g (float[1] x) => (float[N] y) { y = Add (x, w) }", 18)
    parts = numpy_helper.from_array(floats([5]), "w"), numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [size]))
    feeds = {"x": floats([1])}
    assert np.array_equal(
        open_session(load(model), RunOptions()).run(feeds)["y"], run_onnxruntime(model, feeds)[0]
    )


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "input 'x': no value was given"),
        ({"x": np.zeros((1, 2))}, "expected int64, not float64"),
        ({"x": [[0.5, 1]]}, "expected int64, not float64"),
        ({"x": [["1", "2"]]}, "expected int64, not string"),
        ({"x": np.zeros((1, 3), np.int64)}, r"expected shape \[N, 2\], not \[1, 3\]"),
        ({"x": np.zeros(2, np.int64)}, r"expected shape \[N, 2\], not \[2\]"),
        ({"x": None}, "expected a tensor"),
    ],
)
def test_a_bad_feed_is_named(feeds, message):
    with pytest.raises(RunError, match=message):
        session("g (int64[N, 2] x) => (int64[N, 2] y) { y = Neg (x) }").run(feeds)


@pytest.mark.parametrize(
    "text", [np.array(["é"]), np.array(["é".encode()]), np.array(["é".encode()], object), ["é"]]
)
def test_text_is_taken_in_any_of_its_forms(text):
    y = session("g (string[1] x) => (string[1] y) { y = Identity (x) }").run({"x": text})["y"]
    assert (y.dtype, y.tolist()) == (object, ["é"])


def test_a_failing_node_is_named_with_its_path_version_and_shapes():
    running = session(
        f"""g (float[3] x, float[N] z) => (float[3] y) {{ [call] y = local.F (x, z) }}
        {FUNCTION} F (a, b) => (c) {{ [sum] c = Add (a, b) }}""",
        local=1,
    )
    with pytest.raises(
        RunError, match=r"call > F > sum \(Add-14 on float32\[3\], float32\[2\]\): .*broadcast"
    ):
        running.run({"x": X, "z": X[:2]})


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("y = custom.Magic (x)", 18, "no operator custom.Magic"),
        ("y = other.Magic (x)", 18, "no operator other.Magic"),
        ("y = Gelu (x)", 13, "opset 13 has no operator Gelu"),
        ("y = Neg (x)", 99, "upgrade onnx"),
        ("y = ReduceMean <axes = [0]> (x)", 18, "has no attribute `axes`"),
        ("y = Unsqueeze (x)", 11, "needs the attribute `axes`"),
        ("y = Slice (x, x, x)", 9, "needs the attribute `ends`"),
        ("y = Clip (x, x)", 6, "at most 1 input"),
        ("y = Neg (ghost)", 18, "nothing defines the value 'ghost'"),
        ("y, z = Neg (x)", 18, "at most 1 output"),
        ("d = Cast <to = 11> (x)  y = Add (x, d)", 18, "mixes float32 and float64"),
    ],
)
def test_a_node_that_breaks_its_schema_is_refused(node, opset, message):
    with pytest.raises(RunError, match=message):
        session(f"g (float[3] x) => (float[3] y) {{ {node} }}", opset, custom=1).run({"x": X})


def random_numbers(nodes, outputs="a", seed=0):
    declared = ", ".join(f"float[N] {name}" for name in outputs)
    return [
        y.tolist()
        for y in session(f"g (float[3] x) => ({declared}) {{ {nodes} }}", seed=seed).run({"x": X}).values()
    ]


@given(st.integers(0, 2**40))
def test_noise_depends_on_the_seed_and_not_on_names_or_other_draws(seed):
    plain = random_numbers("a = RandomNormalLike (x)", seed=seed)
    others = "u = RandomUniformLike (x)  v = RandomNormal <shape = [4]> ()"
    assert random_numbers(f"{others}  z = RandomNormal <shape = [3]> ()", "z", seed) == plain
    assert random_numbers("a = RandomNormalLike (x)", seed=seed + 1) != plain


def test_draws_differ_unless_their_nodes_have_one_seed():
    first, second = random_numbers("a = RandomNormalLike (x)  b = RandomNormalLike (x)", "ab")
    assert first != second
    seeded = "a = RandomNormalLike <seed = 3.0> (x)  b = RandomNormalLike <seed = 3.0> (x)"
    assert random_numbers(seeded, "ab") == random_numbers(seeded, "a", seed=5) * 2


def test_evaluate_node():
    graph = load(
        parse("g (float[3] x) => (float[3] y) { y = Clip (x, , top)  z = ConstantOfShape (x) }", 18)
    ).graph
    assert evaluate_node(graph.nodes[0], [X, None, np.float32(2)])[0].tolist() == [1, -2, 2]
    with pytest.raises(RunError, match="past the limit"):
        evaluate_node(graph.nodes[1], [np.array([10**12])])


@pytest.mark.parametrize(
    "node", ["Gelu (x)", "BiasGelu (x, x)", "FastGelu (x, x)", "FastGelu (x)", "QuickGelu (x)"]
)
def test_the_activations_of_com_microsoft(node):
    model = parse(
        f"g (float[3] x) => (float[3] y) {{ y = com.microsoft.{node} }}", 18, **{"com.microsoft": 1}
    )
    y = open_session(load(model), RunOptions()).run({"x": X})["y"]
    np.testing.assert_allclose(y, run_onnxruntime(model, {"x": X})[0], atol=1e-6)


def test_nodes_out_of_order_run():
    model = parse("g (float[3] x) => (float[3] y) { y = Abs (t)  t = Neg (x) }", 18)
    assert open_session(load(model), RunOptions()).run({"x": X})["y"].tolist() == [1, 2, 3]
