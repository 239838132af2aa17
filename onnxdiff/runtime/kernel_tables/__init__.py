"""Which onnxruntime releases load a model on the CPU, from shipped tables and without onnxruntime."""

from onnxdiff.runtime.kernel_tables.known_faults import FAULTS, Fault
from onnxdiff.runtime.kernel_tables.loading import (
    Cause,
    Obstacle,
    loading_releases,
    model_obstacles,
    node_obstacle,
)
from onnxdiff.runtime.kernel_tables.tables import (
    KernelSet,
    Release,
    installed_release,
    release_of,
    releases,
    releases_text,
)

__all__ = [
    "FAULTS",
    "Cause",
    "Fault",
    "KernelSet",
    "Obstacle",
    "Release",
    "installed_release",
    "loading_releases",
    "model_obstacles",
    "node_obstacle",
    "release_of",
    "releases",
    "releases_text",
]
