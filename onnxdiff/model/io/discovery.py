"""Finding the models in a folder."""

from __future__ import annotations

import os
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.model.io.reading import MODEL_SUFFIXES


def models_in(folder: Path, *, recursive: bool = True) -> list[Path]:
    """In the order of their paths. Hidden entries and Python environments are passed over."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse):
        inner = (name for name in folders if recursive and not name.startswith("."))
        folders[:] = [name for name in inner if not Path(parent, name, "pyvenv.cfg").exists()]
        found += [
            Path(parent, n) for n in files if n.lower().endswith(MODEL_SUFFIXES) and not n.startswith(".")
        ]
    return sorted(found)
