"""Getting onnx wheels through pip, so that the user's index, proxy and credentials apply."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from onnxdiff.errors import InputError
from onnxdiff.util import progress

CACHE_VARIABLE = "ONNXDIFF_CACHE"

_PLATFORMS = [f"--platform={tag}" for tag in ("manylinux_2_28_x86_64", "manylinux2014_x86_64", "win_amd64")]
# Only a wheel for this interpreter can be loaded, but any wheel's files can be read.
_TARGETS = [[], *([f"--python-version={python}", *_PLATFORMS] for python in ("3.12", "3.8", "3.6"))]


def fetch_wheel(version: str) -> Path:
    """The wheel of a release, from the cache if it is there."""
    cache = Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("onnxdiff"))
    folder = cache / "wheels" / str(sys.implementation.cache_tag) / version
    if cached := next(folder.glob("*.whl"), None):
        return cached
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            wheel = _download_any(version, Path(scratch))
            folder.mkdir(exist_ok=True)
            return wheel.replace(folder / wheel.name)
    except OSError as error:
        raise InputError(f"{cache}: cannot be written: {error.strerror}; set {CACHE_VARIABLE}") from error


def download(version: str, folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    """Ask pip for one wheel. A source distribution would run its build script, so it is never taken."""
    pip = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input"]
    only_this_wheel = ["--no-deps", "--only-binary=:all:"]
    return subprocess.run(
        [*pip, "download", *only_this_wheel, f"--dest={folder}", *options, f"onnx=={version}"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def _download_any(version: str, folder: Path) -> Path:
    with progress.task(f"Fetching onnx {version}", 1):
        for target in _TARGETS:
            errors = download(version, folder, *target).stderr.strip()
            if wheel := next(folder.glob("*.whl"), None):
                return wheel
            if "Retrying" in errors:
                raise InputError(f"onnx=={version}: pip cannot reach its index to fetch the wheel")
    last_line = errors.rpartition("\n")[2].removeprefix("ERROR: ")
    raise InputError(f"onnx=={version}: pip found no wheel of this version: {last_line}")
