"""What the models of ai.onnx.ml do with their raw scores."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.numeric import sigmoid
from onnxdiff.runtime.registry import Array

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order of TreeEnsemble's numbers for them."""


def transformed(scores: Array, post_transform: str) -> Array:
    check_choice("post_transform", post_transform, POST_TRANSFORMS)
    if post_transform == "NONE":
        return scores
    if post_transform == "LOGISTIC":
        return sigmoid(np, scores)
    if post_transform == "PROBIT":
        return _probit(scores)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    if post_transform == "SOFTMAX_ZERO":
        weights[np.abs(scores) <= 1e-7] = 0
    return weights / weights.sum(axis=1, keepdims=True)


def two_classes(score: Array, post_transform: str, *, is_probability: bool) -> Array:
    """Scores for both classes from that of the second alone. The spec is silent; onnxruntime does this."""
    pair = np.stack(
        [1 - score if is_probability and post_transform in ("NONE", "PROBIT") else -score, score], axis=1
    )
    return transformed(pair, post_transform)


def _probit(scores: Array) -> Array:
    quantiles = np.where(scores == 0, -np.inf, np.where(scores == 1, np.inf, np.nan))
    inside = (scores > 0) & (scores < 1)
    quantiles[inside] = list(map(NormalDist().inv_cdf, scores[inside].tolist()))
    return quantiles
