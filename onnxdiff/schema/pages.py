"""Operators.md and Changelog.md, and their twins for ai.onnx.ml."""

from __future__ import annotations

import html
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from onnxdiff.opsets.domains import ML_DOMAIN, domain_label
from onnxdiff.schema.operator_versions import version_changes
from onnxdiff.schema.records import Operator, Parameter
from onnxdiff.schema.snapshot import Snapshot

History = Sequence[Operator]

_NOTICE = "<!-- Written by `onnxdiff schema docs`. Edits are lost when it runs again. -->"
_MARKUP = re.compile(r"[][<>&*`\\\x00-\x1f]")
_CODE_OR_SPECIAL = re.compile(
    r"(```.*?```|(?<![\\`])`[^`\n]+`)|<(?=[A-Za-z/!?])(?!br ?/?>|https?://)", re.DOTALL
)


def render_pages(snapshot: Snapshot, examples: Examples) -> dict[str, str]:
    pages = {}
    for suffix in ("", "-ml"):
        histories = [
            each for (domain, _), each in snapshot.histories.items() if (domain == ML_DOMAIN) == bool(suffix)
        ]
        operators, changelog = f"Operators{suffix}.md", f"Changelog{suffix}.md"
        pages[operators] = _page(_operators_page(histories, examples, changelog))
        pages[changelog] = _page(_changelog_page(histories, operators))
    return pages


def _page(blocks: Iterable[str]) -> str:
    return "\n\n".join([_NOTICE, *filter(None, blocks)]) + "\n"


def _operators_page(histories: Sequence[History], examples: Examples, changelog: str) -> Iterator[str]:
    yield "# Operators"
    yield f"The latest version of each operator. The [changelog]({changelog}) has every version."
    domains = [(domain, list(members)) for domain, members in groupby(histories, lambda each: each[0].domain)]
    for domain, members in domains:
        yield f"## Index of {_text(domain_label(domain))}"
        yield from _index(members, changelog)
    for domain, members in domains:
        yield f"## {_text(domain_label(domain))}"
        for history in members:
            latest = history[-1]
            yield _heading(_anchor(latest), latest.name, latest)
            yield from _version(latest, history, changelog)
            # Contrib and custom operators share names with standard ones, but not their examples.
            if not domain or domain.startswith("ai.onnx."):
                yield from _examples(latest.name.lower(), examples)


def _index(histories: Sequence[History], changelog: str) -> Iterator[str]:
    for columns, is_function in (
        (["Operator", "Versions"], False),
        (["Function", "Versions", "Body in opset"], True),
    ):
        rows = []
        for history in histories:
            latest = history[-1]
            if bool(latest.functions) == is_function:
                name = f"[{_text(latest.name)}](#{_anchor(latest)}){_status(latest)}"
                opsets = [", ".join(map(str, sorted(latest.functions)))] * is_function
                rows.append([name, _links(reversed(history), changelog), *opsets])
        yield _table(columns, rows)


def _changelog_page(histories: Sequence[History], operators: str) -> Iterator[str]:
    yield "# Operator changelog"
    yield f"Every version of each operator, by opset. [The index]({operators}) has the latest."
    entries = [(operator, history) for history in histories for operator in history]
    entries.sort(key=lambda entry: (entry[0].domain, entry[0].version))
    for (domain, opset), members in groupby(entries, lambda entry: (entry[0].domain, entry[0].version)):
        yield f"## Opset {opset} of {_text(domain_label(domain))}"
        for operator, history in members:
            yield _heading(f"{_anchor(operator)}-{opset}", f"{operator.name}-{opset}", operator)
            yield from _version(operator, history, "")


def _version(operator: Operator, history: History, changelog: str) -> Iterator[str]:
    yield _prose(inspect.cleandoc(operator.descriptions.get(("", ""), "")))
    state = "Deprecated" if operator.deprecated else "Available"
    others = _links((each for each in history if each is not operator), changelog)
    opset = f"opset {operator.version} of {_text(domain_label(operator.domain))}"
    yield f"{state} since {opset}.{f' Other versions: {others}.' if others else ''}"
    if earlier := [each for each in history if each.version < operator.version]:
        changes = "; ".join(change.text for change in version_changes(earlier[-1], operator))
        yield f"Against version {earlier[-1].version}, it {_text(changes)}."
    yield from _section(
        "Attributes", ["Name", "Type", "Default"], operator, "attributes", _attributes(operator)
    )
    for section, parameters in (("inputs", operator.inputs), ("outputs", operator.outputs)):
        rows = [(each.name, _code(each.type), ", ".join(_tags(each))) for each in parameters]
        yield from _section(section.title(), ["Name", "Type", "Tags"], operator, section, rows)
    constraints = [(name, _text(", ".join(types))) for name, types in sorted(operator.constraints.items())]
    yield from _section("Type constraints", ["Name", "Types"], operator, "constraints", constraints)
    for number, body in sorted(operator.functions.items()):
        title = f"Function body in opset {number}"
        yield f"{title}: built for each node." if body is None else _folded(title, "\n".join(body), "text")


def _attributes(operator: Operator) -> Iterator[tuple[str, ...]]:
    for name, each in sorted(operator.attributes.items()):
        default = "" if each.default is None else _code(json.dumps(each.default, ensure_ascii=False))
        yield name, _text(each.type), "required" if each.required else default


def _tags(parameter: Parameter) -> Iterator[str]:
    if parameter.option != "single":
        yield _text(parameter.option)
    if parameter.min_count is not None:
        yield f"at least {parameter.min_count}"
    if parameter.homogeneous is False:
        yield "heterogeneous"
    if parameter.differentiable is not None:
        yield "differentiable" if parameter.differentiable else "non-differentiable"


def _section(
    title: str, columns: list[str], operator: Operator, section: str, entries: Iterable[tuple[str, ...]]
) -> Iterator[str]:
    is_described = bool(operator.descriptions)
    rows = [
        [_code(name), *cells, *[_prose(operator.descriptions.get((section, name), ""))] * is_described]
        for name, *cells in entries
    ]
    if rows:
        yield f"#### {title}"
        yield _table([*columns, *["Description"] * is_described], rows)


def _examples(op_type: str, examples: Examples) -> Iterator[str]:
    if cases := examples.cases.get(op_type):
        yield "#### Examples"
        yield from (_folded(title, code, "python") for title, code in sorted(cases))
    if sample := examples.samples.get(op_type):
        yield "#### Sample implementation"
        yield _folded(op_type, sample, "python")


def _anchor(operator: Operator) -> str:
    return re.sub(r"[^\w.]", "_", f"{operator.domain}.{operator.name}" if operator.domain else operator.name)


def _heading(anchor: str, title: str, operator: Operator) -> str:
    return f'### <a name="{anchor}"></a>{_text(title)}{_status(operator)}'


def _status(operator: Operator) -> str:
    return " (deprecated)" if operator.deprecated else " (experimental)" if operator.experimental else ""


def _links(operators: Iterable[Operator], page: str) -> str:
    return ", ".join(f"[{each.version}]({page}#{_anchor(each)}-{each.version})" for each in operators)


def _table(columns: list[str], rows: list[list[str]]) -> str:
    lines = (f"| {' | '.join(map(_cell, row))} |" for row in (columns, ["---"] * len(columns), *rows))
    return "\n".join(lines) if rows else ""


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _folded(title: str, code: str, language: str) -> str:
    fence = _ticks_around(code, 3)
    block = f"{fence}{language}\n{code}\n{fence}"
    return f"<details>\n<summary>{html.escape(title)}</summary>\n\n{block}\n\n</details>"


def _code(text: str) -> str:
    ticks, padding = _ticks_around(text, 1), " " * ("`" in text)
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _ticks_around(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _text(literal: str) -> str:
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", literal)


def _prose(markdown: str) -> str:
    """Descriptions are Markdown and stay so, but outside code an angle bracket opens no HTML tag."""
    text = _CODE_OR_SPECIAL.sub(lambda match: match[1] or "&lt;", markdown)
    # One fence left open would swallow the rest of the page.
    is_open = len(re.findall(r"^ {0,3}```", text, re.MULTILINE)) % 2
    return "\n".join(line.rstrip() for line in text.splitlines()) + "\n```" * is_open


@dataclass(frozen=True, slots=True)
class Examples:
    """Keyed by the operator's name in lower case."""

    cases: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """Titles with their code."""
    samples: dict[str, str] = field(default_factory=dict)
