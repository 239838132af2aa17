"""Breaks in onnx's public Python API."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from onnxdiff.errors import RunError
from onnxdiff.findings import Finding, Severity
from onnxdiff.rules import sources as rules
from onnxdiff.schema.contents.files import MAX_SOURCE_BYTES
from onnxdiff.schema.packages import Package
from onnxdiff.schema.probing import run_probe

_PROBE = Path(__file__).with_name("api_probe.py")
# Kernels, test cases and scripts are no API, and the protobuf definitions speak for their bindings.
_PUBLIC_MODULE = re.compile(
    r"onnx/(?!reference/ops/.|backend/(test/(case|data|report)|sample)/|(test|examples|fuzz)/)"
    r"(?!(.*/)?(\w+_pb2?|gen_\w+|cmd_tools|stat_coverage)\.).*\.pyi?"
)


@contextmanager
def api_comparison(old: Package, new: Package) -> Iterator[Callable[[], list[Finding]]]:
    """Starts the comparison. What it yields waits for the findings, one for each name that breaks."""
    before, after = (set(filter(_PUBLIC_MODULE.fullmatch, package.names)) for package in (old, new))
    is_same = before == after and all(old.read(path) == new.read(path) for path in before)
    if is_same or "onnx/__init__.py" not in before & after:
        yield list
        return
    with old.unpacked(before) as old_root, new.unpacked(after) as new_root, ThreadPoolExecutor(1) as waiter:
        yield waiter.submit(_findings, old_root, new_root).result


def _findings(old_root: Path, new_root: Path) -> list[Finding]:
    try:
        for path in (*old_root.rglob("*.py*"), *new_root.rglob("*.py*")):
            if path.stat().st_size > MAX_SOURCE_BYTES:
                raise RunError(
                    f"{path.name} is past the limit of {MAX_SOURCE_BYTES >> 20} MB for a source file"
                )
        breaks: dict[str, dict[str, bool]] = run_probe([sys.executable, "-P", _PROBE, old_root, new_root])
    except RunError as error:
        return [rules.API_UNREAD.finding("onnx", "onnx", f"The Python API was not compared: {error}.")]
    return [
        rules.API_BROKEN.finding(
            name,
            name,
            f"{name} {'; '.join(phrases)}.",
            severity=None if any(phrases.values()) else Severity.WARNING,
            group=f"{'removed' if 'is removed' in phrases else 'changed'} public Python name",
        )
        for name, phrases in sorted(breaks.items())
    ]
