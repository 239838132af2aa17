"""The command line. Commands import the library when they run, so that `--help` starts at once."""

from __future__ import annotations

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from onnxdiff import __version__
from onnxdiff.cli import check, compare, convert, git_diff, inspect, rules, run, schema
from onnxdiff.cli.command import Commands
from onnxdiff.cli.terminal import fill_closed_streams, print_error, showing_progress
from onnxdiff.errors import OnnxdiffError, error_text
from onnxdiff.findings import Outcome

EXAMPLES = """\b
Examples:
  onnxdiff convert model.onnx --for onnxruntime==1.15
  onnxdiff compare old.onnx new.onnx --run
  onnxdiff upgrade model.onnx --to 21
  onnxdiff downgrade model.onnx --to 13 -o edge.onnx
  onnxdiff compare onnx==1.15.0 onnx==1.16.1
  onnxdiff check --against origin/main

\b
Exit codes:
  0  the same, converted and verified, or passed
  1  different, refused, or failed
  2  bad usage or unreadable input
  3  could not tell
"""

app = Commands(
    epilog=EXAMPLES,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"onnxdiff {__version__}")
        raise typer.Exit


@app.callback()
def onnxdiff(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Make ONNX models work on a runtime or an opset, find what changed and which node is at fault."""


for _module in (compare, convert, inspect, run, schema, check, rules, git_diff):
    app.add_typer(_module.commands)


def main() -> None:
    # Large graphs are millions of objects that live to the end; searching them for cycles is waste.
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)
    # As an exception, a request to stop lets half-written files be removed.
    for stop in (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGBREAK")):
        if stop and signal.getsignal(stop) != signal.SIG_IGN:  # As it is under nohup.
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    fill_closed_streams()
    try:
        with showing_progress():
            app(prog_name="onnxdiff")
    except Exception as error:
        print_error(error_text(error))
        # Python's own exit code would be 1, which here means that differences were found.
        sys.exit(error.exit_code if isinstance(error, OnnxdiffError) else Outcome.UNDECIDED)
