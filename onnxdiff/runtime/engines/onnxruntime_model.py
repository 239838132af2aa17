"""A model as onnxruntime is given it: with its weights reachable and its random nodes seeded."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import ModelProto, helper, inliner

from onnxdiff.model import Model, Node, save
from onnxdiff.model.io.writing import to_proto
from onnxdiff.model.storage import Blob, SourceFile
from onnxdiff.model.traversal import tensors
from onnxdiff.model.weights import place
from onnxdiff.opsets import traits

# Past this, inline weights go through a temporary file, since each copy in memory would take as much again.
_IN_MEMORY_BYTES = 256 << 20


class Handover:
    """It must live as long as the session, which may keep its files mapped."""

    def __init__(self, model: Model, outputs: Sequence[str], seed: int) -> None:
        proto = _seeded(model, seed)
        declared = set(model.graph.outputs)
        proto.graph.output.extend(
            helper.make_empty_tensor_value_info(n) for n in outputs if n not in declared
        )
        stubs = [(tensor, blob) for tensor in tensors(proto) if (blob := model.weights.blob(tensor))]
        external = [(tensor, blob) for tensor, blob in stubs if blob.is_external]
        self.folder = (
            model.weights.files[0].path.parent.resolve() if external and model.weights.files else None
        )
        """Where external data is read from, in place."""
        self._source: bytes | str
        inline_bytes = sum(blob.length for _, blob in stubs if not blob.is_external)
        if inline_bytes <= _IN_MEMORY_BYTES and all(self._is_in_folder(blob) for _, blob in external):
            for tensor, blob in external:
                place(tensor, blob.placement)
            self._source = to_proto(Model(proto, model.weights)).SerializeToString()
        else:
            self.folder = None
            self._scratch = TemporaryDirectory(prefix="onnxdiff-", ignore_cleanup_errors=True)
            self._source = str(save(Model(proto, model.weights), Path(self._scratch.name, "model.onnx"))[0])

    def take(self) -> bytes | str:
        """The serialized model or its path, once."""
        source, self._source = self._source, ""
        return source

    def _is_in_folder(self, blob: Blob) -> bool:
        """onnxruntime follows no link out of the model's folder."""
        source = blob.source
        return isinstance(source, SourceFile) and self.folder in source.path.resolve().parents


def is_random(model: Model) -> bool:
    return any(map(_draws, model.walk()))


def _draws(node: Node) -> bool:
    if node.domain or node.op_type not in traits.RANDOM:
        return False
    if node.op_type != "Dropout":
        return True
    training = node.scope.constant(node.input(2))
    return bool(node.input(2)) and (training is None or bool(training.any()))


def _seeded(model: Model, seed: int) -> ModelProto:
    """A copy in which each random node has a seed, from its distribution and how many such came before it."""
    if any(_draws(node) for function in model.functions.values() for node in function.walk()):
        # Otherwise every call of a function would draw the same numbers.
        proto = inliner.inline_local_functions(model.proto)
    else:
        proto = ModelProto()
        proto.CopyFrom(model.proto)
    counts: Counter[str] = Counter()
    for node in filter(_draws, Model(proto, model.weights).graph.walk()):
        if "seed" not in node.attribute_protos():
            kind = node.op_type.removesuffix("Like").replace("Bernoulli", "RandomUniform")
            counts[kind] += 1
            # A float attribute holds 24 bits.
            number = zlib.crc32(f"{seed} {kind} {counts[kind]}".encode()) % 2**24
            node.proto.attribute.append(
                helper.make_attribute("seed", number if kind == "Dropout" else float(number))
            )
    return proto
