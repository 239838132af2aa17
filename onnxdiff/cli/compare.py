"""`onnxdiff compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.command import Commands
from onnxdiff.cli.output import Output

commands = Commands()

_OPERAND = "A model, a folder, REV:path in git, onnx==1.16.1, installed, opset:13, a wheel or a snapshot."


@commands.command(
    epilog="""\b
Examples:
  onnxdiff compare old.onnx new.onnx
  onnxdiff compare model.onnx model_int8.onnx --run --inputs samples/
  onnxdiff compare model.onnx --runtime onnxruntime --runtime onnxruntime-optimized
  onnxdiff compare HEAD:model.onnx model.onnx --ignore weights
  onnxdiff compare release-1/ release-2/ --report diff.html
  onnxdiff compare onnx==1.15.0 onnx==1.16.1 --model model.onnx
  onnxdiff compare opset:13 opset:21"""
)
def compare(
    context: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help=_OPERAND)],
    b: Annotated[
        str | None,
        typer.Argument(metavar="[B]", help="The newer one, of the same kind. Leave it out for two runtimes."),
    ] = None,
    run: Annotated[
        bool, typer.Option("--run", help="Execute both models, and name the changes that make them differ.")
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option("--only", metavar="AREA|RULE", help="Report and count only these.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option("--ignore", metavar="AREA|RULE", help="Neither report nor count these."),
    ] = None,
    inputs: flags.Inputs = None,
    dims: flags.Dims = None,
    seed: flags.Seed = 0,
    rtol: flags.Rtol = None,
    atol: flags.Atol = None,
    thresholds: flags.Thresholds = None,
    device: flags.Device = "cpu",
    runtime: flags.Runtimes = None,
    save_repro: Annotated[
        Path | None,
        typer.Option(
            "--save-repro", metavar="DIR", help="Write the smallest model that differs, and its inputs."
        ),
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Releases: compare the packages' contents too.")
    ] = False,
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Releases: load the compiled code of a wheel that is not a known one."),
    ] = False,
    model: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="MODEL", help="Releases: only what concerns it. May be repeated."),
    ] = None,
    code: Annotated[
        list[str] | None,
        typer.Option("--code", metavar="PATH", help="Releases: the API breaks that these Python files meet."),
    ] = None,
    jobs: flags.Jobs = 1,
    scheduler: flags.Scheduler = None,
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
    verbose: flags.Verbose = False,
) -> None:
    """Say what changed between two models, two folders of models, or two onnx releases or opsets."""
    workers = flags.workers(jobs, scheduler)
    from onnxdiff import api

    out = Output(context)
    report = api.compare(
        a,
        b,
        run,
        only=only or (),
        ignore=ignore or (),
        files=files,
        trust=trust,
        model=model or None,
        code=code,
        executor=workers,
        with_map=out.has_html,
        inputs=inputs or None,
        dims=flags.parse_dims(dims),
        seed=seed,
        rtol=rtol,
        atol=atol,
        device=device,
        runtime=runtime or "bundled",
        thresholds=flags.parse_thresholds(thresholds),
        save_repro=save_repro,
    )
    out.finish(report)
