"""What `compare` can be given: models, folders, files in git, and onnx releases."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxdiff.errors import InputError
from onnxdiff.findings import Area, Outcome, Report
from onnxdiff.options import RunOptions
from onnxdiff.rules.selection import Selection, outcome_of

if TYPE_CHECKING:
    from onnxdiff.model import ModelSource


def compare(
    a: ModelSource,
    b: ModelSource,
    run: bool = False,
    *,
    only: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    files: bool = False,
    trust: bool = False,
    model: ModelSource | None = None,
    **options: Any,
) -> Report:
    """Say what changed from `a` to `b`: two models, two folders of models, or two onnx releases.

    `run` executes the models too. `only` and `ignore` name areas or rules, and decide the outcome as well.
    `options` are `inputs`, `dims`, `seed`, `rtol`, `atol`, `device` and `runtime`.
    `files`, `trust` and `model` are for releases.
    """
    selection, run_options = Selection.of(only, ignore), RunOptions(**options)
    given = [f.name for f in fields(RunOptions) if _is_given(run_options, f.name)]
    is_release = [_is_release(operand) for operand in (a, b)]
    if any(is_release):
        if not all(is_release):
            raise _mismatch(*((a, b) if is_release[0] else (b, a)))
        _refuse(["run"] * run + given, "does not apply to onnx releases")
        return _compare_releases(a, b, selection, files=files, trust=trust, model=model)
    _refuse(
        ["files"] * files + ["trust"] * trust + ["model"] * (model is not None),
        "applies only to onnx releases",
    )
    if not run:
        _refuse([name for name in given if name not in ("rtol", "atol")], "needs --run")
    with ExitStack() as stack:
        return _compare_models(a, b, stack, run=run, options=run_options, selection=selection)


def _is_given(options: RunOptions, name: str) -> bool:
    value, default = getattr(options, name), getattr(RunOptions(), name)
    return value is not None if default is None else value != default


def _refuse(names: list[str], reason: str) -> None:
    if names:
        raise InputError(f"--{'dim' if names[0] == 'dims' else names[0]} {reason}")


def _is_release(operand: object) -> bool:
    if not isinstance(operand, str | os.PathLike) or os.fspath(operand).lower().endswith(".onnx"):
        return False
    from onnxdiff.operands.releases import is_release

    return is_release(operand)


def _mismatch(release: object, other: object) -> InputError:
    name = os.fspath(other) if isinstance(other, str | os.PathLike) else "a model"
    if name != "a model" and not os.path.exists(name):  # noqa: PTH110 (Path.exists raises on a long name)
        return InputError(
            f"{name}: no such file, and not a release such as onnx==1.16.1, installed or opset:13"
        )
    return InputError(
        f"cannot compare the onnx release {release} with {name}: give two models or two releases. "
        "To see what a release means for a model, compare two releases with --model"
    )


def _compare_releases(a: Any, b: Any, selection: Selection, **settings: Any) -> Report:
    from onnxdiff.operands.releases import compare_releases

    report = compare_releases(a, b, **settings)
    kept = selection.keep(report.findings)
    if len(kept) == len(report.findings):
        return report
    outcome = outcome_of(kept)
    outcome = report.outcome if outcome is Outcome.FAILED else outcome
    answers = {
        Outcome.PASSED: "Nothing differs",
        Outcome.FAILED: "They differ",
        Outcome.UNDECIDED: "Could not tell",
    }
    ignored = {area.value for area in Area if not selection.covers(area)}
    return replace(
        report,
        outcome=outcome,
        verdict=f"{answers[outcome]} within what was selected: {len(kept):,} of {len(report.findings):,} findings.",
        findings=tuple(kept),
        summary={label: "ignored" if label in ignored else line for label, line in report.summary.items()},
    )


def _compare_models(a: ModelSource, b: ModelSource, stack: ExitStack, **settings: Any) -> Report:
    from onnxdiff.diff import compare_folders, compare_models
    from onnxdiff.model import load

    old, new = (_local(operand, stack) for operand in (a, b))
    if isinstance(old, Path) and isinstance(new, Path) and old.is_dir() and new.is_dir():
        report = compare_folders(old, new, partial(compare_models, **settings), settings["selection"])
    else:
        for folder, other, operand in ((old, new, a), (new, old, b)):
            if isinstance(folder, Path) and os.path.isdir(folder):  # noqa: PTH112
                load(other)
                raise InputError(
                    f"cannot compare the folder {operand} with one model: give two folders or two models"
                )
        report = compare_models(load(old), load(new), **settings)
    names = (
        os.fspath(o) if isinstance(o, str | os.PathLike) else f"the {side} model"
        for o, side in ((a, "old"), (b, "new"))
    )
    return replace(report, title=" -> ".join(names))


def _local(operand: ModelSource, stack: ExitStack) -> ModelSource:
    """A path on this machine for `REV:path`, which lasts as long as the stack."""
    if not isinstance(operand, str | os.PathLike):
        return operand
    if ":" in os.fspath(operand):
        from onnxdiff.operands.git import checked_out, is_revision_path

        if is_revision_path(operand):
            return stack.enter_context(checked_out(operand))
    return Path(operand)
