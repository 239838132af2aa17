"""The HTML page as a file: it loads nothing, keeps text as text, and stays small."""

import json
from itertools import pairwise
from random import Random

import pytest
from onnx import TensorProto, helper

from onnxdiff.render import html_report
from tests.render.page.layered import layered, layered_report, mapped
from tests.render.samples import crowded, named, rendered, report

MARKUP = "</script><img src=x.png onerror=alert(1)>"


def with_markup():
    models = layered(), layered(edited=True)
    for node in (node for model in models for node in model.graph.node):
        node.name = f"/{MARKUP}{node.name}"
    return mapped(*models, run=True)


def requests(session):
    events = [json.loads(entry["message"])["message"] for entry in session.get_log("performance")]
    sent = (event["params"] for event in events if event["method"] == "Network.requestWillBeSent")
    return [url for each in sent if not (url := each["request"]["url"]).startswith("data:")]


@pytest.mark.parametrize("make", [layered_report, report, with_markup, lambda: named(MARKUP)])
def test_the_page_loads_nothing_and_logs_nothing(chromium, make):
    source, session = make(), chromium.session
    session.get("about:blank")
    for log in ("browser", "performance"):
        session.get_log(log)
    address = chromium.open(source)
    assert chromium.text("h1") == source.verdict
    assert requests(session) == [address]
    assert session.get_log("browser") == []
    assert not chromium.run("return document.images.length")


def test_markup_that_slipped_into_the_page_could_not_run_and_would_be_noticed(chromium):
    chromium.open(
        rendered(report(), "html").replace("<main>", "<main><script>document.title = 'ran'</script>")
    )
    assert chromium.session.title.startswith("onnxdiff")
    assert "Content Security Policy" in chromium.session.get_log("browser")[-1]["message"]


def test_a_viewer_that_runs_no_scripts_gets_the_verdict_and_the_findings():
    page = rendered(layered_report(), "html").partition("<script")[0]
    assert layered_report().verdict in page
    assert "<h2>Culprits</h2>" in page
    assert "3 x LeakyRelu alpha: 0.25 -&gt; 0.5" in page


def test_ten_thousand_findings_make_a_small_page_that_has_them_all(chromium):
    page = rendered(crowded(10_000), "html")
    assert len(page.encode()) < 1_000_000
    chromium.open(page, "q=op9999")
    assert chromium.text("#shown") == "1 of 10,000"


@pytest.mark.parametrize(
    ("budget", "lost", "has_map"),
    [
        (330_000, "the names of values.", True),
        (100_000, "unchanged nodes.", True),
        (100, "of 1 model.", False),
    ],
)
def test_a_map_that_is_too_large_loses_names_first(chromium, monkeypatch, budget, lost, has_map):
    random = Random(0)
    values = ["x", *(random.randbytes(40).hex() for _ in range(3999)), "y"]
    nodes = [helper.make_node("Abs", [a], [b], random.randbytes(40).hex()) for a, b in pairwise(values)]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])] for name in "xy")
    old = helper.make_model(
        helper.make_graph(nodes, "chain", *ends), opset_imports=[helper.make_opsetid("", 17)]
    )
    new = type(old).FromString(old.SerializeToString())
    new.graph.node[2000].op_type = "Neg"
    monkeypatch.setattr(html_report, "_MODELS_BUDGET", budget)
    chromium.open(mapped(old, new))
    assert lost in chromium.text("#cut")
    assert chromium.texts("#panel .title") == [nodes[2000].name] * has_map
    assert chromium.texts("#panel .folded .label") == ["1,999 nodes before", "1,998 nodes after"] * has_map
