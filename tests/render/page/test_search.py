"""The search, the filters and their counts."""

import random

import onnx
import pytest

from onnxdiff.findings import Area, Severity
from tests.diff.small_models import text
from tests.render.page.layered import layered_report, mapped
from tests.render.samples import finding, rendered, report
from tests.support import FIXTURES

KERNELS = "# kernels change (Pad, Add and Abs)"
REPORT = report(
    finding("Output 'logits' was removed.", Area.INTERFACE, Severity.BREAKING),
    finding("An `alpha` was added.", where="/act/Elu", old={"T": ["int8", "int4"]}, new={"T": [], "U": True}),
    *(
        finding(f"{name} changes.", Area.SOURCE, subject=name, group=KERNELS)
        for name in ("Pad", "Add", "Abs")
    ),
    *(finding("Rewritten.", where=f"/layer.{index}/dense", group="MatMul -> Gemm") for index in range(2)),
    finding("Takes int8.", Area.SCHEMA, Severity.INFO, "Erf-13", subject="Erf", rule="schema-type-added"),
    finding(
        "Lost axis.", Area.SCHEMA, Severity.BREAKING, "Split-18", subject="Split", rule="attribute-removed"
    ),
    finding("Renamed.", Area.COSMETIC, Severity.INFO),
)


def counts(page):
    return dict(label.split() for label in page.texts(".filters label"))


def test_the_subject_comes_first_and_a_heading_does_not_match_its_members(page):
    page.open(REPORT)
    page.search("  aDD ")
    assert page.texts("#results .said") == [
        "Add changes.",
        "An alpha was added. /act/Elu",
        "Takes int8. Erf-13",
    ]
    assert page.text("#results .group > button") == "1 of 3 kernels change"
    assert page.texts("#results mark") == ["Add", "add", "add"]
    assert (page.text("#shown"), counts(page)["warning"], counts(page)["info"]) == ("3 of 10", "2", "1")
    page.paste("Subject: ADD")
    assert page.texts("#results .said") == ["Add changes."]
    page.paste("matmul -> gemm")
    assert page.text("#shown") == "2 of 10"
    page.paste("absent (*")
    assert page.text("#nothing") == "No finding matches."


def test_filters_count_as_the_verdict_does_and_one_control_clears_them(page):
    page.open(REPORT)
    levels = {"breaking": "2", "warning": "6", "info": "1", "cosmetic": "1"}
    assert counts(page) == levels | {"interface": "1", "schema": "2", "graph": "3", "source": "3"}
    page.click("#results .group > button", "Gemm")
    page.click("label", "source")
    assert (page.text("#shown"), counts(page)["warning"]) == ("7 of 10", "3")
    page.search("abs")
    assert page.text("#nothing").startswith("The selection and the filters hide 1 matching finding.")
    page.click("#clear")
    assert (page.text("#shown"), page.find("input[type=search]").get_property("value")) == ("10", "")
    assert page.texts("#results .group .said") == ["Rewritten. /layer.0/dense", "Rewritten. /layer.1/dense"]


def test_a_module_path_from_a_chart_finds_its_nodes(page):
    page.open(layered_report())
    page.search("encoder.layer.1")
    assert all("/layer.1/" in said for said in page.texts("#results .said"))
    assert set(page.texts("#results .said mark")) == {"encoder/layer.1"}
    names = ["encoder.layer.1.dense.weight", "dense/MatMul", "act/LeakyRelu", "Add"]
    assert [name.removeprefix("/encoder/layer.1/") for name in page.texts("#results .nodes a")] == names


def test_what_is_copied_from_a_report_finds_its_findings(chromium):
    chromium.open(REPORT)
    expected = {
        "2 \N{MULTIPLICATION SIGN} MatMul -> Gemm": 2,
        "2 x MatMul -> Gemm": 2,
        "3 kernels change (Pad, Add and Abs)": 3,
        "kernels Abs": 1,
        "gemm layer.1": 1,
        "layer.*.dense": 2,
        '["/act/Elu",': 1,
        "/act/Elu: An `alpha` was added. [node-changed]": 1,
        "Abs Pad": 0,
    }
    for query, count in expected.items():
        chromium.paste(query)
        assert chromium.text("#shown") == f"{count} of 10", query


def test_nodes_are_found_by_operator_and_by_value_even_without_findings(chromium):
    model = text("[first] inner = Abs(x) [second] y = Neg(inner)")
    chromium.open(mapped(model, model))
    for query, name in (("inner", "first"), ("neg", "second")):
        chromium.paste(query)
        assert chromium.texts("#results .nodes a") == [name]


def test_the_most_severe_come_first_whatever_their_area(chromium):
    chromium.open(REPORT)
    assert chromium.texts(".entries > li > b") == [*["breaking"] * 2, *["warning"] * 3, "info", "cosmetic"]


def test_the_operator_matrix_leads_to_the_findings(page):
    page.open(REPORT)
    header = ["Operator", "attribute removed", "type added"]
    assert page.table(".matrix") == [header, ["Split", "1", ""], ["Erf", "", "1"]]
    page.click(".matrix a", "Erf")
    assert page.is_in_sight(page.find("#results .said", "Takes int8."))
    assert page.text("#shown") == "1 of 10"


def test_values_are_tables_and_renamed_nodes_are_listed(chromium):
    chromium.open(REPORT)
    chromium.click("#results .said", "alpha")
    assert chromium.table(".values") == [["", "old", "new"], ["T", "int8\nint4", "[]"], ["U", "", "yes"]]
    assert chromium.text("#results .said[aria-current] > code:not(.place)") == "alpha"

    files = (FIXTURES / f"{name}.onnxtxt" for name in ("classifier", "classifier_edited"))
    old, new = (onnx.parser.parse_model(file.read_text("utf-8")) for file in files)
    chromium.open(mapped(old, new))
    chromium.click("#results .said", "6 nodes were renamed")
    assert [row[0] for row in chromium.table("#results .values")[1:]] == [
        node.name for node in old.graph.node
    ]


@pytest.fixture(scope="module")
def too_large():
    """Each has 24 KB of differences that do not compress, so that only those of the warnings fit."""
    noise = random.Random(0)

    def changed(name, area, severity):
        hunks = "\n".join(f"+{noise.randbytes(400).hex()}" for _ in range(60))
        return finding(
            f"{name} changes.", area, severity, subject=name, details={"hunks": f"-{name}-was\n{hunks}"}
        )

    levels = (Area.COSMETIC, Severity.INFO), (Area.SOURCE, Severity.INFO), (Area.SOURCE, Severity.WARNING)
    return rendered(report(*(changed(f"{a}.{s}.{n}", a, s) for a, s in levels for n in range(30))), "html")


def test_a_page_that_is_too_large_loses_details_and_no_finding(page, too_large):
    page.open(too_large, "q=cosmetic.info.29")
    assert page.texts("#results .said") == ["cosmetic.info.29 changes."]
    assert "details of 30 cosmetic findings; the details of 30 info findings. " in page.text("#cut")
    page.paste("source.warning.7-was")
    assert page.text("#shown") == "1 of 90"
    page.paste("source.info.7-was")
    assert page.texts("#nothing p") == [
        "No finding's name matches.",
        "The details of 60 findings are not all in this page to be searched.",
    ]


def test_every_name_in_the_files_is_found_also_those_of_small_constants(chromium):
    body = "[maker] made = Constant<value = float {2}>() [user] a = Mul(x, made) y = Add(a, stored)"
    model = text(body, signature="(float[2] x) => (float[2] y) <float stored = {3}>")
    chromium.open(mapped(model, model))
    for name in ("maker", "made", "stored", "user"):
        chromium.paste(name)
        assert len(chromium.texts("#results .nodes a")) == 1, name
