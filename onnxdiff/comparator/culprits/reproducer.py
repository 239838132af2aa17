"""A region as files for a bug report: its nodes as a model, and the inputs on which they differ."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.culprits.own_error import Trial
from onnxdiff.comparator.culprits.records import Blame
from onnxdiff.comparator.culprits.runtimes import Bisector
from onnxdiff.comparator.judgement import Judgement
from onnxdiff.comparator.parts import Cutter, Part
from onnxdiff.errors import InputError, RunError
from onnxdiff.inputs.samples import Feeds
from onnxdiff.inputs.saving import save_values
from onnxdiff.model import Model, save
from onnxdiff.model.edit.extraction import rename
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.runtime.values import type_of
from onnxdiff.util import atomic


def save_culprit(folder: Path, blame: Blame) -> int:
    """The first, as two models if it is a change and as one if not. Returns how many nodes that took."""
    examination, region = blame.examination, blame.culprits[0].region
    trial, reference = examination.trial(region), region.cutters[0]
    feeds = examination.feeds[reference is not examination.cutters[0]]
    with suppress(RunError):
        for _, values in reference.values_for(feeds, {0: trial.inputs}):
            return _save(folder, region, trial, values)
    return 0


def save_failure(folder: Path, judgement: Judgement) -> int:
    """The fewest nodes that one runtime runs and the other does not."""
    comparator, failed_on = judgement.comparator, judgement.failed_on
    working, failing = (comparator.old, comparator.new)[:: -1 if failed_on is None else 1]
    sides = failing._replace(runtime=working.runtime), failing

    def bisector_of(feeds: Feeds) -> Bisector:
        own = failing.feeds(feeds)
        reference, tested = (Cutter(side, comparator.options, comparator.limited, own) for side in sides)
        reference.session.run(own)
        return Bisector(reference, tested, own)

    with suppress(RunError):
        bisector = (
            judgement.samples.first_that_runs(bisector_of) if failed_on is None else bisector_of(failed_on)
        )
        if found := bisector.failure():
            return _save(folder, found.region, bisector.trial(found.region), found.inputs)
    return 0


def _save(folder: Path, region: Region, trial: Trial, values: Feeds) -> int:
    old_feeds, new_feeds = trial.fed(values)
    old_results, new_results = trial.old.run(old_feeds), {}
    with suppress(RunError):
        new_results = trial.new.run(new_feeds)
    names = region.reads | region.gives
    outputs = {ours: f"{ours}_out" for ours in region.gives.values() if ours in trial.old.inputs}
    names |= {theirs: outputs[ours] for theirs, ours in region.gives.items() if ours in outputs}
    models = {"old": _standalone(trial.old, old_feeds, old_results, None, outputs)}
    if region.is_changed:
        models["new"] = _standalone(trial.new, new_feeds, new_results, names, {})
    files = {f"{side if region.is_changed else 'model'}.onnx": model for side, model in models.items()}
    feeds = {names.get(name, name): new_feeds[name] for name in trial.new.inputs} | old_feeds
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from error
    for name, model in files.items():
        save(model, folder / name)
    taken = {name for model in models.values() for name in model.graph.inputs}
    save_values({name: value for name, value in feeds.items() if name in taken}, folder / "inputs.npz")
    save_values({outputs.get(n, n): value for n, value in old_results.items()}, folder / "expected.npz")
    if new_results:
        save_values({names[name]: value for name, value in new_results.items()}, folder / "actual.npz")
    text = _instructions(region, list(files), fails=not new_results)
    with atomic.replacing(folder / "README.txt") as stream:
        stream.write(text.encode(errors="backslashreplace"))
    return max(len(model.graph.nodes) for model in models.values())


def _instructions(region: Region, files: list[str], *, fails: bool) -> str:
    runtimes = [cutter.side.runtime for cutter in region.cutters]
    labels = list(dict.fromkeys(runtime.label for runtime in runtimes))
    options = [f"--runtime {label}" for label in labels if labels != ["bundled"]]
    text = f"onnxdiff compare {' '.join([*files, '--run', '--inputs inputs.npz', *options])}\n\n"
    results = "gives expected.npz", "fails" if fails else "gives actual.npz"
    for runtime, file, result in zip(runtimes, files * 2, results, strict=False):
        text += f"On inputs.npz, {file} on {runtime.title} {result}.\n"
    return text


def _standalone(
    part: Part, feeds: Feeds, results: Feeds, names: Mapping[str, str] | None, copies: Mapping[str, str]
) -> Model:
    """With typed outputs, initializers for Constant nodes, and only the opsets that it uses.

    `names` are those of the other side. `copies` name the outputs that are just inputs.
    """
    source = part.model(feeds)
    proto, graph = source.proto, source.proto.graph
    for node in Model(proto, source.weights).graph.nodes:
        if isinstance(tensor := node.constant_tensor, TensorProto) and node.output(0) not in part.outputs:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = node.output(0)
            graph.node.remove(node.proto)
    for output in graph.output:
        value = results.get(output.name)
        if known := type_of(value) if isinstance(value, np.ndarray) else part.cutter.graph.type(output.name):
            output.type.CopyFrom(known)
        if output.name in copies:
            graph.node.append(helper.make_node("Identity", [output.name], [copies[output.name]]))
            output.name = copies[output.name]
    if names is not None:
        reserved = set(names.values())

        def named(name: str) -> str:
            return names.get(name, f"new/{name}" if name in reserved else name)

        for each in graph.node:
            rename(each, named)
        for value_info in (*graph.input, *graph.output):
            value_info.name = named(value_info.name)
        for stored in graph.initializer:
            stored.name = named(stored.name)
    model = Model(proto, source.weights)
    used = {"", *(node.domain for node in model.walk())}
    imports = [opset for opset in proto.opset_import if plain_domain(opset.domain) in used]
    del proto.opset_import[:]
    proto.opset_import.extend(imports)
    return Model(proto, source.weights)
