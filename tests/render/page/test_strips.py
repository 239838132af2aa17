"""Where a model works, for `inspect` and `convert`."""

from dataclasses import replace

import onnx

from tests.render.samples import report
from tests.support import cli, parse

CELLS = "[e.textContent, e.title.split(': ')[1]]"


def page_of(tmp_path, command, *arguments, model, opset=17):
    onnx.save(parse(model, opset, 8), tmp_path / "m.onnx")
    return cli(command, tmp_path / "m.onnx", *arguments, "--format", "html").out


def test_inspect_shows_each_opset_and_release_and_what_blocks_it(page, tmp_path):
    page.open(
        page_of(
            tmp_path,
            "inspect",
            model="g (string[2] x) => (string[2] y) { [f] y = StringConcat(x, x) }",
            opset=20,
        )
    )
    cells = dict(page.each("a.cell", CELLS))
    assert [cells[label] for label in ("19", "20", "21")] == ["blocked", "the model's own", "the same nodes"]
    assert (cells["1.16"], cells["1.18"]) == ("does not load", "loads")
    page.click("a.cell", "12")
    assert page.texts(".causes")[0].startswith("12: blockedStringConcat blocks opset 1-19")
    page.click("a.cell", "1.15")
    assert "It takes ai.onnx up to opset 19, not 20." in page.texts(".causes li")


def test_a_conversion_says_whether_it_was_verified(chromium, tmp_path):
    model = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
    for flags, says in (([], "the result, verified"), (["--no-verify"], "the result, not verified")):
        chromium.open(page_of(tmp_path, "upgrade", "--to", "21", "--dry-run", *flags, model=model))
        assert chromium.each("a.cell", CELLS)[:2] == [["17", "the source"], ["21", says]]


def test_a_runtime_that_fails_shows_its_cause_and_the_remedy(chromium):
    cause = {"where": "/head/Erf", "cause": "Erf: no kernel", "remedy": "decomposed"}
    runtimes = [
        {"runtime": "tract", "works": False, "causes": [cause]},
        {"runtime": "OpenCV", "works": True, "causes": []},
    ]
    chromium.open(replace(report(data={"runtimes": runtimes}), kind="inspection"))
    assert chromium.each("a.cell", CELLS) == [["tract", "fails"], ["OpenCV", "works"]]
    assert chromium.texts(".causes li") == ["Erf: no kernel /head/ErfRemedy: decomposed"]


def test_a_batch_is_a_list_of_models_that_each_open(chromium, tmp_path):
    (tmp_path / "in").mkdir()
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 20, 9), tmp_path / "in" / "a.onnx")
    onnx.save(
        parse("g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }", 20, 9),
        tmp_path / "in" / "b.onnx",
    )
    chromium.open(cli("downgrade", tmp_path / "in", "--to", "18", "--dry-run", "--format", "html").out)
    assert [name.rpartition("/")[2] for name in chromium.texts(".models a")] == ["b.onnx", "a.onnx"]
    chromium.click(".models a", "b.onnx")
    assert chromium.text(".causes li").startswith("StringConcat")
    chromium.session.back()
    chromium.wait(lambda: chromium.texts(".models a"))
    chromium.click(".models a", "a.onnx")
    assert chromium.each("a.cell", CELLS)[1] == ["18", "the result, verified"]
