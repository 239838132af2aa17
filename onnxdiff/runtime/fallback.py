"""The nodes that the bundled runtime hands to onnxruntime: choosing more of them, and counting them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from importlib.util import find_spec
from typing import ParamSpec

from onnxdiff.findings import Report
from onnxdiff.model import Node
from onnxdiff.opsets.domains import operator_label
from onnxdiff.util.wording import listed

INSTALL_ONNXRUNTIME = "pip install onnxruntime"

_Arguments = ParamSpec("_Arguments")
_on_trial: ContextVar[Collection[tuple[str, str]]] = ContextVar("on_trial", default=())
_counts: ContextVar[tuple[FallbackCount, ...]] = ContextVar("counts", default=())


def has_onnxruntime() -> bool:
    return find_spec("onnxruntime") is not None


@contextmanager
def without_definitions(operators: Collection[tuple[str, str]]) -> Iterator[None]:
    """Sessions that are opened meanwhile run these on onnxruntime: a definition cannot vouch for itself."""
    token = _on_trial.set(operators)
    try:
        yield
    finally:
        _on_trial.reset(token)


def is_definition_withheld(node: Node) -> bool:
    return (node.domain, node.op_type) in _on_trial.get()


class FallbackCount:
    """Within `with`, it sees each node that runs on onnxruntime because the bundled runtime lacks it."""

    def __init__(self) -> None:
        self._operators: dict[tuple[str, tuple[str, ...]], str] = {}

    def __enter__(self) -> FallbackCount:
        self._token = _counts.set((*_counts.get(), self))
        return self

    def __exit__(self, *details: object) -> None:
        _counts.reset(self._token)

    @property
    def counts(self) -> list[tuple[str, int]]:
        return Counter(self._operators.values()).most_common()

    def added_to(self, report: Report) -> Report:
        counts = self.counts
        line = {"on onnxruntime": listed(f"{count:,} {name}" for name, count in counts)} if counts else {}
        data = {"nodes_run_on_onnxruntime": len(self._operators)} if counts else {}
        return replace(report, summary={**report.summary, **line}, data={**report.data, **data})


def counting_fallbacks(make: Callable[_Arguments, Report]) -> Callable[_Arguments, Report]:
    @wraps(make)
    def counted(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Report:
        with FallbackCount() as count:
            return count.added_to(make(*arguments, **keywords))

    return counted


def count_fallback(node: Node) -> None:
    """A node counts once, although a conversion has it in its source, its result and excerpts of them."""
    for count in _counts.get():
        count._operators[node.scope.model.name, node.outputs] = operator_label(node.domain, node.op_type)
