"""`onnxdiff convert`, `onnxdiff upgrade` and `onnxdiff downgrade`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.command import Commands
from onnxdiff.cli.output import Output
from onnxdiff.errors import InputError

commands = Commands()

Paths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH...]",
        help="Models or folders. By default the configured models, else those in the current folder.",
        show_default=False,
    ),
]
To = Annotated[
    list[str] | None,
    typer.Option("--to", metavar="N", help="An opset: 21, latest, or ai.onnx.ml=5. May be repeated."),
]
For = Annotated[
    str | None,
    typer.Option(
        "--for", metavar="RUNTIME", help="Make it work there, and verify it there. Named as for --runtime."
    ),
]
Without = Annotated[
    list[str] | None,
    typer.Option(
        "--without",
        metavar="X",
        help="Leave no such operator, element type or domain, as Erf, int64 or com.microsoft. Repeatable.",
    ),
]
Destination = Annotated[
    str | None,
    typer.Option(
        "-o", "--output", metavar="OUT", help="A file, or a folder for several. [default: NAME.opsetN.onnx]"
    ),
]
InPlace = Annotated[bool, typer.Option("--in-place", help="Replace each model.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing output.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Convert and verify, but write nothing.")]
NoVerify = Annotated[bool, typer.Option("--no-verify", help="Do not run the models.")]
Inline = Annotated[
    bool, typer.Option("--inline-functions", help="Replace calls of local functions by their nodes.")
]
Fuse = Annotated[
    bool, typer.Option("--fuse", help="Replace written-out patterns by the target's own operators.")
]
Static = Annotated[
    bool,
    typer.Option("--static", help="Fix open dimensions to those of --dim or --inputs, and fold constants."),
]
IrVersion = Annotated[int | None, typer.Option("--ir-version", metavar="N", help="The IR version to write.")]


def _command(direction: Literal["up", "down"] | None) -> Callable[..., None]:
    def convert(
        context: typer.Context,
        paths: Paths = None,
        to: To = None,
        for_runtime: For = None,
        without: Without = None,
        static: Static = False,
        output: Destination = None,
        in_place: InPlace = False,
        force: Force = False,
        dry_run: DryRun = False,
        no_verify: NoVerify = False,
        inline_functions: Inline = False,
        fuse: Fuse = False,
        ir_version: IrVersion = None,
        jobs: flags.Jobs = 1,
        scheduler: flags.Scheduler = None,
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
        workers = flags.workers(jobs, scheduler)
        from onnxdiff.conversion.api import target_of
        from onnxdiff.conversion.batch.jobs import plan
        from onnxdiff.conversion.batch.runner import Order, run_all, run_one
        from onnxdiff.options import ConvertOptions, RunOptions

        out = Output(context)
        options = RunOptions(inputs, flags.parse_dims(dim), seed, rtol, atol, device, runtime)
        if no_verify and inputs and not static:
            raise InputError("--inputs is for verification, so it cannot go with --no-verify")
        how = ConvertOptions(not no_verify, inline_functions, fuse, static, for_runtime)
        order = Order(
            replace(target_of(to or None, ir_version, without, how), lowers_ir_version=direction == "down"),
            direction,
            bool(output),
            in_place,
            force,
            dry_run,
            how,
            options,
        )
        planned = plan(paths or _default_models(), order.tag, output, in_place, are_named=bool(paths))
        out.spare(path for job in planned for path in (job.source, job.destination))
        is_single = len(planned) == 1 and planned[0].is_named and scheduler is None
        out.finish(run_one(planned[0], order) if is_single else run_all(planned, order, workers))

    return convert


def _default_models() -> list[Path]:
    from onnxdiff.conversion.batch.jobs import without_earlier_outputs
    from onnxdiff.gate.config import load_config
    from onnxdiff.model.io.discovery import models_in

    configured = load_config(Path.cwd()).model_paths()
    return without_earlier_outputs(models_in(Path(), recursive=False) if configured is None else configured)


commands.command(
    "convert",
    help="Convert models for a runtime or to any opset, and verify the result by running both.",
    epilog="""\b
Examples:
  onnxdiff convert model.onnx --for onnxruntime==1.15
  onnxdiff convert model.onnx --for opencv --static --inputs sample.npz
  onnxdiff convert models/ --to 17 -o converted/
  onnxdiff convert optimized.onnx --without com.microsoft -o standard.onnx
  onnxdiff convert model.onnx --to 12 --static --dim batch=1 --without Erf --without int64""",
)(_command(None))

commands.command(
    "upgrade",
    help="Move models to a newer opset, and verify the result by running both.",
    epilog="""\b
Examples:
  onnxdiff upgrade model.onnx --to 21
  onnxdiff upgrade model.onnx --to latest --in-place
  onnxdiff upgrade model.onnx --to 23 --fuse
  onnxdiff upgrade models/ --to 21 -o upgraded/ --jobs 4
  onnxdiff upgrade forest.onnx --to ai.onnx.ml=5""",
)(_command("up"))

commands.command(
    "downgrade",
    help="Move models to an older opset, and verify the result by running both.",
    epilog="""\b
Examples:
  onnxdiff downgrade model.onnx --to 17
  onnxdiff downgrade model.onnx --to 13 --inline-functions -o edge.onnx
  onnxdiff downgrade model.onnx --to 11 --inputs sample.npz --dry-run""",
)(_command("down"))
