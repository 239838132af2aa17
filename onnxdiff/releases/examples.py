"""The examples and sample implementations in an onnx package, read without running them."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import PurePosixPath

from onnxdiff.errors import InputError
from onnxdiff.releases.contents.python_source import parse
from onnxdiff.releases.packages import Package
from onnxdiff.schema.pages import Examples

_TEST_CASE = re.compile(r"onnx/backend/test/case/node/(\w+/)*[a-z]\w*\.py")
_SAMPLE = re.compile(r"onnx/backend/sample/ops/[a-z]\w*\.py")


def read_examples(package: Package) -> Examples:
    examples = Examples()
    for path in sorted(package.names):
        if _SAMPLE.fullmatch(path):
            examples.samples[PurePosixPath(path).stem] = "\n".join(_lines(package.read(path))).strip()
        elif _TEST_CASE.fullmatch(path):
            try:
                for op_type, title, code in _cases(package.read(path)):
                    examples.cases.setdefault(op_type, []).append((title, code))
            except (SyntaxError, ValueError, RecursionError) as error:
                raise InputError(f"{package.label}: {path} cannot be parsed: {error}") from error
    return examples


def _lines(source: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in source.splitlines()]


def _cases(source: bytes) -> Iterator[tuple[str, str, str]]:
    """A test case is a method `export` or `export_TITLE` of a class that is named after the operator."""
    lines = _lines(source)
    for case in parse(source).body:
        if isinstance(case, ast.ClassDef):
            op_type = case.name.lower().replace("_", "")
            for method in case.body:
                if isinstance(method, ast.FunctionDef) and method.name.startswith("export"):
                    start = method.body[0].lineno - 1
                    while start > method.lineno and lines[start - 1].strip()[:1] in ("", "#"):
                        start -= 1
                    code = textwrap.dedent("\n".join(lines[start : method.end_lineno])).strip("\n")
                    yield op_type, method.name.removeprefix("export").lstrip("_") or op_type, code
