"""Running one model, and reporting what went in and came out."""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxdiff.errors import InputError
from onnxdiff.findings import Outcome, Report, Table
from onnxdiff.inputs.samples import Samples
from onnxdiff.model import Model, ModelSource, loaded
from onnxdiff.model.io.writing import check_destination
from onnxdiff.opsets.types import type_name
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session
from onnxdiff.runtime.kernels.common.numeric import is_integer_type
from onnxdiff.runtime.values import describe
from onnxdiff.util import atomic
from onnxdiff.util.wording import counted


def run_model(source: ModelSource, options: RunOptions, output: Path | None = None) -> Report:
    """Raises `RunError` when the model does not run. `output` is an `.npz` file to write."""
    with loaded(source) as model:
        if output:
            _check_output(model, output, options)
        samples = Samples([model], options)
        given, generated = samples.given, samples.generated
        session = open_session(model, options, limited=samples.limited)
        feeds, outputs = samples.first_that_runs(lambda feeds: (feeds, session.run(feeds)))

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
        _save(outputs, output)
        summary["saved"] = str(output)
    records = {"outputs": _records(outputs), "inputs": _records(feeds)}
    faulty = sum(bool(record.get("nan") or record.get("infinite")) for record in records["outputs"])
    return Report(
        kind="run",
        title=model.name,
        outcome=Outcome.PASSED,
        verdict=f"It ran and gave {counted(len(outputs), 'output')}"
        + (f", {faulty} with NaN or infinity." if faulty else "."),
        summary=summary,
        tables=tuple(
            Table(side.capitalize(), ("name", "type", "shape", "range"), tuple(map(_row, listed)))
            for side, listed in records.items()
            if listed
        ),
        data={**records, "generated": generated, "host_nodes": on_host.total()},
    )


def _check_output(model: Model, output: Path, options: RunOptions) -> None:
    if output.suffix.lower() != ".npz":
        raise InputError(f"{output}: outputs are saved as an .npz file: give it that suffix")
    check_destination(model, output)
    inputs = None if options.inputs is None or isinstance(options.inputs, Mapping) else Path(options.inputs)
    if inputs and inputs.exists() and output.exists() and output.samefile(inputs):
        raise InputError(f"{output}: holds the inputs, and is not overwritten")


def _records(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    records = []
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            record: dict[str, Any] = {"type": type_name(value.dtype), "shape": list(value.shape)}
        else:
            record = {"type": describe(value), "shape": None}
        records.append(
            {"name": name, **record, **_range([array for _, array in _arrays("", value, keys=False)])}
        )
    return records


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
    shape = "" if record["shape"] is None else str(record["shape"])
    return record["name"], record["type"], shape, ", ".join(filter(None, [span, *faults]))


def _arrays(name: str, value: Any, *, keys: bool = True) -> Iterator[tuple[str, Any]]:
    """A value as arrays that NumPy can load by itself, and without pickles."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}[{index}]", item, keys=keys)
    elif isinstance(value, dict):
        if keys:
            yield f"{name}.keys", np.array(list(value))
        yield from _arrays(f"{name}.values", np.array(list(value.values())))
    elif value is not None:
        if value.dtype.kind == "O":
            value = value.astype(str)
        elif value.dtype.isbuiltin == 2:
            # A type of ml_dtypes. The wider one holds each of its values exactly.
            value = value.astype(np.int8 if is_integer_type(value.dtype) else np.float32)
        yield name, value


def _save(outputs: Mapping[str, Any], path: Path) -> None:
    """Not `numpy.savez`, which takes outputs named `file` or `allow_pickle` for its own arguments."""
    arrays = [pair for name, value in outputs.items() for pair in _arrays(name, value)]
    if repeated := [name for name, count in Counter(name for name, _ in arrays).items() if count > 1]:
        raise InputError(f"{path}: two outputs would both be saved as {repeated[0]!r}")
    with atomic.replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
