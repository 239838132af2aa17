import os
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.git.repos import Repo, check
from tests.support import ROOT, posix_only

HOOKS = (ROOT / ".pre-commit-hooks.yaml").read_text()
ACTION = (ROOT / "action.yml").read_text()


def run(*command, **variables):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    return done.returncode, done.stdout + done.stderr


def test_a_commit_hook_checks_what_is_being_committed(repo):
    repo.save().commit()
    repo.write(".git/hooks/pre-commit", f"#!/bin/sh\nexec {yaml.safe_load(HOOKS)[0]['entry']}\n")
    (repo.root / ".git/hooks/pre-commit").chmod(0o755)
    repo.save(output="z").write("notes.txt", "").git("add", "notes.txt")
    repo.git("commit", "--message", "notes")
    code, out = run("git", "commit", "--all", "--message", "break")
    assert (code, "output-renamed" in out) == (1, True)


def test_a_hook_may_change_folder_in_a_linked_worktree(repo, tmp_path):
    repo.save("app/m.onnx").write("app/onnxdiff.toml", "models = ['m.onnx']").commit()
    repo.write(".git/hooks/pre-commit", "#!/bin/sh\ncd app && exec onnxdiff check\n")
    (repo.root / ".git/hooks/pre-commit").chmod(0o755)
    repo.git("worktree", "add", tmp_path / "linked")
    Repo(tmp_path / "linked").save("app/m.onnx", output="z")
    assert "app/m.onnx: Output 'y'" in run("git", "-C", tmp_path / "linked", "commit", "-am", "break")[1]


def test_the_hook_runs_under_pre_commit(repo, tmp_path):
    """With the hook that installs nothing, so as to need no network."""
    pytest.importorskip("pre_commit")
    hooks = Repo.create(tmp_path / "hooks")
    hooks.write(".pre-commit-hooks.yaml", HOOKS).commit()
    os.chdir(repo.root)
    repo.save().commit()
    repo.git("rm", "m.onnx")
    command = sys.executable, "-m", "pre_commit", "try-repo", hooks.root, "onnxdiff-system"
    code, out = run(*command, PRE_COMMIT_HOME=str(tmp_path / "cache"))
    assert (code, "model-deleted" in out) == (1, True)


@pytest.fixture
def pushing(repo, tmp_path, monkeypatch):
    """A clone whose pushes go through pre-commit."""
    pytest.importorskip("pre_commit")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    hooks = {"repos": [{"repo": "local", "hooks": yaml.safe_load(HOOKS)[1:]}]}
    repo.write(".pre-commit-config.yaml", yaml.safe_dump(hooks)).save().commit()
    repo.git("switch", "--detach")
    clone = repo.clone("--branch=main")
    assert run(sys.executable, "-m", "pre_commit", "install", "--hook-type", "pre-push")[0] == 0
    return clone


def test_the_pre_push_hook_checks_the_branch_that_is_pushed(pushing):
    pushing.git("switch", "-c", "feature")
    pushing.save(output="z").commit()
    pushing.git("switch", "main")
    pushing.configure("exclude = ['nothing']").commit()
    code, out = run("git", "push", "origin", "feature")
    assert (code, "output-renamed" in out) == (1, True)
    pushing.git("switch", "feature")
    pushing.configure("baseline = 'ok.json'")
    assert check("--accept").code == 0
    pushing.commit()
    pushing.git("switch", "main")
    assert run("git", "push", "origin", "feature")[0] == 0


def test_the_pre_push_hook_is_not_misled_by_the_index_or_by_force(pushing):
    pushing.save(output="z").commit()
    pushing.save().git("add", ".")
    assert "output-renamed" in run("git", "push")[1]
    pushing.save("later.onnx").commit()
    assert run("git", "push")[0] == 0
    assert "model-deleted" in run("git", "push", "--force", "origin", "main~2:main")[1]


def test_the_pre_push_hook_checks_a_new_history(pushing):
    pushing.git("checkout", "--orphan", "fresh")
    pushing.save(op="Unknown").commit()
    pushing.git("switch", "main")
    code, out = run("git", "push", "origin", "fresh")
    assert (code, "model-invalid" in out) == (1, True)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_example_workflow_passes_actionlint(repo):
    # As a local action, its inputs and outputs are checked too.
    workflow = (ROOT / "docs/examples/workflow.yml").read_text().replace("OWNER/onnxdiff@REF", "./")
    repo.write("action.yml", ACTION).write(".github/workflows/models.yml", workflow)
    assert run("actionlint") == (0, "")
    repo.write(".github/workflows/models.yml", workflow.replace("fail-on:", "fail_on:"))
    assert 'input "fail_on" is not defined' in run("actionlint")[1]


@posix_only
def test_the_script_of_the_action(repo, tmp_path):
    steps = yaml.safe_load(ACTION)["runs"]["steps"]
    assert not any("${{" in step["run"] for step in steps)
    repo.save().commit()
    repo.save(op="Tanh").commit()
    repo.clone("--depth=1")
    files = {name: str(tmp_path / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    # The script shuts out PYTHONPATH, which may be how these tests find the code under test.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nshift\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    given = {
        "PYTHON": str(python),
        "SCHEMAS": f"onnx@{sys.executable}",
        "RUNNER_TEMP": str(tmp_path),
        **files,
    }
    given["CI"] = "true"
    script = "bash", "-eo", "pipefail", "-c", steps[-1]["run"]

    code, out = run(*script, AGAINST="", FAIL_ON="warning", **given)
    assert (code, "::warning file=m.onnx," in out) == (1, True)
    assert (tmp_path / "GITHUB_OUTPUT").read_text().startswith("exit-code=1\nreport=")
    assert "operator-changed" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    code, out = run(*script, AGAINST="--two words", FAIL_ON="", **given)
    assert (code, "'--two words' is not a revision" in out) == (2, True)
