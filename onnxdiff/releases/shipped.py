"""The snapshots of past releases that come with the package. Releases share their equal records."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from onnxdiff.opsets.domains import domain_label
from onnxdiff.releases.packages import Package
from onnxdiff.schema.records import Operator
from onnxdiff.schema.snapshot import Snapshot

ARCHIVE = Path(__file__).with_name("releases.json.gz")


def versions() -> list[str]:
    """Oldest first."""
    return list(_archive()["releases"])


@cache
def snapshot_of(version: str) -> Snapshot:
    archive = _archive()
    release = archive["releases"][version]
    return Snapshot.from_dict(release | {"operators": [archive["records"][i] for i in release["operators"]]})


def newest() -> Snapshot:
    return snapshot_of(versions()[-1])


def recognise(package: Package) -> Snapshot | None:
    """The shipped snapshot that was built from the same schema sources, whatever the package calls itself."""
    digest = package.schema_digest()
    for version, release in _archive()["releases"].items():
        if release["schema_digest"] == digest:
            return replace(snapshot_of(version), release=package.version)
    return None


def first_release_with(operator: Operator) -> str | None:
    archive = _archive()
    key = [domain_label(operator.domain), operator.name, operator.version]
    records = enumerate(archive["records"])
    positions = {i for i, record in records if [record["domain"], record["name"], record["version"]] == key}
    return next(
        (name for name, each in archive["releases"].items() if positions & set(each["operators"])), None
    )


def pack(releases: Iterable[tuple[Snapshot, str]]) -> bytes:
    """The archive of these snapshots, each given with the digest of its schema sources."""
    snapshots = list(releases)
    records = sorted({json.dumps(op.to_dict()) for snapshot, _ in snapshots for op in snapshot.operators})
    positions = {record: position for position, record in enumerate(records)}
    headers = {
        snapshot.release: snapshot.header()
        | {
            "schema_digest": digest,
            "operators": [positions[json.dumps(operator.to_dict())] for operator in snapshot.operators],
        }
        for snapshot, digest in snapshots
    }
    archive = {"releases": headers, "records": list(map(json.loads, records))}
    return gzip.compress(json.dumps(archive, separators=(",", ":")).encode(), mtime=0)


@cache
def _archive() -> Any:
    return json.loads(gzip.decompress(ARCHIVE.read_bytes()))
