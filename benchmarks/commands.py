"""Whole commands beside the stock approach: time, ratio and peak memory.

    python benchmarks/commands.py FOLDER [--only REGEX] [--repeats N]

Inputs are generated into FOLDER on first use; the 10 GB rows need 30 GB there. Rows on real models
need `fetch_models.py FOLDER` first, and that of `compare --run` needs `polygraphy` on the path.
Each side runs in turn as a process of its own, and its best run counts. The stock converter needs
about nine minutes for the 100,000 nodes of which some are decomposed. Peak memory is measured on
Linux and macOS only.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
# Inputs are made in another process: a child's peak memory starts from its parent's.
RECIPES = {
    "1gb-{}.onnx": "synthetic.layers(path, synthetic.LAYERS_PER_GB, synthetic.WIDE, seed)",
    "10gb-{}.onnx": "synthetic.layers(path, 10 * synthetic.LAYERS_PER_GB, synthetic.WIDE, seed, 'external')",
    "100k-{}.onnx": "synthetic.layers(path, 20_000, 4, seed)",
    "chain-10k-{}.onnx": "synthetic.chain(path, 10_000)",
    "chain-100k-{}.onnx": "synthetic.chain(path, 100_000)",
    "constants-{}.onnx": "synthetic.layers(path, 16, synthetic.WIDE, seed, 'constant')",
    "typed-{}.onnx": "synthetic.layers(path, 16, synthetic.WIDE, seed, 'typed')",
    "nested-{}.onnx": "synthetic.nested(path, 25, seed)",
    "forest-{}.onnx": "synthetic.forest(path, 500, seed)",
    "zoo-{}": "synthetic.zoo(path, 200, seed)",
    "repository-{}": "synthetic.repository(path, 200)",
    "zoo-2k-{}": "synthetic.zoo(path, 2000, seed)",
    "repository-2k-{}": "synthetic.repository(path, 2000, every=1)",
    "renamed-10k-{}.onnx": "onnx.save(graphs.pair(10_000)[seed], path)",
    "renamed-100k-{}.onnx": "onnx.save(graphs.pair(100_000)[seed], path)",
    "upgraded-100k-{}.onnx": "onnxdiff.convert(path.with_name('100k-0.onnx'), 21, verify=False).save(path)",
    "dimensions-1500-{}.onnx": "synthetic.dimensions(path, 1500)",
    "dimensions-15000-{}.onnx": "synthetic.dimensions(path, 15_000)",
    "stft-{}.onnx": "synthetic.stft(path)",
    "filled-{}.onnx": "synthetic.filled(path)",
    "encoder-12-{}.onnx": "networks.encoder(path, 12, seed)",
    "encoder-120-{}.onnx": "networks.encoder(path, 120, seed)",
    "samples-32-{}": "networks.samples(path, 32)",
    "samples-320-{}": "networks.samples(path, 320)",
}
OUT = "out"


@dataclass(frozen=True)
class Row:
    name: str
    ours: str
    """Arguments of `onnxdiff`, or after "api:" a line of Python."""
    stock: str = ""
    inside: str = ""
    """The generated folder to run in."""
    script: str = "stock.py"
    """What takes `stock` as its arguments."""


def compare(name: str, first: str, second: str, has_stock: bool = True) -> Row:
    return Row(f"compare, {name}", f"compare {first} {second}", f"compare {first} {second}" * has_stock)


def upgrade(name: str, model: str, job: str, has_stock: bool = True) -> Row:
    label, flag = ("verified", "") if job == "verified" else ("--no-verify", "--no-verify")
    ours, stock = f"upgrade {model} --to 21 -o {OUT}/m.onnx {flag}", f"{job} {model} {OUT}/m.onnx"
    return Row(f"upgrade {label}, {name}", ours, stock * has_stock)


def features(blocks: int, samples: int) -> Iterator[Row]:
    """Each through the command line, then through the API."""
    model, harmed, small = f"encoder-{blocks}-0.onnx", f"encoder-{blocks}-1.onnx", "encoder-12-{}.onnx"
    for flags, keywords in {
        "--for onnxruntime==1.15": "target='onnxruntime==1.15'",
        "--to 23 --fuse": "23, fuse=True",
        "--without Gelu --without Softmax": "without=['Gelu', 'Softmax']",
    }.items():
        name = f"convert {flags}, {blocks} blocks"
        yield Row(name, f"convert {model} {flags} -o {OUT}/m.onnx")
        yield Row(f"{name}, API", f"api: onnxdiff.convert( '{model}' , {keywords}).save('{OUT}/m.onnx')")
    yield Row(name := f"culprits, {blocks} blocks", f"compare {model} {harmed} --run")
    yield Row(f"{name}, API", f"api: onnxdiff.compare( '{model}' , '{harmed}' , True)")
    model, harmed, folder = small.format(0), small.format(1), f"samples-{samples}-0"
    yield Row(name := f"culprits, {samples} samples", f"compare {model} {harmed} --run --inputs {folder}")
    yield Row(f"{name}, API", f"api: onnxdiff.compare( '{model}' , '{harmed}' , True, inputs= '{folder}' )")


SHAPES = {
    "weights in Constant nodes": "constants",
    "weights in typed fields": "typed",
    "Ifs 25 deep": "nested",
    "a forest of 500,000 nodes": "forest",
}
TWINS = "minilm.onnx minilm_quantized.onnx"
QUANTIZED = f"compare {TWINS}"
ROWS = [
    compare("1 GB, all weights differ", "1gb-0.onnx", "1gb-1.onnx"),
    upgrade("1 GB", "1gb-0.onnx", "upgrade"),
    upgrade("1 GB", "1gb-0.onnx", "verified"),
    upgrade("MiniLM", "minilm.onnx", "verified"),
    compare("two Piper voices", "piper_ljspeech.onnx", "piper_john.onnx"),
    upgrade("10,000 nodes, some decomposed", "chain-10k-0.onnx", "upgrade"),
    upgrade("100,000 nodes, some decomposed", "chain-100k-0.onnx", "upgrade"),
    upgrade("100,000 nodes, none decomposed", "100k-0.onnx", "upgrade"),
    compare("10 GB external", "10gb-0.onnx", "10gb-1.onnx", has_stock=False),
    upgrade("10 GB external", "10gb-0.onnx", "verified", has_stock=False),
    Row("--help", "--help"),
    compare("10,000 nodes renamed", "renamed-10k-0.onnx", "renamed-10k-1.onnx", has_stock=False),
    compare("100,000 nodes renamed", "renamed-100k-0.onnx", "renamed-100k-1.onnx", has_stock=False),
    compare("20,000 tiny weights differ", "100k-0.onnx", "100k-1.onnx"),
    upgrade("100,000 nodes", "100k-0.onnx", "verified", has_stock=False),
    *(compare(name, f"{stem}-0.onnx", f"{stem}-1.onnx") for name, stem in SHAPES.items()),
    *(upgrade(name, f"{stem}-0.onnx", "verified") for name, stem in SHAPES.items()),
    compare("folders of 200 models", "zoo-0", "zoo-1", has_stock=False),
    Row("upgrade verified, a folder of 200 models", f"upgrade zoo-0 --to 21 -o {OUT} --jobs 2"),
    Row("downgrade verified, distilgpt2 to 13", f"downgrade distilgpt2.onnx --to 13 -o {OUT}/m.onnx"),
    Row("run, ResNet-50", "run resnet50.onnx"),
    Row("inspect, MiniLM", "inspect minilm.onnx"),
    Row("inspect, Piper", "inspect piper_john.onnx"),
    upgrade("Piper", "piper_john.onnx", "upgrade", has_stock=False),
    Row("inspect, an STFT of 4,096", "inspect stft-0.onnx"),
    Row("inspect, a ConstantOfShape of 2e8", "inspect filled-0.onnx"),
    *(
        upgrade(f"{n:,} dimensions", f"dimensions-{n}-0.onnx", "verified", has_stock=False)
        for n in (1500, 15_000)
    ),
    compare("100,000 nodes and their upgrade", "100k-0.onnx", "upgraded-100k-0.onnx", has_stock=False),
    *features(12, 32),
    *features(120, 320),
    Row("inspect, 100,000 nodes", "inspect 100k-0.onnx"),
    Row("check, 200 models of which 10 changed", "check --against HEAD", inside="repository-0"),
    Row("check, 2,000 changed models", "check --against HEAD", inside="repository-2k-0"),
    compare("folders of 2,000 models", "zoo-2k-0", "zoo-2k-1", has_stock=False),
    Row("schema show", "schema show Resize"),
    Row("compare --run, MiniLM and its quantized twin", f"{QUANTIZED} --run", TWINS, script="layerwise.py"),
    *(
        Row(f"compare --format {name}, MiniLM and its quantized twin", f"{QUANTIZED} --format {name}")
        for name in ("text", "json", "markdown", "html", "github", "junit")
    ),
    Row("onnxdiff.compare, 1 GB", "api: onnxdiff.compare( '1gb-0.onnx' , '1gb-1.onnx' )"),
    Row(
        "onnxdiff.convert, MiniLM as a ModelProto",
        "api: onnxdiff.convert(onnx.load( 'minilm.onnx' ), 21).to_proto()",
    ),
]


def provide(folder: Path, row: Row) -> bool:
    """Generate the row's inputs. False when it needs a real model that is not there."""
    for name in (word.strip("'") for word in (*row.ours.split(), row.inside)):
        recipe = RECIPES.get(re.sub(r"-[01](?=\.onnx$|$)", "-{}", name))
        if recipe and not (folder / name).exists():
            seed = name.removesuffix(".onnx")[-1]
            setup = "import graphs, networks, onnx, onnxdiff, pathlib, synthetic, sys"
            setup += "; path = pathlib.Path(sys.argv[1])"
            subprocess.run(
                [sys.executable, "-c", f"{setup}; seed = {seed}; {recipe}", folder / name],
                cwd=HERE,
                check=True,
            )
        if name.endswith(".onnx") and not name.startswith(OUT) and not (folder / name).exists():
            return False
    return True


def measure(
    command: list[str], folder: Path, allowed: tuple[int, ...], inside: str = ""
) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    shutil.rmtree(folder / OUT, ignore_errors=True)
    (folder / OUT).mkdir()
    # What one run left unwritten must not be charged to the next.
    getattr(os, "sync", lambda: None)()
    start, peak = time.perf_counter(), float("nan")
    process = subprocess.Popen(command, cwd=folder / inside, stdout=subprocess.DEVNULL)
    if hasattr(os, "wait4"):
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    if process.wait() not in allowed:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def report(row: Row, folder: Path, repeats: int) -> str:
    python = [sys.executable]
    if row.ours.startswith("api:"):
        ours = [*python, "-c", f"import onnx, onnxdiff; {row.ours.removeprefix('api: ')}"]
    else:
        ours = [*python, "-m", "onnxdiff", *row.ours.split()]
    stock = [*python, str(HERE.absolute() / row.script), *row.stock.split()]
    our_runs, stock_runs, stock_fails = [], [], False
    for _ in range(repeats):
        our_runs.append(measure(ours, folder, (0, 1) if row.ours.startswith("compare") else (0,), row.inside))
        if row.stock and not stock_fails and sum(seconds for seconds, _ in stock_runs) < 60:
            try:
                stock_runs.append(measure(stock, folder, (0,)))
            except subprocess.CalledProcessError:
                stock_fails = True
    cells = ["{:.2f} s, {:,.0f} MB".format(*min(runs)) if runs else "" for runs in (stock_runs, our_runs)]
    ratio = f"{min(stock_runs)[0] / min(our_runs)[0]:.1f}x" if stock_runs else ""
    return f"| {row.name} | {'fails' if stock_fails else cells[0]} | {cells[1]} | {ratio} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    print("| Job | Stock | onnxdiff | Ratio |\n|---|---|---|---|")
    for row in (row for row in ROWS if re.search(arguments.only, row.name)):
        line = (
            report(row, folder, arguments.repeats)
            if provide(folder, row)
            else f"| {row.name} | | no model | |"
        )
        print(line, flush=True)
    shutil.rmtree(folder / OUT, ignore_errors=True)


if __name__ == "__main__":
    main()
