"""The activations of com.microsoft, which optimizers leave in graphs that are otherwise standard."""

from __future__ import annotations

from onnxdiff.runtime.kernels.common.numeric import gelu, in_float32, sigmoid
from onnxdiff.runtime.registry import Array, Namespace, kernel

_DOMAIN = "com.microsoft"


@kernel("Gelu", "BiasGelu", domain=_DOMAIN)
@in_float32
def exact_gelu(xp: Namespace, x: Array, bias: Array = None) -> Array:
    return gelu(xp, x if bias is None else x + bias, "none")


@kernel("FastGelu", domain=_DOMAIN)
@in_float32
def fast_gelu(xp: Namespace, x: Array, bias: Array = None) -> Array:
    return gelu(xp, x if bias is None else x + bias, "tanh")


@kernel("QuickGelu", domain=_DOMAIN)
@in_float32
def quick_gelu(xp: Namespace, x: Array, *, alpha: float = 1.702) -> Array:
    return x * sigmoid(xp, alpha * x)
