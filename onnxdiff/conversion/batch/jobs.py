"""Which files a command converts, and where each result goes."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.model.io import text
from onnxdiff.model.io.discovery import models_in
from onnxdiff.opsets.domains import ML_DOMAIN
from onnxdiff.options import parse_runtime

PathName = str | os.PathLike[str]

_TAG_WORDS = {"": "opset", ML_DOMAIN: "ml"}
_OUTPUT_TAG = re.compile(r"(\.opset\d+|\.ml\d+|\.converted|\.for-[a-z][\w.-]*)+$")


@dataclass(frozen=True, slots=True)
class Job:
    source: Path
    destination: Path
    is_named: bool
    """The user named the model, rather than a folder that holds it."""
    makes_folders: bool


def plan(
    paths: Iterable[PathName],
    tag: str,
    destination: PathName | None,
    in_place: bool,
    are_named: bool = True,
) -> list[Job]:
    output = None if destination is None else Path(destination)
    if output is not None and in_place:
        raise InputError("-o and --in-place cannot be used together")
    roots = [Path(path) for path in paths]
    sources = list({os.path.abspath(s[0]): s for root in roots for s in _sources(root, output)}.values())  # noqa: PTH100
    if not sources:
        raise InputError(f"{', '.join(map(str, roots)) or Path.cwd()}: no models found")
    is_many = len(roots) > 1 or not are_named or roots[0].is_dir()
    to_folder = output is not None and (
        is_many or output.is_dir() or str(destination).endswith((os.sep, "/"))
    )
    jobs = []
    for source, relative, is_named in sources:
        if output is not None:
            target = output / relative if to_folder else output
        else:
            target = source if in_place else beside(source, tag)
        jobs.append(Job(source, target, is_named and are_named, to_folder))
    if not in_place:
        _refuse_collisions(jobs)
    return jobs


def _refuse_collisions(jobs: list[Job]) -> None:
    taken = Counter(path.resolve() for job in jobs for path in {job.source, job.destination})
    for job in jobs if len(jobs) > 1 else ():
        if taken[job.destination.resolve()] > 1:
            raise InputError(f"{job.destination}: would be written over another model or its result")


def _sources(root: Path, output: Path | None) -> Iterator[tuple[Path, Path, bool]]:
    if not root.is_dir():
        yield root, Path(root.name), True
        return
    found = models_in(root)
    if (
        output is not None
        and output.resolve() != root.resolve()
        and output.resolve().is_relative_to(root.resolve())
    ):
        found = [path for path in found if not path.resolve().is_relative_to(output.resolve())]
    for path in without_earlier_outputs(found):
        yield path, path.relative_to(root), False


def without_earlier_outputs(paths: list[Path]) -> list[Path]:
    """`model.opset21.onnx` is an output when `model.onnx` is there too."""
    stems = {path.with_suffix("") for path in paths}

    def is_output(path: Path) -> bool:
        origin = _OUTPUT_TAG.sub("", path.stem)
        return bool(origin) and origin != path.stem and path.with_name(origin) in stems

    return [path for path in paths if not is_output(path)]


def output_tag(opsets: Mapping[str, object], runtime: str | None) -> str:
    """What a result's name has before its suffix."""
    tag = "".join(f".{word}{opsets[domain]}" for domain, word in _TAG_WORDS.items() if domain in opsets)
    if runtime:
        name = parse_runtime(runtime)
        tag += f".for-{name.name}" + f"-{name.version}" * bool(name.version)
    return tag or ".converted"


def beside(source: Path, tag: str) -> Path:
    stem = source.stem if source.suffix.lower() in (".onnx", ".pb") or text.format_of(source) else source.name
    return source.parent / f"{stem}{tag}.onnx"
