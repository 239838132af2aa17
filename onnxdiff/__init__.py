"""Compare ONNX models and onnx releases, and convert models between opsets with verification."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxdiff.errors import (
    ConversionError,
    DeviceError,
    InputError,
    OnnxdiffError,
    RunError,
    VerificationError,
)
from onnxdiff.findings import Area, Finding, Outcome, Report, Severity

if TYPE_CHECKING:
    from onnxdiff import backend
    from onnxdiff.api import compare
    from onnxdiff.conversion import Conversion, convert, convert_many, inspect

__version__ = "0.1.0"

__all__ = [
    "Area",
    "Conversion",
    "ConversionError",
    "DeviceError",
    "Finding",
    "InputError",
    "OnnxdiffError",
    "Outcome",
    "Report",
    "RunError",
    "Severity",
    "VerificationError",
    "backend",
    "compare",
    "convert",
    "convert_many",
    "inspect",
]

# These load on first use: importing onnx takes longer than all of `onnxdiff --help`.
_HOMES = {
    "Conversion": "conversion",
    "compare": "api",
    "convert": "conversion",
    "convert_many": "conversion",
    "inspect": "conversion",
}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return import_module("onnxdiff.backend")
    if name in _HOMES:
        return getattr(import_module(f"onnxdiff.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'onnxdiff' has no attribute {name!r}")
