"""Where a command's report goes: to standard output, and to the file of `--report`."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NoReturn, TextIO

import typer

from onnxdiff.cli import terminal
from onnxdiff.cli.flags import Format
from onnxdiff.errors import InputError
from onnxdiff.findings import Report

_FORMATS = {
    **dict.fromkeys((".md", ".markdown"), Format.MARKDOWN),
    **dict.fromkeys((".html", ".htm"), Format.HTML),
    ".json": Format.JSON,
    ".xml": Format.JUNIT,
}
# Models and their data, samples, wheels, configurations and schema modules.
_INPUT_SUFFIXES = (
    *(".onnx", ".onnxtxt", ".onnxtext", ".onnxjson", ".pb", ".data"),
    *(".npz", ".npy", ".whl", ".toml", ".py"),
)
_OWN_OPTIONS = ("output_format", "report_file", "markdown")


class Output:
    """Made before the work starts, so that a file that cannot take the report costs no run."""

    def __init__(
        self, context: typer.Context, markdown: Path | None = None, *, verbose: bool = False
    ) -> None:
        """Takes the command's `output_format`, `report_file` and `verbose`. `markdown` is one more file."""
        given = context.params
        chosen, file = given["output_format"], given["report_file"] and Path(given["report_file"])
        self._verbose = given.get("verbose", verbose)
        self._shown = Format.TEXT if file else chosen or Format.TEXT
        self._files = {markdown: Format.MARKDOWN} if markdown else {}
        if file:
            if markdown and _is_same(file, markdown):
                raise InputError(f"{file}: --report and --markdown name the same file")
            output_format = chosen or _FORMATS.get(file.suffix.lower(), Format.TEXT)
            if _is_open_as(file, sys.stdout):
                self._shown = output_format
            else:
                self._files[file] = output_format
        for path in self._files:
            _check_destination(path)
        values = (value for name, value in given.items() if name not in _OWN_OPTIONS)
        self.spare(Path(text) for value in values for text in _texts(value))

    @property
    def has_html(self) -> bool:
        return Format.HTML in (self._shown, *self._files.values())

    def spare(self, inputs: Iterable[Path | None]) -> None:
        """Refuse to write over these files, the models in these folders, or the external data of any."""
        for path in filter(None, inputs) if self._files else ():
            for file in self._files:
                if _is_same(file, path) or (file.exists() and _holds_data_of(path, file)):
                    raise InputError(f"{file}: the command reads or writes it, so it cannot take the report")

    def finish(self, report: Report, markdown: str = "") -> NoReturn:
        """Write the report and exit with its outcome. `markdown` stands for it in that format."""
        from onnxdiff.render import write

        def document(output_format: Format) -> bytes:
            if markdown and output_format == Format.MARKDOWN:
                return markdown.encode()
            text = io.StringIO()
            write(report, output_format, text, verbose=self._verbose)
            return text.getvalue().encode()

        # The verdict is shown even if the file then cannot be written, and the other way round.
        try:
            if markdown and self._shown == Format.MARKDOWN:
                terminal.print_document(markdown)
            else:
                terminal.print_report(report, self._shown, verbose=self._verbose)
        finally:
            for path, output_format in self._files.items():
                with _writing(path) as stream:
                    stream.write(document(output_format))
        raise typer.Exit(int(report.outcome))


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    from onnxdiff.util.atomic import replacing

    try:
        # As the shell's > does, it writes to the file behind a link.
        real = path.resolve() if path.is_symlink() else path
        with path.open("ab") if _is_stream(path) else replacing(real) as stream:
            yield stream
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def _is_stream(path: Path) -> bool:
    """A device, a pipe or a log that is being written: it is added to, and never replaced."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return (
        stat.S_ISCHR(mode)
        or stat.S_ISFIFO(mode)
        or any(_is_open_as(path, each) for each in (sys.stdout, sys.stderr))
    )


def _is_open_as(path: Path, stream: TextIO) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(stream.fileno()))
    except OSError:
        return False


def _check_destination(path: Path) -> None:
    real = Path(os.path.realpath(path))
    if suffix := next((p.suffix for p in (path, real) if p.suffix.lower() in _INPUT_SUFFIXES), ""):
        raise InputError(f"{path}: a report is never written to a {suffix} file, which may be an input")
    if not os.path.isdir(real.parent):  # noqa: PTH112
        raise InputError(f"{path}: cannot be written: its folder does not exist")
    try:
        is_free = path.is_file() or not (path.exists() or os.path.lexists(real))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    if not (is_free or _is_stream(path)):
        raise InputError(f"{path}: cannot be written: it is not a regular file")


def _texts(value: object) -> Iterator[str | Path]:
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, str | Path) and each:
            yield each


def _is_same(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _holds_data_of(path: Path, file: Path) -> bool:
    """Whether `file` is external data of the model at `path`, or of one in that folder."""
    from onnxdiff.git.data_files import data_locations

    models = [path] if os.path.isfile(path) else []  # noqa: PTH113 (Path.is_file may raise)
    if os.path.isdir(path):  # noqa: PTH112
        from onnxdiff.model.io.discovery import models_in

        models = models_in(path)
    readable = (model for model in models if os.access(model, os.R_OK))
    return any(_is_same(file, model.parent / name) for model in readable for name in data_locations(model))
