"""Comparing onnx releases, beside unpacking two wheels and diffing the folders.

    python benchmarks/releases.py FOLDER [--repeats N]

pip fetches the wheels into FOLDER on first use. The other side needs `unzip` and `diff`. Each side runs
in turn as whole processes, and its best run counts. Removing the unpacked folders is not timed.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from onnxdiff.releases.fetch import download

SCHEMA_PAIRS = [("1.15.0", "1.16.1"), ("1.2.1", "1.24.0")]
WHEEL_PAIRS = [
    ("1.13.1", "1.14.0", "win_amd64"),
    ("1.15.0", "1.16.1", "manylinux2014_x86_64"),
    ("1.19.1", "1.20.0", "win_amd64"),
    ("1.23.2", "1.24.0", "win_amd64"),
]


def seconds(*commands: list[str | Path]) -> float:
    # With no index, anything that tried to fetch would fail instead of being timed.
    offline = os.environ | {"PIP_NO_INDEX": "1"}
    start = time.perf_counter()
    for command in commands:
        if subprocess.run(command, stdout=subprocess.DEVNULL, env=offline).returncode not in (0, 1):
            sys.exit(f"failed: {command}")
    return time.perf_counter() - start


def ours(old: str | Path, new: str | Path) -> float:
    return seconds([sys.executable, "-m", "onnxdiff", "compare", old, new])


def unzip_and_diff(old: Path, new: Path, folder: Path) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        a, b = Path(scratch, "a"), Path(scratch, "b")
        return seconds(["unzip", "-q", old, "-d", a], ["unzip", "-q", new, "-d", b], ["diff", "-ru", a, b])


def wheel(version: str, platform: str, folder: Path) -> Path:
    pattern = f"onnx-{version}-*{platform}*.whl"
    if not any(folder.glob(pattern)):
        download(version, folder, f"--platform={platform}", "--python-version=3.11").check_returncode()
    return next(folder.glob(pattern))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    folder, repeats = arguments.folder, range(arguments.repeats)
    print("| Job | onnxdiff | unzip and diff -ru | Ratio |\n|---|---|---|---|")
    for old, new in SCHEMA_PAIRS:
        best = min(ours(f"onnx=={old}", f"onnx=={new}") for _ in repeats)
        print(f"| schemas, {old} to {new} | {best:.2f} s | | |")
    for old, new, platform in WHEEL_PAIRS:
        first, second = wheel(old, platform, folder), wheel(new, platform, folder)
        runs = [(ours(first, second), unzip_and_diff(first, second, folder)) for _ in repeats]
        best, stock = map(min, zip(*runs, strict=True))
        print(f"| {platform} wheels, {old} to {new} | {best:.2f} s | {stock:.2f} s | {stock / best:.1f}x |")


if __name__ == "__main__":
    main()
