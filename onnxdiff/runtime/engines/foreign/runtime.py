"""Finding the interpreter that has a foreign runtime."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.model import Model
from onnxdiff.model.io import text
from onnxdiff.options import RunOptions, RuntimeName
from onnxdiff.runtime.engines.foreign.libraries import LIBRARIES
from onnxdiff.runtime.engines.foreign.messages import cause_of
from onnxdiff.runtime.engines.foreign.process import Launch, Worker, WorkerError, worker_for
from onnxdiff.runtime.engines.foreign.session import ForeignSession
from onnxdiff.runtime.session import Runtime, Session
from onnxdiff.util.environments import find_python


class ForeignRuntime(Runtime):
    def __init__(self, name: RuntimeName) -> None:
        super().__init__(name)
        self._library = LIBRARIES[name.name]

    def __call__(self, model: Model, options: RunOptions, *, limited: bool = False) -> Session:
        return ForeignSession(model, options, limited, self.label, self._library, self._worker)

    def _open_file(self, model: Model, path: Path, options: RunOptions, limited: bool) -> Session:
        file = None if text.format_of(path) else path.absolute()
        return ForeignSession(model, options, limited, self.label, self._library, self._worker, file)

    @cached_property
    def version(self) -> str:
        return self._worker().version

    @property
    def as_deployed(self) -> Runtime:
        if self.name.name == "onnxruntime":
            return ForeignRuntime(replace(self.name, name="onnxruntime-optimized"))
        return self

    def _worker(self) -> Worker:
        try:
            return worker_for(self._launch)
        except WorkerError as error:
            if error.missing == self._library.module and not self.name.version:
                raise InputError(self._how_to_get()) from None
            raise InputError(f"{self.label} cannot be started: {cause_of(error)}") from None

    @cached_property
    def _launch(self) -> Launch:
        name, adapter = self.name, self._library.adapter
        if name.python:
            return Launch((find_python(name.python, self.label),), (), adapter, name.module)
        if name.version:
            from onnxdiff.runtime.engines.foreign.installation import installed

            # Isolated, and without site-packages: it sees the standard library and that folder.
            return Launch((sys.executable, "-I", "-S"), (str(installed(name, self._library)),), adapter, "")
        # It imports what this process would.
        path = tuple(str(Path(entry).absolute()) for entry in sys.path)
        return Launch((sys.executable,), path, adapter, name.module)

    def _how_to_get(self) -> str:
        name, pip = self.name.name, f"{self.name.python} -m pip" if self.name.python else "pip"
        return (
            f"{self._library.distribution} is not installed in {self.name.python or 'this environment'}: "
            f"name a release for onnxdiff to fetch, as {name}==VERSION, "
            f"or run {pip} install {self._library.distribution}"
        )
