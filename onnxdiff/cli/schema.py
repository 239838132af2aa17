"""`onnxdiff schema`: one operator's history, and a registry as JSON or as Markdown."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from onnxdiff.cli import flags, terminal
from onnxdiff.cli.command import Commands
from onnxdiff.cli.output import Output

commands = Commands()
schema = Commands(
    no_args_is_help=True,
    epilog="""\b
Examples:
  onnxdiff schema show Resize
  onnxdiff schema snapshot installed -o schemas.json
  onnxdiff schema docs installed -o docs/""",
)
commands.add_typer(schema, name="schema", help="Show an operator's history, or write a registry out.")

_SOURCES = "installed, onnx==X, opset:N, a wheel or a snapshot file."

SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCES)]
Trust = Annotated[bool, typer.Option("--trust", help="Allow running the code of a local wheel.")]
Modules = Annotated[
    list[str] | None,
    typer.Option(
        "--module", "-m", metavar="NAME", help="A module or .py file that registers custom schemas."
    ),
]
Contrib = Annotated[bool, typer.Option("--contrib", help="Add onnxruntime's contrib operators.")]


@schema.command(
    epilog="""\b
Examples:
  onnxdiff schema show Resize
  onnxdiff schema show LabelEncoder --source onnx==1.14.0
  onnxdiff schema show com.microsoft.Attention --contrib
"""
)
def show(
    context: typer.Context,
    operator: Annotated[str, typer.Argument(metavar="OPERATOR", help="Its name, with a domain if needed.")],
    source: Annotated[str, typer.Option("--source", metavar="SOURCE", help=_SOURCES)] = "installed",
    modules: Modules = None,
    contrib: Contrib = False,
    trust: Trust = False,
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
) -> None:
    """Show what each version of an operator changed, and what converting it does."""
    from onnxdiff.conversion.registry import explain
    from onnxdiff.releases.history import history_report
    from onnxdiff.releases.sources import load_snapshot

    out = Output(context, verbose=True)
    registry = load_snapshot(source, trust=trust, modules=modules or (), contrib=contrib)
    out.finish(history_report(registry, operator, explain))


@schema.command(
    epilog="""\b
Examples:
  onnxdiff schema snapshot installed -o onnx-schemas.json
  onnxdiff schema snapshot installed --module my_package.ops --contrib
  onnxdiff schema snapshot onnx==1.16.1
"""
)
def snapshot(
    source: SourceArgument = "installed",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    modules: Modules = None,
    contrib: Contrib = False,
    trust: Trust = False,
) -> None:
    """Write a registry as JSON, to compare or to gate on later."""
    from onnxdiff.releases.sources import load_snapshot
    from onnxdiff.schema.snapshot import write_snapshot

    registry = load_snapshot(source, trust=trust, modules=modules or (), contrib=contrib)
    if output:
        write_snapshot(registry, output)
    else:
        terminal.print_document(registry.to_json())


@schema.command(
    epilog="""\b
Examples:
  onnxdiff schema docs installed -o docs
  onnxdiff schema docs installed -o docs --module my_package.ops --check
"""
)
def docs(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder of the pages.")],
    source: SourceArgument = "installed",
    check: Annotated[bool, typer.Option("--check", help="Write nothing; fail if a page is stale.")] = False,
    modules: Modules = None,
    contrib: Contrib = False,
    trust: Trust = False,
    output_format: flags.OutputFormat = None,
    report_file: flags.ReportFile = None,
) -> None:
    """Write Operators.md and Changelog.md, with -ml twins."""
    from onnxdiff.releases.docs import check_docs, write_docs
    from onnxdiff.releases.sources import open_source

    out = Output(context)
    out.spare(output / f"{page}{twin}.md" for page in ("Operators", "Changelog") for twin in ("", "-ml"))
    opened = open_source(source, trust=trust, modules=modules or (), contrib=contrib)
    out.finish((check_docs if check else write_docs)(opened, output, trust=trust))
