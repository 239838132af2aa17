"""The layer that a weight belongs to, also where an exporter has only given it a number."""

from __future__ import annotations

import re

from onnxdiff.diff.graph.dataflow import Constant, Vertex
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
        name = _name_near(_user_behind(reader, pair.old))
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


def _name_near(user: Vertex) -> str:
    """A name whose last part is the layer's own: the node's, PyTorch's note of it, or that of its bias."""
    if "/" in user.name:
        return user.name
    for entry in user.node.proto.metadata_props if user.node else ():
        if (
            entry.key == "pkg.torch.onnx.name_scopes"
            and len(scopes := re.findall("'(.*?)'", entry.value)) > 2
        ):
            return f"{scopes[-2]}.weight"
    adds = [user, *(after for after, _ in user.uses if after.operator == "Add")]
    constants = (source.name for vertex in adds for source in vertex.sources if isinstance(source, Constant))
    return next((name for name in constants if name.endswith(".bias")), "")
