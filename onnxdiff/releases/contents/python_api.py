"""Breaks in onnx's public Python API."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from onnxdiff.errors import RunError
from onnxdiff.findings import Finding, Severity
from onnxdiff.releases.contents.files import MAX_SOURCE_BYTES
from onnxdiff.releases.packages import Package
from onnxdiff.releases.probe_process import started_probe
from onnxdiff.rules import source_files as rules

_PROBE = Path(__file__).with_name("api_probe.py")
# Kernels, test cases and scripts are no API, and the protobuf definitions speak for their bindings.
_PUBLIC_MODULE = re.compile(
    r"onnx/(?!reference/ops/.|backend/(test/(case|data|report)|sample)/|(test|examples|fuzz)/)"
    r"(?!(.*/)?(\w+_pb2?|gen_\w+|cmd_tools|stat_coverage)\.).*\.pyi?"
)


def public_modules(package: Package) -> set[str]:
    return set(filter(_PUBLIC_MODULE.fullmatch, package.names))


@contextmanager
def unpacked_sources(package: Package, names: Collection[str]) -> Iterator[Path]:
    with package.unpacked(names) as root:
        if large := next((name for name in names if (root / name).stat().st_size > MAX_SOURCE_BYTES), None):
            raise RunError(f"{Path(large).name} is past the limit of {MAX_SOURCE_BYTES >> 20} MB")
        yield root


@contextmanager
def api_comparison(old: Package, new: Package) -> Iterator[Callable[[], list[Finding]]]:
    """Starts the comparison. What it yields waits for the findings, one for each name that breaks."""
    before, after = public_modules(old), public_modules(new)
    is_same = before == after and all(old.read(path) == new.read(path) for path in before)
    if is_same or "onnx/__init__.py" not in before & after:
        yield list
        return
    with ExitStack() as stack:
        try:
            roots = [stack.enter_context(unpacked_sources(*side)) for side in ((old, before), (new, after))]
        except RunError as error:
            yield partial(api_unread, str(error))
            return
        with started_probe([sys.executable, "-P", _PROBE, *roots]) as result:
            yield lambda: _findings(result)


def api_unread(cause: str) -> list[Finding]:
    return [rules.API_UNREAD.finding("onnx", "onnx", f"The Python API was not compared: {cause}.")]


def _findings(result: Callable[[], dict[str, dict[str, bool]]]) -> list[Finding]:
    """The probe gives each broken name its phrases, and for each whether calls stop working."""
    try:
        breaks = result()
    except RunError as error:
        return api_unread(str(error))
    return [
        rules.API_BROKEN.finding(
            name,
            name,
            f"{name} {'; '.join(phrases)}.",
            severity=None if any(phrases.values()) else Severity.WARNING,
            group=f"# public Python names {'are removed' if 'is removed' in phrases else 'change'}",
        )
        for name, phrases in sorted(breaks.items())
    ]
