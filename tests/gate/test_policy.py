import os
import subprocess
import sys
from pathlib import Path

import pytest

from onnxdiff import InputError
from onnxdiff.gate.config import load_config
from onnxdiff.gate.globs import Pattern
from tests.git.repos import check
from tests.support import cli, parse, refusal


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ('opsets."ai.onnx" = { min = 13, max = 13 }', []),
        ('opsets."ai.onnx" = { min = 14 }', ["opset-not-allowed"]),
        ("[opsets]\nai.onnx = [7, 12]", ["opset-not-allowed"]),
        ("[opsets.ai.onnx]\nmax = 12\n[opsets.ai.onnx.ml]\nmax = 1", ["opset-not-allowed"]),
        ('opsets."" = [14, 21]', ["opset-not-allowed"]),
        ('[opsets]\n"" = { max = 12 }\n"ai.onnx" = { min = 7 }', ["opset-not-allowed"]),
        ('[opsets]\n"ai.onnx" = [14, 21]\nai.onnx = [7, 18]', ["opset-not-allowed"]),
        ('opsets."ai.onnx.ml" = [1, 2]', []),
        ('banned-operators = ["Relu"]', ["operator-banned"]),
        ('banned-operators = ["ai.onnx::Mat*"]', ["operator-banned"]),
        ('banned-operators = ["LeakyRelu", "com.microsoft.Relu"]', []),
    ],
)
def test_the_policy_holds_for_unchanged_models(repo, text, rules):
    repo.save().configure(text).commit()
    assert check()[:2] == (len(rules), rules)


def test_a_banned_operator_is_found_in_subgraphs_and_functions(repo):
    proto = parse(
        """g (bool c, float[2] x) => (float[2] y) {
            y = If<then_branch = a () => (float[2] p) { p = Erf(x) },
                   else_branch = b () => (float[2] q) { q = local.F(x) }>(c)
        }
        <domain: "local", opset_import: ["": 13, "com.microsoft": 1]>
        F (x) => (y) { t = Erf(x) y = com.microsoft.Gelu(t) }""",
        13,
        local=1,
    )
    repo.write("m.onnx", proto.SerializeToString()).commit()
    repo.configure('banned-operators = ["Erf", "com.microsoft"]\nopsets."com.microsoft".min = 2')
    found = [(each["subject"], each["new"]) for each in check().report["findings"]]
    assert found == [("com.microsoft", 1), ("Erf", 2), ("com.microsoft.Gelu", 1)]


def test_severity_is_set_by_rule_or_area_and_the_rule_goes_first(repo):
    repo.save().commit()
    repo.save(scale=2)
    assert check().code == 0
    repo.configure('severity.weights = "breaking"')
    assert check().code == 1
    repo.configure('[severity]\nweights = "breaking"\nweight-changed = "info"')
    assert check("--fail-on", "warning").code == 0


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('ignore = ["output-renamed"]', ["lab/b.onnx weight-changed", "m.onnx weight-changed"]),
        ('[[ignore]]\npaths = "lab/"\nreason = "trials"', ["m.onnx output-renamed", "m.onnx weight-changed"]),
        (
            '[[ignore]]\nrules = ["weights"]\n[[ignore]]\nrules = ["output-renamed"]\npaths = ["*.onnx"]',
            ["lab/b.onnx output-renamed"],
        ),
    ],
)
def test_ignores_by_rule_and_path(repo, text, left):
    repo.save().save("lab/b.onnx").configure(text).commit()
    repo.save(output="z", scale=2).save("lab/b.onnx", output="z", scale=2)
    report = check().report
    assert [f"{each['file']} {each['rule']}" for each in report["findings"]] == left
    assert report["data"]["ignored"] == 4 - len(left)


def test_globs_choose_the_models_whether_tracked_or_not(repo):
    repo.save("models/a.onnx").save("models/skip/b.onnx").save("c.onnx").save("d.pb").write(
        "models/a.txt", ""
    )
    repo.configure("models = ['.\\models\\', '*.pb']\nexclude = ['**/skip']").write(
        ".gitignore", "built*"
    ).commit()
    repo.save("models/new.onnx").save("models/built.onnx")
    assert check().report["data"]["models"] == [
        {"path": "d.pb", "status": "unchanged"},
        {"path": "models/a.onnx", "status": "unchanged"},
        {"path": "models/new.onnx", "status": "new"},
    ]


@pytest.mark.parametrize(
    ("pattern", "path", "is_model"),
    [
        ("*.onnx", "a/m.onnx", False),
        ("**/*.onnx", "m.onnx", True),
        ("**/*.onnx", "a/.b/m.ONNX", True),
        ("**.onnx", "a/m.onnx", True),
        ("a/**/m.onnx", "a/xm.onnx", False),
        ("a", "ab/m.onnx", False),
        ("a/*", "a/m.onnx.data", False),
        ("*.onnx", "m.onnx/notes.txt", False),
        ("v[1-3]/?.onnx", "v2/m.onnx", True),
        ("v[!1-3].onnx", "v2.onnx", False),
        ("[v1].onnx", "[v1].onnx", True),
        ("a.b+(c).bin", "a.b+(c).bin", True),
    ],
)
def test_globs(pattern, path, is_model):
    assert Pattern(pattern).names_model(path) is is_model


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fail_on = 'info'", "unknown key 'fail_on'; did you mean 'fail-on'?"),
        ("modles = []", "did you mean 'models'?"),
        ("fail-on = 'warn'", "fail-on: unknown value 'warn'; did you mean 'warning'?"),
        ("fail-on = 1", "fail-on: expected a string, not 1"),
        ("models = [1]", "models: expected a list of strings, not [1]"),
        ("models = ['/abs/*.onnx']", "must be relative"),
        ("models = ['C:\\m.onnx']", "must be relative"),
        ("models = ['../*.onnx']", "stay within it"),
        ("models = ['!a.onnx']", "`exclude` leaves models out"),
        ("models = ['[z-a].onnx']", "is not a glob"),
        ("models = ['models', 'modesl/*.onnx']", "models: 'modesl/*.onnx' matches no model"),
        ("models = ['*.onnx']", "did you mean '**/*.onnx'?"),
        ("[[run]]\npaths = ['nowhere']", "run.paths: 'nowhere' matches no model"),
        ("[[run]]\ninput = 'a.npz'", "run: unknown key 'input'; did you mean 'inputs'?"),
        ("[[run]]\ndims.N = -1", "run.dims.N: expected a whole number of 0 or more"),
        ("rtol = '1e-3'", "rtol: expected a number of 0 or more"),
        ("atol = nan", "atol: expected a number"),
        ("severity.output-renmed = 'info'", "did you mean 'output-renamed'?"),
        ("severity.weights = 'off'", "expected one of breaking, warning, info"),
        ("severity.model-unchecked = 'info'", "a check that was not made"),
        ("ignore = ['run-inconclusive']", "a check that was not made"),
        ("ignore = ['model-damaged']", "a check that was not made"),
        ("[[ignore]]", "expected `rules`, `paths` or both"),
        ("[[ignore]]\nrules = []\npaths = ['a']", "no empty list"),
        ("[[ignore]]\nrule = 'graph'", "did you mean 'rules'?"),
        ("opsets.'ai.onx' = [1, 2]", "did you mean 'ai.onnx'?"),
        ("opsets.default = [1, 2]", "unknown domain 'default'"),
        ("opsets.'ai.onnx' = 13", "expected a range, such as"),
        ("[opsets]\nmin = 13", "expected a range, such as"),
        ("opsets.'ai.onnx' = [21, 13]", "min 21 is above max 13"),
        ("opsets.'ai.onnx' = [7, 12]\nopsets.'' = [13, 21]", "min 13 is above max 12"),
        ("opsets.'ai.onnx' = { maximum = 13 }", "did you mean 'max'?"),
        ("opsets.'ai.onnx' = { min = true }", "expected a whole number"),
        ("banned-operators = ['loop']", "did you mean 'Loop'?"),
        ("contrib = true", "no effect without a `snapshot`"),
        ("format = 2\nnew-key = 1", "format 2 needs a newer onnxdiff"),
        ("models = [", "not valid TOML"),
        ("fail-on = 'info'".encode("utf-16"), "must be saved as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(repo, text, message):
    repo.save("models/m.onnx").configure(text).git("add", ".")
    error = refusal("check")
    assert "onnxdiff.toml: " in error
    assert message in error


@pytest.mark.parametrize("name", ["onnxdiff.toml", "pyproject.toml"])
def test_a_file_saved_on_windows_reads_the_same(repo, name):
    repo.write(name, "\ufeff[tool.onnxdiff]\r\nfail-on = 'warning'\r\n")
    assert load_config(repo.root).fail_on == "warning"


def test_two_configurations_in_one_folder_are_refused(repo):
    repo.configure("").write("pyproject.toml", "[project]\nname = 'onnxdiff'")
    assert load_config(repo.root).file.name == "onnxdiff.toml"
    repo.write("pyproject.toml", "[tool.onnxdiff]")
    assert "keep one" in refusal("check")


@pytest.mark.parametrize("header", ["tool.onnx-diff", "onnxdiff", "tool.ONNXDiff"])
def test_a_mistyped_table_is_not_passed_over(repo, header):
    repo.write("pyproject.toml", f"[{header}]\nfail-on = 'info'")
    assert "did you mean [tool.onnxdiff]?" in refusal("check")


def test_a_configuration_above_the_repository_is_not_read(repo):
    repo.write("../onnxdiff.toml", "fail-on = 'info'")
    assert load_config(repo.root).file is None


def test_model_paths_are_those_on_disk(repo):
    assert load_config(repo.root).model_paths() is None
    for path in ("a.onnx", "m/b.onnx", "m/old/c.onnx", ".cache/d.onnx", "env/lib/e.onnx", ".kept/f.onnx"):
        repo.save(path)
    repo.write("env/pyvenv.cfg", "").configure("models = ['**/*.onnx', '.kept']\nexclude = ['m/old']")
    assert load_config(repo.root).model_paths() == [Path(".kept/f.onnx"), Path("a.onnx"), Path("m/b.onnx")]
    os.chdir("m")
    assert cli("upgrade", "--to", "14").code == 0
    assert len(list(repo.root.rglob("*.opset14.onnx"))) == 3
    repo.configure("models = ['typo/*.onnx']")
    with pytest.raises(InputError, match="matches no model"):
        load_config(repo.root).model_paths()


def test_the_configuration_loads_without_onnx():
    script = "import sys, onnxdiff.gate.config, onnxdiff.git.revision_paths; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
