"""What can name a registry: `installed`, `onnx@PYTHON`, `onnx==X`, a wheel, `opset:N` or a snapshot file."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from onnxdiff.errors import InputError, RunError
from onnxdiff.opsets.domains import domain_label, plain_domain
from onnxdiff.releases import shipped
from onnxdiff.releases.packages import Installed, Package, Wheel
from onnxdiff.schema.snapshot import Snapshot, is_snapshot_file, read_snapshot
from onnxdiff.util.environments import find_python

INSTALLED = "installed"
_RELEASE = re.compile(r"onnx\s*([=<>~!]=?)\s*(.*)", re.IGNORECASE)
_IN_INTERPRETER = re.compile(r"onnx@([^{].*)")
_OPSET = re.compile(r"opset:\s*(?:([\w.]+):)?([^:]*)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Source:
    label: str
    snapshot: Snapshot | None
    unread: str = ""
    """Why there is no snapshot."""
    package: Package | None = None
    version: str = ""
    """The release whose wheel pip can fetch, for `onnx==X`."""

    @property
    def is_local_wheel(self) -> bool:
        return isinstance(self.package, Wheel) and not self.version

    @property
    def has_files(self) -> bool:
        return bool(self.package or self.version)

    def files(self) -> Package:
        if self.package:
            return self.package
        if not self.version:
            raise InputError(f"{self.label} has no files: name a wheel, onnx==X or installed")
        return _fetch(self.version)

    def schemas(self) -> Snapshot:
        if self.snapshot is None:
            raise RunError(f"{self.label}: its schemas were not read: {self.unread}")
        return self.snapshot


def interpreter_of(operand: str) -> str:
    """The PYTHON of `onnx@PYTHON`, or else empty. A file of that name goes first."""
    found = _IN_INTERPRETER.fullmatch(operand.strip())
    return found[1] if found and not os.path.lexists(operand) else ""


def is_source(operand: str | PathLike[str]) -> bool:
    text = os.fspath(operand).strip()
    named = text == INSTALLED or interpreter_of(text) or _RELEASE.fullmatch(text) or _OPSET.fullmatch(text)
    return bool(named) or text.lower().endswith(".whl") or is_snapshot_file(Path(operand))


def open_source(
    operand: str | PathLike[str],
    *,
    trust: bool = False,
    modules: Sequence[str] = (),
    contrib: bool = False,
    folder: Path | None = None,
) -> Source:
    """`modules` register custom schemas when imported from `folder`; `contrib` adds onnxruntime's."""
    text = os.fspath(operand).strip()
    if (python := interpreter_of(text)) or text == INSTALLED:
        return _open_installed(modules, contrib, folder, python)
    if modules or contrib:
        raise InputError(
            f"{text}: custom and contrib schemas can be added only to `installed` or onnx@PYTHON"
        )
    if release := _RELEASE.fullmatch(text):
        return _open_release(text, release[2] if release[1] == "==" else "")
    if opset := _OPSET.fullmatch(text):
        return _open_opset(text, plain_domain(opset[1] or ""), opset[2])
    path = Path(operand)
    if text.lower().endswith(".whl"):
        return _open_package(path.name, Wheel(path), trust=trust)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise InputError(
            f"{text}: no such file; a source is installed, onnx==X, opset:N, a wheel or a snapshot"
        )
    return Source(path.name, read_snapshot(path))


def load_snapshot(source: str | PathLike[str], **options: Any) -> Snapshot:
    """`options` are those of `open_source`."""
    opened = open_source(source, **options)
    if isinstance(opened.package, Wheel):
        opened.package.check_integrity()
    return opened.schemas()


def _open_installed(
    modules: Sequence[str] = (), contrib: bool = False, folder: Path | None = None, python: str = ""
) -> Source:
    from onnxdiff.releases.extract import extract

    python = python and find_python(python, f"onnx@{python}")
    package = Installed(python)
    try:
        snapshot = extract(
            package, modules=modules, contrib=contrib, folder=folder, python=python or sys.executable
        )
    except RunError as error:
        if not (modules or contrib):
            return Source(package.label, None, str(error), package)
        added = ", ".join([*modules, *["onnxruntime"] * contrib])
        raise InputError(f"the schemas of {added} cannot be loaded: {error}") from error
    label = f"onnx {package.version} of {python}" if python else f"installed onnx {package.version}"
    return Source(label, snapshot, package=package)


def _open_release(text: str, spelling: str) -> Source:
    try:
        wanted = Version(spelling)
    except InvalidVersion:
        raise InputError(f"{text}: expected an exact version, such as onnx==1.16.1") from None
    for version in shipped.versions():
        if Version(version) == wanted:
            return Source(f"onnx {version}", shipped.snapshot_of(version), version=version)
    # What pip takes from the user's own index is as trusted as what it installs.
    return _open_package(f"onnx {wanted}", _fetch(str(wanted)), trust=True, version=str(wanted))


def _open_opset(text: str, domain: str, number: str) -> Source:
    if not (number.isdecimal() and len(number) < 10):
        raise InputError(f"{text}: expected opset:N or opset:DOMAIN:N, such as opset:13")
    opset = int(number)
    registry = shipped.newest()
    if domain not in registry.opsets:
        raise InputError(f"{text}: unknown domain: choose {', '.join(map(domain_label, registry.opsets))}")
    if opset > registry.opsets[domain][1]:
        installed = _open_installed().schemas()
        registry = max(registry, installed, key=lambda each: each.opsets.get(domain, (0, 0))[1])
    low, high = registry.opsets[domain]
    if not low <= opset <= high:
        raise InputError(f"{text}: unknown opset: {domain_label(domain)} has {low} to {high}")
    return Source(f"{domain} opset {opset}".strip(), registry.at_opset(domain, opset))


def _open_package(label: str, package: Package, *, trust: bool, version: str = "") -> Source:
    if snapshot := shipped.recognise(package):
        return Source(label, snapshot, "", package, version)
    if not trust:
        reason = "it is no known release, and loading it runs its code; pass --trust to allow that"
        return Source(label, None, reason, package, version)
    from onnxdiff.releases.extract import extract

    try:
        return Source(label, extract(package), "", package, version)
    except RunError as error:
        return Source(label, None, str(error), package, version)


def _fetch(version: str) -> Wheel:
    from onnxdiff.releases.fetch import fetch_wheel

    return Wheel(fetch_wheel(version))
