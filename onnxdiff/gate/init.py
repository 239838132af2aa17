"""`check --init`: a starting configuration, and the snapshot that it names."""

from __future__ import annotations

from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.findings import Outcome, Report
from onnxdiff.gate.config import CONFIG_FORMAT, Config
from onnxdiff.releases.sources import load_snapshot
from onnxdiff.schema.snapshot import Snapshot, write_snapshot
from onnxdiff.util.atomic import replacing

SNAPSHOT_NAME = "onnx-schemas.json"

_STARTER = f"""\
# The policy of `onnxdiff check`. Paths start at this file's folder.
format = {CONFIG_FORMAT}
fail-on = "breaking"

# The operator schemas that this environment is checked against.
snapshot = "{SNAPSHOT_NAME}"
# schema-modules = ["my_package.ops"]
# used-operators-only = true

# Without `models`, every tracked .onnx file is checked.
# models = ["models/**/*.onnx"]
# exclude = ["tests/broken"]
# banned-operators = ["Loop", "com.microsoft.*"]

# [opsets]
# "ai.onnx" = {{ min = 13, max = 21 }}

# `onnxdiff rules` lists the rules.
# [severity]
# weight-changed = "breaking"

# [[ignore]]
# rules = ["model-deleted"]
# paths = ["experiments"]

# Execute changed models, and compare their outputs.
# [[run]]
# paths = ["models/encoder.onnx"]
# inputs = "models/sample.npz"
# rtol = 1e-3
"""


def registry_of(source: str, config: Config) -> Snapshot:
    return load_snapshot(source, modules=config.schema_modules, contrib=config.contrib, folder=config.folder)


def initialize(config: Config, file: Path, source: str | None) -> Report:
    """Write whichever of the two is missing, the configuration as `file`. Nothing is overwritten."""
    if config.file and not config.snapshot:
        advice = f'add snapshot = "{SNAPSHOT_NAME}" to it, and --init will write that'
        raise InputError(f"{config.file} configures onnxdiff already; {advice}")
    snapshot = config.snapshot or config.folder / SNAPSHOT_NAME
    if config.file and (snapshot.exists() or not source):
        raise InputError(
            f"{config.file} exists already; to renew {snapshot.name}, delete it and run --init again"
        )
    written = {}
    if source and not snapshot.exists():
        registry = registry_of(source, config)
        write_snapshot(registry, snapshot)
        written[snapshot.name] = f"{len(registry.histories):,} operators, from onnx {registry.release}"
    if not config.file:
        with replacing(file) as stream:
            stream.write((_STARTER if source else _STARTER.replace("\nsnapshot", "\n# snapshot")).encode())
        written[file.name] = "the policy, with its options as comments"
    verdict = f"Wrote {' and '.join(written)}. Commit, then run `onnxdiff check`."
    return Report("init", str(config.folder), Outcome.PASSED, verdict, summary=written)
