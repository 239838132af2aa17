"""Moving a model to another opset."""

from onnxdiff.conversion.api import convert, inspect
from onnxdiff.conversion.batch.runner import convert_many
from onnxdiff.conversion.pipeline import Conversion

__all__ = ["Conversion", "convert", "convert_many", "inspect"]
