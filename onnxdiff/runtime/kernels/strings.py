"""Operators on text."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.estimates import OBJECT_BYTES, broadcast_shape, nbytes
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel
from onnxdiff.runtime.weight_cache import Stored

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _concat_size(x: Array, y: Array) -> float:
    mean_length = sum(sum(map(len, side.flat)) / side.size for side in (x, y) if type(side) is not Stored)
    return math.prod(broadcast_shape(x.shape, y.shape)) * (OBJECT_BYTES + mean_length)


@kernel("StringConcat", host_only=True, size=_concat_size)
def string_concat(xp: Namespace, x: Array, y: Array) -> Array:
    return np.asarray(x + y, object)


@kernel("StringSplit", host_only=True)
def string_split(xp: Namespace, x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    def split(text: str) -> list[str]:
        if not delimiter:
            # Python leaves the space at the end of a last, unsplit part, where the spec removes it.
            return text.strip().split(None, maxsplit)
        # The spec does not say whether "" has one part or none. In onnxruntime it has none.
        return text.split(delimiter, maxsplit) if text else []

    rows = [split(text) for text in x.flat]
    counts = np.array([len(row) for row in rows], np.int64)
    parts = np.full((len(rows), counts.max(initial=0)), "", object)
    parts[np.arange(parts.shape[1]) < counts[:, None]] = np.array(
        [part for row in rows for part in row], object
    )
    return parts.reshape(*x.shape, parts.shape[1]), counts.reshape(x.shape)


@kernel("StringNormalizer", host_only=True)
def string_normalizer(
    xp: Namespace,
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: Any = (),
    locale: str = "",
) -> Array:
    """Case follows Unicode whatever the locale, so that a result does not depend on the machine."""
    check_choice("case_change_action", case_change_action, _CASES)
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError("the input must have shape [C] or [1, C]")
    fold = _CASES["NONE" if is_case_sensitive else "LOWER"]
    dropped = {_letter_by_letter(fold, word) for word in stopwords}
    kept = (text for text in x.flat if _letter_by_letter(fold, text) not in dropped)
    changed = [_letter_by_letter(_CASES[case_change_action], text) for text in kept]
    return np.array(changed or [""], object).reshape(*x.shape[:-1], -1)


def _letter_by_letter(change: Callable[[str], str], text: str) -> str:
    """As the C library does it: no letter becomes two, and none depends on its neighbours."""
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(letter)) == 1 else letter for letter in text)


@kernel("RegexFullMatch", host_only=True)
def regex_full_match(xp: Namespace, x: Array, *, pattern: str = "", call: Call) -> Array:
    """RE2 is what the spec names. Python's `re` has another syntax, and can take exponential time."""
    expression = call.once(lambda: compiled_pattern(pattern))
    return np.array([bool(expression.fullmatch(_encoded(text))) for text in x.flat], bool).reshape(x.shape)


def compiled_pattern(pattern: str, *, longest: bool = False) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.longest_match = False, longest
    try:
        return re2.compile(_encoded(pattern), options)
    except re2.error as error:
        raise ValueError(f"the pattern is not valid RE2: {error}") from error


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _tf_idf_size(x: Array, *, ngram_indexes: list[int], **_: Any) -> float:
    return nbytes([*x.shape[:-1], max(ngram_indexes)])


@kernel("TfIdfVectorizer", host_only=True, size=_tf_idf_size)
def tf_idf(
    xp: Namespace,
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_indexes: list[int],
    weights: Any = (),
    call: Call,
    **pool: Any,
) -> Array:
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    if x.ndim > 2:
        raise ValueError("the input must have at most two axes")
    columns, width = call.once(lambda: (_gram_columns(ngram_indexes, **pool), max(ngram_indexes) + 1))
    rows = np.atleast_2d(x).tolist()
    counts = np.zeros((len(rows), width), np.float32)
    for row, tokens in zip(counts, rows, strict=True):
        for length in range(max(min_gram_length, 1), min(max_gram_length, len(tokens)) + 1):
            # Skips mean nothing to a single token, which would otherwise be counted once for each.
            for stride in range(1, min(max_skip_count + 1, len(tokens)) + 1 if length > 1 else 2):
                grams = zip(*(tokens[position * stride :] for position in range(length)), strict=False)
                np.add.at(row, [columns[gram] for gram in grams if gram in columns], 1)
    if mode == "IDF":
        counts = counts.clip(max=1)
    if mode != "TF" and weights:
        scales = np.ones(width, np.float32)
        scales[ngram_indexes] = weights
        counts *= scales
    return counts if x.ndim == 2 else counts[0]


def _gram_columns(
    indexes: list[int], *, ngram_counts: list[int], pool_strings: Any = (), pool_int64s: Any = ()
) -> dict[tuple[Any, ...], int]:
    pool = pool_strings or pool_int64s
    bounds = enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool)], strict=True), 1)
    grams = [
        tuple(pool[at : at + length]) for length, (start, end) in bounds for at in range(start, end, length)
    ]
    if len(grams) != len(indexes) or min(indexes) < 0:
        raise ValueError(f"ngram_indexes must give a column for each of the {len(grams)} n-grams")
    return dict(zip(grams, indexes, strict=True))
