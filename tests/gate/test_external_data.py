import numpy as np
import pytest

from tests.git.repos import check


@pytest.mark.parametrize("data", ["w.bin", "deep/er/w.bin"])
def test_a_change_to_the_external_data_alone_is_seen(repo, data):
    repo.save("models/m.onnx", data=data).commit()
    repo.write("models/README.md", "notes").git("add", ".")
    assert check().report["summary"]["models"] == "1 unchanged"
    repo.save("models/m.onnx", data=data, scale=2)
    assert check()[:2] == (0, ["weight-changed"])
    assert check("--staged").rules == []
    repo.commit()
    assert check("--against", "HEAD~").rules == ["weight-changed"]


def test_data_that_was_not_added(repo):
    repo.save(data="w.bin").git("add", "m.onnx")
    assert check()[:2] == (0, ["external-data-untracked", "model-new"])
    staged = check("--staged")
    assert (staged[:2], staged.messages) == (
        (1, ["model-damaged"]),
        "m.onnx: its external data file 'w.bin' is missing.",
    )
    repo.write(".gitignore", "*.bin")
    assert check()[:2] == check("--staged")[:2] == (1, ["content-unpinned", "model-new"])
    check("--accept")
    repo.commit()
    repo.save(data="w.bin", op="Tanh")
    assert check()[:2] == (3, ["model-unchecked"])


@pytest.mark.parametrize("ignored", ["*.bin", "deep/", "models/deep/w.bin", "nothing"])
@pytest.mark.parametrize("options", [[], ["--staged"]])
def test_data_outside_git_is_pinned_by_its_content(repo, ignored, options):
    repo.save("models/m.onnx", data="deep/w.bin").write(".gitignore", ignored)
    repo.git("add", "models/m.onnx")
    repo.git("commit", "--message", "without the data")
    assert check(*options)[:2] == (1, ["content-unpinned"])
    assert check("--accept").code == 0
    assert check(*options)[:2] == (0, [])
    repo.write("models/deep/w.bin", np.full(1024, np.nan, np.float32).tobytes())
    assert check(*options)[:2] == (1, ["content-unpinned", "acceptance-stale"])


def test_a_pin_outlasts_a_clone_that_lacks_the_data(repo):
    repo.save(data="w.bin").write(".gitignore", "*.bin").commit()
    check("--accept")
    repo.commit()
    clone = repo.clone()
    assert check()[:2] == check("--accept")[:2] == (3, ["model-unchecked"])
    assert "w.bin is neither in git nor on disk" in check().report["findings"][0]["message"]
    assert clone.git("status", "--porcelain") == ""


def test_a_change_beside_a_model_whose_data_was_not_downloaded_is_no_pass(repo):
    repo.save("models/m.onnx", data="w.bin").write(".gitignore", "*.bin").write(
        "models/w.bin.dvc", "1"
    ).commit()
    repo.write("models/w.bin.dvc", "2").commit()
    repo.clone()
    assert check("--against", "HEAD~")[:2] == (3, ["model-unchecked"])


def test_a_staged_model_finds_its_ignored_data_while_the_file_is_edited(repo):
    repo.save(data="w.bin").write(".gitignore", "*.bin").git("add", ".")
    repo.save(data="w.bin", op="Tanh")
    assert check("--staged").rules == ["content-unpinned", "model-new"]


def test_the_data_of_a_model_too_large_to_search_is_found(repo, monkeypatch):
    monkeypatch.setattr("onnxdiff.git.data_files._SEARCHED_BYTES", 0)
    repo.save(data="w.bin").save("inline.onnx").commit()
    repo.save(data="w.bin", scale=2)
    assert check().rules == ["weight-changed"]
