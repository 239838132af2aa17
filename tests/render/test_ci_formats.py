"""Markdown, GitHub annotations and JUnit."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.findings import Area, Outcome, Severity
from onnxdiff.rules import catalogue
from tests.render.samples import crowded, finding, rendered, report

UNDECIDED_RULE = next(rule.id for rule in catalogue().values() if rule.undecided)

some_findings = st.lists(
    st.builds(
        finding,
        area=st.sampled_from(Area),
        severity=st.sampled_from(Severity),
        rule=st.sampled_from(["node-changed", UNDECIDED_RULE]),
    ),
    max_size=6,
)


def junit(source, verbose=False):
    return ElementTree.fromstring(rendered(source, "junit", verbose).encode())


@given(some_findings, st.sampled_from(Outcome))
def test_junit_agrees_with_the_outcome(findings, outcome):
    root = junit(report(*findings, outcome=outcome))
    cases, failures, errors = (list(root.iter(tag)) for tag in ("testcase", "failure", "error"))
    assert bool(failures) == (outcome is Outcome.FAILED)
    assert bool(failures or errors) == (outcome is not Outcome.PASSED)
    for element in (root, root[0]):
        totals = [int(element.get(name)) for name in ("tests", "failures", "errors")]
        assert totals == [len(findings) + 1, len(failures), len(errors)]
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == len(cases)


@pytest.mark.parametrize(
    ("data", "failing"),
    [
        ({}, ["breaking"]),
        ({"fail_on": "breaking"}, ["breaking"]),
        ({"fail_on": "warning"}, ["breaking", "warning"]),
    ],
)
def test_junit_fails_the_findings_that_failed_the_gate(data, failing):
    root = junit(report(*(finding(severity=severity) for severity in Severity), data=data))
    assert [failure.get("type") for failure in root.iter("failure")] == ["verdict", *failing]


@given(some_findings, st.sampled_from(Outcome))
def test_github_has_an_error_exactly_when_the_command_did_not_pass(findings, outcome):
    lines = rendered(report(*findings, outcome=outcome), "github").splitlines()
    assert len(lines) == len(findings) + 1
    assert any(line.startswith("::error ") for line in lines) == (outcome is not Outcome.PASSED)


def test_github_annotates_the_file_at_the_level_of_the_severity():
    source = report(
        finding("Fine.", severity=Severity.INFO),
        finding("50% gone.", severity=Severity.BREAKING, where="y", file="models/a,b.onnx"),
        summary={"graph": "2 changes"},
    )
    assert rendered(source, "github").splitlines() == [
        "::error title=onnxdiff%3A old.onnx -> new.onnx::The models differ.%0Agraph: 2 changes",
        "::error file=models/a%2Cb.onnx,title=onnxdiff%3A node-changed::models/a,b.onnx: y: 50%25 gone.",
        "::notice title=onnxdiff%3A node-changed::Fine.",
    ]


@given(st.tuples(*[st.integers(0, 14)] * 3), st.sampled_from(Outcome))
def test_github_shows_every_finding_within_ten_annotations_of_a_level(counts, outcome):
    severities = [severity for severity, count in zip(Severity, counts, strict=True) for _ in range(count)]
    findings = [finding(f"Change {index}.", severity=each) for index, each in enumerate(severities)]
    text = rendered(report(*findings, outcome=outcome), "github")
    assert all(text.count(f"::{level} ") <= 10 for level in ("error", "warning", "notice"))
    assert all(text.count(each.message) == 1 for each in findings)


def test_github_and_junit_are_bounded_and_say_what_is_left_out():
    source = report(*(finding(f"Change {index}.") for index in range(1500)))
    lines = rendered(source, "github").splitlines()
    listed = len(re.findall(r"Change \d+", "".join(lines)))
    assert f"{1500 - listed:,} findings left out" in lines[-1]
    assert 3900 < len(lines[-1].partition("::Change")[2].replace("%0A", "\n")) < 4090
    assert "500 findings left out" in junit(source).find(".//failure").text
    assert len(rendered(source, "github", verbose=True).splitlines()) == 1502
    assert junit(source, verbose=True).get("tests") == "1501"


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("text", ["short", "漢<" * 900], ids=["short", "long"])
def test_markdown_fits_a_comment_with_every_area(text, verbose):
    comment = rendered(crowded(3000, text), "markdown", verbose)
    assert 55_000 < len(comment.encode()) <= 65_536
    assert comment.count("<details") == comment.count("</details>")
    assert all(f"{area.capitalize()}: 375 findings" in comment for area in Area)
    assert re.search(r"[\d,]+ findings and [\d,]+ rows left out", comment)


def test_markdown_opens_only_what_breaks():
    comment = rendered(report(finding(), finding("Gone.", Area.INTERFACE, Severity.BREAKING)), "markdown")
    assert "The models differ." in comment.splitlines()[0]
    assert re.findall(r"<details( open)?><summary><b>(\w+)", comment) == [
        (" open", "Interface"),
        ("", "Graph"),
    ]
    assert "left out" not in comment


def test_only_a_break_or_a_failed_gate_is_marked_as_a_failure():
    def is_crossed(source):
        return "\N{CROSS MARK}" in rendered(source, "markdown")

    assert is_crossed(report(finding(severity=Severity.BREAKING)))
    assert is_crossed(report(finding(), data={"fail_on": "warning"}))
    assert not is_crossed(report(finding()))
    assert not is_crossed(report(finding(severity=Severity.BREAKING), outcome=Outcome.PASSED))
