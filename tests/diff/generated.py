"""Graphs for the matcher: random ones, and stacks of identical layers."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

UNARY = ["Relu", "Tanh", "Sigmoid", "Abs", "Exp"]
BINARY = ["Add", "Mul", "Sub", "Div"]
WIDTH = 4


def value(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [WIDTH, WIDTH])


class Builder:
    def __init__(self, random, weights="distinct"):
        """`weights` are "distinct", "equal" copies, or "tied" to one initializer."""
        self.random, self.weights = random, weights
        self.nodes, self.initializers, self.functions, self.count = [], [], [], 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, f"{op_type}_{self.count}", **attributes))
        return names[0] if outputs == 1 else names

    def weight(self):
        if self.weights == "tied" and self.initializers:
            return self.initializers[0].name
        seed = self.random.getrandbits(32) if self.weights == "distinct" else 0
        values = np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), np.float32)
        self.initializers.append(numpy_helper.from_array(values, self.name()))
        return self.initializers[-1].name

    def inner(self, build):
        """The nodes that `build` makes, and its result."""
        outer, self.nodes = self.nodes, []
        result = build()
        nodes, self.nodes = self.nodes, outer
        return nodes, result

    def scatter(self, values, size, depth=0):
        values, random = list(values), self.random

        def pick():
            return random.choice(values[-4:] if random.random() < 0.8 else values)

        for _ in range(size):
            roll = random.random()
            if roll < 0.3:
                values.append(self.op(random.choice(UNARY), pick()))
            elif roll < 0.45:
                values.append(self.op("LeakyRelu", pick(), alpha=random.choice([0.125, 0.25])))
            elif roll < 0.7:
                values.append(self.op(random.choice(BINARY), pick(), pick()))
            elif roll < 0.9 or (roll >= 0.94 and not depth):
                values.append(self.op(random.choice(["MatMul", "Add"]), pick(), self.weight()))
            elif roll < 0.94:
                halves = self.op("Split", pick(), outputs=2, axis=1)
                values.append(self.op("Concat", *halves[::-1], axis=1))
            else:
                branches = {label: self.branch(values, depth - 1) for label in ("then_branch", "else_branch")}
                values.append(self.op("If", "flag", **branches))
        return values

    def branch(self, values, depth):
        nodes, result = self.inner(lambda: self.scatter(values, self.random.randint(1, 5), depth)[-1])
        return helper.make_graph(nodes, self.name(), [], [value(result)])

    def function(self, size):
        weights = self.initializers
        self.initializers = []
        nodes, result = self.inner(lambda: self.scatter(["a", "b"], size)[-1])
        nodes[:0] = [helper.make_node("Constant", [], [t.name], value=t) for t in self.initializers]
        self.initializers = weights
        imports = [helper.make_opsetid("", 17)]
        self.functions.append(
            helper.make_function("local", self.name(), ["a", "b"], [result], nodes, imports)
        )
        return self.functions[-1].name

    def dense(self, x):
        return self.op("Add", self.op("MatMul", x, self.weight()), self.weight())

    def attention(self, x):
        query, key, content = (self.dense(x) for _ in range(3))
        scores = self.op("Softmax", self.op("MatMul", query, self.op("Transpose", key)), axis=0)
        x = self.op("Add", x, self.dense(self.op("MatMul", scores, content)))
        return self.op("Add", x, self.dense(self.op("LeakyRelu", self.dense(x), alpha=0.25)))

    def model(self, results):
        outputs = [value(f"y{index}") for index in range(len(results))]
        self.nodes += [
            helper.make_node("Identity", [r], [y.name]) for r, y in zip(results, outputs, strict=True)
        ]
        inputs = [value("x"), value("z"), helper.make_tensor_value_info("flag", TensorProto.BOOL, [])]
        graph = helper.make_graph(self.nodes, "generated", inputs, outputs, self.initializers)
        imports = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=imports, functions=self.functions)


def scattered(builder, size):
    """Many of its nodes are dead."""
    return builder.model(builder.scatter(["x", "z"], size)[-2:])


def nested(builder, size):
    values, functions = ["x", "z"], [builder.function(5) for _ in range(2)]
    for index in range(4):
        values = builder.scatter(values, size // 6, depth=2)
        values.append(builder.op(functions[index % 2], *values[-2:], domain="local"))
    return builder.model(values[-1:])


def stacked(layer, nodes_per_layer):
    def build(builder, size):
        x = "x"
        for _ in range(max(size // nodes_per_layer, 2)):
            x = layer(builder, x)
        return builder.model([x])

    return build


FAMILIES = {
    "scattered": scattered,
    "nested": nested,
    "dense": stacked(lambda b, x: b.op("LeakyRelu", b.dense(x), alpha=0.25), 3),
    "residual": stacked(lambda b, x: b.op("Add", x, b.op("LeakyRelu", b.dense(x), alpha=0.25)), 4),
    "attention": stacked(Builder.attention, 19),
}
