"""The layer that a weight belongs to, also where an exporter has only given it a number."""

from __future__ import annotations

import re

from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.layers import layer_of
from onnxdiff.diff.weights.pairs import WeightPair
from onnxdiff.opsets import traits

Path = tuple[str, ...]

_SEPARATOR = re.compile(r"[./]")
_NUMBERED = re.compile(r"(?:.*::\w+|val_\d+|_v_\d+|\d+)")
_LONGEST_WAY = 4


def path_of(pair: WeightPair) -> Path:
    """From the weight's name, or else from the node that computes with it."""
    name = pair.old.name
    if not _SEPARATOR.search(name) and (reader := pair.reader):
        if "/" not in reader.name and not _NUMBERED.fullmatch(name):
            return ()
        node = _user_behind(reader, pair.old).node
        return tuple(filter(None, layer_of(node).split("."))) if node else ()
    return tuple(filter(None, _SEPARATOR.split(name)))[:-1]


def place_of(pair: WeightPair) -> str:
    """What to add to a name that does not tell the layer."""
    name = pair.old.name
    if (
        "." in name
        or "/" in name
        or not pair.reader
        or not ("/" in pair.reader.name or _NUMBERED.fullmatch(name))
    ):
        return ""
    if path := path_of(pair):
        return f" in {'.'.join(path)}"
    return f" of {_user_behind(pair.reader, pair.old).where}" if _NUMBERED.fullmatch(name) else ""


def _user_behind(reader: Vertex, weight: Constant) -> Vertex:
    for _ in range(_LONGEST_WAY if reader.sources[:1] == [weight] else 0):
        if reader.operator in traits.PASSES_FIRST_INPUT_ON and reader.uses and reader.uses[0][0].node:
            reader = reader.uses[0][0]
    return reader
