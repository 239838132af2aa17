"""`onnxdiff rules`: the rule catalogue."""

from __future__ import annotations

from typing import Annotated

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.command import Commands
from onnxdiff.cli.output import Output
from onnxdiff.errors import InputError

commands = Commands()

EXAMPLES = """\b
Examples:
  onnxdiff rules
  onnxdiff rules attribute-changed
  onnxdiff rules --format json
"""


@commands.command(epilog=EXAMPLES)
def rules(
    context: typer.Context,
    rule_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The rule to explain.")] = None,
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
) -> None:
    """List the rules, or explain one with its remedy."""
    from onnxdiff.render import rule_catalogue
    from onnxdiff.rules import catalogue
    from onnxdiff.util.wording import nearest_names

    out, known = Output(context, verbose=True), catalogue()
    if rule_id is None:
        out.finish(rule_catalogue.listing(known.values()), markdown=rule_catalogue.docs_page(known.values()))
    elif (name := rule_id.strip("[] ").lower().replace("_", "-")) in known:
        out.finish(rule_catalogue.explanation(known[name]))
    else:
        nearest = " or ".join(nearest_names(name, known))
        hint = f"did you mean {nearest}?" if nearest else "'onnxdiff rules' lists them"
        raise InputError(f"unknown rule {rule_id!r}: {hint}")
