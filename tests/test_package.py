import re
import shlex
import shutil
import subprocess
import sys

import pytest

import onnxdiff
from tests.support import FIXTURES, ROOT, cli, commit_as_new_repository

README = (ROOT / "README.md").read_text(encoding="utf-8")
SHELL = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL))
EXAMPLES = re.findall(
    r"^(?:.*&& \.venv/bin/)?onnxdiff ([^#\n]+?) *(?:# exit (\d).*|#.*)?$", SHELL, re.MULTILINE
)
COMMANDS = ["compare", "upgrade", "downgrade", "inspect", "run", "schema", "check", "rules", "git-diff"]


def test_the_public_api():
    assert {name for name in onnxdiff.__all__ if getattr(onnxdiff, name)} == {
        *("compare", "convert", "convert_many", "inspect", "backend"),
        *("Area", "Conversion", "Finding", "Outcome", "Report", "Severity"),
        *("ConversionError", "DeviceError", "InputError", "OnnxdiffError", "RunError", "VerificationError"),
    }


def test_help_and_version_load_no_heavy_library():
    def started(flag):
        command = [sys.executable, "-X", "importtime", "-m", "onnxdiff", flag]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)

    helped = started("--help")
    assert all(command in helped.stdout for command in COMMANDS)
    assert not re.search(r"\| +(onnx|numpy|rich\.console|deepdiff|jinja2)$", helped.stderr, re.MULTILINE)
    assert started("--version").stdout == f"onnxdiff {onnxdiff.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_shows_examples(command):
    code, out, _ = cli(command, "--help")
    assert code == 0
    assert "onnxdiff " in out.split("\n", 1)[1]


def test_an_unforeseen_error_is_neither_a_pass_nor_a_difference(monkeypatch):
    monkeypatch.delenv("ONNXDIFF_TRACEBACK")
    monkeypatch.setattr("onnxdiff.conversion.inspect", lambda *_, **__: 1 / 0)
    code, _, err = cli("inspect", "m.onnx")
    assert (code, err.count("\n")) == (3, 1)


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    commit_as_new_repository(tmp_path)
    assert len(EXAMPLES) >= 8
    for arguments, code in EXAMPLES:
        assert cli(*shlex.split(arguments)).code == int(code or 0), arguments


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_python_examples_run(tmp_path, monkeypatch, page):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(blocks), {})
    assert (tmp_path / "upgraded.onnx").exists()


def test_links_in_the_manual_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
