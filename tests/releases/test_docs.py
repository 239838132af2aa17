import html
import re
import shutil

import onnx
import pytest

from onnxdiff.schema.pages import Examples, render_pages
from onnxdiff.schema.snapshot import write_snapshot
from tests.schema.builders import operator, registry
from tests.support import cli

PAGES = ["Changelog-ml.md", "Changelog.md", "Operators-ml.md", "Operators.md"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "docs"
    finished = cli("schema", "docs", "installed", "-o", folder)
    assert finished.code == 0 and "no descriptions" not in finished.out
    return folder


@pytest.fixture(scope="module")
def pages(folder):
    return {path.name: path.read_text("utf-8") for path in folder.iterdir()}


def entry(page, anchor):
    return page.partition(f'<a name="{anchor}"></a>')[2].partition("### <a")[0]


def test_every_version_has_an_entry_and_every_link_a_target(pages):
    anchors = {name: set(re.findall(r'<a name="(.+?)"', text)) for name, text in pages.items()}
    assert sorted(pages) == PAGES
    for domain, page in (("", "Changelog.md"), ("ai.onnx.ml", "Changelog-ml.md")):
        schemas = [each for each in onnx.defs.get_all_schemas_with_history() if each.domain == domain]
        assert {f"{domain}.{each.name}-{each.since_version}".lstrip(".") for each in schemas} <= anchors[page]
    for name, text in pages.items():
        links = re.findall(r"^\| \[.*|Other versions: .*", text, re.MULTILINE)
        targets = re.findall(r"\]\(([\w.-]*)#(.+?)\)", "".join(links))
        assert targets and all(anchor in anchors[page or name] for page, anchor in targets)


def test_an_entry_has_the_whole_schema(pages):
    changelog, operators = pages["Changelog.md"], pages["Operators.md"]
    assert onnx.defs.get_schema("LeakyRelu", 6).doc.strip() in html.unescape(entry(changelog, "LeakyRelu-6"))
    assert "| `alpha` | float | `0.01` |" in entry(changelog, "LeakyRelu-6")
    assert "| `min` | `T` | optional, non-differentiable |" in entry(changelog, "Clip-13")
    assert "| variadic, at least 1, differentiable |" in entry(changelog, "Concat-13")
    assert "| `T` | tensor(double), tensor(float), tensor(float16) |" in entry(changelog, "Sqrt-6")
    assert "Deprecated since opset 10" in entry(operators, "Upsample")
    assert operators.index("| Function |") < operators.index("| [Gelu](#Gelu)")
    assert 'name="test_abs"' in entry(operators, "Abs") and "def abs(" in entry(operators, "Abs")


def test_check_passes_on_current_pages_whatever_their_line_ends(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "docs")
    (copy / PAGES[0]).write_bytes((copy / PAGES[0]).read_bytes().replace(b"\n", b"\r\n"))
    assert cli("schema", "docs", "installed", "-o", copy, "--check").code == 0


def test_check_names_stale_and_missing_pages_and_writes_nothing(tmp_path):
    source, folder = tmp_path / "s.json", tmp_path / "docs"
    write_snapshot(registry(operator()), source)
    assert "schema-descriptions-missing" in cli("schema", "docs", source, "-o", folder).out
    (folder / "Operators-ml.md").unlink()
    write_snapshot(registry(operator(deprecated=True)), source)
    finished = cli("schema", "docs", source, "-o", folder, "--check")
    assert finished.code == 1 and "schema-docs-stale" in finished.out
    assert "Operators.md is stale" in finished.out and "Operators-ml.md is missing" in finished.out
    assert len(list(folder.iterdir())) == 3 and "deprecated" not in (folder / "Operators.md").read_text(
        "utf-8"
    )


def test_descriptions_open_no_html_and_break_no_table():
    descriptions = {("", ""): "<script>x</script> and `a<b`\n```\nopen", ("inputs", "X"): "a | b\nc"}
    page = render_pages(registry(operator(descriptions=descriptions)), Examples())["Operators.md"]
    assert "<script>" not in page and "`a<b`" in page
    assert r"| a \| b c |" in page and page.count("```") == 2


def test_a_name_is_never_markdown():
    hostile = operator("![a](b)`<img>`\n# c\x1b", descriptions={("", ""): r"\`<img>\`"})
    page = render_pages(registry(hostile), Examples())["Operators.md"]
    assert not any(markup in page for markup in ("![a]", "<img", "\n# c", "\x1b"))
