"""Installing a release of a runtime into a folder of its own in the cache."""

from __future__ import annotations

import shutil
import sys
import sysconfig
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.options import RuntimeName
from onnxdiff.runtime.engines.foreign.libraries import Library
from onnxdiff.util import atomic, pip, progress
from onnxdiff.util.wording import listed

_OLDEST_PYTHON, _NEWEST_PYTHON = 8, 15
_STAGING_PREFIX = ".installing-"


def cached(library: Library, version: str) -> Path | None:
    """A version such as 1.15 stays the release that it was when it was first asked for."""
    home = _home(library)
    if (pin := home / f"{version}.pin").is_file():
        version = pin.read_text("ascii")
    return home / version if (home / version).is_dir() else None


def installed(name: RuntimeName, library: Library) -> Path:
    """The folder that holds that release and what it needs. It is there whole, or not at all."""
    if found := cached(library, name.version):
        return found
    from filelock import FileLock

    home = _home(library)
    with (
        pip.writing_to_cache(),
        progress.task(f"Installing {library.distribution} {name.version}", 3) as advance,
    ):
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / ".lock"):
            return cached(library, name.version) or _install(name, library, home, advance)


def _home(library: Library) -> Path:
    python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}-{sysconfig.get_platform()}"
    return pip.cache_folder() / "runtimes" / python / library.distribution


def _install(name: RuntimeName, library: Library, home: Path, advance: progress.Advance) -> Path:
    for interrupted in home.glob(f"{_STAGING_PREFIX}*"):
        shutil.rmtree(interrupted, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=home) as scratch:
        finished = pip.download(library.distribution + _specifier(name.version), Path(scratch))
        if not (wheel := next(Path(scratch).glob("*.whl"), None)):
            raise InputError(f"{name}: {_why_no_wheel(name, library, finished)}")
        advance(1)
        version, staged = wheel.name.split("-")[1], Path(scratch, "packages")
        if not (home / version).is_dir():
            for wanted in (_requirements(wheel, version, library), ["--no-deps", str(wheel)]):
                finished = pip.pip(
                    "install", f"--target={staged}", "--no-user", "--no-warn-conflicts", *wanted
                )
                if finished.returncode:
                    raise InputError(f"{name}: pip could not install it: {pip.last_error(finished)}")
                advance(1)
            staged.rename(home / version)
    if version != name.version:
        with atomic.replacing(home / f"{name.version}.pin") as stream:
            stream.write(version.encode())
    return home / version


def _specifier(version: str) -> str:
    """1.15 is the newest 1.15.x."""
    return f"=={version}.*" if version.replace(".", "").isdecimal() else f"=={version}"


def _requirements(wheel: Path, version: str, library: Library) -> list[str]:
    from packaging.metadata import parse_email
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    with zipfile.ZipFile(wheel) as archive:
        member = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        listed_requirements = map(Requirement, parse_email(archive.read(member))[0].get("requires_dist", []))
    needed = [
        f"{requirement.name}{requirement.specifier}"
        for requirement in listed_requirements
        if canonicalize_name(requirement.name) not in library.unneeded
        and (not requirement.marker or requirement.marker.evaluate({"extra": ""}))
    ]
    return [*needed, "numpy<2" if Version(version) < Version(library.takes_numpy_2_from) else "numpy"]


def _why_no_wheel(name: RuntimeName, library: Library, finished: pip.Finished) -> str:
    from packaging.specifiers import SpecifierSet

    if pip.is_offline(finished):
        return "pip cannot reach its index to fetch the wheel"

    def releases(python: str) -> list[str]:
        lines = pip.pip("index", "versions", library.distribution, f"--python-version={python}").stdout
        return lines.partition("Available versions: ")[2].partition("\n")[0].replace(",", "").split()

    ours, wanted = "{}.{}".format(*sys.version_info), SpecifierSet(_specifier(name.version))
    pythons = [
        f"3.{minor}" for minor in range(_OLDEST_PYTHON, max(_NEWEST_PYTHON, sys.version_info.minor) + 1)
    ]
    with ThreadPoolExecutor(4) as pool:
        available = dict(zip(pythons, pool.map(releases, pythons), strict=True))
    having = [python for python in pythons if any(map(wanted.contains, available[python]))]
    if having and ours not in having:
        return (
            f"it has no wheel for Python {ours}, only for {listed(having)}: install it in an environment of "
            f"such a Python, and name that as {name.name}@PYTHON"
        )
    if not having and available[ours]:
        return f"pip finds no such release; for this Python it has {listed(available[ours], 6)}"
    return f"pip could not fetch it: {pip.last_error(finished)}"
