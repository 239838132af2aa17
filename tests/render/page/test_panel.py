"""The panel of a node, against what the two files say."""

import pytest

from tests.diff.small_models import text
from tests.render.page.layered import mapped, nested


def rows(page):
    return {label: cells for label, *cells in page.table("#panel .sides")}


def test_an_attribute_is_shown_as_written_and_a_default_is_no_difference(chromium):
    signature = "(float[2, 3] x) => (float[3, 2] y)"
    bodies = "[t] a = Transpose<perm=[1, 0]>(x) y = Abs(a)", "[t] a = Transpose(x) y = Neg(a)"
    chromium.open(mapped(*(text(body, 18, signature) for body in bodies)))
    chromium.click("#map .chips a", "Transpose")
    assert rows(chromium)["perm"] == ["[1, 0]", ""]
    assert "[1, 0]" not in chromium.texts("#panel .differs")


def test_an_output_has_the_type_that_each_file_declares(chromium):
    chromium.open(mapped(*(text("y = Abs(x)", 18, f"(float[n] x) => (float[{n}] y)") for n in ("a", 4))))
    assert rows(chromium)["declared"] == ["float32[a]", "float32[4]"]


@pytest.mark.parametrize("edited", range(3))
def test_a_culprit_leads_to_its_node_though_other_bodies_use_the_name(chromium, edited):
    def model(operator):
        first, second, last = (operator if at == edited else "Abs" for at in range(3))
        branch = "{}_branch = b () => (float[2, 3] r) {{ [twin] r = {}(x) }}".format
        both = (
            f"{branch('then', first)}, {branch('else', 'Sin')}",
            f"{branch('then', 'Sin')}, {branch('else', second)}",
        )
        return text(
            f"""yes = Constant<value = bool {{1}}>() no = Constant<value = bool {{0}}>()
            [one] p = If(yes) <{both[0]}> [two] q = If(no) <{both[1]}> s = Add(p, q) [twin] y = {last}(s)"""
        )

    chromium.open(mapped(model("Abs"), model("Neg"), run=True))
    chromium.click("#culprits a")
    places = "one > then_branch > twin", "two > else_branch > twin", "twin"
    assert chromium.text("#panel .title") == places[edited]


def test_a_node_in_a_function_has_the_own_error_of_each_call(chromium):
    def model(operator):
        function = f'<domain: "local", opset_import: ["": 18]> F <k> (p) => (r) {{ [f] r = {operator}(p) }}'
        result = text("[a] t = local.F(x) u = Exp(t) [b] y = local.F(u)", 18, after=function)
        result.opset_import.add(domain="local", version=1)
        return result

    report = mapped(model("Sin"), model("Cos"), run=True)
    errors = {change["where"]: change["own_error"] for change in report.data["changes"]}
    assert list(errors) == ["a > F > f", "b > F > f"]
    chromium.open(report)
    chromium.click("#culprits a")
    for where, error in errors.items():
        assert any(said.startswith(f"{error:.3g} at {where}") for said in chromium.texts("#panel dd"))
    assert chromium.text("#map .chips small") == f"{max(errors.values()):.3g}"
    chromium.click("#panel .box", "function")
    assert rows(chromium)["k"] == ["(no default)"] * 2


def test_a_branch_that_never_ran_leads_to_it_and_has_no_producer_but_its_nodes(chromium):
    old, new = nested("Neg"), nested("Neg")
    for model, operator in ((old, "Exp"), (new, "Cos")):
        model.graph.node[0].attribute[1].g.node[0].op_type = operator
        model.graph.initializer.add(name="c", data_type=9, int32_data=[1])
        del model.graph.input[1]
    chromium.open(mapped(old, new, run=True))
    chromium.click("#results .said", "never ran")
    assert chromium.text("#panel .title") == "choice > else_branch"
    assert chromium.texts("#panel .box .label") == [
        "1 node after",
        "~ Exp \N{RIGHTWARDS ARROW} Cos",
        "~ subgraph",
        "~ If",
    ]
