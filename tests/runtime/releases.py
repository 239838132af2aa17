"""The releases of foreign runtimes that are in onnxdiff's cache. Tests install none."""

import pytest

from onnxdiff.runtime.engines.foreign import installation
from onnxdiff.runtime.engines.foreign.libraries import LIBRARIES


def cached_releases(*names):
    """As parameters. `onnxdiff run MODEL --runtime NAME==VERSION` puts one there."""
    found = []
    for name in names:
        releases = [f"{name}=={path.name}" for path in installation._home(LIBRARIES[name]).glob("[0-9]*/")]
        absent = pytest.param(name, marks=pytest.mark.skip(reason=f"no release of {name} is in the cache"))
        found += sorted(releases) or [absent]
    return found
