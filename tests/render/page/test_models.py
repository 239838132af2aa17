"""From the command line: two models get a map, and a folder or the gate a list of models that open."""

import json

import onnx

from tests.render.page.layered import layered
from tests.support import cli, commit_as_new_repository


def saved(folder, **models):
    folder.mkdir(exist_ok=True)
    for name, is_edited in models.items():
        onnx.save(layered(edited=is_edited), folder / f"{name}.onnx")
    return folder


def test_only_html_has_the_map_and_it_lists_every_rename(chromium, tmp_path):
    new = layered()
    for node in new.graph.node:
        node.name += "_renamed"
    onnx.save(new, saved(tmp_path, old=False) / "new.onnx")
    command = "compare", tmp_path / "old.onnx", tmp_path / "new.onnx"
    assert "map" not in json.loads(cli(*command, "--format", "json").out)["data"]
    cli(*command, "--report", tmp_path / "report.html")
    chromium.open((tmp_path / "report.html").read_text("utf-8"))
    assert chromium.texts("#map .row .name") == ["encoder", "head"]
    chromium.click("#results .said", "37 nodes were renamed")
    assert [row[1] for row in chromium.table("#results .values")[1:]] == [
        node.name for node in new.graph.node
    ]


def test_a_folder_is_a_list_of_models_that_open_into_their_maps(page, tmp_path):
    folders = (
        saved(tmp_path / "old", a=False, b=False, c=True),
        saved(tmp_path / "new", a=False, b=True, c=False),
    )
    page.open(cli("compare", *folders, "--format", "html").out)
    assert (page.texts(".models a"), page.texts("#map")) == (["b.onnx", "c.onnx", "a.onnx"], [])
    page.click(".models a", "c.onnx")
    assert page.text("#shown") == "5 of 10"
    page.click("#results .said", "Neg was removed")
    assert page.text("#panel h2") == "Neg \N{MINUS SIGN} removed"
    page.click("#listing h2 a")
    page.click("#results .said", "Neg was added")
    assert (page.text("#bar code"), page.text("#panel h2")) == ("b.onnx", "Neg + added")
    assert page.is_in_sight(page.find("#results .said[aria-current]"))


def test_in_a_folder_a_group_names_its_models_and_a_search_finds_the_nodes_of_each(chromium, tmp_path):
    folders = saved(tmp_path / "old", a=False, b=False), saved(tmp_path / "new", a=True, b=True)
    chromium.open(cli("compare", *folders, "--format", "html").out)
    assert set(chromium.texts(".group .place")) == {"a.onnx, b.onnx"}
    chromium.paste("/head/Tanh")
    assert chromium.texts(".nodes a") == ["a.onnx: /head/Tanh", "b.onnx: /head/Tanh"]
    chromium.click(".nodes a", "b.onnx")
    assert (chromium.text("#bar code"), chromium.text("#panel .title")) == ("b.onnx", "/head/Tanh")


def test_the_gate_opens_its_only_changed_model(chromium, tmp_path, monkeypatch):
    commit_as_new_repository(saved(tmp_path, a=False, b=False))
    monkeypatch.chdir(saved(tmp_path, b=True))
    chromium.open(cli("check", "--against", "HEAD", "--run", "--format", "html").out)
    assert chromium.texts(".models a") == ["b.onnx", "a.onnx"]
    assert chromium.text("#map h2") == "Map b.onnx"
    chromium.click("#culprits a", "/head/Neg")
    assert chromium.text("#panel h2") == "Neg + added"


def test_one_model_on_two_runtimes_has_a_map_to_which_the_dots_lead(chromium, tmp_path):
    runtimes = "--runtime", "bundled", "--runtime", "onnx"
    chromium.open(cli("compare", saved(tmp_path, a=False) / "a.onnx", *runtimes, "--format", "html").out)
    assert {"encoder", "head"} <= set(chromium.texts("#map .row .name"))
    chromium.click("#errors .dot", "/head/Tanh")
    assert chromium.text("#panel .title") == "/head/Tanh"


def test_a_batch_says_what_became_of_each_model_once(chromium, tmp_path):
    folder = saved(tmp_path / "in", a=False, b=True)
    chromium.open(cli("convert", folder, "--to", "18", "-o", tmp_path / "out", "--format", "html").out)
    written = sorted((tmp_path / "out").glob("*.onnx"))
    assert chromium.texts(".models > li > div") == [f"converted: {path}" for path in written]
