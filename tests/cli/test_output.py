"""`--report FILE`, and standard streams that cannot be written."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.model.samples import linear, save_external
from tests.support import ROOT, cli, commit_as_new_repository, posix_only, refusal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("zoo").mkdir()
    onnx.save(linear(), "模型.onnx")
    save_external(linear(seed=1), Path("zoo/m.onnx"), "weights.txt")


def contents():
    return {
        path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts
    }


@pytest.mark.parametrize(
    ("arguments", "output_format"),
    [
        ("r.txt", "text"),
        ("r.json", "json"),
        ("r.md", "markdown"),
        ("R.HTML", "html"),
        ("r.xml", "junit"),
        ("r.json --format github", "github"),
        ("r --format json", "json"),
    ],
)
def test_the_file_holds_the_format_in_utf_8_and_the_screen_the_text(arguments, output_format):
    command, file = ("compare", "模型.onnx", "zoo/m.onnx"), Path(arguments.split()[0])
    file.write_text("an earlier report")
    assert cli(*command, "--report", *arguments.split()) == cli(*command)
    printed = cli(*command, "--format", output_format).out
    assert file.read_bytes().decode("utf-8") == printed.replace(os.linesep, "\n")


@pytest.mark.parametrize(
    "command",
    [
        "compare zoo zoo",
        "upgrade zoo --to 13 --dry-run",
        "downgrade 模型.onnx --to 9",
        "inspect 模型.onnx",
        "run 模型.onnx",
        "check",
        "check --init",
        "rules",
        "schema show Relu",
        "schema docs opset:1 -o pages",
    ],
)
def test_every_command_that_reports_takes_it(command):
    commit_as_new_repository(Path())
    code, out, err = cli(*command.split(), "--report", "r.json")
    assert (code, err) == (0, "")
    assert json.loads(Path("r.json").read_bytes())["verdict"] in out


def test_the_page_of_rules_is_the_same_in_a_file():
    assert cli("rules", "--report", "rules.md").code == 0
    assert Path("rules.md").read_bytes().decode() == cli("rules", "--format", "markdown").out


@pytest.mark.parametrize(
    "command",
    [
        "inspect 模型.onnx --report 模型.onnx",
        "inspect model.json --report ./zoo/../model.json",
        "inspect zoo/m.onnx --report zoo/weights.txt",
        "compare zoo zoo --report zoo/weights.txt",
        "compare zoo zoo --report zoo/m.onnx",
        "compare opset:12 opset:13 --model zoo --report zoo/weights.txt",
        "compare onnx-schemas.json installed --report onnx-schemas.json",
        "run 模型.onnx --inputs sample --report sample",
        "upgrade 模型.onnx --to 13 -o new.json --report new.json",
        "upgrade 模型.onnx --to 13 --report 模型.opset13.onnx",
        "upgrade --to 13 --report zoo/weights.txt",
        "check --report zoo/weights.txt",
        "check --report onnxdiff.toml",
        "check --report onnx-schemas.json",
        "check --accept --report onnxdiff-accepted.json",
        "check --markdown onnx-schemas.json",
        "check --markdown r.md --report r.md",
        "schema docs opset:1 -o zoo --check --report zoo/Operators.md",
    ],
)
def test_no_input_or_result_is_overwritten(command):
    onnx.save(linear(), "model.json")
    with Path("sample").open("wb") as stream:
        np.savez(stream, x=np.ones((1, 16), np.float32))
    Path("onnxdiff.toml").write_text('models = ["zoo/*.onnx"]\nsnapshot = "onnx-schemas.json"')
    Path("onnx-schemas.json").write_text("{}")
    before = contents()
    assert "report" in refusal(*command.split(), "--format", "json")
    assert contents() == before


@pytest.mark.parametrize(
    ("file", "cause"),
    [("none/r.md", "folder does not exist"), ("folder.md", "not a regular file")],
)
def test_a_file_that_cannot_take_the_report_is_refused_before_the_work(file, cause):
    Path("folder.md").mkdir()
    before = contents()
    assert cause in refusal("upgrade", "模型.onnx", "--to", "13", "--report", file)
    assert contents() == before


@posix_only
def test_a_link_is_followed_but_not_to_an_input():
    Path("latest.md").symlink_to("zoo/first.md")
    assert cli("inspect", "zoo/m.onnx", "--report", "latest.md").code == 0
    assert (Path("latest.md").is_symlink(), Path("zoo/first.md").is_file()) == (True, True)
    Path("data.md").symlink_to("zoo/weights.txt")
    assert "cannot take the report" in refusal("inspect", "zoo/m.onnx", "--report", "data.md")


@posix_only
@pytest.mark.parametrize(
    ("command", "code", "error"),
    [
        ("compare 模型.onnx zoo/m.onnx >&-", 1, ""),
        ("inspect 模型.onnx --format json <&- >&- 2>&-", 0, ""),
        ("inspect missing.onnx 2>&-", 2, ""),
        ("inspect missing.onnx 2<zoo/m.onnx", 2, ""),
        ("rules --format markdown 1<zoo/m.onnx", 2, "standard output cannot be written"),
        *[
            (f"{text} 1<zoo/m.onnx", 2, "standard output cannot")
            for text in ("--version", "--help", "schema -h", "run -h")
        ],
    ],
)
def test_a_closed_stream_changes_no_outcome(command, code, error):
    done = in_shell(command)
    assert (done.returncode, done.stderr.count("\n")) == (code, bool(error)), done.stderr
    assert error in done.stderr


def in_shell(command):
    return subprocess.run(
        ["sh", "-c", f'"$0" -m onnxdiff {command}', sys.executable],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        encoding="utf-8",
    )


def test_any_other_suffix_gets_text():
    done = cli("inspect", "zoo/m.onnx", "--report", "r.out")
    assert (done.code, Path("r.out").read_text("utf-8")) == (0, done.out)


@posix_only
@pytest.mark.parametrize("report", ["/dev/stdout >>log", "/dev/stdout | cat >>log", "/dev/stderr 2>>log"])
def test_a_report_is_added_to_a_stream_once(report):
    Path("log").write_text("earlier\n")
    assert in_shell(f"inspect zoo/m.onnx --format json --report {report}").returncode == 0
    first, _, rest = Path("log").read_text().partition("\n")
    assert (first, json.loads(rest)["format"]) == ("earlier", 1)


@posix_only
def test_a_report_can_be_thrown_away():
    assert cli("inspect", "zoo/m.onnx", "--report", os.devnull).code == 0
    assert Path(os.devnull).is_char_device()
