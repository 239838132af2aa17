"""A runtime's own error on one line, without the places in its source code."""

from __future__ import annotations

import re

from onnxdiff.runtime.engines.foreign.process import WorkerError

_MOST_CHARACTERS = 600
_LAST_LOG_LINES = 2
_SOURCE = r"[^\s'\"(]*\.(?:cc|cpp|cu|c|hpp|h|rs):\d+(?::\d+)?"
_PARENTHESES = r"\((?:[^()]|\([^()]*\))*\)"

_BOILERPLATE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\x1b\[[0-9;]*[A-Za-z]", ""),
        # onnxruntime
        (
            r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Exception during \w+: ",
            "",
        ),
        (r"ONNX Runtime only \*guarantees\*.*?(Opset \d+).*?(?=Current official)", r"\1 is too new. "),
        (r" with name ''| Name:''| If you need support create a github issue.*", ""),
        (rf"{_SOURCE} [\w:<>,&* ]*::[~\w<>]+{_PARENTHESES}(?: const)?(?:::<lambda{_PARENTHESES}>)*", ""),
        (r" \[with [^\]]*\]", ""),
        # OpenVINO
        (rf"Exception from {_SOURCE}:|Check 'false' failed at {_SOURCE}:|FrontEnd API failed with \w+:", ""),
        (rf"Check '.*' failed at {_SOURCE}:\n(?=\S)|(?m:^Summary:$|^-- )", ""),
        # OpenCV
        (r"OpenCV\([^)]*\) \S*: error: \(-?\d+:(Assertion failed)?[^)]*\)", r"\1"),
        (r" in function '[^']*'|(?m:^(?:> ?)+)|\[(?:ERROR| WARN):[\d@.]+\] global", ""),
        (r"onnx_node(?:_output_\d+)?!", ""),
        # tract
        (r"\s*Caused by:\s*(?:0: )?|\n\s+\d+: ", ": "),
        (r"(?s)Stack backtrace:.*|note: run with `RUST_BACKTRACE[^\n]*", ""),
        # onnx.reference
        (r"(?s), schema\.has_function is False.*|Available implementations:.*", "."),
        (rf"(?: at )?{_SOURCE}:?|\S*/include/c\+\+/\S*", ""),
        (r"[^\s'\"]*onnxdiff-\w+[/\\]\d+[/\\]", ""),
    )
]


def cause_of(error: WorkerError) -> str:
    """After a crash, what it last printed is all that it said."""
    text = cleaned(error.text)
    if error.kind == "crash":
        lines = list(filter(None, map(cleaned, error.log.splitlines())))
        text += f", after: {' '.join(lines[-_LAST_LOG_LINES:])}" * bool(lines)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 3]}..."


def cleaned(text: str) -> str:
    text = text[: 8 * _MOST_CHARACTERS]
    for pattern, replacement in _BOILERPLATE:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())
