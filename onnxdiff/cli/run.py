"""`onnxdiff run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.command import Commands
from onnxdiff.cli.output import Output
from onnxdiff.options import RunOptions

commands = Commands()


@commands.command(
    epilog="""\b
Examples:
  onnxdiff run model.onnx
  onnxdiff run model.onnx --dim batch=2 --dim sequence=128
  onnxdiff run model.onnx --inputs sample.npz -o out.npz
  onnxdiff run model.onnx --runtime onnxruntime --device cuda"""
)
def run(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.npz",
            help="Save the outputs by name. For several samples, a folder.",
        ),
    ] = None,
    inputs: flags.Inputs = None,
    dims: flags.Dims = None,
    seed: flags.Seed = 0,
    rtol: Annotated[float | None, typer.Option("--rtol", hidden=True)] = None,
    atol: Annotated[float | None, typer.Option("--atol", hidden=True)] = None,
    device: flags.Device = "cpu",
    runtime: flags.Runtime = "bundled",
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
    verbose: flags.Verbose = False,
) -> None:
    """Run a model on given or generated inputs, and show the type, shape and range of each output."""
    from onnxdiff.run import run_model

    # A single run compares nothing. It takes the tolerances so that one set of flags suits every command.
    options = RunOptions(inputs, flags.parse_dims(dims), seed, rtol, atol, device, runtime)
    Output(context).finish(run_model(model, options, output))
