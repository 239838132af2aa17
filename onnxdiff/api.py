"""What `compare` can be given: models, folders, files in git, and releases of onnx and onnxruntime."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxdiff.errors import InputError
from onnxdiff.findings import Area, Report
from onnxdiff.options import RunOptions
from onnxdiff.rules.selection import Selection

if TYPE_CHECKING:
    from onnxdiff.model import ModelSource
    from onnxdiff.util.jobs import Workers

_ONNXRUNTIME = re.compile(r"onnxruntime\s*([=<>~!].*)?", re.IGNORECASE)
_FLAGS = {"dims": "dim", "new_runtime": "runtime", "thresholds": "threshold", "save_repro": "save-repro"}


def compare(
    a: ModelSource,
    b: ModelSource | None = None,
    run: bool = False,
    *,
    only: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    files: bool = False,
    trust: bool = False,
    model: ModelSource | Iterable[ModelSource] | None = None,
    code: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    executor: Workers = None,
    with_map: bool = False,
    **options: Any,
) -> Report:
    """Say what changed from `a` to `b`: two models, two folders, or two onnx or onnxruntime releases.

    `run` executes the models too. `only` and `ignore` name areas or rules, and decide the outcome as well.
    `options` are `inputs`, `dims`, `seed`, `rtol`, `atol`, `thresholds`, `device`, `runtime` and
    `save_repro`. `runtime` may be two: `a` runs on the first, and `b`, or else `a` again, on the second.
    `files`, `trust`, `model` and `code` are for releases. The last two take a file or a folder, or several.
    `executor` is for folders, as in `convert_many`. `with_map` adds what the HTML report draws to `data`.
    """
    selection, run_options = Selection.of(only, ignore), _run_options(options)
    given = [f.name for f in fields(RunOptions) if _is_given(run_options, f.name)]
    models, sources = _named(model, "model"), list(_named(code, "code").values())
    for_releases = ["files"] * files + ["trust"] * trust + ["model"] * bool(models) + ["code"] * bool(sources)
    if b is None:
        _refuse(for_releases, "applies only to onnx releases")
        _refuse(["jobs"] * (executor is not None), "applies only to two folders")
        return _compare_runtimes(a, run_options, selection, with_map)
    if _is_onnxruntime(a) or _is_onnxruntime(b):
        unused = [name for name in for_releases if name != "model"] + ["jobs"] * (executor is not None)
        _refuse(["run"] * run + given + unused, "does not apply to onnxruntime releases")
        return _compare_onnxruntime(a, b, models, selection)
    with ExitStack() as stack:
        old, new = _local(a, stack), _local(b, stack)
        is_release = _is_release(old), _is_release(new)
        if executor is not None and not (_is_folder(old) and _is_folder(new)):
            _refuse(["scheduler" if isinstance(executor, str) else "jobs"], "applies only to two folders")
        if all(is_release):
            _refuse(["run"] * run + given, "does not apply to onnx releases")
            from onnxdiff.releases.compare import compare_releases

            models = {name: _local(each, stack) for name, each in models.items()}
            report = compare_releases(
                old, new, files=files, trust=trust, models=models, code=sources, selection=selection
            )
            if old is a and new is b:
                return report
        elif any(is_release):
            raise _mismatch(*((a, b, new) if is_release[0] else (b, a, old)))
        else:
            _refuse(for_releases, "applies only to onnx releases")
            refuse_without_run(() if run else given)
            _refuse_comparing_nothing(selection, run)
            report = _compare_models(
                old, new, executor, run=run, options=run_options, selection=selection, with_map=with_map
            )
    return replace(report, title=f"{_label(a, 'the old model')} -> {_label(b, 'the new model')}")


def _run_options(given: dict[str, Any]) -> RunOptions:
    if not isinstance(runtimes := given.get("runtime", ""), str):
        if not 0 < len(runtimes := list(runtimes)) <= 2:
            raise InputError(f"--runtime is given {len(runtimes)} times: give one, or one for each side")
        given = given | dict(zip(("runtime", "new_runtime"), runtimes, strict=False))
    options = RunOptions(**given)
    if options.save_repro is not None:
        folder = Path(options.save_repro)
        try:
            if folder.exists() and any(folder.iterdir()):
                raise InputError(f"{folder}: the folder is not empty, and nothing in it is overwritten")
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}") from error
    return options


def _compare_runtimes(
    operand: ModelSource, options: RunOptions, selection: Selection, with_map: bool
) -> Report:
    from onnxdiff.diff.behavior.compare import compare_runtimes
    from onnxdiff.model import loaded

    if not options.new_runtime:
        raise InputError("give two models to compare, or one model and --runtime twice")
    if not selection.covers(Area.BEHAVIOR):
        raise InputError("--only and --ignore leave nothing to compare on two runtimes")
    with ExitStack() as stack:
        if _is_release(local := _local(operand, stack)) or _is_folder(local):
            raise InputError(
                f"{_label(operand, '')}: two runtimes are compared on one model, so name its file"
            )
        report = compare_runtimes(model := stack.enter_context(loaded(local)), options, selection)
        if with_map:
            from onnxdiff.diff.model_map import map_of_one

            report = replace(report, data={**report.data, "map": map_of_one(model)})
    return replace(report, title=f"{_label(operand, 'the model')}: {report.title}")


def _is_onnxruntime(operand: object) -> bool:
    """A file of that name goes first."""
    text = _label(operand, "")
    return bool(_ONNXRUNTIME.fullmatch(text.strip())) and not os.path.lexists(text)


def _compare_onnxruntime(a: Any, b: Any, models: dict[str, Any], selection: Selection) -> Report:
    from onnxdiff.releases.onnxruntime import compare_onnxruntime

    if not (_is_onnxruntime(a) and _is_onnxruntime(b)):
        raise InputError(
            f"cannot compare {_label(a, 'a model')} with {_label(b, 'a model')}: give two onnxruntime "
            "releases, and any model with --model. `onnxdiff inspect` says which releases load a model"
        )
    with ExitStack() as stack:
        return compare_onnxruntime(a, b, {name: _local(m, stack) for name, m in models.items()}, selection)


def _label(operand: object, otherwise: str) -> str:
    return os.fspath(operand) if isinstance(operand, str | os.PathLike) else otherwise


def _named(given: Any, noun: str) -> dict[str, Any]:
    """One operand or several, each under its path or else its position."""
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    operands = [] if given is None else [given] if is_one else given
    return {_label(each, f"{noun} {number}"): each for number, each in enumerate(operands, 1)}


def _is_given(options: RunOptions, name: str) -> bool:
    value, default = getattr(options, name), getattr(RunOptions(), name)
    return value is not None if default is None else value != default


def _refuse(names: list[str], reason: str) -> None:
    if names:
        raise InputError(f"--{_FLAGS.get(names[0], names[0])} {reason}")


def refuse_without_run(options: Iterable[str]) -> None:
    """Of the fields of `RunOptions`, only the tolerances apply to weights too."""
    _refuse([name for name in options if name not in ("rtol", "atol")], "needs --run")


def _refuse_comparing_nothing(selection: Selection, run: bool) -> None:
    """Any two models would pass."""
    covered = set(filter(selection.covers, Area)) - {Area.SCHEMA, Area.SOURCE}
    if not covered:
        raise InputError("--only and --ignore leave nothing to compare in two models")
    if covered == {Area.BEHAVIOR} and not run:
        raise InputError("comparing only behavior needs --run")


def _is_release(operand: object) -> bool:
    if not isinstance(operand, str | os.PathLike) or os.fspath(operand).lower().endswith(".onnx"):
        return False
    from onnxdiff.releases.sources import is_source

    return is_source(operand)


def _mismatch(release: object, other: object, local: object) -> InputError:
    name = _label(other, "a model")
    if isinstance(local, str | os.PathLike) and not os.path.exists(local):  # noqa: PTH110 (Path.exists may raise)
        return InputError(f"{name}: no such file, nor a release such as onnx==1.16.1, installed or opset:13")
    return InputError(
        f"cannot compare the onnx release {release} with {name}: give two models or two releases. "
        "To see what a release means for a model, compare two releases with --model"
    )


def _is_folder(operand: object) -> bool:
    return isinstance(operand, str | os.PathLike) and os.path.isdir(operand)  # noqa: PTH112 (may not raise)


def _compare_models(old: Any, new: Any, workers: Workers, **arguments: Any) -> Report:
    from onnxdiff.diff import compare_folders, compare_models
    from onnxdiff.model import loaded

    if _is_folder(old) and _is_folder(new):
        _refuse(
            ["save_repro"] * (arguments["options"].save_repro is not None), "applies to one pair of models"
        )
        return compare_folders(Path(old), Path(new), workers=workers, **arguments)
    if _is_folder(old) or _is_folder(new):
        folder, other = (old, new) if _is_folder(old) else (new, old)
        with loaded(other) as model:
            raise InputError(
                f"cannot compare the folder {folder} with {model.name}: give two folders or two models"
            )
    with loaded(old) as first, loaded(new) as second:
        return compare_models(first, second, **arguments)


def _local(operand: ModelSource, stack: ExitStack) -> Any:
    """For `REV:path`, a copy that lasts as long as the stack. Anything else as it is."""
    text = _label(operand, "")
    if ":" not in text or (text.startswith("onnx@") and _is_release(text)):
        return operand
    from onnxdiff.git.revision_paths import checked_out, is_revision_path

    return stack.enter_context(checked_out(text)) if is_revision_path(operand) else operand
