"""Models that use every place where a tensor or a note can sit."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support import parse

UNKNOWN_FIELD = b"\xfa\x7f\x05later"  # Number 2047, which no onnx release defines.


def weight(name, shape=(16, 32), seed=0, dtype=np.float32):
    return numpy_helper.from_array(np.random.default_rng(seed).standard_normal(shape).astype(dtype), name)


def linear(opset=11, seed=0):
    model = parse(
        "g (float[n, 16] x) => (float[n, 1, 32] y) { p = MatMul(x, w)\n y = Unsqueeze<axes=[1]>(p) }",
        opset,
        7,
    )
    model.graph.initializer.append(weight("w", seed=seed))
    return model


def nested(depth):
    model = linear()
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
    graph.name = "innermost"
    return model


def nested_functions(count, calls):
    """Each calls the next so many times. With 0, the last calls the first."""
    text = "g (float[2] x) => (float[2] y) { y = local.F0(x) }"
    for index in range(count):
        callee = f"local.F{(index + 1) % count}" if calls == 0 or index + 1 < count else "Relu"
        body = "".join(f"v{i + 1} = {callee}(v{i})\n" for i in range(calls or 1))
        text += '<domain: "local", opset_import: ["": 13, "local": 1]>'
        text += f"F{index}(v0) => (v{calls or 1}) {{{body}}}"
    return parse(text, 13, local=1)


def save_external(model, path, location="weights.bin"):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(
        copy, path, save_as_external_data=True, location=location, size_threshold=0, convert_attribute=True
    )
    return path


def everything():
    """Local functions, a ZipMap output, sparse initializers, training info, metadata and unknown fields."""
    model = parse(
        """
        g (float[n, 16] x, bool c) => (seq(map(int64, float)) labelled, float[n, 32] y) <float[n, 32] p> {
            p = MatMul(x, w)
            q = local.Shift<axis=1>(p)
            r = If(c) <
                then_branch = a () => (float[n, 32] s) { s = Add(q, inner) },
                else_branch = b () => (float[n, 32] t) { t = Mul(q, typed) }
            >
            y = Add(r, sparse)
            labelled = ai.onnx.ml.ZipMap(y)
        }
        <domain: "local", opset_import: ["": 17]>
        Shift<axis>(v) => (u) {
            k = Constant()
            z = Softmax<axis: int = @axis>(v)
            m = ReduceMax(k)
            u = Add(z, m)
        }
        """,
        17,
        local=1,
        **{"ai.onnx.ml": 3},
    )
    graph, function = model.graph, model.functions[0]
    graph.node[4].attribute.append(helper.make_attribute("classlabels_int64s", range(32)))
    function.node[0].attribute.append(helper.make_attribute("value", weight("k", seed=1)))
    graph.initializer.extend(
        [weight("w"), helper.make_tensor("typed", TensorProto.FLOAT, [1, 32], range(32))]
    )
    graph.initializer.append(helper.make_tensor("packed", TensorProto.FLOAT, [600], range(600)))
    graph.node[2].attribute[0].g.initializer.append(weight("inner", (32,), 2))
    indices = numpy_helper.from_array(np.array([1, 7, 30]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(weight("sparse", (3,)), indices, [32]))
    model.training_info.add().initialization.initializer.append(weight("rate", seed=3))
    branch = graph.node[2].attribute[0].g
    holders = [model, graph, function, branch, *graph.node, *function.node, *branch.node, *graph.initializer]
    for index, holder in enumerate([*holders, *graph.input, *graph.output, *graph.value_info]):
        holder.doc_string = f"doc {index}"
        holder.metadata_props.add(key="origin", value=f"layer {index}")
        holder.MergeFromString(UNKNOWN_FIELD)
    return model
