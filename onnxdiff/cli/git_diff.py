"""`onnxdiff git-diff`: an external diff driver for git."""

from __future__ import annotations

from typing import Annotated

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.command import Commands
from onnxdiff.cli.terminal import print_report
from onnxdiff.errors import InputError, error_text
from onnxdiff.findings import Outcome, Report

commands = Commands()

SETUP = """\b
Examples:
  git config diff.onnx.command "onnxdiff git-diff"
  echo "*.onnx diff=onnx" >> .gitattributes
  git diff HEAD~1
"""


# A path may start with a dash, so nothing after the first argument is an option, and -h is told apart below.
@commands.command(
    "git-diff",
    epilog=SETUP,
    context_settings={
        "ignore_unknown_options": True,
        "allow_interspersed_args": False,
        "help_option_names": ["--help"],
    },
)
def git_diff(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="PATH ...", help="git passes these.")
    ] = None,
    output_format: flags.OutputFormat = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show every finding, not one screen.")] = False,
) -> None:
    """Show what changed in a model, as git's external diff driver."""
    if not arguments or arguments == ["-h"]:
        typer.echo(context.get_help())
        raise typer.Exit(0 if arguments else int(Outcome.BAD_INPUT))

    from onnxdiff.gate.diff_driver import ARGUMENT_COUNTS, diff_report

    if len(arguments) not in ARGUMENT_COUNTS:
        raise InputError("git-diff takes its arguments from git; for two files, use `onnxdiff compare`")
    # Any exit code but 0 makes git abandon the rest of the diff, so even a bug of ours only takes the
    # place of this file's report, where it is named.
    try:
        report = diff_report(arguments)
    except Exception as error:
        report = Report("models", arguments[0], Outcome.UNDECIDED, f"Could not tell: {error_text(error)}.")
    print_report(report, output_format or flags.Format.TEXT, verbose=verbose)
