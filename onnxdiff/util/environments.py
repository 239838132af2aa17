"""Python environments: finding the interpreter of one, and keeping out of them in a search for files."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from onnxdiff.errors import InputError

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_MARKS = ("pyvenv.cfg", "conda-meta")


def find_python(text: str, label: str) -> str:
    """A path, a command on PATH, or the folder of an environment. A link is kept: it names the latter."""
    given = os.path.expanduser(text)  # noqa: PTH111
    places = given, *(f"{given}/{inner}" for inner in ("bin/python", "Scripts/python.exe", "python.exe"))
    if not (found := next(filter(None, map(shutil.which, places)), None)):
        raise InputError(f"{label}: there is no Python interpreter at {text}")
    return str(Path(found).absolute())


def is_environment(folder: Path) -> bool:
    """Whether what lies in it was installed, and is not the user's own."""
    return folder.name in _PACKAGE_FOLDERS or any(os.path.lexists(folder / mark) for mark in _MARKS)


def files_in(folder: Path, suffixes: tuple[str, ...], *, recursive: bool = True) -> list[Path]:
    """In the order of their paths. Hidden entries and Python environments are passed over."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse):
        inner = (name for name in folders if recursive and not name.startswith("."))
        folders[:] = [name for name in inner if not is_environment(Path(parent, name))]
        found += [Path(parent, n) for n in files if n.lower().endswith(suffixes) and not n.startswith(".")]
    return sorted(found)
