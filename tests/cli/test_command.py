"""No option that was typed is dropped, on any command."""

import onnx
import pytest
import typer

from onnxdiff.cli import app
from tests.support import FIXTURES, cli, parse, refusal

MODEL = FIXTURES / "classifier.onnxtxt"


def commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


def value_for(option):
    return {"--format": "json", "--fail-on": "info"}.get(option.opts[0], "1")


def repeats():
    for words, command in commands(typer.main.get_command(app)):
        options = [each for each in command.params if each.param_type_name == "option"]
        required = [word for each in options if each.required for word in (each.opts[0], value_for(each))]
        operands = ["x" for each in command.params if each.required and each not in options]
        for option in options:
            if not (option.multiple or option.is_flag):
                twice = [option.opts[0], value_for(option), option.opts[-1], value_for(option)]
                arguments = [*words, *twice, *([] if option.required else required), *operands]
                yield pytest.param(arguments, max(option.opts, key=len), id=" ".join(arguments))


@pytest.mark.parametrize(("arguments", "name"), list(repeats()))
def test_an_option_with_one_value_is_refused_when_repeated(arguments, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert f"{name} is given 2 times" in refusal(*arguments)


def test_every_spelling_of_a_repeat_counts():
    assert "--output is given 3 times" in refusal("run", MODEL, "-oa.npz", "--output=b.npz", "-vo", "c.npz")
    assert "--staged or --no-staged is given" in refusal("check", "--staged", "--no-staged")


def test_a_dimension_has_one_size():
    assert "batch is given two sizes, 1 and 2" in refusal("run", MODEL, "--dim=batch=1", "--dim", "batch = 2")


def test_repeats_that_lose_nothing_are_taken():
    assert cli("run", MODEL, "-v", "--verbose", "--dim", "batch=2", "--dim", "batch=2").code == 0
    assert cli("run", "--seed", "1", "--seed", "2", "--help").code == 0


def test_every_model_narrows_a_comparison_of_releases(tmp_path):
    for op_type in ("Softmax", "Hardmax"):
        model = parse(f"g (float[2] x) => (float[2] y) {{ y = {op_type}(x) }}", 12)
        onnx.save(model, tmp_path / f"{op_type}.onnx")
    models = [f"--model={path}" for path in tmp_path.iterdir()]
    out = cli("compare", "opset:12", "opset:13", *models, "-v").out
    assert ("Softmax-13" in out, "Hardmax-13" in out, "Squeeze" in out) == (True, True, False)
