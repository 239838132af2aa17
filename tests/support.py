"""What tests in every folder share."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import onnx
import onnxruntime
import pytest

from onnxdiff.cli import main

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file names and links")


class Finished(NamedTuple):
    code: int
    out: str
    err: str


def cli(*arguments):
    """Run the command in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["onnxdiff", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
    return Finished(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def refusal(*arguments):
    """The message of a command that must end as bad usage."""
    code, out, err = cli(*arguments)
    assert (code, out) == (2, ""), out + err
    return err


def rules_of(report):
    return {finding.rule for finding in report.findings}


def commit_as_new_repository(folder):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add models"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def parse(graph, opset, ir_version=10, **other_opsets):
    """A model from a graph, and any functions after it, in ONNX text form."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **other_opsets}.items())
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{graph}")


def run_onnxruntime(model, feeds):
    """The outputs of a model or a model file on the independent engine."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)
