"""The errors that reach a user. Each carries its exit code and a message fit to print."""

from __future__ import annotations

import os
from typing import Any

DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What code raises that takes a malformed node for a valid one. Anything else is a bug of ours."""


MISTAKES = (AttributeError, KeyError, TypeError)
"""Those among them that no value of a valid node's inputs can cause."""


class InternalError(Exception):
    """A kernel or an adapter failed on a valid node. Nothing catches it, since it is a bug of ours."""


class OnnxdiffError(Exception):
    """The base of every error that onnxdiff raises on purpose."""

    exit_code = 2


class InputError(OnnxdiffError):
    """Bad usage, a file that cannot be read or written, or input past a stated limit."""


class RunError(OnnxdiffError):
    """A model could not be executed."""

    exit_code = 3


class DeviceError(OnnxdiffError):
    """The GPU or its libraries failed. It is no `RunError`, since it says nothing about the model."""

    exit_code = 3


class ConversionError(OnnxdiffError):
    """A conversion was refused, or its result computes something else. `report` has every finding."""

    exit_code = 1

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class VerificationError(ConversionError):
    """A conversion could be neither verified nor shown to be wrong."""

    exit_code = 3


def error_text(error: Exception) -> str:
    """An error that was not raised on purpose is a bug of ours, and is named as one."""
    if isinstance(error, OnnxdiffError):
        return str(error)
    if os.environ.get("ONNXDIFF_TRACEBACK"):
        raise error
    return f"onnxdiff failed with {error!r}; set ONNXDIFF_TRACEBACK=1 to see where"
