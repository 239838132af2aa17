import os
import re
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from onnxdiff.findings import Area, Outcome, Report, Severity, Table
from onnxdiff.render import write
from tests.render.samples import FORMATS, Terminal, crowded, finding, rendered, report
from tests.support import ROOT

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def on_terminal(source, columns=80, verbose=False, **environment):
    terminal = Terminal()
    with mock.patch.dict(
        os.environ, {"COLUMNS": str(columns), "TERM": "xterm", "NO_COLOR": ""} | environment
    ):
        write(source, "text", terminal, verbose=verbose)
    return terminal.getvalue()


def rows_at(text, columns):
    return sum(max(1, -(-cell_len(line) // columns)) for line in text.splitlines())


def test_a_small_report_is_shown_whole_with_the_verdict_first():
    source = report(
        finding("alpha changed from 1 to 2.", where="/act/Elu", rule="attribute-changed"),
        finding("Output 'y' was removed.", Area.INTERFACE, Severity.BREAKING, "y", rule="output-removed"),
        *(finding(f"MatMul {index} was rewritten.", group="MatMul -> Gemm") for index in range(36)),
        summary={"interface": "1 output removed", "graph": "37 changes"},
        tables=(Table("Ranked", ("tensor", "error", "note"), (("w", "0.5", "a"), ("bias", "12.25", "b"))),),
    )
    assert rendered(source, "text").splitlines() == [
        "old.onnx -> new.onnx",
        "The models differ.",
        "",
        "  interface  1 output removed",
        "  graph      37 changes",
        "",
        "Interface (1 finding)",
        "  breaking Output 'y' was removed. [output-removed]",
        "",
        "Graph (37 findings)",
        "  warning  /act/Elu: alpha changed from 1 to 2. [attribute-changed]",
        "  warning  36 x MatMul -> Gemm [node-changed]",
        "",
        "Ranked",
        "  tensor  error  note",
        "  w         0.5  a",
        "  bias    12.25  b",
    ]


pieces = st.sampled_from(["word ", "x" * 50, "漢字", "\n", "é", "::", "##[", " "])
texts = st.builds(
    lambda parts, times: "".join(parts) * times, st.lists(pieces, max_size=5), st.integers(1, 30)
)
findings = st.builds(
    finding,
    texts,
    st.sampled_from(Area),
    st.sampled_from(Severity),
    texts,
    group=st.sampled_from(["", "", "g"]),
)
tables = st.builds(
    lambda title, cell, columns, rows: Table(title, (cell,) * columns, ((cell,) * columns,) * rows),
    texts,
    texts,
    st.integers(1, 12),
    st.integers(0, 70),
)
reports = st.builds(
    Report,
    st.just("models"),
    texts,
    st.sampled_from(Outcome),
    texts,
    st.lists(findings, max_size=16).map(lambda some: tuple(some * 6)),
    st.dictionaries(texts, texts, max_size=10),
    st.lists(tables, max_size=3).map(tuple),
)


@given(reports, st.sampled_from(["utf-8", "ascii"]))
def test_piped_text_fits_one_screen_and_shows_every_area(source, encoding):
    text = rendered(source, "text", encoding=encoding)
    assert rows_at(text, 80) <= 60
    for area in {item.area for item in source.findings}:
        assert re.search(rf"^{area.capitalize()} \(.*\)\n  (breaking|warning|info)", text, re.MULTILINE)


@given(reports, st.sampled_from([80, 81, 120, 300]))
def test_a_terminal_gets_at_most_60_rows_that_it_need_not_wrap(source, columns):
    lines = COLOUR.sub("", on_terminal(source, columns)).splitlines()
    assert len(lines) <= 60
    assert max(map(cell_len, lines)) <= columns


def test_every_area_keeps_its_share_when_everything_is_long():
    text = rendered(crowded(500, "long " * 200), "text")
    assert rows_at(text, 80) <= 60
    for area in Area:
        assert f"\n  {area} " in text
        assert f"\n{area.capitalize()} (" in text


def test_the_footer_counts_what_is_left_out():
    source = report(
        *(finding(f"Change {index}.") for index in range(200)),
        tables=(Table("Ranked", ("name",), tuple((f"row {index}",) for index in range(100))),),
    )
    text = rendered(source, "text")
    shown, rows = text.count("Change "), text.count("  row ")
    assert len(text.splitlines()) == 60
    assert f"Graph ({shown} of 200 findings)" in text
    assert f"{200 - shown} findings and {100 - rows} rows left out; --verbose" in text


def test_breaking_findings_come_before_any_number_of_lesser_ones():
    lesser = [finding(f"Weight {index}.", Area.WEIGHTS, Severity.INFO) for index in range(300)]
    breaking = [finding(f"Break {index}.", Area.WEIGHTS, Severity.BREAKING) for index in range(20)]
    renamed = [finding(f"Name {index}.", Area.COSMETIC, Severity.INFO) for index in range(300)]
    text = rendered(report(*renamed, *lesser, *breaking), "text")
    assert text.count("Break ") == 20
    assert text.index("Break 19") < text.index("Weight 0") < text.index("Name 0")
    assert text.count("Name ") < 5


def test_a_long_message_stays_whole_when_there_is_room():
    message = "The model could not be run, " + "for a reason " * 40 + "that ends here."
    assert message in rendered(report(finding(message)), "text")


def test_a_shortened_line_is_owned_up_to():
    text = rendered(report(finding("start " + "x" * 5000 + " end")), "text")
    assert re.search(r"start x+\.\.\.x+ end", text)
    assert "shortened" in text


def test_verbose_shows_everything():
    source = crowded(300)
    text = rendered(source, "text", verbose=True)
    assert all(item.message in text and item.where in text for item in source.findings)
    assert all(f"  {row[0]} " in text for row in source.tables[0].rows)
    assert "left out" not in text


def test_source_hunks_appear_only_with_verbose():
    source = report(finding("Edited.", Area.SOURCE, details={"hunks": "@@ -1 +1 @@\n-\told\n+\tnew\n"}))
    assert "    @@ -1 +1 @@\n    -   old\n    +   new\n" in rendered(source, "text", verbose=True)
    short = rendered(source, "text")
    assert "@@" not in short
    assert "--verbose" in short


def test_wrapping_on_a_terminal_loses_nothing():
    source = crowded(30)
    wrapped = on_terminal(source, verbose=True, NO_COLOR="1")
    assert "".join(wrapped.split()) == "".join(rendered(source, "text", verbose=True).split())


def test_colour_only_on_a_terminal_that_wants_it():
    source = crowded(5)
    assert COLOUR.search(on_terminal(source))
    assert COLOUR.sub("", on_terminal(source)) == on_terminal(source, NO_COLOR="1")
    assert "\x1b" not in on_terminal(source, TERM="dumb") + rendered(source, "text")


def test_text_is_escaped_for_a_narrow_encoding_and_documents_stay_utf8():
    source = report(finding("é 漢"))
    assert "é \\u6f22" in rendered(source, "text", encoding="cp1252")
    for output_format in FORMATS[1:]:
        assert rendered(source, output_format, encoding="cp1252") == rendered(source, output_format)


def python(code, **options):
    prelude = "import sys; from tests.render.samples import *\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code], cwd=ROOT, **options)


@pytest.mark.parametrize(("output_format", "count"), [("text", 1), ("text", 2000), ("json", 2000)])
def test_a_closed_pipe_is_quiet_and_keeps_the_exit_code(output_format, count):
    code = "from onnxdiff.cli.terminal import print_report\n"
    code += f"input(); print_report(crowded({count}), {output_format!r}, verbose=True); sys.exit(3)"
    with python(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.write(b"\n")
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 3)


def test_only_html_and_terminals_import_the_slow_libraries():
    code = (
        "[rendered(crowded(9), name) for name in FORMATS if name != 'html']\n"
        "sys.exit(bool({'rich', 'jinja2', 'onnx', 'numpy'} & set(sys.modules)))"
    )
    assert python(code).wait() == 0
