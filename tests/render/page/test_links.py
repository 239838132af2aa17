"""The map, the findings, the drawings and the charts lead to each other."""

from onnx import numpy_helper

from tests.render.page.layered import layered, layered_report, mapped

ACT = "/encoder/layer.{}/act/LeakyRelu".format
MATMUL, WEIGHT = "/encoder/layer.2/dense/MatMul", "encoder.layer.2.dense.weight"


def test_the_map_folds_the_layers_and_colours_those_that_changed(page):
    page.open(layered_report())
    assert page.texts("h2")[:3] == [page.text("#culprits h2"), "Map", "Findings " + page.text("#shown")]
    page.click("#map .button", "Graph change")
    assert page.texts("#map .row .label") == [
        "encoder",
        "layer.*\N{MULTIPLICATION SIGN}12",
        "dense",
        "act",
        "head",
    ]

    def coloured():
        return page.each("#map .cells a:not(.heat-0)", "e.title")

    layers = [f"encoder.layer.{layer}{rest}" for rest in (": 33%", ".act: 100%") for layer in (1, 3, 10)]
    assert coloured() == ["encoder: 8.3%", *layers, "head: 50%"]
    page.click("#map .button", "Weight error")
    assert coloured() == ["encoder: 0.5", "encoder.layer.2: 0.5", "encoder.layer.2.dense: 0.5"]


def test_a_cell_lies_under_the_block_that_it_belongs_to(chromium):
    old, new = layered(), layered(edited=True)
    for node in (*old.graph.node, *new.graph.node):
        node.name = node.name if "/layer.10/" in node.name else node.name.replace("/act/", "/")
    chromium.open(mapped(old, new))
    sides = "[e.offsetLeft, e.offsetWidth]"
    [block] = chromium.each("#map a[title^='encoder.layer.10:']", sides)
    assert chromium.each("#map a[title^='encoder.layer.10.act:']", sides) == [block]


def test_every_weight_is_listed_once_and_a_module_narrows_the_list(chromium):
    new = layered()
    for weight in new.graph.initializer:
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 2, weight.name))
    chromium.open(mapped(layered(), new))
    assert chromium.texts("#weights h2, #tables h2") == [
        "Weight change by module",
        "Weights by relative error",
    ]
    chromium.click("#weights a", WEIGHT)
    assert "relative error 1, " in chromium.text("#panel .summary")
    assert "cosine 1.0000" in chromium.text("#panel .summary")
    chromium.click("#map a[title^='encoder.layer.2:']")
    assert chromium.texts("#weights a") == [WEIGHT]


def test_a_module_narrows_the_findings_the_drawings_and_the_charts(page):
    page.open(layered_report())
    page.click("#map a[title^='encoder.layer.3:']")
    assert page.texts("#results .group > button")[0].startswith("1 of 3 ")
    assert page.texts("#regions figcaption a") == [ACT(3)]
    assert page.text("#panel .title") == ACT(3)
    assert len(page.texts("#errors .dot")) == 3
    assert not page.texts("#weights")
    page.click("#map .row .name", "act")
    assert page.texts("#results .group > button")[0].startswith("3 ")
    page.click("#map .chips a.changed")
    assert page.text("#panel .title") == ACT(1)


def test_a_finding_leads_to_its_node_and_back(page):
    page.open(layered_report())
    page.click("#results .group > button")
    page.click("#results .said", "layer.10")
    assert page.text("#panel .title") == ACT(10)
    rows = {label: cells for label, *cells in page.table("#panel .sides")}
    assert rows["alpha"] == page.texts("#panel .differs") == ["0.25", "0.5"]
    assert rows["input 0"] == ["X: /encoder/layer.10/dense/MatMul_output_0\nfloat32[n, 4]"] * 2
    assert ACT(10) in page.texts("#regions figcaption a")

    page.click("#clear")
    page.click("#regions .box", ACT(10))
    page.click("#panel [aria-label='Next instance']")
    page.click("#panel [data-finding]", "alpha")
    chosen = page.find("#results .said[aria-current]", ACT(1))
    assert page.is_in_sight(chosen)
    assert page.session.switch_to.active_element == chosen


def test_a_dot_leads_to_its_node_and_back(page):
    page.open(layered_report())
    page.click("#errors .dot", MATMUL)
    assert page.text("#panel .title") == MATMUL
    page.click("#panel .box", ACT(2))
    page.run("scrollTo(0, 0)")
    page.click("#panel dd a", "relative error")
    assert page.is_in_sight(page.find("#errors .dot[aria-current]", ACT(2)))


def test_a_bar_leads_to_its_weight_and_back(page):
    page.open(layered_report())
    page.click("#weights a", WEIGHT)
    assert page.text("#panel .title") == WEIGHT
    assert "changed" in page.find("#panel .box", WEIGHT).get_attribute("class")
    page.click("#panel .box", MATMUL)
    page.click("#panel dd a", WEIGHT)
    assert page.is_in_sight(page.find("#weights [aria-current]", WEIGHT))
    page.click("#panel dd a", "encoder.layer.2.dense")
    assert page.is_in_sight(page.find("#map .row [aria-current]"))


def test_a_culprit_leads_to_its_node(page):
    page.open(layered_report())
    page.click("#culprits a", "/head/Neg")
    assert page.text("#panel h2") == "Neg + added"
    assert "undoing it takes away" in page.text("#panel .summary")
    page.click("#regions .box", ACT(1))
    page.click("#results .said", "The main culprit is")
    assert page.text("#panel .title") == layered_report().data["culprits"][0]["where"]


def test_a_repeated_change_steps_through_its_instances(page):
    page.open(layered_report())
    seen = []
    for _ in range(4):
        seen.append((page.text("#regions .stepper")[1:-1], page.texts("#regions figcaption a")[0]))
        assert seen[-1][1] in page.texts("#regions .box.changed")[0]
        page.click("#regions [aria-label='Next instance']")
        assert (
            abs(page.run("return document.activeElement.getBoundingClientRect().top - innerHeight / 2")) < 60
        )
    assert seen == [("1 of 3", ACT(1)), ("2 of 3", ACT(3)), ("3 of 3", ACT(10)), ("1 of 3", ACT(1))]


def test_back_reload_and_a_sent_link_keep_the_selection(page):
    def selection():
        return page.text("#panel .title"), page.texts("#bar code"), page.text("#shown")

    page.open(layered_report())
    start = selection()
    page.click("#map a[title^='encoder.layer.3:']")
    page.click("#regions .box", ACT(3))
    chosen, address = selection(), page.session.current_url.partition("#")[2]
    assert chosen[:2] == (ACT(3), ["encoder.layer.3"])
    page.session.refresh()
    page.wait_until_ready()
    assert selection() == chosen
    page.session.back()
    page.session.back()
    page.wait(lambda: selection() == start)
    page.open(layered_report(), address)
    assert selection() == chosen


def test_an_address_from_another_report_shows_the_page(page):
    page.open(layered_report(), "node=999999&finding=-1&module=gone&colour=constructor&at=toString&cell=%")
    assert page.text("#shown") == str(len(layered_report().findings))
