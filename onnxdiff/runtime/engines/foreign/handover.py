"""A model as a foreign runtime is given it: a file, its weights reachable and its random nodes seeded."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, TypeProto, helper, inliner

from onnxdiff.errors import InputError
from onnxdiff.model import Model, load, save
from onnxdiff.model.dependencies import draws
from onnxdiff.model.io import text
from onnxdiff.model.io.writing import PROTOBUF_LIMIT, to_proto
from onnxdiff.model.storage import Blob, SourceFile
from onnxdiff.model.traversal import tensors
from onnxdiff.model.weights import place

# Up to this, weights pass through memory, which is quicker than streaming them and syncing the file.
_IN_MEMORY_BYTES = 4 << 20


class ModelFile(NamedTuple):
    path: Path
    data_folder: Path | None = None
    """Where its external data lies, if not beside it."""


def hand_over(
    model: Model,
    more_outputs: Mapping[str, TypeProto | None],
    seed: int | None,
    folder: Path,
    *,
    in_place: bool,
) -> ModelFile:
    """The model's own file if that will do, else one in `folder`, which is made.

    `seed` is for its random nodes, if it has any. With `in_place`, external data stays where it lies.
    """
    is_large = model.weights.size > _IN_MEMORY_BYTES
    if is_large and not more_outputs and seed is None and (path := _own_file(model)):
        return ModelFile(path)
    proto = deepcopy(model.proto) if seed is None else _seeded(model, seed)
    for name, known in more_outputs.items():
        proto.graph.output.add(name=name, type=known)
    data_folder = _refer_to_external_data(proto, model) if in_place else None
    blobs = list(filter(None, map(model.weights.blob, tensors(proto))))
    handed, path = Model(proto, model.weights), folder / "model.onnx"
    try:
        folder.mkdir()
        if sum(blob.length for blob in blobs) > _IN_MEMORY_BYTES:
            save(handed, path)
        else:
            path.write_bytes((to_proto(handed) if blobs else proto).SerializeToString())
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}; set TMPDIR") from error
    return ModelFile(path, data_folder)


def _refer_to_external_data(proto: ModelProto, model: Model) -> Path | None:
    """Gives the stubs of external data their locations back, if all will be found in the folder returned."""
    stubs = [(tensor, blob) for tensor in tensors(proto) if (blob := model.weights.blob(tensor))]
    external = [(tensor, blob) for tensor, blob in stubs if blob.is_external]
    # Near protobuf's limit, inline weights would be saved as external data too, in another folder.
    fits = sum(blob.length for _, blob in stubs if not blob.is_external) < PROTOBUF_LIMIT // 2
    if not (external and fits and all(_is_in_folder(blob, model) for _, blob in external)):
        return None
    for tensor, blob in external:
        place(tensor, blob.placement)
    return _folder_of(model)


def _own_file(model: Model) -> Path | None:
    """An edited model keeps its source's path, and the file may have been replaced since it was read."""
    path, files = model.path, model.weights.files
    if path is None or text.format_of(path) or not (files and files[0].is_at(path) and files[0].is_current()):
        return None
    if not all(_is_in_folder(blob, model) for blob in model.weights.blobs.values() if blob.is_external):
        return None
    with load(path) as stored:
        return path.absolute() if stored.proto == model.proto else None


def _folder_of(model: Model) -> Path | None:
    return model.weights.files[0].path.parent.resolve() if model.weights.files else None


def _is_in_folder(blob: Blob, model: Model) -> bool:
    """Runtimes follow no link out of the model's folder."""
    return isinstance(blob.source, SourceFile) and _folder_of(model) in blob.source.path.resolve().parents


def is_random(model: Model) -> bool:
    return any(map(draws, model.walk()))


def _seeded(model: Model, seed: int) -> ModelProto:
    """A copy in which each random node has a seed, from its distribution and how many such came before it."""
    if any(draws(node) for function in model.functions.values() for node in function.walk()):
        # Otherwise every call of a function would draw the same numbers.
        proto = inliner.inline_local_functions(model.proto)
    else:
        proto = deepcopy(model.proto)
    counts: Counter[str] = Counter()
    for node in filter(draws, Model(proto, model.weights).graph.walk()):
        if "seed" not in node.attribute_protos():
            kind = node.op_type.removesuffix("Like").replace("Bernoulli", "RandomUniform")
            counts[kind] += 1
            # A float attribute holds 24 bits.
            number = zlib.crc32(f"{seed} {kind} {counts[kind]}".encode()) % 2**24
            node.proto.attribute.append(
                helper.make_attribute("seed", number if kind == "Dropout" else float(number))
            )
    return proto
