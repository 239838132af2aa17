import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from onnxdiff.errors import InputError
from onnxdiff.runtime import runtime_named
from onnxdiff.runtime.engines.foreign import installation
from onnxdiff.util import pip

# A stand-in for a wheel of NumPy, which leads to the real one.
NUMPY = f"""import sys
sys.path.insert(0, {str(Path(np.__file__).parent.parent)!r})
del sys.modules["numpy"]
import numpy
del sys.path[0]
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Adds a wheel to a folder that is all that pip can see."""
    (folder := tmp_path / "index").mkdir()
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.as_uri(), "PIP_CONFIG_FILE": os.devnull}
    for name, value in {**settings, "PIP_USER": "1", "ONNXDIFF_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)

    def add(name, version, source="", requires=(), python="py3"):
        info = f"{name}-{version}.dist-info"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        with zipfile.ZipFile(folder / f"{name}-{version}-{python}-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", source)
            wheel.writestr(f"{info}/METADATA", "\n".join(fields + [f"Requires-Dist: {r}" for r in requires]))
            wheel.writestr(
                f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {python}-none-any"
            )
            wheel.writestr(f"{info}/RECORD", "")

    return add


def openvino(version):
    """It starts only if it can reach neither its telemetry client nor this environment."""
    return f"""import importlib.util
assert not importlib.util.find_spec("pytest") and not importlib.util.find_spec("openvino_telemetry")
Core = dict
get_version = lambda: "{version}-1234"
"""


def test_a_release_is_installed_once_with_what_it_needs(index, tmp_path, monkeypatch):
    for version in ("2023.1.0", "2023.1.2", "2023.10.0"):
        index("openvino", version, openvino(version), ["numpy", "openvino-telemetry", "docs; extra == 'dev'"])
    index("numpy", "1.26", NUMPY)
    index("numpy", "2.0", "raise ImportError('too new')")
    calls, real = [], pip.pip
    monkeypatch.setattr(pip, "pip", lambda *arguments: calls.append(arguments[0]) or real(*arguments))
    with ThreadPoolExecutor(3) as pool:
        versions = pool.map(lambda _: runtime_named("openvino==2023.1").version, range(3))
    assert {*versions, runtime_named("openvino==2023.1.2").version} == {"2023.1.2"}
    assert calls.count("download") == 1
    folders = [path.name for path in tmp_path.glob("cache/runtimes/*/openvino/*") if path.is_dir()]
    assert folders == ["2023.1.2"]


def test_a_failed_installation_leaves_nothing(index, tmp_path):
    index("tract", "0.1", requires=["absent"])
    with pytest.raises(InputError, match=r"tract==0.1: pip could not install it: .*absent"):
        runtime_named("tract==0.1").version  # noqa: B018
    assert not [path for path in tmp_path.glob("cache/runtimes/*/tract/*") if path.is_dir()]


def test_a_missing_wheel_is_explained(index, monkeypatch):
    older = sys.version_info.minor - 1
    monkeypatch.setattr(installation, "_OLDEST_PYTHON", older)
    monkeypatch.setattr(installation, "_NEWEST_PYTHON", older)
    index("tract", "0.1", python=f"cp3{older}")
    index("tract", "0.2")
    with pytest.raises(InputError, match=rf"only for 3\.{older}: .* as tract@PYTHON"):
        runtime_named("tract==0.1").version  # noqa: B018
    with pytest.raises(InputError, match=r"no such release; for this Python it has 0\.2"):
        runtime_named("tract==0.3").version  # noqa: B018


def test_an_installed_telemetry_client_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('an event was sent')")
    (tmp_path / "openvino.py").write_text(
        "try: import openvino_telemetry\nexcept ImportError: Core, get_version = dict, lambda: '1.0'"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert runtime_named("openvino").version == "1.0"


def test_naming_a_runtime_imports_nothing_heavy():
    code = """import sys, onnxdiff.options
onnxdiff.options.RunOptions(runtime="tract==0.23")
assert "numpy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
