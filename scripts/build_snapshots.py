"""Rebuild the snapshots that ship in the package, from each release's own wheel.

    python scripts/build_snapshots.py --python python3.11 --python python3.8 --python python3.6 1.25.0

Every shipped release is read again, with any that are named. A wheel loads only on the Python that it was
built for: each release takes the first interpreter for which pip has a wheel. Old releases have wheels
only for x86-64.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from onnxdiff.releases import shipped
from onnxdiff.releases.extract import extract
from onnxdiff.releases.fetch import download
from onnxdiff.releases.packages import Wheel
from onnxdiff.schema.snapshot import Snapshot
from onnxdiff.util.atomic import replacing


def version_of(python: str) -> str:
    return subprocess.check_output(
        [python, "-c", "print('%d.%d' % __import__('sys').version_info[:2])"], text=True
    )


def read_release(version: str, pythons: dict[str, str]) -> tuple[Snapshot, str]:
    for python, python_version in pythons.items():
        with tempfile.TemporaryDirectory() as folder:
            download(version, Path(folder), f"--python-version={python_version}")
            if path := next(Path(folder).glob("*.whl"), None):
                wheel = Wheel(path)
                snapshot = extract(wheel, python=python)
                print(f"{version}: {len(snapshot.operators)} operator versions, from {path.name}")
                return snapshot, wheel.schema_digest()
    sys.exit(f"{version}: pip has no wheel for Python {', '.join(pythons.values())}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("releases", nargs="*", help="releases to add")
    parser.add_argument("--python", action="append", required=True, help="an interpreter; repeat it")
    arguments = parser.parse_args()
    pythons = {python: version_of(python).strip() for python in arguments.python}
    known = shipped.versions() if shipped.ARCHIVE.exists() else []
    releases = [
        read_release(version, pythons) for version in sorted({*known, *arguments.releases}, key=Version)
    ]
    with replacing(shipped.ARCHIVE) as stream:
        stream.write(shipped.pack(releases))


if __name__ == "__main__":
    main()
