import json

import pytest

from tests.git.repos import needs_lfs
from tests.support import ROOT, cli, posix_only, refusal


@pytest.fixture
def diffing(repo):
    """Set up as the docs say."""
    page = (ROOT / "docs" / "gate.md").read_text("utf-8")
    assert (
        'git config diff.onnx.command "onnxdiff git-diff"\necho "*.onnx diff=onnx" >> .gitattributes' in page
    )
    repo.git("config", "diff.onnx.command", "onnxdiff git-diff")
    return repo.write(".gitattributes", "*.onnx diff=onnx\n")


def test_git_diff_reports_changed_added_deleted_moved_and_broken_models(diffing):
    diffing.save("-h 模型.onnx").save("gone.onnx", scale=1.7).save("old.onnx", scale=2.3).save(
        "bad.onnx"
    ).commit()
    diffing.save("-h 模型.onnx", output="z").save("added.onnx", scale=3.1).write("bad.onnx", "hello")
    diffing.git("rm", "gone.onnx")
    diffing.git("mv", "old.onnx", "new.onnx")
    diffing.save("new.onnx", scale=2.3, op="Tanh").write("z.txt", "last line\n").git("add", ".")
    out = diffing.git("diff", "HEAD")
    for expected in [
        "a/-h 模型.onnx -> b/-h 模型.onnx",
        "Output 'y' is now 'z'",
        "/dev/null -> b/added.onnx\nThe model was added.",
        "x: float32[N, 32]",
        "a/gone.onnx -> /dev/null\nThe model was deleted.",
        "old.onnx moved to new.onnx",
        "Relu became Tanh",
        "Could not tell: bad.onnx: not an ONNX model",
        "+last line",
    ]:
        assert expected in out


@pytest.mark.parametrize("lfs", [False, pytest.param(True, marks=needs_lfs)])
def test_each_side_has_its_own_external_data(diffing, lfs):
    if lfs:
        diffing.use_lfs().write(".gitattributes", "*.onnx filter=lfs diff=onnx\n*.data filter=lfs\n")
    diffing.save("a/m.onnx", data="m.data").commit()
    diffing.save("a/m.onnx", data="m.data", scale=2, op="Tanh").commit()
    diffing.save("a/m.onnx", data="m.data", scale=8, op="Tanh")
    assert "relative error 1." in diffing.git("-C", "a", "diff", "HEAD~", "HEAD", "m.onnx")
    diffing.save("a/m.onnx", data="m.data", scale=8, op="Erf")
    assert "relative error 7." in diffing.git("diff", "HEAD~", "a/m.onnx")


def test_data_that_git_leaves_open_is_said_to_be(diffing):
    diffing.save(data="m.data").commit()
    diffing.save(data="m.data", scale=2).commit()
    diffing.save(data="m.data", scale=2, inner="renamed")
    out = diffing.git("diff", "m.onnx")
    assert "external-data-ambiguous" in out
    assert "Could not tell" in out


def test_files_outside_the_index(diffing):
    diffing.save("a.onnx").save("b.onnx", output="z")
    zeros = "0" * 40
    code, out, _ = cli(
        "git-diff", "a.onnx", "a.onnx", zeros, "100644", "b.onnx", zeros, "100644", "b.onnx", ""
    )
    assert (code, "output-renamed" in out, "moved" in out) == (0, True, False)


@posix_only
def test_a_link_shows_where_it_leads(diffing):
    (diffing.root / "latest.onnx").symlink_to("v1.onnx")
    diffing.commit()
    (diffing.root / "latest.onnx").unlink()
    (diffing.root / "latest.onnx").symlink_to("v2.onnx")
    assert "It was a link to v1.onnx, and is a link to v2.onnx." in diffing.git("diff")


def test_an_unmerged_path_and_calls_by_hand():
    assert cli("git-diff", "m.onnx")[::2] == (0, "")
    assert "merge conflict" in cli("git-diff", "m.onnx").out
    assert "onnxdiff compare" in refusal("git-diff", "a.onnx", "b.onnx")
    assert "git config diff.onnx.command" in cli("git-diff", "-h").out


def test_a_bug_is_named_and_does_not_stop_git(monkeypatch):
    def broken(arguments):
        raise NameError("typo")

    monkeypatch.setattr("onnxdiff.gate.diff_driver.diff_report", broken)
    with pytest.raises(NameError):
        cli("git-diff", "m.onnx")
    monkeypatch.delenv("ONNXDIFF_TRACEBACK")
    code, out, _ = cli("git-diff", "--format", "json", "m.onnx")
    assert (code, json.loads(out)["exit_code"]) == (0, 3)
    assert "onnxdiff failed with NameError('typo'); set ONNXDIFF_TRACEBACK=1" in out
