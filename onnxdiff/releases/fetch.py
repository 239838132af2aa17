"""Getting onnx wheels."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.util import pip, progress

_PLATFORMS = [f"--platform={tag}" for tag in ("manylinux_2_28_x86_64", "manylinux2014_x86_64", "win_amd64")]
# Only a wheel for this interpreter can be loaded, but any wheel's files can be read.
_TARGETS = [[], *([f"--python-version={python}", *_PLATFORMS] for python in ("3.12", "3.8", "3.6"))]


def fetch_wheel(version: str) -> Path:
    """The wheel of a release, from the cache if it is there."""
    folder = pip.cache_folder() / "wheels" / str(sys.implementation.cache_tag) / version
    if cached := next(folder.glob("*.whl"), None):
        return cached
    with pip.writing_to_cache():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            wheel = _download_any(version, Path(scratch))
            folder.mkdir(exist_ok=True)
            return wheel.replace(folder / wheel.name)


def download(version: str, folder: Path, *options: str) -> pip.Finished:
    return pip.download(f"onnx=={version}", folder, *options)


def _download_any(version: str, folder: Path) -> Path:
    with progress.task(f"Fetching onnx {version}", 1):
        for target in _TARGETS:
            finished = download(version, folder, *target)
            if wheel := next(folder.glob("*.whl"), None):
                return wheel
            if pip.is_offline(finished):
                raise InputError(f"onnx=={version}: pip cannot reach its index to fetch the wheel")
    raise InputError(f"onnx=={version}: pip found no wheel of this version: {pip.last_error(finished)}")
