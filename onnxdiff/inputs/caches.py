"""The sizes of a decoder's inputs, which depend on each other whatever the exporter called them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from onnx import TypeProto, helper

from onnxdiff.inputs.dimensions import is_derived
from onnxdiff.opsets.types import is_placeholder, shape_of

_CACHE = re.compile(r"past|cache|key|value|(^|[._])[kv]($|[._\d])", re.IGNORECASE)
_OF_THE_ENCODER = re.compile(r"encoder|cross", re.IGNORECASE)
_TOKENS = re.compile(r"ids|embeds|tokens", re.IGNORECASE)


def cache_lengths(declared: Mapping[str, TypeProto]) -> dict[str, str]:
    """For each input that holds past keys or values, the name of its open length."""
    shapes = {name: shape_of(known) or () for name, known in declared.items()}
    return {
        name: shape[-2]
        for name, shape in shapes.items()
        if len(shape) == 4 and isinstance(shape[-2], str) and not is_placeholder(shape[-2])
        if _CACHE.search(str(name)) and not _OF_THE_ENCODER.search(str(name))
    }


def with_cache_tied(declared: Mapping[str, TypeProto], fixed: Collection[str]) -> dict[str, TypeProto]:
    """All caches are equally long, and the mask spans them and the new tokens. `fixed` dimensions stay."""
    lengths = cache_lengths(declared)
    flat = _sequence_lengths(declared)
    tokens = next((dim for name, dim in flat.items() if _TOKENS.search(name)), None)
    past = min(lengths.values(), key=lambda dim: dim not in fixed, default="")
    if not (past.isidentifier() and (isinstance(tokens, int) or str(tokens).isidentifier()) and tokens):
        return dict(declared)
    tied = {dim: past for dim in lengths.values() if dim != tokens}
    for name, dim in flat.items():
        if "mask" in name.lower() and isinstance(dim, str) and dim not in (tokens, *tied):
            tied[dim] = dim if is_derived(dim) or is_placeholder(dim) else f"{past} + {tokens}"
    tied = {dim: formula for dim, formula in tied.items() if dim not in fixed}
    return {name: _renamed(known, tied) for name, known in declared.items()}


def _sequence_lengths(declared: Mapping[str, TypeProto]) -> dict[str, int | str | None]:
    """Of the decoder's own inputs that are a batch of sequences."""
    return {
        str(name): shape[1]
        for name, known in declared.items()
        if len(shape := shape_of(known) or ()) in (2, 3) and not _OF_THE_ENCODER.search(str(name))
    }


def _renamed(known: TypeProto, names: Mapping[str, str]) -> TypeProto:
    if names.keys().isdisjoint(shape := shape_of(known) or ()):
        return known
    dims = [names.get(dim, dim) if isinstance(dim, str) else dim for dim in shape]
    return helper.make_tensor_type_proto(known.tensor_type.elem_type, dims)
