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
  onnxdiff inspect model.onnx --for onnxruntime==1.15 --for openvino
  onnxdiff inspect model.onnx --format json"""
)
def inspect(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")],
    runtimes: Annotated[
        list[str] | None,
        typer.Option(
            "--for", metavar="RUNTIME", help="Try it there. Named as for --runtime. May be repeated."
        ),
    ] = None,
    inputs: flags.Inputs = None,
    dim: flags.Dims = None,
    seed: flags.Seed = 0,
    rtol: flags.Rtol = None,
    atol: flags.Atol = None,
    device: flags.Device = "cpu",
    runtime: flags.Runtime = "bundled",
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
    verbose: flags.Verbose = False,
) -> None:
    """Show a model's opsets and operators, where it converts to and where it runs, and what stops it."""
    from onnxdiff import conversion

    execution = {
        "inputs": inputs or None,
        "dims": flags.parse_dims(dim),
        "seed": seed,
        "rtol": rtol,
        "atol": atol,
    }
    Output(context).finish(
        conversion.inspect(model, runtimes or (), device=device, runtime=runtime, **execution)
    )
