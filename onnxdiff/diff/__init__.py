"""Comparing models: matching, findings, weights, grouped rewrites and behaviour."""

from onnxdiff.diff.folders import compare_folders
from onnxdiff.diff.models import compare_models

__all__ = ["compare_folders", "compare_models"]
