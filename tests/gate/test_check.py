import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

from onnxdiff.gate import checking
from onnxdiff.gate.config import load_config
from tests.git.repos import check, model, needs_lfs
from tests.support import cli, parse, posix_only, refusal


def test_a_break_fails_until_it_is_accepted_and_a_further_one_fails_again(repo):
    repo.save().commit()
    assert check()[:2] == (0, [])
    repo.save(inner="renamed")
    assert check("--fail-on", "info").code == 0
    repo.save(output="z")
    assert check()[:2] == (1, ["output-renamed"])
    assert check("--accept")[:2] == (0, [])
    assert check()[:2] == (0, [])
    repo.save(output="other")
    assert check()[:2] == (1, ["output-renamed", "acceptance-stale"])


@pytest.mark.parametrize(("fail_on", "code"), [("breaking", 0), ("warning", 1), ("INFO", 1)])
def test_fail_on_is_the_threshold(repo, fail_on, code):
    repo.save().commit()
    repo.save(op="Tanh")
    assert check("--fail-on", fail_on)[:2] == (code, ["operator-changed"])
    repo.configure(f'fail-on = "{fail_on}"')
    assert check().code == code
    assert check("--fail-on", "breaking").code == 0


def test_a_deleted_model_fails_and_a_new_one_is_validated(repo):
    repo.save().commit()
    (repo.root / "m.onnx").unlink()
    assert check()[:2] == (1, ["model-deleted"])
    repo.commit()
    repo.save("a.onnx").git("add", "a.onnx")
    assert check()[:2] == (0, ["model-new"])
    repo.save("a.onnx", op="NoSuchOperator")
    assert check()[:2] == (1, ["model-new", "model-invalid"])


def test_a_model_that_never_passed_the_checker_is_only_a_warning(repo):
    repo.save(op="Unknown").save("good.onnx").commit()
    repo.save(op="Unknown", inner="renamed")
    assert (check().code, "still fails" in check().messages) == (0, True)
    repo.save("good.onnx", op="Unknown")
    assert check().code == 1


@pytest.mark.parametrize("content", [b"", b"hello", model().SerializeToString()[:2000]], ids=len)
def test_a_damaged_model_fails_whatever_is_ignored_or_accepted(repo, content):
    repo.save().configure('[severity]\ngraph = "info"\n[[ignore]]\npaths = ["**"]').commit()
    repo.write("m.onnx", content)
    assert check("--accept")[:2] == (1, ["model-damaged"])
    assert not (repo.root / "onnxdiff-accepted.json").exists()
    repo.commit()
    repo.save()
    repaired = check("--accept")
    assert repaired[:2] == (3, ["model-unchecked"])
    assert repaired.messages.startswith("HEAD:m.onnx: ")


def test_a_model_newer_than_the_installed_onnx_is_undecided(repo):
    repo.save(opset=onnx.defs.onnx_opset_version() + 1).git("add", ".")
    assert check()[:2] == (3, ["model-new", "model-unchecked"])


def test_a_repository_with_no_commit_has_only_new_models(repo):
    assert "nothing to check" in check().report["verdict"]
    repo.save().git("add", ".")
    assert check()[:2] == check("--staged", "--against", "HEAD")[:2] == (0, ["model-new"])
    assert "no revision 'main'" in refusal("check", "--against", "main")


def test_outside_a_repository_it_is_bad_usage():
    assert "not a git repository" in refusal("check")


def test_from_a_subfolder_the_whole_repository_is_checked(repo):
    repo.save("models/m.onnx").write("src/main.py", "").commit()
    repo.save("models/m.onnx", output="z")
    os.chdir("src")
    assert check().report["findings"][0]["file"] == "models/m.onnx"
    check("--accept")
    assert (repo.root / "onnxdiff-accepted.json").exists()


def test_a_configuration_in_a_subfolder_governs_that_folder(repo):
    repo.save("app/m.onnx").save("app/old.onnx").save("other.onnx")
    repo.write("app/pyproject.toml", '[[tool.onnxdiff.ignore]]\npaths = ["old.onnx"]').commit()
    repo.save("app/m.onnx", output="z").save("app/old.onnx", output="z").save("other.onnx", output="z")
    from_outside = check("--config", "app/pyproject.toml")
    os.chdir("app")
    assert check() == from_outside
    assert [finding["file"] for finding in from_outside.report["findings"]] == ["app/m.onnx"]


@pytest.mark.parametrize(
    "name",
    [
        "my model's.onnx",
        "模型/é.ONNX",
        "-dash.onnx",
        "[v1].onnx",
        pytest.param('a:"b"\n*.onnx', marks=posix_only),
        pytest.param(":(top)x.onnx", marks=posix_only),
    ],
)
def test_awkward_names(repo, name):
    repo.save(name, data="w 1.bin").commit()
    assert check()[:2] == (0, [])
    repo.save(name, data="w 1.bin", output="z")
    assert [(each["file"], each["rule"]) for each in check().report["findings"]] == [(name, "output-renamed")]
    assert check("--accept").code == check().code == 0


@pytest.mark.parametrize("lfs", [False, pytest.param(True, marks=needs_lfs)])
def test_a_moved_model_is_followed(repo, lfs):
    (repo.use_lfs() if lfs else repo).save().commit()
    repo.git("mv", "m.onnx", "n.onnx")
    assert check()[:2] == (0, ["model-moved"])
    repo.save("n.onnx", output="z")
    assert check()[:2] == (1, ["model-moved", "output-renamed"])
    assert check("--staged")[:2] == (0, ["model-moved"])
    repo.commit()
    assert check("--against", "HEAD~", "--staged")[:2] == (1, ["model-moved", "output-renamed"])


def test_a_move_that_git_was_not_told_of_is_followed(repo):
    repo.configure("models = ['**/*.onnx']").save().commit()
    (repo.root / "m.onnx").unlink()
    repo.save("new/m.onnx", output="z")
    assert check()[:2] == (1, ["model-moved", "output-renamed"])


def test_an_unrelated_new_model_does_not_hide_a_deletion(repo):
    repo.save("a/model.onnx").commit()
    repo.git("rm", "a/model.onnx")
    repo.save("b/model.onnx", scale=3.7).git("add", ".")
    assert check()[:2] == (1, ["model-deleted", "model-new"])


def test_moving_a_model_away_from_its_data_fails(repo):
    repo.save("a/m.onnx", data="w.bin").commit()
    repo.git("mv", "a/m.onnx", "m.onnx")
    assert check()[:2] == (1, ["model-moved", "model-damaged"])


def test_a_model_whose_worker_dies_is_unchecked(repo):
    repo.save().commit()
    repo.save(output="z")
    with ProcessPoolExecutor(1, initializer=os._exit, initargs=(1,)) as workers:
        report = checking.check(load_config(repo.root), checking.Request(), workers)
    assert (report.outcome, [each.rule for each in report.findings]) == (3, ["model-unchecked"])


def test_small_and_large_models_in_any_order_meet_their_own_earlier_version(repo, monkeypatch):
    for module in ("file_trees", "checkout"):
        monkeypatch.setattr(f"onnxdiff.git.{module}.SMALL_BYTES", 2000)
    names = [f"m{index:02}.onnx" for index in range(60)]
    for suffix in ("", "_renamed"):
        repo.commit()
        for index, name in enumerate(names):
            repo.save(name, output=f"y{index}{suffix}", data=f"{index}.bin" * (index % 7 == 0))
            if index % 7 > 1:
                text = f"g (float[2] x) => (float[2] y{index}{suffix}) {{ y{index}{suffix} = Neg(x) }}"
                repo.write(name, parse(text, 13).SerializeToString())
    repo.write(names[3], "damaged")
    renamed = [
        (each["file"], each["old"]) for each in check().report["findings"] if each["rule"] == "output-renamed"
    ]
    assert renamed == [(name, f"y{index}") for index, name in enumerate(names) if index != 3]


def test_many_changed_models_start_no_more_processes_than_a_few(repo, monkeypatch):
    started, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *a, **k: started.append(a[1]) or start(*a, **k))
    counts = []
    for count in (2, 12):
        for scale in (1, 2):
            repo.commit()
            for index in range(count):
                repo.save(f"{index}/m.onnx", data="w.bin" * (index % 2), scale=scale)
        started.clear()
        assert check().rules == ["weight-changed"] * count
        counts.append(len(started))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=posix_only)])
def test_workers_give_the_same_report(repo, method):
    repo.save("a.onnx").save("b.onnx", data="w.bin").save("c.onnx").save("d.onnx", op="Erf").commit()
    repo.save("a.onnx", output="z").save("b.onnx", data="w.bin", scale=2).write("c.onnx", "damaged")
    config, request = load_config(repo.root), checking.Request(run=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as workers:
        for _ in range(2):
            report = checking.check(config, request, workers)
            assert report == checking.check(config, request)
            assert {"output-renamed", "output-differs"} <= {each.rule for each in report.findings}
            repo.save("c.onnx", scale=3)


def test_staged_and_working_files_are_told_apart(repo):
    repo.save().commit()
    repo.save(output="z").git("add", ".")
    repo.save()
    repo.save("later.onnx").git("add", "--intent-to-add", "later.onnx")
    assert check("--staged")[:2] == (1, ["output-renamed"])
    assert check()[:2] == (0, ["model-new"])


def test_git_is_not_believed_when_told_to_assume_no_change(repo):
    repo.save().commit()
    repo.git("update-index", "--assume-unchanged", "m.onnx")
    assert check().rules == []
    repo.save(output="z")
    assert check().code == 1


def test_a_sparse_checkout_is_read_from_git(repo):
    repo.save("models/m.onnx", data="w.bin").write("src/a.py", "").commit()
    repo.save("models/m.onnx", data="w.bin", output="z").commit()
    repo.git("sparse-checkout", "set", "src")
    assert not (repo.root / "models").exists()
    assert check().rules == []
    assert check("--against", "HEAD~").rules == ["output-renamed"]


def test_in_a_merge_conflict_the_file_on_disk_is_checked(repo):
    repo.save().commit()
    repo.git("switch", "-c", "side")
    repo.save(output="z").commit()
    repo.git("switch", "main")
    repo.save(op="Tanh").commit()
    assert subprocess.run(["git", "merge", "side"], capture_output=True).returncode
    repo.save(op="Tanh", output="z")
    assert check().rules == check("--staged").rules == ["output-renamed"]


@posix_only
@pytest.mark.parametrize("links", ["true", "false"])
def test_a_link_is_checked_as_what_it_leads_to(repo, links):
    repo.save("v1/m.onnx").save("v2/m.onnx", output="z")
    for version in ("v1", "v2"):
        (repo.root / "latest.onnx").unlink(missing_ok=True)
        (repo.root / "latest.onnx").symlink_to(f"{version}/m.onnx")
        repo.commit()
    repo.clone("--config", f"core.symlinks={links}")
    assert check().rules == []
    findings = check("--against", "HEAD~").report["findings"]
    assert [(each["file"], each["rule"]) for each in findings] == [("latest.onnx", "output-renamed")]


@posix_only
def test_a_link_out_of_the_repository_cannot_be_compared(repo):
    repo.save("../a.onnx").save("../b.onnx", output="z")
    (repo.root / "m.onnx").symlink_to("../a.onnx")
    repo.commit()
    assert check()[:2] == (1, ["content-unpinned"])
    assert check("--accept").code == check().code == check("--staged").code == 0
    repo.save("../a.onnx", scale=2)
    assert check().code == 1
    (repo.root / "m.onnx").unlink()
    (repo.root / "m.onnx").symlink_to("../b.onnx")
    result = check("--accept")
    assert (result.code, result.messages) == (3, "m.onnx is a link to ../a.onnx, which is not in HEAD.")


def test_a_submodule_is_named_and_not_entered(repo):
    repo.save().commit()
    inner = type(repo).create(repo.root / "zoo.onnx")
    inner.save().commit()
    os.chdir(repo.root)
    repo.commit()
    result = check("--against", "HEAD~")
    assert (result[:2], "zoo.onnx changed" in result.report["summary"]["submodules"]) == ((0, []), True)
    assert "nothing differs beyond submodules, which are not entered" in result.report["verdict"]
    assert "lies in the submodule zoo.onnx" in refusal("compare", "HEAD:zoo.onnx/m.onnx", "m.onnx")
    repo.configure('models = ["zoo.onnx/*.onnx"]')
    assert "zoo.onnx/m.onnx is left out, or is not in this repository" in refusal("check")


def test_unchanged_models_are_never_loaded(repo):
    for index in range(30):
        repo.save(f"m{index}.onnx")
    repo.write("README.md", "a").commit()
    repo.write("README.md", "b")
    command = [sys.executable, "-X", "importtime", "-m", "onnxdiff", "check"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "30 unchanged" in done.stdout
    assert " numpy" not in done.stderr


@needs_lfs
def test_lfs_content_comes_from_the_same_revision(repo, monkeypatch):
    repo.use_lfs().save(data="m.data").commit()
    repo.save(data="m.data", scale=2, output="z").commit()
    assert repo.git("show", "HEAD:m.data").startswith("version https://git-lfs")
    both = ["output-renamed", "weight-changed"]
    # There is no remote, so this is all from the local store.
    assert check("--against", "HEAD~").rules == check("--against", "HEAD~", "--staged").rules == both

    clone = repo.clone()
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    unfetched = check("--against", "HEAD~")
    assert (unfetched.code, "git lfs fetch origin HEAD~" in unfetched.messages) == (3, True)
    monkeypatch.delenv("GIT_LFS_SKIP_SMUDGE")
    assert check("--against", "HEAD~").rules == both
    assert clone.git("status", "--porcelain") == ""


@pytest.mark.parametrize("path", ["m.onnx", "m.data"])
def test_a_pointer_that_was_never_pulled_is_never_a_pass(repo, path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 4096\n"
    repo.save(data="m.data").configure('[[ignore]]\npaths = ["**"]\n[severity]\ngraph = "info"').commit()
    repo.write(path, pointer).commit()
    for extra in (["--accept"], ["--staged"], ["--fail-on", "info"]):
        result = check("--against", "HEAD~", *extra)
        assert (result[:2], "git lfs pull" in result.messages) == ((3, ["model-unchecked"]), True)
    assert (repo.root / path).read_text() == pointer
    if path == "m.onnx":
        assert check().code == 3


def test_a_failure_goes_before_could_not_tell(repo):
    repo.save().write("broken.onnx", "").commit()
    repo.save(output="z").save("broken.onnx")
    result = check()
    assert (result.code, "broken.onnx could not be checked" in result.report["verdict"]) == (1, True)


def test_the_numerical_check_uses_the_configured_inputs_and_tolerances(repo):
    repo.save().save("other.onnx")
    np.savez(repo.root / "ones.npz", x=np.ones((1, 32), np.float32))
    np.savez(repo.root / "zeros.npz", x=np.zeros((1, 32), np.float32))
    repo.configure('[[run]]\npaths = ["m.onnx"]\ninputs = "ones.npz"').commit()
    repo.save(scale=1.01).save("other.onnx", scale=1.01)
    failing = [each["file"] for each in check().report["findings"] if each["rule"] == "output-differs"]
    assert failing == ["m.onnx"]
    assert check("--run").rules.count("output-differs") == 2
    hidden = check("--inputs", "zeros.npz").rules
    assert ("output-differs" in hidden, "change-differs" in hidden) == (False, True)
    assert check("--rtol", "0.1", "--atol", "0.1")[:2] == (0, [])
    repo.configure("run = true\nrtol = 0.1\natol = 0.1")
    assert check()[:2] == (0, [])
    assert check("--rtol", "0", "--atol", "0").code == 1


@pytest.mark.parametrize("order", [("zeros", "ones"), ("ones", "zeros"), ("ones", "ones")])
def test_every_run_entry_that_names_a_model_is_used(repo, order):
    np.savez(repo.root / "ones.npz", x=np.ones((1, 32), np.float32))
    np.savez(repo.root / "zeros.npz", x=np.zeros((1, 32), np.float32))
    repo.save().configure("".join(f'[[run]]\ninputs = "{name}.npz"\n' for name in order)).commit()
    repo.save(scale=1.01)
    result = check()
    assert (result.code, result.rules.count("output-differs"), result.rules.count("weight-changed")) == (
        1,
        1,
        1,
    )
    assert f"(run {order.index('ones') + 1})" in result.messages
    assert check("--accept").code == check().code == 0


def test_a_stricter_second_entry_counts_unless_it_excludes_the_model(repo):
    entries = '[[run]]\npaths = ["m.onnx"]\nrtol = 0.1\natol = 0.1\n[[run]]\n'
    repo.save().configure(entries).commit()
    repo.save(scale=1.01)
    assert {"weight-changed", "output-differs"} <= set(check().rules)
    repo.configure(entries + 'exclude = ["m.onnx"]')
    assert check()[:2] == (0, [])


def test_a_dimension_on_the_command_line_leaves_the_other_configured_ones(repo):
    for limit in (100, 50):
        repo.commit()
        constants = f"<int64[1] a = {{0}}, int64[1] b = {{{limit}}}, int64[1] axis = {{1}}>"
        proto = parse(f"g (float[N, L] x) => (float[N, ?] y) {constants} {{ y = Slice(x, a, b, axis) }}", 13)
        repo.write("m.onnx", proto.SerializeToString()).configure("[[run]]\ndims.L = 70")
    assert "output-differs" in check("--dim", "N=2").rules
    assert "output-differs" not in check("--dim", "L=20").rules


def test_a_run_that_cannot_be_made_is_undecided(repo):
    for scale in (1, 2):
        repo.commit()
        proto = model(scale=scale, op="made.up.Op")
        proto.opset_import.add(domain="made.up", version=1)
        repo.write("m.onnx", proto.SerializeToString()).configure('ignore = ["behavior"]\nrun = true')
    assert check("--accept")[:2] == (3, ["run-inconclusive"])


def test_options_for_running_need_a_run(repo):
    assert "--dim needs --run" in refusal("check", "--dim", "N=2")


def test_every_format_reports_the_failure(repo, tmp_path):
    repo.save("models/m.onnx").commit()
    repo.save("models/m.onnx", output="z", op="Tanh")
    for name in ("text", "markdown", "html", "github", "junit"):
        code, out, _ = cli("check", "--format", name)
        assert (code, "The gate fails" in out, "output-renamed" in out) == (1, True, True)
    out = cli("check", "--format", "github", "--markdown", tmp_path / "comment.md").out
    assert "::error file=models/m.onnx," in out
    assert (tmp_path / "comment.md").read_text("utf-8") == cli("check", "--format", "markdown").out
    assert check().report["data"]["regions"]
