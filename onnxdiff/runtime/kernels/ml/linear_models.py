"""The linear models and support vector machines of ai.onnx.ml."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.numeric import sigmoid
from onnxdiff.runtime.kernels.ml.features import as_rows, ml_kernel, typed_list
from onnxdiff.runtime.kernels.ml.scores import transformed, two_classes
from onnxdiff.runtime.registry import Array, Call, Namespace


def _matrix(name: str, values: Any, rows: Array) -> Array:
    """A flat attribute as one row for each target, class or support vector."""
    if not len(values) or not rows.shape[1] or len(values) % rows.shape[1]:
        raise ValueError(f"the {len(values)} values of {name} do not suit {rows.shape[1]} features")
    return np.asarray(values, np.float64).reshape(-1, rows.shape[1])


def _affine(x: Array, coefficients: Any, intercepts: Any, count: int | None, call: Call) -> Array:
    rows = as_rows(x).astype(np.float64)
    weights = _matrix("coefficients", call.once(lambda: np.array(coefficients)), rows)
    if len(weights) != (count or len(weights)) or len(intercepts) not in (0, len(weights)):
        raise ValueError(f"the coefficients and intercepts do not suit {rows.shape[1]} features")
    return rows @ weights.T + (intercepts or 0)


@ml_kernel("LinearRegressor")
def linear_regressor(
    xp: Namespace,
    x: Array,
    *,
    targets: int,
    post_transform: str,
    coefficients: Any = (),
    intercepts: Any = (),
    call: Call,
) -> Array:
    return transformed(_affine(x, coefficients, intercepts, targets, call), post_transform).astype(np.float32)


@ml_kernel("LinearClassifier")
def linear_classifier(
    xp: Namespace, x: Array, *, coefficients: Any, post_transform: str, call: Call, **attributes: Any
) -> tuple[Array, Array]:
    labels = typed_list(attributes, "classlabels")
    scores = _affine(x, coefficients, attributes.get("intercepts", ()), None, call)
    if scores.shape[1] == 1 and len(labels) == 2:
        pair = two_classes(scores[:, 0], post_transform, is_probability=True)
        return labels[(scores[:, 0] > 0).astype(np.intp)], pair.astype(np.float32)
    if scores.shape[1] != len(labels):
        raise ValueError(f"the coefficients give {scores.shape[1]} scores for {len(labels)} labels")
    return labels[scores.argmax(axis=1)], transformed(scores, post_transform).astype(np.float32)


def _similarities(x: Array, count: int, attributes: Any, call: Call) -> Array:
    """The kernel function of each input with each of `count` support vectors."""
    kind, rows = attributes["kernel_type"], as_rows(x).astype(np.float64)
    check_choice("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    vectors = _matrix("support_vectors", call.once(lambda: np.array(attributes["support_vectors"])), rows)
    if len(vectors) != count:
        raise ValueError(f"the support vectors do not have {rows.shape[1]} features")
    gamma, offset, degree = attributes.get("kernel_params") or (0, 0, 0)
    products = rows @ vectors.T
    if kind == "RBF":
        distances = np.square(rows).sum(axis=1)[:, None] + np.square(vectors).sum(axis=1) - 2 * products
        return np.exp(-gamma * distances.clip(min=0))
    if kind == "POLY":
        return (gamma * products + offset) ** degree
    return np.tanh(gamma * products + offset) if kind == "SIGMOID" else products


@ml_kernel("SVMRegressor")
def svm_regressor(
    xp: Namespace, x: Array, *, coefficients: Any, rho: Any, n_supports: int, call: Call, **attributes: Any
) -> Array:
    if n_supports:
        scores = _similarities(x, n_supports, attributes, call) @ np.array(coefficients)[:, None] + rho[0]
    else:
        scores = _affine(x, coefficients, rho[:1], 1, call)
    if attributes["one_class"]:
        return np.where(scores > 0, 1, -1).astype(np.float32)
    return transformed(scores, attributes["post_transform"]).astype(np.float32)


@ml_kernel("SVMClassifier")
def svm_classifier(
    xp: Namespace,
    x: Array,
    *,
    coefficients: Any,
    rho: Any,
    post_transform: str,
    call: Call,
    **attributes: Any,
) -> tuple[Array, Array]:
    """With support vectors, each pair of classes has a score and a vote, laid out as in libsvm."""
    labels, sizes = typed_list(attributes, "classlabels"), attributes.get("vectors_per_class", [])
    classes = len(labels)
    if not sum(sizes):
        scores = _affine(x, coefficients, (), classes, call) + rho[0]
        return labels[scores.argmax(axis=1)], transformed(scores, post_transform).astype(np.float32)
    if len(sizes) != classes:
        raise ValueError("vectors_per_class must have a count for each label")
    similarities = _similarities(x, sum(sizes), attributes, call)
    weights, bounds = np.reshape(coefficients, (classes - 1, -1)), np.cumsum([0, *sizes])
    # shares[n, c, k] is what the vectors of class c add to its duel with the k-th of the other classes.
    spans = map(slice, bounds[:-1], bounds[1:])
    shares = np.stack([similarities[:, span] @ weights[:, span].T for span in spans], axis=1)
    first, second = np.triu_indices(classes, 1)
    scores = shares[:, first, second - 1] + shares[:, second, first] + rho[: len(first)]
    votes = np.zeros((len(scores), classes), np.int64)
    np.add.at(votes, (np.arange(len(scores))[:, None], np.where(scores > 0, first, second)), 1)
    if slopes := attributes.get("prob_a"):
        wins = sigmoid(np, -(scores * slopes + attributes["prob_b"])).clip(1e-7, 1 - 1e-7)
        scores = transformed(_coupled(wins, classes), post_transform)
    elif classes == 2:
        scores = two_classes(scores[:, 0], post_transform, is_probability=False)
    else:
        scores = transformed(scores, post_transform)
    return labels[votes.argmax(axis=1)], scores.astype(np.float32)


def _coupled(wins: Array, classes: int) -> Array:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004).

    It iterates and stops as libsvm does, since the models were fitted against that result, not the exact one.
    """
    first, second = np.triu_indices(classes, 1)
    beats = np.zeros((len(wins), classes, classes))
    beats[:, first, second], beats[:, second, first] = wins, 1 - wins
    form = np.square(beats).sum(axis=1)[:, None] * np.eye(classes) - beats * beats.transpose(0, 2, 1)
    probabilities = np.full((len(wins), classes), 1 / classes)

    def residuals() -> Array:
        gradient = np.einsum("nij,nj->ni", form, probabilities)
        return (gradient * probabilities).sum(axis=1, keepdims=True) - gradient

    for _ in range(100):
        if not (unsettled := np.abs(residuals()).max(axis=1) >= 0.005 / classes).any():
            break
        for index in range(classes):
            probabilities[:, index] += unsettled * residuals()[:, index] / form[:, index, index]
            probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities
