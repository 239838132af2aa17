"""A small model with modules as PyTorch names them, and the report on an edited copy of it."""

from functools import cache

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser

from onnxdiff.diff import compare_models
from onnxdiff.model import load

LAYERS = 12


def layered(*, edited=False):
    """Edited, three layers have another alpha, layer 2 has another weight, and the head gains a Neg."""
    nodes, weights, x = [], [], "x"

    def add(op_type, module, *inputs, **attributes):
        name = f"/{module}/{op_type}"
        nodes.append(helper.make_node(op_type, inputs, [f"{name}_output_0"], name, **attributes))
        return nodes[-1].output[0]

    for layer in range(LAYERS):
        values = np.random.default_rng(layer).standard_normal((4, 4), np.float32) / 4
        values *= 1.5 if edited and layer == 2 else 1
        weights.append(numpy_helper.from_array(values, f"encoder.layer.{layer}.dense.weight"))
        product = add("MatMul", f"encoder/layer.{layer}/dense", x, weights[-1].name)
        alpha = 0.5 if edited and layer in (1, 3, 10) else 0.25
        x = add(
            "Add",
            f"encoder/layer.{layer}",
            x,
            add("LeakyRelu", f"encoder/layer.{layer}/act", product, alpha=alpha),
        )
    x = add("Neg", "head", x) if edited else x
    nodes.append(helper.make_node("Tanh", [x], ["y"], "/head/Tanh"))
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 4])] for name in "xy")
    graph = helper.make_graph(nodes, "layered", *ends, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def nested(operator):
    """The operator lies in a function that one branch of an If calls."""
    return parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "local": 1]>
        nested (float[4] x, bool c) => (float[4] y) {{
            [choice] z = If(c) <
                then_branch = one () => (float[4] a) {{ [call] a = local.F(x) }},
                else_branch = other () => (float[4] b) {{ [plain] b = Exp(x) }}
            >
            [last] y = Abs(z)
        }}
        <domain: "local", opset_import: ["": 18]>
        F (p) => (r) {{ [kept] q = Relu(p) [edited] r = {operator}(q) }}
    """)


def mapped(old, new, **options):
    return compare_models(load(old), load(new), with_map=True, **options)


@cache
def layered_report():
    return mapped(layered(), layered(edited=True), run=True)
