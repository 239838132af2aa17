"""`onnxdiff inspect`."""

from __future__ import annotations

from typing import Annotated

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.command import Commands
from onnxdiff.cli.output import Output

commands = Commands()


@commands.command(
    epilog="""\b
Examples:
  onnxdiff inspect model.onnx
  onnxdiff inspect model.onnx --format json"""
)
def inspect(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")],
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
    verbose: flags.Verbose = False,
) -> None:
    """Show a model's opsets and operators, the opsets that it converts to, and what blocks the rest."""
    from onnxdiff import conversion

    Output(context).finish(conversion.inspect(model))
