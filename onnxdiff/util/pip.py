"""Calling pip, so that the user's index, proxy and credentials apply, and the cache for what it fetches."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from onnxdiff.errors import InputError

CACHE_VARIABLE = "ONNXDIFF_CACHE"

Finished = subprocess.CompletedProcess[str]


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("onnxdiff")).absolute()


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot be written: {error.strerror}; set {CACHE_VARIABLE}"
        raise InputError(f"{cache_folder()}: {cause}") from error


def pip(command: str, *arguments: str | Path) -> Finished:
    """A source distribution would run its build script, so only wheels are ever taken."""
    program = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input"]
    return subprocess.run(
        [*program, command, "--only-binary=:all:", *arguments],
        # That setting guards the environment, which none of these calls touches.
        env=os.environ | {"PIP_REQUIRE_VIRTUALENV": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def download(requirement: str, folder: Path, *options: str) -> Finished:
    """One wheel, without its dependencies."""
    return pip("download", "--no-deps", f"--dest={folder}", *options, requirement)


def is_offline(finished: Finished) -> bool:
    return "Retrying" in finished.stderr


def last_error(finished: Finished) -> str:
    return finished.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")
