import sys
from pathlib import Path

import pytest

from onnxdiff.errors import InputError
from onnxdiff.gate.config import Config
from onnxdiff.model.io.discovery import models_in
from onnxdiff.releases.sources import open_source
from onnxdiff.util.environments import find_python


@pytest.mark.parametrize(
    "others",
    [
        ("env/pyvenv.cfg", "env/theirs.onnx"),
        ("env/conda-meta/history", "env/share/theirs.onnx"),
        ("python/lib/site-packages/pkg/theirs.onnx",),
        ("usr/lib/python3/dist-packages/pkg/theirs.onnx",),
    ],
)
def test_no_search_enters_an_environment(tmp_path, others):
    for path in (tmp_path / name for name in ("models/ours.onnx", *others)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert models_in(tmp_path) == [tmp_path / "models/ours.onnx"]
    assert list(Config(tmp_path).on_disk()) == ["models/ours.onnx"]


def test_an_environments_folder_stands_for_its_interpreter(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(sys.executable)
    assert Path(find_python(str(tmp_path), "")) == tmp_path / "bin/python"


def test_a_source_names_the_interpreter_that_is_missing(tmp_path):
    with pytest.raises(InputError, match="there is no Python interpreter at"):
        open_source(f"onnx@{tmp_path}")
