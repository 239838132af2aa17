"""A model's graph by names, read from the protobuf alone, to check drawings against."""

from random import Random

from tests.diff.generated import FAMILIES, Builder
from tests.diff.planting import Planter


def edited_pair(seed):
    """A random model without subgraphs, and a copy with some edits close together."""
    random = Random(seed)
    family = random.choice(["scattered", "scattered", "residual", "attention"])
    old = FAMILIES[family](Builder(random, random.choice(["distinct", "tied"])), random.randint(8, 50))
    new = Planter(old, random).plant(random.randint(1, 4), adjacent=True)
    for model in (old, new):
        for node in model.graph.node:
            node.name = node.name or f"{node.op_type}_{node.output[0]}"
    return old, new


class PlainGraph:
    """Nodes, inputs, outputs and weights go by their names, which `edited_pair` keeps apart."""

    def __init__(self, model):
        graph = model.graph
        self.nodes = {node.name: node for node in graph.node}
        self.weights = {tensor.name: tensor.raw_data for tensor in graph.initializer}
        writers = {value: node.name for node in graph.node for value in node.output}
        self.edges = {(writers.get(value, value), node.name) for node in graph.node for value in node.input}
        self.edges |= {(writers[value.name], value.name) for value in graph.output}

    def producers(self, name):
        return {source for source, target in self.edges if target == name}

    def consumers(self, name):
        return {target for source, target in self.edges if source == name}

    def reached(self, names, step):
        found = set(names)
        while fresh := {each for name in found for each in step(self, name)} - found:
            found |= fresh
        return found - {None}

    def content(self, name):
        """What an unchanged node or weight has in common with its match."""
        node = self.nodes.get(name)
        return (node.op_type, list(node.attribute)) if node else self.weights.get(name)
