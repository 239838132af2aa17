"""Finding the models in a folder."""

from __future__ import annotations

from pathlib import Path

from onnxdiff.model.io.reading import MODEL_SUFFIXES
from onnxdiff.util.environments import files_in


def models_in(folder: Path, *, recursive: bool = True) -> list[Path]:
    return files_in(folder, MODEL_SUFFIXES, recursive=recursive)
