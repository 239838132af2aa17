"""The charts, and the layout of a drawing."""

import math
from itertools import combinations
from random import Random

from tests.render.samples import region, report

STATUSES = ["folded", "same", "removed", "added", "changed"]
BOUNDS = "e.getBoundingClientRect().toJSON()"


def errors(sizes):
    records = (
        {"where": f"node{at}", "op_type": "Add", "max_abs": s, "relative_error": s}
        for at, s in enumerate(sizes)
    )
    return report(data={"errors": list(records)})


def test_figures_can_be_read_without_colour(chromium):
    sizes = {"head": 0.1, "encoder": 0.4, "broken": math.nan}
    modules = [
        {"module": name, "tensors": 2, "changed": 1, "relative_error": size} for name, size in sizes.items()
    ]
    chromium.open(report(data={"regions": [region("MatMul -> Gemm", STATUSES)], "modules": modules}))
    assert chromium.texts(".box .label") == ["Op0", "Op1", "\N{MINUS SIGN} Op2", "+ Op3", "~ Op4"]
    assert chromium.texts(".bars a") == ["broken", "encoder", "head"]
    _, encoder, head = (bar["width"] for bar in chromium.each(".meter span", BOUNDS))
    assert math.isclose(encoder, 4 * head, rel_tol=0.02)


def test_the_error_chart_keeps_the_first_difference_and_every_spike(chromium):
    sizes = [0.0] * 5000
    sizes[1001], sizes[1002], sizes[3333], sizes[4444] = 1e-9, 1e-3, 0.5, math.nan
    chromium.open(errors(sizes))
    dots = chromium.each(".dot", "[e.textContent.split(' ')[0], e.lastChild.cy.baseVal.value]")
    names, heights = zip(*(dot for dot in dots if dot[1] < dots[0][1]), strict=True)
    assert names == ("node1001", "node1002", "node3333", "node4444")
    assert list(heights) == sorted(set(heights), reverse=True)
    assert len(dots) < 600
    first, largest, remark = chromium.texts("#errors figcaption p")
    assert "also stands for NaN" in remark
    assert "First nonzero error: node1001" in first
    assert "Largest: node4444" in largest


def test_a_wild_error_does_not_flatten_the_chart(chromium):
    chromium.open(errors([0.02, 1e-40, 0.05, 0.3]))
    assert set(chromium.texts(".curve .end")) == {"0", "1", "1e-1", "\N{LESS-THAN OR EQUAL TO} 1e-2"}


def test_any_graph_is_drawn_whole_and_one_without_cycles_runs_downwards(chromium):
    """Old and new edges together can form cycles."""
    random, regions = Random(0), []
    for index in range(24):
        pairs = [random.sample(range(12), 2) for _ in range(random.randint(0, 30))]
        edges = {tuple(sorted(pair) if index % 2 else pair) for pair in pairs}
        regions.append(region(str(index), ["changed"] * 12))
        regions[-1]["edges"] = [{"from": f"n{a}", "to": f"n{b}", "status": "added"} for a, b in sorted(edges)]
    chromium.open(report(data={"regions": regions}))
    while chromium.texts("#regions .more"):
        chromium.click("#regions .more")
    parts = f"[...e.querySelectorAll('.box rect, .arrow')].map((e) => {BOUNDS})"
    for index, (frame, drawn) in enumerate(chromium.each(".canvas svg", f"[{BOUNDS}, {parts}]")):
        edges, boxes = regions[index]["edges"], drawn[-12:]
        assert len(drawn) == len(edges) + 12
        for part in drawn:
            assert frame["left"] <= part["left"] <= part["right"] <= frame["right"]
            assert frame["top"] <= part["top"] <= part["bottom"] <= frame["bottom"]
        for a, b in combinations(boxes, 2):
            assert (
                a["right"] < b["left"]
                or b["right"] < a["left"]
                or a["bottom"] < b["top"]
                or b["bottom"] < a["top"]
            )
        for edge in edges if index % 2 else ():
            assert boxes[int(edge["from"][1:])]["bottom"] < boxes[int(edge["to"][1:])]["top"]
