"""The parts of an onnx package, and the operator that a file belongs to."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from onnxdiff.releases.packages import TEST_DATA


@dataclass(frozen=True, slots=True)
class Component:
    name: str
    pattern: str
    is_itemised: bool = True
    """Whether each file is a finding. Generated files and data are one finding together."""


KERNELS = Component("reference kernels", r"onnx/reference/ops/")
PACKAGING = Component("packaging", r"[^/]+\.dist-info/", is_itemised=False)
COMPILED = Component("compiled code", r".*\.(so|pyd|dll|dylib)(\.[\d.]+)?$", is_itemised=False)
GENERATED = Component("generated bindings", r".*(_pb2\.pyi?|\.pb\.(h|cc))$", is_itemised=False)
TEST_CASES = Component("test cases", r"onnx/backend/test/case/")

# A file belongs to the first that matches. Reports keep this order among the itemised ones.
COMPONENTS = (
    PACKAGING,
    COMPILED,
    GENERATED,
    Component("test data", re.escape(TEST_DATA), is_itemised=False),
    KERNELS,
    Component("reference evaluator", r"onnx/reference/"),
    Component("operator definitions", r"onnx/defs/"),
    Component("version converter", r"onnx/version_converter"),
    Component("shape inference", r"onnx/shape_inference"),
    Component("checker", r"onnx/checker\."),
    Component("protobuf definitions", r".*\.proto3?$"),
    TEST_CASES,
    Component("tests and examples", r"onnx/(test|examples|fuzz)/"),
    Component("Python library", r".*\.pyi?$"),
    Component("C++ library", r".*\.(cc|cpp|c|h)$"),
    Component("other files", r""),
)
_ANY_COMPONENT = re.compile(
    "|".join(f"(?P<c{index}>{each.pattern})" for index, each in enumerate(COMPONENTS))
)


def component_of(path: str) -> Component:
    match = _ANY_COMPONENT.match(path)
    return COMPONENTS[int(match.lastgroup[1:]) if match and match.lastgroup else -1]


class KernelNames:
    """Reference kernels are named after their operator: `op_lp_pool.py` is LpPool's."""

    def __init__(self, op_types: Iterable[str]) -> None:
        self._op_types = {op_type.lower(): op_type for op_type in op_types}

    def operator_of(self, path: str) -> str | None:
        stem = PurePosixPath(path).stem
        if component_of(path) is not KERNELS or not stem.startswith("op_"):
            return None
        return self._op_types.get(stem.removeprefix("op_").replace("_", ""))
