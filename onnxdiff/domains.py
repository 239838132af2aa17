"""The names of operator domains. The default one has two spellings, and is kept as the empty one."""

ML_DOMAIN = "ai.onnx.ml"


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def domain_label(domain: str) -> str:
    return domain or "ai.onnx"
