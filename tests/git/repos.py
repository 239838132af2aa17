"""Real git repositories with small models in them."""

import json
import os
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jsonschema
import numpy as np
import onnx
import pytest

from tests.support import cli, parse

REPORT_SCHEMA = jsonschema.Draft202012Validator(
    json.loads(files("onnxdiff.render").joinpath("report.schema.json").read_text())
)

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


def model(*, output="y", inner="h", op="Relu", scale=1.0, opset=13, extra=""):
    proto = parse(
        f"""g (float[N, 32] x) => (float[N, 32] {output} {extra and f", float[N, 32] {extra}"}) {{
            {inner} = MatMul(x, w)
            {output} = {op}({inner})
            {extra and f"{extra} = Neg({inner})"}
        }}""",
        opset,
        ir_version=8,
    )
    weight = np.random.RandomState(0).normal(size=(32, 32)).astype(np.float32) * np.float32(scale)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return proto


class Checked(NamedTuple):
    code: int
    rules: list[str]
    report: dict

    @property
    def messages(self):
        return " ".join(finding["message"] for finding in self.report["findings"])


class Repo(NamedTuple):
    root: Path

    @classmethod
    def create(cls, root):
        root.mkdir()
        os.chdir(root)
        cls(root).git("init")
        return cls(root)

    def clone(self, *options, name="clone"):
        self.git("clone", *options, self.root.as_uri(), self.root.with_name(name))
        os.chdir(self.root.with_name(name))
        return Repo(self.root.with_name(name))

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "change")
        return self.git("rev-parse", "HEAD")

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def save(self, path="m.onnx", data="", **edits):
        proto = model(**edits)
        if data:
            weight = proto.graph.initializer[0]
            self.write(Path(path).parent / data, weight.raw_data)
            onnx.external_data_helper.set_external_data(weight, data)
            weight.ClearField("raw_data")
        return self.write(path, proto.SerializeToString())

    def configure(self, text):
        return self.write("onnxdiff.toml", text)

    def use_lfs(self):
        self.git("lfs", "install")
        self.git("lfs", "track", "*.onnx", "*.data")
        return self


def check(*arguments):
    code, out, err = cli("check", *arguments, "--format", "json")
    assert not err
    report = json.loads(out)
    REPORT_SCHEMA.validate(report)
    assert report["exit_code"] == code
    return Checked(code, [each["rule"] for each in report["findings"]], report)
