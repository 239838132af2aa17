"""Valid random models, with open dimensions and stale declarations, and awkward inputs for them.

A model is a chain of steps, each written by one of the recipes. onnxruntime runs a step as it is added:
that gives its shapes, and a step that does not run is left out.
"""

import itertools
from functools import cached_property

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from onnxdiff.conversion.engine.model_versions import ir_version_for
from tests.conversion.recipes import RECIPES

OLDEST, NEWEST = 7, 25
VALUES = ("plain", "ties", "large", "nan", "infinity", "masked")
ONNXRUNTIME_ERRORS = tuple(
    kind
    for kind in vars(onnxruntime.capi.onnxruntime_pybind11_state).values()
    if isinstance(kind, type) and issubclass(kind, Exception)
)


def session(model):
    """A function from feeds to the outputs by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # It would share buffers between values that are declared alike.
    options.enable_mem_reuse = options.enable_mem_pattern = False
    loaded = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in model.graph.output]
    return lambda feeds: dict(zip(names, loaded.run(None, feeds), strict=True))


def draw(rng, shape, dtype, kind):
    """Values of one of the kinds in VALUES."""
    x, chance, dtype = rng.normal(size=shape) * 2, rng.random(shape), np.dtype(dtype)
    rows = np.broadcast_to(rng.random((*shape[:-1], 1)[: len(shape)]) < 0.4, shape)
    if dtype.kind == "b":
        return np.asarray((chance < 0.7) & ~(rows & (kind == "masked")))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        bounds = (limits.min // 2, limits.max // 2) if kind == "large" else (max(limits.min, -9), 9)
        return np.asarray(rng.integers(*bounds, shape, dtype))
    match kind:
        case "ties":
            x = np.round(x) / 2
        case "large":
            x = x * (10 if dtype == np.float16 else 1e4)
        case "nan":
            x = np.where(chance < 0.1, np.nan, x)
        case "infinity":
            x = np.where(chance < 0.15, np.copysign(np.inf, x), x)
        case "masked":
            x = np.where(rows, -np.inf, x)
    return np.asarray(x, dtype)


def described(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Step:
    """The nodes of one recipe, also as a model of their own."""

    def __init__(self, name, model):
        self.name, self.model = name, model
        self.outputs = [output.name for output in model.graph.output]

    @cached_property
    def _session(self):
        return session(self.model)

    def feeds(self, values):
        return {value.name: values[value.name] for value in self.model.graph.input}

    def run(self, values):
        return self._session(self.feeds(values))


class Builder:
    """What recipes write with. A size is a number, or the name of one that other inputs may share."""

    def __init__(self, rng, opset):
        self.rng, self.opset = rng, opset
        self.dtype = self.pick(*[np.float32] * 6, np.float16, np.float64)
        self.names = (f"v{number}" for number in itertools.count())
        self.steps, self.nodes, self.initializers = [], [], []
        self.sizes, self.least, self.open, self.inputs, self.values = {}, {}, set(), {}, {}
        self.flag = self.input(dtype=bool)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def axis(self, rank):
        return self.number(-rank if self.opset >= 11 else 0, rank - 1)

    def indices(self, size, shape):
        return self.rng.integers(-size if self.opset >= 11 else 0, size, shape)

    def floats(self, *shape):
        return np.asarray(self.rng.normal(size=shape), self.dtype)

    def size(self, low=1, high=5, least=1):
        name = next(self.names)
        self.sizes[name], self.least[name] = max(self.number(low, high), least), least
        if self.pick(True, True, False):
            self.open.add(name)
        return name

    def input(self, *sizes, dtype=None, make=draw):
        name = next(self.names)
        self.inputs[name] = sizes, dtype or self.dtype, make
        self.values[name] = make(
            self.rng, [self.sizes.get(size, size) for size in sizes], *self.inputs[name][1:2], "plain"
        )
        return name

    def constant(self, value):
        """An initializer, a Constant node, a value that has to be folded, or one that only a run knows."""
        value = np.asarray(value)
        form = self.pick("initializer", "initializer", "node", "computed", "late")
        if form == "node" and self.opset >= 9:
            return self.add("Constant", value=numpy_helper.from_array(value))
        self.initializers.append(numpy_helper.from_array(value, name := next(self.names)))
        if form == "late" and value.size and value.dtype in (np.int64, np.float32):
            never = self.add("And", self.flag, self.add("Not", self.flag))
            return self.add("Add", name, self.cast(never, value.dtype))
        return self.add("Identity", name) if form == "computed" else name

    def add(self, op_type, *inputs, outputs=1, **attributes):
        names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        results = [next(self.names) for _ in range(outputs)]
        label = f"step{len(self.steps)}_{results[0]}"
        self.nodes.append(helper.make_node(op_type, names, results, label, **attributes))
        return results[0] if outputs == 1 else results

    def add_moved(self, op_type, x, since, moved, **attributes):
        """`moved` are attributes before opset `since`, and inputs from then on."""
        if self.opset < since:
            return self.add(op_type, x, **moved, **attributes)
        values = (self.dtype(value) if isinstance(value, float) else value for value in moved.values())
        return self.add(op_type, x, *values, **attributes)

    def cast(self, x, dtype):
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def grow(self, make, x):
        """Add a step. Returns its first output, or None if it does not run."""
        self.nodes, self.initializers, inputs = [], [], dict(self.inputs)
        try:
            made = make(self, x, self.values[x].shape)
            outputs = [made] if isinstance(made, str) else made
            graph = helper.make_graph(self.nodes, "step", [], [], self.initializers)
            graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
            bodies = [graph, *(attribute.g for node in self.nodes for attribute in node.attribute)]
            for name in sorted(
                {name for body in bodies for node in body.node for name in node.input} & self.values.keys()
            ):
                graph.input.append(described(name, self.values[name].dtype, [None] * self.values[name].ndim))
            step = Step(make.__name__, self.model_of(graph))
            values = step.run(self.values)
        except ONNXRUNTIME_ERRORS:
            self.inputs = inputs
            return None
        if not all(0 < value.size < 5000 and np.isfinite(value).all() for value in values.values()):
            self.inputs = inputs
            return None
        self.steps.append(step)
        self.values |= values
        return outputs[0]

    def model_of(self, graph):
        imports = {"": self.opset} | {node.domain: 1 for node in graph.node if node.domain}
        opsets = [helper.make_opsetid(*entry) for entry in imports.items()]
        return helper.make_model(
            graph, ir_version=max(ir_version_for("", self.opset), 4), opset_imports=opsets
        )

    def model(self, *, is_stale):
        """Every step's values are outputs, so that no fault is masked.

        A stale model is declared as it was before its inputs were opened by hand.
        """
        graph = helper.make_graph([], "random", [], [])
        is_unnamed = is_stale and self.pick(True, False, False)
        for name, (sizes, dtype, _) in self.inputs.items():
            shape = [("?" if is_unnamed else s) if s in self.open else self.sizes.get(s, s) for s in sizes]
            graph.input.append(described(name, dtype, shape))
        has_fixed_outputs = is_stale and self.pick(True, False)
        for step in self.steps:
            graph.node.extend(step.model.graph.node)
            graph.initializer.extend(step.model.graph.initializer)
            for name in step.outputs:
                value = self.values[name]
                graph.node.append(helper.make_node("Identity", [name], [f"{name}_out"]))
                shape = value.shape if has_fixed_outputs else [None] * value.ndim
                graph.output.append(described(f"{name}_out", value.dtype, shape))
                if is_stale:
                    graph.value_info.append(described(name, value.dtype, value.shape))
        return self.model_of(graph)

    def sample(self, kind, *, is_resized):
        """Feeds with special values in some inputs, and with other sizes for some open dimensions."""
        sizes = dict(self.sizes)
        for name in sorted(self.open) if is_resized else ():
            sizes[name] = max(self.pick(sizes[name], sizes[name], 1, 1, 2, 3, 7, 11), self.least[name])
        return {
            name: make(
                self.rng, [sizes.get(size, size) for size in shape], dtype, self.pick(kind, kind, "plain")
            )
            for name, (shape, dtype, make) in self.inputs.items()
        }


def random_graph(rng, opset, recipes=RECIPES):
    b = Builder(rng, opset)
    reachable = [b.input(*(b.size() for _ in range(b.number(1, 4))))]
    # Between two nodes onnxruntime keeps float16 values in float32, so a step would not be judged alone.
    wanted = 1 if b.dtype == np.float16 else b.number(1, 5)
    for _ in range(100):
        x = b.pick(*reachable[-2:])
        make, since, rank = b.pick(*recipes)
        if since <= opset and rank <= b.values[x].ndim and (y := b.grow(make, x)):
            reachable += [y] * (b.values[y].dtype == b.dtype)
        if len(b.steps) == wanted:
            break
    try:
        onnx.checker.check_model(b.model(is_stale=False), full_check=True)
    except onnx.shape_inference.InferenceError:
        # onnx and onnxruntime disagree on a shape.
        return random_graph(rng, opset, recipes)
    return b
