"""`onnxdiff check`: the CI gate."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxdiff.cli import flags
from onnxdiff.cli.command import Commands
from onnxdiff.cli.output import Output
from onnxdiff.errors import InputError
from onnxdiff.findings import Severity
from onnxdiff.options import RunOptions

if TYPE_CHECKING:
    from onnxdiff.gate.config import Config

commands = Commands()

EXAMPLES = """\b
Examples:
  onnxdiff check --init
  onnxdiff check --against origin/main...
  onnxdiff check --against v1.2 --fail-on warning --run
  onnxdiff check --accept
"""


@commands.command(epilog=EXAMPLES)
def check(
    context: typer.Context,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="REV",
            help="The revision; REV... is where HEAD diverged from it. Default: the base of the pull "
            "request, push or branch, else HEAD.",
        ),
    ] = None,
    fail_on: Annotated[
        Severity | None,
        typer.Option(case_sensitive=False, help="The least severity that fails. Default: breaking."),
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Record the current findings as accepted.")
    ] = False,
    init: Annotated[
        bool, typer.Option("--init", help="Write a starting configuration and snapshot.")
    ] = False,
    staged: Annotated[
        bool | None, typer.Option(help="Check the index, not the working tree. Default: in a commit hook.")
    ] = None,
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Fetch the revision if this clone lacks it.")
    ] = False,
    config_file: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Default: the nearest one.")
    ] = None,
    schemas: Annotated[
        str, typer.Option(metavar="SOURCE", help="What to compare with the snapshot, such as onnx==1.20.0.")
    ] = "installed",
    no_schemas: Annotated[bool, typer.Option("--no-schemas", help="Check only the models.")] = False,
    run: Annotated[
        bool, typer.Option("--run", help="Execute changed models and compare their outputs.")
    ] = False,
    inputs: flags.Inputs = None,
    dims: flags.Dims = None,
    seed: flags.Seed = 0,
    rtol: flags.Rtol = None,
    atol: flags.Atol = None,
    thresholds: flags.Thresholds = None,
    device: flags.Device = "cpu",
    runtime: flags.Runtime = "bundled",
    jobs: flags.Jobs = 1,
    scheduler: flags.Scheduler = None,
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report there too, in Markdown.")
    ] = None,
    verbose: flags.Verbose = False,
) -> None:
    """Check the repository's models against a git revision, and the schemas against a snapshot."""
    workers = flags.workers(jobs, scheduler)
    from onnxdiff.gate.config import CONFIG_NAME, Config, load_config, read_config

    if init and accept:
        raise InputError("--init and --accept do not go together")
    if config_file and init and not config_file.exists() and config_file.name != "pyproject.toml":
        config = Config(config_file.parent.resolve())
    else:
        config = read_config(config_file) if config_file else load_config(Path.cwd())
    out = Output(context, markdown)
    out.spare(_files_of(config))
    source = None if no_schemas else schemas
    if init:
        from onnxdiff.gate.init import initialize

        out.finish(initialize(config, config_file or config.folder / CONFIG_NAME, source))

    from onnxdiff.api import refuse_without_run
    from onnxdiff.gate import checking

    bounds = flags.parse_thresholds(thresholds)
    values = RunOptions(inputs, flags.parse_dims(dims), seed, rtol, atol, device, runtime, thresholds=bounds)
    # Only what was typed goes before the configuration.
    options = {name: value for name, value in asdict(values).items() if _is_typed(context, name)}
    if not (run or config.runs):
        refuse_without_run(options)
    # git names the index to the hooks that run as it commits.
    staged = "GIT_INDEX_FILE" in os.environ if staged is None else staged
    request = checking.Request(against, fail_on, staged, fetch, accept, source, run, options, out.has_html)
    out.finish(checking.check(config, request, workers))


def _files_of(config: Config) -> Iterator[Path | None]:
    from onnxdiff.gate.init import SNAPSHOT_NAME

    yield from (config.file, config.baseline_file, config.snapshot or config.folder / SNAPSHOT_NAME)
    yield from (config.folder / name for name in config.schema_modules)
    yield from (path for run in config.runs for path in run.options.get("inputs", ()))
    found = (config.on_disk(),) if config.models is None else map(config.on_disk, config.models)
    yield from (config.folder / path for paths in found for path in paths)


def _is_typed(context: typer.Context, name: str) -> bool:
    return (source := context.get_parameter_source(name)) is not None and source.name == "COMMANDLINE"
