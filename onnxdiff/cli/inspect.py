"""`onnxdiff inspect`."""

from __future__ import annotations

from typing import Annotated

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.terminal import finish

commands = typer.Typer()


@commands.command(
    epilog="""\b
Examples:
  onnxdiff inspect model.onnx
  onnxdiff inspect model.onnx --format json"""
)
def inspect(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")],
    output_format: flags.OutputFormat = flags.Format.TEXT,
    verbose: flags.Verbose = False,
) -> None:
    """Show a model's opsets and operators, the opsets that it converts to, and what blocks the rest."""
    from onnxdiff import conversion

    finish(conversion.inspect(model), output_format, verbose=verbose)
