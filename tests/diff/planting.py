"""Planting edits in any model, and disguising it."""

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, numpy_helper

from onnxdiff.model.traversal import bodies, bodies_under

KINDS = ("operator", "attribute", "insert", "remove", "rewire", "nudge")
_UNARY = {"Relu", "Tanh", "Sigmoid", "Abs", "Exp", "Sqrt", "Erf", "Neg"}
_BINARY = {"Add", "Mul", "Sub", "Div"}


def copy(model):
    return ModelProto.FromString(model.SerializeToString())


class Planter:
    """Each edit takes a node of its own, and none can undo another or merge with it."""

    def __init__(self, model, random, new_operators=("Sin", "Cos", "Softsign")):
        self.model, self.random, self.new_operators = copy(model), random, new_operators
        self.edits, self._taken, self._near = [], set(), []

    def plant(self, count, kinds=KINDS, *, adjacent=False):
        for _ in range(200 * count):
            if len(self.edits) == count:
                break
            places = [(body, index) for body in bodies(self.model) for index in range(len(body.node))]
            if adjacent and self._near and self.random.random() < 0.9:
                near = set(self._near)
                places = [
                    (b, i) for b, i in places if not near.isdisjoint([*b.node[i].input, *b.node[i].output])
                ]
            body, index = self.random.choice(places or [(self.model.graph, 0)])
            node, kind = body.node[index], self.random.choice(kinds)
            name, around = node.output[0], [*node.input, *node.output]
            if (
                name not in self._taken
                and node.op_type != "Constant"
                and getattr(self, kind)(body, index, node)
            ):
                self._taken.add(name)
                self._near += around
                self.edits.append((kind, name))
        return self.model

    def operator(self, body, index, node):
        if node.op_type in _UNARY:
            node.op_type = self.random.choice([op for op in self.new_operators if op != node.op_type])
        elif node.op_type in _BINARY:
            node.op_type = self.random.choice(["Pow", "Max"])
        else:
            return False
        return True

    def attribute(self, body, index, node):
        for attribute in node.attribute:
            if attribute.type == AttributeProto.FLOAT:
                attribute.f += 1
                return True
            if attribute.type == AttributeProto.INT:
                attribute.i += 1
                return True
        return False

    def insert(self, body, index, node):
        slot = self.random.randrange(len(node.input))
        if not node.input[slot] or ("cut", node.input[slot]) in self._taken:
            return False
        name = f"inserted{len(self.edits)}"
        source, node.input[slot] = node.input[slot], name
        body.node.insert(
            index, type(node)(op_type=self.random.choice(self.new_operators), input=[source], output=[name])
        )
        self._taken |= {name, ("padded", source)}
        return True

    def remove(self, body, index, node):
        name = node.output[0]
        if node.op_type not in _UNARY | _BINARY | {"LeakyRelu"} or name in _outputs(body):
            return False
        readers = [other for inner in bodies_under(body) for other in inner.node if name in other.input]
        edited = {
            ("padded", name),
            ("padded", node.input[0]),
            ("target", name),
            *(r.output[0] for r in readers),
        }
        if edited & self._taken or not _is_computed(self.model, node.input[0]):
            return False
        self._taken |= {("cut", node.input[0]), *(("reader", reader.output[0]) for reader in readers)}
        for reader in readers:
            reader.input[:] = [node.input[0] if read == name else read for read in reader.input]
        del body.node[index]
        return True

    def rewire(self, body, index, node):
        slot = self.random.randrange(len(node.input))
        earlier = [other.output[0] for other in body.node[:index] if other.op_type != "Constant"]
        earlier = [name for name in earlier if name != node.input[slot] and name not in self._taken]
        if (
            not earlier
            or not _is_computed(self.model, node.input[slot])
            or ("reader", node.output[0]) in self._taken
        ):
            return False
        node.input[slot] = self.random.choice(earlier[-6:] if self.random.random() < 0.5 else earlier)
        self._taken.add(("target", node.input[slot]))
        return True

    def nudge(self, body, index, node):
        for tensor in self.model.graph.initializer:
            if (
                tensor.name in node.input
                and tensor.data_type == tensor.FLOAT
                and tensor.name not in self._taken
            ):
                values = numpy_helper.to_array(tensor).copy()
                values.flat[self.random.randrange(values.size)] += 0.01
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
                self._taken.add(tensor.name)
                return True
        return False


def _outputs(body):
    return [value.name for value in body.output] if isinstance(body, GraphProto) else list(body.output)


def _is_computed(model, name):
    constants = {tensor.name for tensor in model.graph.initializer}
    constants |= {
        node.output[0] for body in bodies(model) for node in body.node if node.op_type == "Constant"
    }
    return bool(name) and name not in constants


def retrain(model, seed=0):
    """A copy in which every weight is new."""
    model, generator = copy(model), np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.FLOAT:
            values = generator.standard_normal(tuple(tensor.dims), np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model


def disguise(model, random, names="fresh"):
    """A copy in another order, with "fresh" names, "shuffled" ones that mislead, "none", or the "same"."""
    model = copy(model)
    kept = {"", *(value.name for value in (*model.graph.input, *model.graph.output))}
    every = list(bodies(model))
    nodes = [node for body in every for node in body.node]
    tensors = [tensor for body in every if isinstance(body, GraphProto) for tensor in body.initializer]
    old = sorted({*(name for node in nodes for name in node.output), *(t.name for t in tensors)} - kept)
    pools = {"same": old, "shuffled": random.sample(old, len(old))}
    new = dict(
        zip(old, pools.get(names) or [f"t{i}" for i in random.sample(range(len(old)), len(old))], strict=True)
    )
    labels = random.sample([node.name for node in nodes], len(nodes))
    functions = {f.name: f.name if names == "same" else f"F{i}" for i, f in enumerate(model.functions)}
    for index, node in enumerate(nodes):
        node.name = {"same": node.name, "shuffled": labels[index], "none": ""}.get(names, f"n{index}")
        node.op_type = functions.get(node.op_type, node.op_type)
        for listed in (node.input, node.output):
            listed[:] = [new.get(name, name) for name in listed]
    for tensor in tensors:
        tensor.name = new.get(tensor.name, tensor.name)
    for body in reversed(every):
        if isinstance(body, GraphProto):
            for value in (*body.output, *body.value_info):
                value.name = new.get(value.name, value.name)
            _replace(body.initializer, random.sample(list(body.initializer), len(body.initializer)))
        else:
            body.name, body.output[:] = functions[body.name], [new.get(name, name) for name in body.output]
        _replace(body.node, _shuffled(list(body.node), random))
    return model


def _replace(field, items):
    items = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(items)


def _shuffled(nodes, random):
    """In a random order that can still be executed."""
    turns, order = {}, []
    for node in nodes:
        holder = GraphProto(node=[node]) if any(a.HasField("g") for a in node.attribute) else None
        readers = [inner for body in bodies_under(holder) for inner in body.node] if holder else [node]
        turn = max((turns.get(name, 0) for inner in readers for name in inner.input), default=0)
        order.append(turn + random.expovariate(1) + 1e-6)
        turns.update(dict.fromkeys(node.output, order[-1]))
    return [nodes[index] for index in sorted(range(len(nodes)), key=order.__getitem__)]
