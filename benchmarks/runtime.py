"""The bundled runtime beside onnx.reference and onnxruntime, on real models.

    python benchmarks/fetch_models.py FOLDER
    python benchmarks/runtime.py FOLDER
    python benchmarks/runtime.py [FOLDER] --device cuda

Times are the best of several runs, with the files in the page cache. Every engine has its default
threads, and onnxruntime its default optimisations. OPENBLAS_NUM_THREADS sets the threads of all; with
one, CPU time is measured, which other work on the machine disturbs less.

A CUDA device is timed against the CPU instead, and must give the same results. Where the folder lacks
the real models, generated ones stand in.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import networks
import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import open_session

Feeds = dict[str, np.ndarray]
Engine = Callable[[Feeds], list[np.ndarray]]
Clock = Callable[[], float]

TOKENS = 128
THREADS = int(os.environ.get("OPENBLAS_NUM_THREADS") or 0)
CLOCK = time.process_time if THREADS == 1 else time.perf_counter
# Far above the rounding of float32, and below that of TF32.
DEVICE_ERROR = 1e-4


def bundled(path: Path, device: str = "cpu") -> Engine:
    session = open_session(load(path), RunOptions(device=device))
    return lambda feeds: list(session.run(feeds).values())


def optimised_onnxruntime(path: Path) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def reference(path: Path) -> Engine:
    evaluator = ReferenceEvaluator(str(path))
    return lambda feeds: evaluator.run(None, feeds)


def workloads(batch: int = 1) -> dict[str, Feeds]:
    rng = np.random.default_rng(0)
    tokens = rng.integers(1000, 20000, (batch, TOKENS))
    sentence = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
    # The first and last of Piper's scales set its noise.
    phonemes = {
        "input": rng.integers(1, 100, (batch, 60)),
        "input_lengths": np.full(batch, 60, np.int64),
        "scales": np.float32([0, 1, 0]),
    }
    return {
        "minilm": sentence,
        "minilm_quantized": sentence,
        "piper_ljspeech": phonemes,
        "resnet50": {"pixel_values": rng.standard_normal((batch, 3, 224, 224), np.float32)},
        "distilgpt2": {"input_ids": tokens},
    }


def seconds(action: Callable[[], object], repeat: int = 5, clock: Clock = CLOCK) -> float:
    # The idle threads of the engine before spin for a while, and would slow this one.
    time.sleep(0.5)
    return min(timeit.repeat(action, timer=clock, number=1, repeat=repeat))


def warm_seconds(engine: Engine, feeds: Feeds, repeat: int = 20, clock: Clock = CLOCK) -> float:
    engine(feeds)
    return seconds(lambda: engine(feeds), repeat, clock)


def error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest relative error of any output, in the Euclidean norm."""
    pairs = list(zip(actual, expected, strict=True))
    if any(ours.shape != theirs.shape for ours, theirs in pairs):
        return np.inf
    return np.max([np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs])


def row(label: str, ours: float, other: str, theirs: float, note: str = "") -> None:
    verdict = f"{theirs / ours:.1f}x faster" if ours <= theirs else f"{ours / theirs:.1f}x slower"
    print(f"{label:34}{ours * 1000:7.0f} ms  {other:15}{theirs * 1000:7.0f} ms  {verdict:13}{note}".rstrip())


def against_onnxruntime(models: Path) -> None:
    for name, feeds in workloads().items():
        path = models / f"{name}.onnx"
        if not path.exists():
            print(f"{name}: not measured, {path} is missing")
            continue
        ours, theirs = bundled(path), optimised_onnxruntime(path)
        note = f"relative error {error(ours(feeds), theirs(feeds)):.1e}"
        row(f"{name}, warm", warm_seconds(ours, feeds), "onnxruntime", warm_seconds(theirs, feeds), note)


def against_reference(models: Path) -> None:
    for name in ("resnet50", "minilm"):
        path, feeds = models / f"{name}.onnx", workloads()[name]
        theirs = warm_seconds(reference(path), feeds, repeat=3)
        row(f"{name}, warm", warm_seconds(bundled(path), feeds), "onnx.reference", theirs)


def first_answer(models: Path) -> None:
    path = models / "distilgpt2.onnx"
    for length in (16, TOKENS):
        feeds = {"input_ids": workloads()["distilgpt2"]["input_ids"][:, :length]}
        ours = seconds(lambda feeds=feeds: bundled(path)(feeds))
        theirs = seconds(lambda feeds=feeds: optimised_onnxruntime(path)(feeds))
        row(f"distilgpt2, load + run {length} tokens", ours, "onnxruntime", theirs)


def against_cpu(models: Path | None, device: str, batch: int) -> bool:
    """Whether the device gave the CPU's results."""
    errors = []
    for name, generate in (("resnet50", networks.resnet50), ("distilgpt2", networks.distilgpt2)):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            path, feeds = Path(models or scratch, f"{name}.onnx"), workloads(batch)[name]
            if not path.exists():
                name, path = f"generated {name}", Path(scratch, path.name)
                generate(path)
            fast, slow = bundled(path, device), bundled(path)
            errors.append(error(fast(feeds), slow(feeds)))
            ours = warm_seconds(fast, feeds, 5, time.perf_counter)
            theirs = warm_seconds(slow, feeds, 2, time.perf_counter)
            row(f"{name}, batch {batch}", ours, "cpu", theirs, f"relative error {errors[-1]:.1e}")
    return all(found < DEVICE_ERROR for found in errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="?")
    parser.add_argument("--device", default="cpu", help="time this CUDA device against the CPU")
    parser.add_argument("--batch", type=int, default=32, help="for a CUDA device")
    arguments = parser.parse_args()
    if arguments.device.lower() != "cpu":
        if not against_cpu(arguments.models, arguments.device, arguments.batch):
            sys.exit(f"{arguments.device} differs from the CPU by more than {DEVICE_ERROR}")
    elif arguments.models:
        against_onnxruntime(arguments.models)
        against_reference(arguments.models)
        first_answer(arguments.models)
    else:
        parser.error("give the folder of the models")


if __name__ == "__main__":
    main()
