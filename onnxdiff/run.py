"""Running one model, and reporting what went in and came out."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from functools import cache, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from onnxdiff.errors import InputError, RunError
from onnxdiff.findings import Outcome, Report, Table
from onnxdiff.inputs.given import files_of
from onnxdiff.inputs.samples import Feeds, Samples
from onnxdiff.inputs.saving import plain_arrays, save_values
from onnxdiff.model import Model, ModelSource, loaded
from onnxdiff.model.io.writing import check_destination
from onnxdiff.opsets.types import shape_text, type_name
from onnxdiff.options import RunOptions
from onnxdiff.runtime import Session, open_session
from onnxdiff.runtime.fallback import counting_fallbacks
from onnxdiff.runtime.values import describe
from onnxdiff.util.wording import counted


@counting_fallbacks
def run_model(source: ModelSource, options: RunOptions, output: Path | None = None) -> Report:
    """Raises `RunError` when the model does not run.

    `output` is an `.npz` file to write or, for several samples, a folder that gets one for each.
    """
    files = [
        file
        for sample in options.samples
        if isinstance(sample, str | PathLike)
        for file in files_of(Path(sample))
    ]
    records: dict[str, list[dict[str, Any]]] = {"outputs": [], "inputs": []}
    with loaded(source) as model:
        destinations = iter(_destinations(model, output, files) if output else ())
        first, count = Samples([model], options), 0
        session_for = cache(lambda limited: open_session(model, options, limited=limited))
        for samples in chain([first], first.later()):
            session = session_for(samples.limited)
            try:
                feeds, outputs = samples.first_that_runs(partial(_run, session))
            except RunError as error:
                raise RunError(f"{samples.label}: {error}") if files[1:] else error from None
            if destination := next(destinations, None):
                model.weights.require_unchanged()
                save_values(outputs, destination)
            for side, values in (("outputs", outputs), ("inputs", feeds)):
                records[side] = _merged(records[side], _records(values))
            count += 1

    given, generated = first.given, first.generated
    origins = [f"{len(given)} given"] * bool(given) + [
        f"{len(generated)} generated with seed {options.seed}"
    ] * bool(generated)
    summary = {
        "inputs": ", ".join(origins) or "none",
        "runtime": f"{options.runtime}, on {options.device.lower()}",
    }
    on_host = Counter((node.op_type, reason) for node, reason in session.host_nodes.items())
    if on_host:
        summary["nodes on the host"] = "; ".join(
            f"{count} {op_type} ({reason})" for (op_type, reason), count in on_host.most_common()
        )
    if output:
        summary["saved"] = str(output)
    faulty = sum(bool(record.get("nan") or record.get("infinite")) for record in records["outputs"])
    return Report(
        kind="run",
        title=model.name,
        outcome=Outcome.PASSED,
        verdict=f"It ran{f' on {count:,} samples' * (count > 1)} and gave {counted(len(outputs), 'output')}"
        + (f", {faulty} with NaN or infinity." if faulty else "."),
        summary=summary,
        tables=tuple(
            Table(side.capitalize(), ("name", "type", "shape", "range"), tuple(map(_row, listed)))
            for side, listed in records.items()
            if listed
        ),
        data={**records, "generated": generated, "host_nodes": on_host.total(), "samples": count},
    )


def _run(session: Session, feeds: Feeds) -> tuple[Feeds, Feeds]:
    return feeds, session.run(feeds)


def _destinations(model: Model, output: Path, inputs: list[Path]) -> list[Path]:
    """In a folder, each has the path that its sample has among the samples."""
    is_file = output.suffix.lower() == ".npz"
    if len(inputs) > 1 and is_file:
        raise InputError(f"{output}: there are {len(inputs):,} samples, so give a folder for their outputs")
    if len(inputs) <= 1 and not is_file:
        raise InputError(f"{output}: outputs are saved as an .npz file: give it that suffix")
    paths = [output]
    if not is_file:
        whole = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 (links keep their names)
        root = os.path.commonpath([path.parent for path in whole])
        paths = [output / path.relative_to(root).with_suffix(".npz") for path in whole]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{repeated[0]}: the outputs of two samples would both be saved there")
    read = {_identity(path) for path in inputs if path.exists()}
    for path in paths:
        if path.exists() and _identity(path) in read:
            raise InputError(f"{path}: holds the inputs, and is not overwritten")
    for path in paths:
        try:
            if not is_file:
                path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{path.parent}: {error.strerror}") from error
        check_destination(model, path)
    return paths


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _records(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    records = []
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            record: dict[str, Any] = {"type": type_name(value.dtype), "shape": list(value.shape)}
        else:
            record = {"type": describe(value), "shape": None}
        records.append(
            {"name": name, **record, **_range([array for _, array in plain_arrays("", value, keys=False)])}
        )
    return records


def _merged(earlier: list[dict[str, Any]], later: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A size that varies between samples becomes None."""
    merged = {record["name"]: record for record in earlier}
    for record in later:
        if (known := merged.setdefault(record["name"], record)) is record:
            continue
        shapes = known["shape"], record["shape"]
        is_alike = None not in shapes and len(shapes[0]) == len(shapes[1])
        known["shape"] = [a if a == b else None for a, b in zip(*shapes, strict=True)] if is_alike else None
        for key, combine in (("min", min), ("max", max), ("nan", sum), ("infinite", sum)):
            if figures := [each[key] for each in (known, record) if each[key] is not None]:
                known[key] = combine(figures)
    return list(merged.values())


def _range(arrays: list[Any]) -> dict[str, Any]:
    """The least and the greatest finite number, and how many are not finite."""
    ends, nan, infinite = [], 0, 0
    for array in (array for array in arrays if array.dtype.kind != "U"):
        numbers = np.abs(array) if array.dtype.kind == "c" else array
        if not (finite := np.isfinite(numbers)).all():
            nans = int(np.isnan(numbers).sum())
            nan, infinite = nan + nans, infinite + int((~finite).sum()) - nans
            numbers = numbers[finite]
        if numbers.size:
            ends += [numbers.min().item(), numbers.max().item()]
    return {"min": min(ends, default=None), "max": max(ends, default=None), "nan": nan, "infinite": infinite}


def _row(record: Mapping[str, Any]) -> tuple[str, ...]:
    ends = (record[end] for end in ("min", "max") if record[end] is not None)
    span = " to ".join(dict.fromkeys(f"{end:.6g}" if isinstance(end, float) else str(end) for end in ends))
    faults = (
        f"{record[key]:,} {label}" for key, label in (("nan", "NaN"), ("infinite", "infinite")) if record[key]
    )
    shape = shape_text(record["shape"])
    return record["name"], record["type"], shape, ", ".join(filter(None, [span, *faults]))
