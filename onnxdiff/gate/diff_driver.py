"""git's external diff protocol: the two sides of one file, as git hands them over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from onnxdiff.errors import InputError, RunError
from onnxdiff.findings import Finding, Outcome, Report
from onnxdiff.gate.model_checks import added, deleted, moved, opened
from onnxdiff.git.checkout import Checkout
from onnxdiff.git.data_files import data_locations
from onnxdiff.git.file_trees import LINK, SUBMODULE, Tree, beside, scratch_folder
from onnxdiff.git.lfs import LargeFiles, link_or_copy, unpulled
from onnxdiff.git.repository import Repository
from onnxdiff.rules.gate import DATA_AMBIGUOUS
from onnxdiff.util.wording import counted

if TYPE_CHECKING:
    from onnxdiff.model import Model

ARGUMENT_COUNTS = (1, 7, 8, 9)
"""An unmerged path; a change; and a rename or copy, without and with git's note on it."""


class _Side(NamedTuple):
    path: str
    file: str
    blob: str
    """All zeros for a file on disk."""
    mode: str

    @property
    def exists(self) -> bool:
        return self.mode != "."


def diff_report(arguments: Sequence[str]) -> Report:
    path = arguments[0]
    if len(arguments) == 1:
        return Report("models", path, Outcome.UNDECIDED, f"It has a merge conflict: {path} is unmerged.")
    old = _Side(path, *arguments[1:4])
    new = _Side(arguments[7] if len(arguments) > 7 else path, *arguments[4:7])
    title = " -> ".join(
        f"{at}/{side.path}" if side.exists else "/dev/null" for at, side in (("a", old), ("b", new))
    )
    if {old.mode, new.mode} & {LINK, SUBMODULE}:
        return Report("models", title, Outcome.FAILED, f"It was {_kind(old)}, and is {_kind(new)}.")
    ambiguities: list[Finding] = []
    with ExitStack() as stack:
        models = [stack.enter_context(_model(side, ambiguities)) for side in (old, new) if side.exists]
        if len(models) == 1:
            finding = added(new.path, models[0]) if new.exists else deleted(old.path, old.blob)
            verdict = f"The model was {'added' if new.exists else 'deleted'}."
            return Report("models", title, Outcome.FAILED, verdict, (finding,), _outline(models[0]))
        from onnxdiff.diff import compare_models

        report = compare_models(*models)
    is_move = old.path != new.path and len(arguments) == 9 and "\nrename from" in arguments[8]
    findings = (*[moved(old.path, new.path)] * is_move, *ambiguities, *report.findings)
    if ambiguities:
        verdict = "Could not tell which commits' external data to compare; what follows takes the newest."
        report = replace(report, outcome=Outcome.UNDECIDED, verdict=verdict)
    return replace(report, title=title, findings=findings)


def _kind(side: _Side) -> str:
    if side.mode == LINK:
        file = Path(side.file)
        return f"a link to {file.readlink() if file.is_symlink() else file.read_text('utf-8', 'replace')}"
    return "a submodule" if side.mode == SUBMODULE else "a file" if side.exists else "absent"


def _outline(model: Model) -> dict[str, str]:
    from onnxdiff.opsets.types import type_text

    graph = model.proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    ends = {
        "inputs": [value for value in graph.input if value.name not in weights],
        "outputs": graph.output[:],
    }
    lines = {
        label: ", ".join(f"{v.name}: {type_text(v.type)}" for v in values) for label, values in ends.items()
    }
    return lines | {
        "graph": f"{counted(sum(1 for _ in model.walk()), 'node')}, {counted(len(weights), 'weight')}"
    }


@contextmanager
def _model(side: _Side, ambiguities: list[Finding]) -> Iterator[Model]:
    with scratch_folder("") as folder:
        file = Path(side.file)
        if side.blob.strip("0"):
            file = _with_its_data(side, folder, ambiguities)
        with opened(file, side.path, InputError) as model:
            yield model


def _with_its_data(side: _Side, folder: Path, ambiguities: list[Finding]) -> Path:
    """git writes a committed model alone to a temporary file, and does not say which commit it is from."""
    repository, file = Repository.around(Path.cwd()), folder / Path(side.path).name
    link_or_copy(Path(side.file).resolve(), file)
    if not LargeFiles(repository).fill(file, side.path, download=False):
        raise unpulled(side.path)
    if locations := data_locations(file):
        data = {beside(side.path, each): folder / each for each in locations}
        trees = _trees_containing(repository, side, list(data))
        if not trees:
            raise RunError(f"{side.path}: no commit has this version together with its external data")
        trees[0].write(data)
        if len(trees) > 1:
            source = trees[0].revision or "the index"
            message = f"It was committed with {len(trees)} versions of its data; this is that of {source}."
            ambiguities.append(DATA_AMBIGUOUS.finding(side.path, side.path, message))
    return file


def _trees_containing(repository: Repository, side: _Side, data: list[str]) -> list[Tree]:
    """One for each version of the data that has stood beside this version of the model, the newest first."""
    paths = [side.path, *data]
    history = repository.text(
        "rev-list", "--all", "--full-history", "--stdin", feed="\n".join(["--", *paths, ""])
    )
    commits = history.split()
    questions = "".join(f"{commit}:{side.path}\n" for commit in commits)
    blobs = repository.text("cat-file", "--batch-check=%(objectname)", feed=questions).splitlines()
    containing = [commit for commit, blob in zip(commits, blobs, strict=True) if blob.startswith(side.blob)]
    versions: dict[tuple[str, ...], Tree] = {}
    index = Checkout(repository, staged=True)
    for tree in (index, *(Tree.of_commit(repository, commit, commit[:12]) for commit in containing)):
        if tree.content_id(side.path).startswith(side.blob) and not any(map(tree.absence, data)):
            versions.setdefault(tuple(map(tree.content_id, data)), tree)
    return list(versions.values())
