"""Valid random models. Each recipe writes its operator as the model's own opset spells it."""

import itertools
import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxdiff.conversion.engine.model_versions import ir_version_for

OLDEST, NEWEST = 9, 23
RECIPES = []


def recipe(since=OLDEST, rank=0):
    """A recipe takes the builder, a float value and its shape. It returns a new value and its shape."""

    def register(make):
        RECIPES.append((make, since, rank))
        return make

    return register


class Builder:
    def __init__(self, rng, opset):
        self.rng, self.opset = rng, opset
        self.nodes, self.initializers = [], []
        self.names = (f"v{number}" for number in itertools.count())

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def axis(self, rank):
        return int(self.rng.integers(-rank if self.opset >= 11 else 0, rank))

    def indices(self, size, shape):
        return self.rng.integers(-size if self.opset >= 11 else 0, size, shape)

    def floats(self, *shape):
        return np.asarray(self.rng.normal(size=shape), np.float32)

    def constant(self, value):
        """An initializer, a Constant node, or a value that has to be folded."""
        value, form = np.asarray(value), self.pick("initializer", "node", "computed")
        if form == "node":
            return self.add("Constant", value=numpy_helper.from_array(value))
        self.initializers.append(numpy_helper.from_array(value, next(self.names)))
        return (
            self.add("Identity", self.initializers[-1].name)
            if form == "computed"
            else self.initializers[-1].name
        )

    def add(self, op_type, *inputs, outputs=1, **attributes):
        names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        results = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def add_moved(self, op_type, x, since, moved, **attributes):
        """`moved` are attributes before opset `since`, and inputs from then on."""
        if self.opset < since:
            return self.add(op_type, x, **moved, **attributes)
        values = (np.float32(value) if isinstance(value, float) else value for value in moved.values())
        return self.add(op_type, x, *values, **attributes)

    def floated(self, x):
        return self.add("Cast", x, to=TensorProto.FLOAT)

    def grow(self, x, shape):
        fitting = [make for make, since, rank in RECIPES if since <= self.opset and rank <= len(shape)]
        y, shape = self.pick(*fitting)(self, x, shape)
        return y, tuple(shape)


def resized(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return sizes


def reduced(shape, axes, keepdims):
    return np.zeros(shape).sum(tuple(axes), keepdims=bool(keepdims)).shape


@recipe()
def activation(b, x, shape):
    firsts = {
        "Relu": 1,
        "Tanh": 1,
        "Selu": 1,
        "Shrink": 9,
        "Celu": 12,
        "HardSwish": 14,
        "Mish": 18,
        "Gelu": 20,
    }
    return b.add(b.pick(*(op_type for op_type, since in firsts.items() if since <= b.opset)), x), shape


@recipe()
def broadcast(b, x, shape):
    other = b.floats(*(b.pick(1, size) for size in shape[b.rng.integers(len(shape) + 1) :]))
    return b.add(
        b.pick("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean"), *b.pick((x, other), (other, x))
    ), shape


@recipe()
def clip(b, x, shape):
    return b.add_moved("Clip", x, 11, b.pick({"min": -0.5}, {"min": 0.0, "max": 1.0})), shape


@recipe(since=12)
def integer_arithmetic(b, x, shape):
    whole = b.add("Cast", b.add("Round", b.add("Mul", x, np.float32(3.1))), to=TensorProto.INT64)
    return b.floated(b.add(b.pick("Max", "Min", "Clip", "Mod", "Pow", "GreaterOrEqual"), whole, 2)), shape


@recipe()
def dropout(b, x, shape):
    return b.add_moved("Dropout", x, 12, {"ratio": 0.25}), shape


@recipe(rank=1)
def softmax(b, x, shape):
    return b.add(b.pick("Softmax", "LogSoftmax"), x, axis=b.axis(len(shape))), shape


@recipe(since=17, rank=1)
def layer_normalization(b, x, shape):
    axis = b.axis(len(shape))
    return b.add("LayerNormalization", x, b.floats(*shape[axis:]), axis=axis, epsilon=0.1), shape


@recipe(rank=1)
def reduction(b, x, shape):
    op_type = "Reduce" + b.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp")
    axes, keepdims = [b.axis(len(shape))], b.pick(0, 1)
    y = b.add_moved(op_type, x, 13 if op_type == "ReduceSum" else 18, {"axes": axes}, keepdims=keepdims)
    return y, reduced(shape, axes, keepdims)


@recipe(since=11, rank=1)
def running_sum(b, x, shape):
    return b.add("CumSum", x, b.axis(len(shape)), exclusive=b.pick(0, 1), reverse=b.pick(0, 1)), shape


@recipe(since=11, rank=1)
def top_values(b, x, shape):
    axis = b.axis(len(shape))
    k = b.pick(*range(1, shape[axis] + 1))
    return b.add("TopK", x, [k], axis=axis, largest=b.pick(0, 1), outputs=2)[0], resized(shape, axis, k)


@recipe()
def unsqueeze(b, x, shape):
    axes = [b.axis(len(shape) + 1)]
    y = b.add_moved("Unsqueeze", x, 13, {"axes": axes})
    if len(shape) > 3 or b.pick(0, 1):
        return b.add_moved("Squeeze", y, 13, {"axes": axes}), shape
    return y, np.expand_dims(np.zeros(shape), axes[0]).shape


@recipe(rank=1)
def flatten(b, x, shape):
    axis = b.axis(len(shape))
    return b.add("Flatten", x, axis=axis), (math.prod(shape[:axis]), math.prod(shape[axis:]))


@recipe(since=15, rank=2)
def reshape_by_its_own_sizes(b, x, shape):
    sizes = b.add("Concat", b.add("Shape", x, start=-1), b.add("Shape", x, end=-1), axis=0)
    return b.add("Reshape", x, sizes, allowzero=1), (shape[-1], *shape[:-1])


@recipe(rank=1)
def split_and_join(b, x, shape):
    axis = b.axis(len(shape))
    if shape[axis] < 2:
        return b.add("Concat", x, x, axis=axis), resized(shape, axis, 2)
    if b.opset >= 18 and b.pick(0, 1):
        parts = b.add("Split", x, axis=axis, num_outputs=2, outputs=2)
    else:
        parts = b.add_moved("Split", x, 13, {"split": [1, shape[axis] - 1]}, axis=axis, outputs=2)
    return b.add("Concat", *parts[::-1], axis=axis), shape


@recipe(rank=1)
def slice_(b, x, shape):
    axis, stride = b.axis(len(shape)), b.pick(1, 2, -1) if b.opset >= 10 else 1
    start, end = int(b.rng.integers(-shape[axis], shape[axis])), 2**40 * int(np.sign(stride))
    bounds = {"starts": [start], "ends": [end], "axes": [axis]} | ({"steps": [stride]} if stride != 1 else {})
    return b.add_moved("Slice", x, 10, bounds), resized(
        shape, axis, len(range(shape[axis])[start:end:stride])
    )


@recipe(rank=1)
def pad(b, x, shape):
    pads = [b.pick(0, int(size > 1)) for size in shape * 2]
    mode = b.pick("constant", "edge", "reflect", *["wrap"] * (b.opset >= 19))
    y = b.add_moved("Pad", x, 11, {"pads": pads, "value": 0.5}, mode=mode)
    return y, np.add(shape, np.reshape(pads, (2, -1)).sum(0)).tolist()


@recipe(rank=1)
def gather(b, x, shape):
    axis = b.axis(len(shape))
    return b.add("Gather", x, b.indices(shape[axis], 3), axis=axis), resized(shape, axis, 3)


@recipe(since=11, rank=1)
def gather_elements(b, x, shape):
    axis = b.axis(len(shape))
    return b.add("GatherElements", x, b.indices(shape[axis], shape), axis=axis), shape


@recipe(since=11, rank=1)
def gather_rows(b, x, shape):
    return b.add("GatherND", x, b.indices(shape[0], (2, 1))), (2, *shape[1:])


@recipe(since=16, rank=1)
def scatter_add(b, x, shape):
    return b.add("ScatterND", x, b.indices(shape[0], (3, 1)), b.floats(3, *shape[1:]), reduction="add"), shape


@recipe(since=14, rank=2)
def triangle(b, x, shape):
    return b.add("Trilu", x, b.pick(-1, 0, 1), upper=b.pick(0, 1)), shape


@recipe(rank=2)
def product(b, x, shape):
    if len(shape) == 2 and b.opset >= 11:
        return b.add("Gemm", x, b.floats(3, shape[1]), transB=1), (shape[0], 3)
    return b.add("MatMul", x, b.floats(shape[-1], 3)), (*shape[:-1], 3)


@recipe(rank=3)
def pooling(b, x, shape):
    ones = [1] * min(len(shape) - 2, 3)
    op_type = b.pick("MaxPool", "AveragePool")
    return b.add(op_type, x, kernel_shape=[3] * len(ones), pads=ones * 2), shape


@recipe()
def branches(b, x, shape):
    """Both read `x` from outside, and keep its shape."""
    outer, bodies = b.nodes, {}
    for label in ("then_branch", "else_branch"):
        b.nodes = []
        y, _ = b.pick(activation, broadcast, clip, *[softmax, split_and_join] * (min(shape, default=0) > 1))(
            b, x, shape
        )
        output = helper.make_tensor_value_info(y, TensorProto.FLOAT, [None] * len(shape))
        bodies[label] = helper.make_graph(b.nodes, label, [], [output])
    b.nodes = outer
    return b.add("If", "flag", **bodies), shape


def random_model(rng, opset):
    """A model and its feeds. Every value that a recipe gives is an output, so that no fault is masked."""
    b = Builder(rng, opset)
    shape = tuple(rng.integers(1, 5, rng.integers(1, 5)).tolist())
    feeds = {"x": b.floats(*shape), "flag": np.array(b.pick(True, False))}
    values = [("x", shape)]
    for _ in range(rng.integers(3, 9)):
        values.append(b.grow(*b.pick(*values[-2:])))
    sizes = [b.pick(size, f"size{axis}") for axis, size in enumerate(shape)]
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, sizes),
        helper.make_tensor_value_info("flag", TensorProto.BOOL, []),
    ]
    outputs = [
        helper.make_tensor_value_info(y, TensorProto.FLOAT, [None] * len(shape)) for y, shape in values[1:]
    ]
    graph = helper.make_graph(b.nodes, "random", inputs, outputs, b.initializers)
    model = helper.make_model(
        graph, ir_version=ir_version_for("", opset), opset_imports=[helper.make_opsetid("", opset)]
    )
    onnx.checker.check_model(model, full_check=True)
    return model, feeds
