"""`onnxdiff rules`: the rule catalogue."""

from __future__ import annotations

from typing import Annotated

import typer

from onnxdiff.cli import terminal
from onnxdiff.cli.flags import Format, OutputFormat
from onnxdiff.errors import InputError

commands = typer.Typer()

EXAMPLES = """\b
Examples:
  onnxdiff rules
  onnxdiff rules attribute-changed
  onnxdiff rules --format json
"""


@commands.command(epilog=EXAMPLES)
def rules(
    rule_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The rule to explain.")] = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """List the rules, or explain one with its remedy."""
    from onnxdiff.render import rule_catalogue
    from onnxdiff.rules import catalogue
    from onnxdiff.util.wording import nearest_names

    known = catalogue()
    if rule_id is None and output_format is Format.MARKDOWN:
        # As bytes, so that the page in the docs is the same on every system.
        typer.echo(rule_catalogue.docs_page(known.values()).encode(), nl=False)
    elif rule_id is None:
        terminal.finish(rule_catalogue.listing(known.values()), output_format, verbose=True)
    elif (name := rule_id.strip("[] ").lower().replace("_", "-")) in known:
        terminal.finish(rule_catalogue.explanation(known[name]), output_format, verbose=True)
    else:
        nearest = " or ".join(nearest_names(name, known))
        hint = f"did you mean {nearest}?" if nearest else "'onnxdiff rules' lists them"
        raise InputError(f"unknown rule {rule_id!r}: {hint}")
