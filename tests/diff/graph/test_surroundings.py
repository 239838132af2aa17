"""`data.regions` against the two graphs."""

from hypothesis import given, settings
from hypothesis import strategies as st

from onnxdiff.diff.graph.structure import Structure
from onnxdiff.diff.graph.surroundings import regions_of
from onnxdiff.model import load
from tests.diff.plain_graph import PlainGraph, edited_pair
from tests.diff.small_models import text


def regions(old, new):
    structure = Structure(load(old), load(new))
    return structure, regions_of(structure.changes, {change.finding.rule for change in structure.changes})


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_edges_and_marks_are_those_of_the_two_graphs(seed):
    models = edited_pair(seed)
    old, new = map(PlainGraph, models)
    structure, found = regions(*models)
    for region in found:
        names = {}
        for box in (box for box in region["nodes"] if box["status"] != "folded"):
            vertex = getattr(structure, box["id"][:3]).vertices[int(box["id"][3:])]
            sides = (vertex, vertex.match) if vertex.is_old else (None, vertex)
            before, after = names[box["id"]] = [side and side.name for side in sides]
            assert (box["status"] == "added", box["status"] == "removed") == (not before, not after)
            assert box["status"] != "same" or old.content(before) == new.content(after)
        statuses = {(True, True): "same", (True, False): "removed", (False, True): "added"}
        expected = {
            (source, target, statuses[where])
            for source, a in names.items()
            for target, b in names.items()
            if any(where := ((a[0], b[0]) in old.edges, (a[1], b[1]) in new.edges))
        }
        drawn = {(edge["from"], edge["to"], edge["status"]) for edge in region["edges"]}
        assert {edge for edge in drawn if edge[0] in names and edge[1] in names} == expected


def test_consumers_that_are_left_out_are_counted():
    readers = " ".join(f"r{index} = Abs(h)" for index in range(7))
    total = f"y = Sum({', '.join(f'r{index}' for index in range(7))})"
    _, [region] = regions(*(text(f"h = Elu<alpha={alpha}>(x) {readers} {total}") for alpha in (1.0, 2.0)))
    labels = [(box["label"], box["status"]) for box in region["nodes"]]
    assert labels == [("Elu", "changed"), ("input", "same"), *[("Abs", "same")] * 4, ("3 more", "folded")]
