"""The HTML page in a real browser."""

import json
import math
import os
import shutil
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.findings import Area, Severity
from onnxdiff.render import charts
from onnxdiff.render.drawing import draw
from tests.render.samples import crowded, finding, named, region, rendered, report

STATUSES = ["folded", "same", "removed", "added", "changed"]


def error(index, size):
    return {"where": f"node{index}", "op_type": "Add", "max_abs": size, "relative_error": size}


def module(name, size):
    return {"module": name, "tensors": 2, "changed": 1, "relative_error": size}


FULL = report(
    finding("Output 'logits' was removed.", Area.INTERFACE, Severity.BREAKING),
    finding("alpha changed.", where="/act/Elu", old=1, new=2),
    *(finding("Rewritten.", where=f"/layer.{index}/dense", group="MatMul -> Gemm") for index in range(3)),
    finding("Takes int8.", Area.SCHEMA, Severity.INFO, "Erf-13", subject="Erf", rule="schema-type-added"),
    finding(
        "Lost axis.", Area.SCHEMA, Severity.BREAKING, "Split-18", subject="Split", rule="attribute-removed"
    ),
    data={
        "regions": [region("MatMul -> Gemm", STATUSES, count=3)],
        "modules": [module("head", 0.1), module("encoder", 0.4), module("broken", "nan")],
        "errors": [error(index, size) for index, size in enumerate([0, 0, 1e-6, 1e-2, 1e-3])],
    },
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    for flag in [*flags.split(), "disable-component-update", "window-size=1200,900"]:
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture
def visit(browser, tmp_path):
    def load(html):
        path = tmp_path / "report.html"
        path.write_text(html, "utf-8")
        browser.get("about:blank")
        for log in ("browser", "performance"):
            browser.get_log(log)
        browser.get(path.as_uri())
        return path.as_uri()

    return load


def requests(browser):
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    ]
    return [url for url in urls if not url.startswith("data:")]


def select(browser, selector):
    return browser.find_elements("css selector", selector)


def visible(browser, selector):
    return [element.text for element in select(browser, selector) if element.is_displayed()]


@pytest.mark.parametrize(
    "source",
    [FULL, report(), named("</script><img src=x.png onerror=alert(1)>")],
    ids=["full", "empty", "markup"],
)
def test_the_page_loads_nothing_and_logs_nothing(browser, visit, source):
    address = visit(rendered(source, "html"))
    assert visible(browser, "h1") == [source.verdict]
    assert requests(browser) == [address]
    assert browser.get_log("browser") == []
    assert not select(browser, "img")


def test_markup_that_slipped_into_the_page_could_not_run_and_would_be_noticed(browser, visit):
    visit(rendered(FULL, "html").replace("<main>", "<main><script>document.title = 'ran'</script>"))
    assert browser.title.startswith("onnxdiff")
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_search_and_filters_narrow_the_findings(browser, visit):
    visit(rendered(FULL, "html"))
    [search] = select(browser, "input[type=search]")
    assert visible(browser, "#shown") == ["7"]

    select(browser, "input[value=warning]")[0].click()
    select(browser, "input[value=schema]")[0].click()
    assert visible(browser, "#entries > li > div") == ["Output 'logits' was removed."]
    select(browser, "input[value=warning]")[0].click()
    assert visible(browser, "#shown") == ["5 of 7"]

    search.send_keys("GEMM layer.1")
    assert visible(browser, "#entries li li") == ["Rewritten. /layer.1/dense"]
    assert visible(browser, "#shown") == ["1 of 7"]

    search.send_keys(" absent\n")
    assert visible(browser, "#entries > li") == []
    assert visible(browser, "#nothing") == ["No finding matches."]
    assert browser.get_log("browser") == []


def test_the_operator_table_leads_to_the_findings(browser, visit):
    visit(rendered(FULL, "html"))
    cells = [[cell.text for cell in select(row, "th, td")] for row in select(browser, ".matrix tr")]
    assert cells == [["Operator", "attribute removed", "type added"], ["Split", "1", ""], ["Erf", "", "1"]]
    browser.find_element("link text", "Erf").click()
    assert visible(browser, "#entries > li > div") == ["Takes int8. Erf-13"]


def test_figures_can_be_read_without_colour(browser, visit):
    visit(rendered(FULL, "html"))
    labels = visible(browser, ".node text")
    assert labels == ["Op0", "Op1", "\N{MINUS SIGN} Op2", "+ Op3", "~ Op4"]
    assert visible(browser, ".bars tbody th") == ["broken", "encoder", "head"]
    _, encoder, head = (bar.rect["width"] for bar in select(browser, ".bars rect"))
    assert encoder == pytest.approx(4 * head, rel=0.02)
    first, largest = visible(browser, "#errors figcaption p")
    assert "First nonzero error: node2" in first
    assert "Largest: node3" in largest


def luminance(colour):
    channels = [int(part) / 255 for part in colour[colour.index("(") + 1 : -1].split(",")[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_both_colour_schemes_have_the_contrast_of_wcag_aa(browser, visit, scheme):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    visit(rendered(FULL, "html"))
    for selector in ("body", "b.breaking", "b.warning", "b.info", ".key.added", "thead th"):
        element = select(browser, selector)[0]
        ink, paper = (
            luminance(element.value_of_css_property(name)) for name in ("color", "background-color")
        )
        assert (ink > paper) == (scheme == "dark")
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_a_huge_report_makes_a_small_page_that_says_what_it_leaves_out():
    source = crowded(10_000)
    source.data.update(
        regions=[region("long", ["changed"] * 300)] * 100,
        modules=[module(f"m{index}", index) for index in range(5000)],
        errors=[error(index, index) for index in range(10_000)],
    )
    page = rendered(source, "html")
    assert len(page.encode()) < 2_000_000
    for note in (
        "findings left out",
        "76 regions",
        "180 nodes",
        "4,500 modules",
        "9,500 rows",
        "operators left",
    ):
        assert note in page


def test_a_drawing_runs_downwards_without_overlaps():
    diamond = region("diamond", STATUSES)
    diamond["edges"] = [
        {"from": f"n{a}", "to": f"n{b}", "status": "same"} for a, b in ("01", "02", "13", "23")
    ]
    picture = draw(diamond)
    top, left, right, bottom, _ = picture.boxes
    assert top.y < left.y == right.y < bottom.y
    for a, b in combinations(picture.boxes, 2):
        assert abs(a.x - b.x) * 2 >= a.width + b.width or abs(a.y - b.y) * 2 >= a.height + b.height
    for box in picture.boxes:
        assert box.width / 2 <= box.x <= picture.width - box.width / 2


def test_the_error_chart_keeps_the_first_difference_and_every_spike():
    sizes = [0.0] * 5000
    sizes[1001], sizes[1002], sizes[3333], sizes[4444] = 1e-9, 1e-3, 0.5, math.nan
    chart = charts.error_chart([error(index, size) for index, size in enumerate(sizes)])
    raised = [point for point in chart.points if point.y > 0]
    assert [point.value["where"] for point in raised] == ["node1001", "node1002", "node3333", "node4444"]
    assert [point.y for point in raised] == sorted(point.y for point in raised)
    assert (chart.first, chart.largest) == (raised[0], raised[-1])
    assert len(chart.points) < 600


def test_a_wild_error_does_not_flatten_the_chart():
    chart = charts.error_chart([error(index, size) for index, size in enumerate([0.02, 1e-40, 0.05, 0.3])])
    assert [label for _, label in chart.ticks] == ["0", "1", "1e-1", "\N{LESS-THAN OR EQUAL TO} 1e-2"]
    assert chart.points[1].y == chart.ticks[-1][0] > 0


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=30))
def test_any_graph_is_drawn_whole(pairs):
    """Old and new edges together can form cycles, and a folded node can lead to itself."""
    source = region("any", ["changed"] * 12)
    source["edges"] = [{"from": f"n{a}", "to": f"n{b}", "status": "added"} for a, b in pairs]
    picture = draw(source)
    assert len({(box.x, box.y) for box in picture.boxes}) == 12
    assert len(picture.arrows) == len(pairs)
    for arrow in picture.arrows:
        for x, y in (map(int, point.split(",")) for point in arrow.points.split()):
            assert 0 <= x <= picture.width
            assert 0 <= y <= picture.height
