"""Importing CuPy, and advice on the build that fits the driver."""

from __future__ import annotations

import ctypes
import os

from onnxdiff.errors import InputError
from onnxdiff.runtime.registry import Namespace

CUDA_VERSIONS = (12, 13)
"""The major versions that CuPy has wheels for. Each is an extra of onnxdiff."""


def import_cupy(index: int) -> Namespace:
    """CuPy, once it is known to reach that GPU."""
    try:
        import cupy

        runtime = cupy.cuda.runtime  # Any folder named cupy imports, as an empty package.
    except (ImportError, AttributeError) as error:
        raise InputError(f"CUDA needs CuPy, which cannot be imported: {_what_to_install()}") from error
    try:
        count = runtime.getDeviceCount()
    except RuntimeError as error:
        built_for = runtime.runtimeGetVersion() // 1000
        if 0 < _driver_version() < built_for:
            raise InputError(
                f"CuPy is built for CUDA {built_for}, which the driver lacks: "
                f"pip uninstall cupy-cuda{built_for}x, then {_what_to_install()}"
            ) from error
        raise InputError(f"CUDA needs an NVIDIA GPU and its driver, and CuPy finds none: {error}") from error
    if index >= count:
        raise InputError(f"there is no device cuda:{index}: CuPy finds {count}")
    return cupy


def install_command(cuda_version: int) -> str:
    """For CuPy and the CUDA libraries. Every shell takes double quotes."""
    return f'pip install --upgrade "cupy-cuda{cuda_version}x[ctk]"'


def _what_to_install() -> str:
    driver = _driver_version()
    if fitting := [version for version in CUDA_VERSIONS if version <= driver]:
        return f"{install_command(fitting[-1])} (the cuda{fitting[-1]} extra), which fits the driver"
    newest = CUDA_VERSIONS[-1]
    step = f"update the NVIDIA driver, which has only CUDA {driver}" if driver else "install an NVIDIA driver"
    return f"{step}, then {install_command(newest)} (the cuda{newest} extra)"


def _driver_version() -> int:
    """The newest major version of CUDA that the driver runs, or 0 without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.pointer(version))
    return version.value // 1000
