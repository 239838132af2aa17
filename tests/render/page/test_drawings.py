"""Each drawing on the page against the two graphs, which are read from the protobufs alone."""

import re

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.diff.plain_graph import PlainGraph, edited_pair
from tests.diff.small_models import text
from tests.render.page.layered import mapped, nested

DRAWN = """{
    boxes: [...e.querySelectorAll(".box")].map((box) => ({
        id: box.dataset.box, status: box.classList[1], label: box.querySelector(".label").textContent,
        notes: [...box.querySelectorAll(".untold")].map((note) => note.textContent),
        name: [...box.querySelectorAll(".detail")].map((line) => line.textContent).join(""),
    })),
    arrows: [...e.querySelectorAll(".arrow")].map((e) => [e.dataset.from, e.dataset.to, e.classList[1]]),
    finding: JSON.parse(e.querySelector("figcaption a").dataset.key).finding,
}"""
STEPS = {"before": PlainGraph.producers, "after": PlainGraph.consumers}


def names_in(model_map):
    """For each box's id, its name in the old model and in the new."""
    sides = ((old, old if new is True else new) for _, _, old, new in model_map["nodes"])
    return {str(index): [side and side[0] for side in pair] for index, pair in enumerate(sides)}


def check_marks(boxes, names, graphs):
    for key, box in boxes.items():
        old, new = names[key]
        assert box["name"] == (old or new)
        assert (box["status"] == "added", box["status"] == "removed") == (not old, not new)
        assert box["status"] != "same" or graphs[0].content(old) == graphs[1].content(new)


def check_arrows(arrows, boxes, names, graphs):
    statuses = {(True, True): "same", (True, False): "removed", (False, True): "added"}
    expected = set()
    for a in boxes:
        for b in boxes:
            if any(where := tuple((names[a][s], names[b][s]) in graphs[s].edges for s in (0, 1))):
                expected.add((a, b, statuses[where]))
    assert {tuple(arrow) for arrow in arrows if arrow[2] != "folded"} == expected


def check_counts(drawing, focus, boxes, names, graphs):
    """Each neighbour of a box is drawn, or lies in a folded box that an arrow ties it to, or has a note."""
    folds = {box["id"]: box["label"] for box in drawing["boxes"] if box["status"] == "folded"}
    keys = [{pair[side]: key for key, pair in names.items()} for side in (0, 1)]
    for fold, step in STEPS.items():
        counts, folded = [], set()
        for side, graph in enumerate(graphs):
            if starts := {names[key][side] for key in focus} - {None}:
                reached = graph.reached(starts, step)
                folded |= {keys[side][name] for name in reached & graph.nodes.keys()}
                counts.append(sum(keys[side][name] not in boxes for name in reached & graph.nodes.keys()))
        shown = [int(number) for number in re.findall(r"\d+", folds.get(fold, ""))]
        assert shown == (list(dict.fromkeys(counts)) if any(counts) else [])
        for key, box in boxes.items():
            around = {
                keys[s][n] for s, g in enumerate(graphs) for n in step(g, names[key][s]) - g.weights.keys()
            }
            missing = around - boxes.keys() - (folded if shown and key not in focus else set())
            noun = "producer" if fold == "before" else "consumer"
            assert [int(note.split()[0]) for note in box["notes"] if noun in note] == [len(missing)] * bool(
                missing
            )
            arrow = [fold, key, "folded"] if fold == "before" else [key, fold, "folded"]
            assert arrow not in drawing["arrows"] or (around - boxes.keys()) & folded


def test_edges_marks_and_counts_are_those_of_the_two_graphs(chromium):
    @settings(max_examples=20, phases=[Phase.generate], deadline=None)
    @given(st.integers(0, 2**32))
    def check(seed):
        models = edited_pair(seed)
        graphs, report = list(map(PlainGraph, models)), mapped(*models)
        names = names_in(report.data["map"])
        chromium.open(report)
        entries = chromium.run("return JSON.parse(document.getElementById('data-report').text).entries")
        findings = [found for entry in entries for found in entry["findings"]]
        drawings = chromium.each("#regions figure", f"({DRAWN})")
        assert drawings or not report.outcome
        for drawing in drawings:
            boxes = {box["id"]: box for box in drawing["boxes"] if box["status"] != "folded"}
            focus = set(map(str, findings[drawing["finding"]]["nodes"]))
            assert findings[drawing["finding"]]["where"] in {boxes[key]["name"] for key in focus}
            # A weight is drawn with its first readers, which then are in focus too.
            weights = {key for key in focus if boxes[key]["label"].endswith("weight")}
            readers = (b for a, b, _ in drawing["arrows"] if a in weights and b in boxes)
            focus |= set(sorted(readers, key=int)[:5])
            check_marks(boxes, names, graphs)
            check_arrows(drawing["arrows"], boxes, names, graphs)
            check_counts(drawing, focus, boxes, names, graphs)

    check()


def test_a_node_that_runs_an_edited_body_is_changed_and_leads_to_the_edit(chromium):
    chromium.open(mapped(nested("Neg"), nested("Sin")))
    chromium.click("#map .chips a", "If")
    assert chromium.text("#panel h2") == "If ~ changed"
    assert chromium.texts("#panel .box.changed .label") == ["~ subgraph", "~ If"]
    chromium.click("#panel dd a", "call")
    chromium.click("#panel dd a", "edited")
    assert chromium.text("#panel h2") == "Neg \N{RIGHTWARDS ARROW} Sin ~ changed"


def test_an_output_that_was_renamed_is_not_drawn_as_unchanged(chromium):
    chromium.open(mapped(*(text(f"{y} = Abs(x)", 18, f"(float[2] x) => (float[2] {y})") for y in "yz")))
    assert chromium.texts("#panel .box .label") == ["Abs", "~ output"]
