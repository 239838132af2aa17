"""The loss functions. Below opset 12 their function bodies are expanded."""

from __future__ import annotations

from onnxdiff.conversion.registry import no_rewrite

no_rewrite(
    "NegativeLogLikelihoodLoss",
    "SoftmaxCrossEntropyLoss",
    to=13,
    below=13,
    why="only the text and the allowed types change",
)
