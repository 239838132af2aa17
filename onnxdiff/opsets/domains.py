"""The names of operator domains. The default one has two spellings, and is kept as the empty one."""

from collections.abc import Mapping

ML_DOMAIN = "ai.onnx.ml"
CONTRIB_DOMAIN = "com.microsoft"
"""onnxruntime's own."""
NCHWC_DOMAIN = "com.microsoft.nchwc"


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def domain_label(domain: str) -> str:
    return domain or "ai.onnx"


def operator_label(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def opsets_text(opsets: Mapping[str, int]) -> str:
    """Such as `ai.onnx 17, ai.onnx.ml 3`."""
    return ", ".join(f"{domain_label(domain)} {version}" for domain, version in opsets.items())
