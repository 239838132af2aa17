"""A registry as Markdown pages: writing them, and checking that committed ones are current."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

from onnxdiff.errors import InputError, RunError
from onnxdiff.findings import Finding, Outcome, Report
from onnxdiff.releases.examples import read_examples
from onnxdiff.releases.extract import extract
from onnxdiff.releases.packages import Installed
from onnxdiff.releases.sources import INSTALLED, Source, load_snapshot
from onnxdiff.rules import schemas as rules
from onnxdiff.schema.pages import Examples, render_pages
from onnxdiff.schema.snapshot import Snapshot
from onnxdiff.util.atomic import replacing
from onnxdiff.util.wording import counted, listed


def write_docs(source: Source, folder: str | PathLike[str], *, trust: bool = False) -> Report:
    pages, findings = _pages(source, trust)
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be used as a folder: {error.strerror}") from error
    for name, text in pages.items():
        with replacing(Path(folder, name)) as stream:
            stream.write(text.encode())
    return Report(
        "schema", f"{source.label} -> {folder}", Outcome.PASSED, f"Wrote {listed(pages)}.", findings
    )


def check_docs(source: Source, folder: str | PathLike[str], *, trust: bool = False) -> Report:
    pages, findings = _pages(source, trust)
    stale = []
    for name, text in pages.items():
        path = Path(folder, name)
        if (stored := _stored(path)) != text:
            message = f"{path} is {'missing' if stored is None else 'stale'}."
            stale.append(rules.DOCS_STALE.finding(name, str(path), message, file=path.as_posix()))
    outcome = Outcome.FAILED if stale else Outcome.PASSED
    verdict = f"{counted(len(stale), 'page')} must be written again." if stale else "The pages are current."
    return Report("schema", f"{source.label} -> {folder}", outcome, verdict, (*stale, *findings))


def _stored(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def _pages(source: Source, trust: bool) -> tuple[dict[str, str], tuple[Finding, ...]]:
    snapshot = source.schemas()
    if snapshot.opset_view:
        snapshot = _described_by_installed(snapshot)
    package = (_installed_if(source.version) or source.files()) if source.has_files else None
    if package and not _is_described(snapshot) and (trust or source.version):
        # A wheel for another Python or platform still gives signatures and examples.
        with suppress(RunError):
            snapshot = extract(package)
    pages = render_pages(snapshot, read_examples(package) if package else Examples())
    if _is_described(snapshot):
        return pages, ()
    message = f"{source.label} was not loaded, so the pages have no descriptions."
    return pages, (rules.DESCRIPTIONS_MISSING.finding(source.label, source.label, message),)


def _described_by_installed(view: Snapshot) -> Snapshot:
    """An opset belongs to no one release, so the installed one lends its text."""
    texts = {operator.key: operator.descriptions for operator in load_snapshot(INSTALLED).operators}
    return replace(
        view, operators=tuple(replace(op, descriptions=texts.get(op.key, {})) for op in view.operators)
    )


def _installed_if(version: str) -> Installed | None:
    """The installed release need not be fetched."""
    return installed if version and (installed := Installed()).version == version else None


def _is_described(snapshot: Snapshot) -> bool:
    return any(operator.descriptions for operator in snapshot.operators)
