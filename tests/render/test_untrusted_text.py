"""Text from a model stays text. Each format is read back by a parser that is not ours."""

import json
import re
import unicodedata
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from onnxdiff.render import write
from onnxdiff.render.escaping import clip, printable, width
from onnxdiff.render.markdown_report import escaped
from tests.render.samples import FORMATS, Terminal, finding, named, rendered, report

# Each name, and how it must read.
NAMES = {
    "<script>alert(1)</script>": None,
    '"><img src=x onerror=alert(1)>': None,
    "</details>]]><!-- &amp;": None,
    "**b** _i_ ~~s~~ [a](b) ![c](d)": None,
    "a|b `c` ``` \\| d\\": None,
    "# h @team #1 :+1: $x$ www.a.b": None,
    "[bold red]x[/] [/nothing]": None,
    "{{ 7 * 7 }} 100%0A, a: b": None,
    "\x1b[31mred\x1b]0;t\x07\x9b2J": r"\x1b[31mred\x1b]0;t\x07\x9b2J",
    "a\n::error::b\r::stop": r"a\n::error::b\r::stop",
    "::error file=a::b": r"\::error file=a::b",
    "a ##[error]b ##vso[task.x]": r"a ##\[error]b ##vso\[task.x]",
    "a\u202eb\u2066c\u200bd": r"a\u202eb\u2066c\u200bd",
    "\x00\x85\u2028\ufffe": r"\x00\x85\u2028\ufffe",
    "lone\ud800\udcff": r"lone\ud800\udcff",
    "漢字 é": None,
}
each_name = pytest.mark.parametrize(
    ("name", "shown"), [(name, shown or name) for name, shown in NAMES.items()], ids=range(len(NAMES))
)
markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.structure, self.text, self.prose, self.code_depth = [], "", "", 0
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.code_depth += tag == "code"
        self.structure.append((tag, [name for name, _ in attributes]))

    def handle_endtag(self, tag):
        self.code_depth -= tag == "code"

    def handle_data(self, data):
        self.text += data
        self.prose += " " if self.code_depth else data


def commands_in(log):
    """What the GitHub Actions runner would obey."""
    return [line for line in log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


@each_name
@pytest.mark.parametrize("output_format", FORMATS)
def test_no_format_carries_control_characters_or_log_commands(name, shown, output_format):
    output = rendered(named(name), output_format, verbose=True)
    assert not {char for char in output if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl")} - {"\n"}
    assert "##[" not in output
    assert "##vso[" not in output
    assert output_format == "github" or not commands_in(output)


@each_name
def test_text(name, shown, monkeypatch):
    assert f"warning  {shown}: Plain." in rendered(named(name), "text")
    monkeypatch.setenv("COLUMNS", "160")
    write(named(name), "text", terminal := Terminal())
    assert f"warning  {shown}: Plain." in re.sub(r"\x1b\[[0-9;]*m", "", terminal.getvalue())


@pytest.mark.parametrize("no_color", ["", "1"])
def test_wrapping_does_not_bring_a_command_to_the_start_of_a_row(no_color, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", no_color)
    write(report(finding("a " + "::error::x " * 30)), "text", terminal := Terminal())
    assert not commands_in(re.sub(r"\x1b\[[0-9;]*m", "", terminal.getvalue()))


@each_name
def test_json_keeps_the_exact_name(name, shown):
    # A high surrogate before a low one would read back as one character.
    name = name.replace("\ud800", "")
    assert json.loads(rendered(named(name), "json"))["findings"][0]["where"] == name


@each_name
def test_markdown(name, shown):
    page, plain = (Page(markdown.render(rendered(named(text), "markdown", True))) for text in (name, "plain"))
    assert page.text.count(shown) >= 12
    assert [tag for tag in page.structure if tag[0] not in ("code", "b")] == [
        tag for tag in plain.structure if tag[0] not in ("code", "b")
    ]
    assert not re.search(r"@team|#1|:\+1:|\$x|www\.", page.prose)


@given(st.text("ab1 *_`\\|[]()<>&#@$:!~/.-+;", min_size=1))
def test_escaped_markdown_reads_back_as_the_text(text):
    page = Page(markdown.render(f"| h |\n|---|\n| a {escaped(text)} z |\n"))
    assert f"a {printable(text)} z" in page.text
    assert {tag for tag, _ in page.structure} <= {"table", "thead", "tbody", "tr", "th", "td", "code"}


@each_name
def test_html(name, shown):
    page, plain = (Page(rendered(named(text), "html")) for text in (name, "plain"))
    assert page.structure == plain.structure
    assert page.text.count(shown) >= 10


@each_name
def test_html_in_a_browser(chromium, name, shown):
    chromium.open(named(name), "finding=0")
    places = ".box .label, .bars a, .matrix th a"
    assert chromium.texts(".values td") == [shown, shown]
    assert all(shown[:40] in text for text in chromium.texts(places))


@each_name
def test_github(name, shown):
    lines = rendered(named(name), "github").splitlines()
    commands = [re.fullmatch(r"::(\w+) (?:file=([^,:]*),)?title=[^,:]*::(.*)", line) for line in lines]
    assert [command[1] for command in commands] == ["error", *["warning"] * 5]
    plain = next(command for command in commands if command[3].endswith("Plain."))
    assert (unquote(plain[2]), unquote(plain[3])) == (shown, f"{shown}: Plain.")


@each_name
def test_junit(name, shown):
    root = ElementTree.fromstring(rendered(named(name), "junit").encode())
    assert root[0].get("name") == shown
    assert f"{shown}: Plain." in [failure.get("message") for failure in root.iter("failure")]


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from(": #[\n")))
def test_printable_gives_one_harmless_line_and_is_stable(text):
    shown = printable(text)
    assert shown.isprintable()
    assert not commands_in(shown)
    assert printable(shown) == shown


@given(st.text("ab漢"), st.integers(3, 20))
def test_clip_keeps_both_ends_within_the_width(text, columns):
    head, ellipsis, tail = clip(text, columns).partition("...")
    assert width(head + ellipsis + tail) <= columns
    assert text.startswith(head)
    assert text.endswith(tail)
    assert bool(ellipsis) == (width(text) > columns)
