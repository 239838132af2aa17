import re

import onnx
import pytest

from tests.conversion.deployment.picky_backend import PICKY
from tests.git.repos import check
from tests.support import cli, parse


def save(repo, op_type, name="m.onnx"):
    onnx.save(parse(f"g (float[2] x) => (float[2] y) {{ y = {op_type}(x) }}", 18, 8), repo.root / name)


@pytest.mark.parametrize(
    ("old", "new", "code", "is_reported"),
    [("Relu", "Abs", 0, False), ("Relu", "Softsign", 1, True), ("Softsign", "Softsign", 0, False)],
)
def test_a_changed_model_has_to_work_on_each_runtime(repo, old, new, code, is_reported):
    repo.configure(f'runtimes = ["onnxruntime", "{PICKY}"]\nignore = ["graph"]')
    save(repo, old)
    repo.commit()
    save(repo, new)
    found = check()
    assert (found.code, "runtime-fails" in found[1]) == (code, is_reported)


def test_a_new_model_is_tried_too_and_may_be_accepted(repo):
    repo.configure(f'models = ["*.onnx"]\nruntimes = ["{PICKY}"]')
    save(repo, "Relu")
    repo.commit()
    save(repo, "Softsign", "new.onnx")
    assert check().code == 1
    check("--accept")
    assert check().code == 0


def test_the_node_is_named_and_no_remedy_is_tried(repo, monkeypatch):
    monkeypatch.delattr("onnxdiff.conversion.deployment.remedies.Remedy.apply")
    repo.configure(f'runtimes = ["{PICKY}"]\nignore = ["graph"]')
    save(repo, "Relu")
    repo.commit()
    save(repo, "Selu")
    assert re.search(r"Selu\(float\): \S+ 2.0 cannot load it", cli("check").out)
