"""A runtime for tests: onnx.reference, with a fault for each of a few operators. Name it as `FAULTY`."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from onnx.backend.base import Backend, BackendRep
from onnx.reference import ReferenceEvaluator

__version__ = "4.5"

FAULTY = f"backend:{__name__}"
LACKS, IS_WRONG, FAILS, HANGS, SEGFAULTS, ABORTS, LITTERS = "Erf", "Sin", "Asin", "Cos", "Tan", "Cosh", "Sinh"
DAMAGES = "Atan"
"""It runs, and the next model that is loaded crashes."""

_damage = []


class _Prepared(BackendRep):
    def __init__(self, model):
        self.operators = {node.op_type for node in model.graph.node}
        self.inputs = [value.name for value in model.graph.input]
        self.evaluator = ReferenceEvaluator(model)

    def run(self, inputs):
        if FAILS in self.operators:
            raise RuntimeError(f"\x1b[31m/build/src/kernels.cc:12: {FAILS} is out of order\x1b[0m")
        if HANGS in self.operators:
            Path("hanging").write_text(str(os.getpid()))
            sum(range(10**18))  # It never gives up the interpreter's lock.
        if SEGFAULTS in self.operators:
            ctypes.string_at(8)
        if LITTERS in self.operators:
            print('[{"error": "no reply"}, []]', flush=True)
            subprocess.run([sys.executable, "-S", "-c", "print(input())"], stderr=subprocess.DEVNULL)
            Path("engine.cache").touch()
        _damage.extend(self.operators & {DAMAGES})
        feeds = inputs if isinstance(inputs, dict) else dict(zip(self.inputs, inputs, strict=False))
        outputs = self.evaluator.run(None, feeds)
        return [output + 1 for output in outputs] if IS_WRONG in self.operators else outputs


class FaultyBackend(Backend):
    @classmethod
    def prepare(cls, model, device="CPU"):
        prepared = _Prepared(model)
        if LACKS in prepared.operators:
            raise NotImplementedError(f"no kernel for {LACKS}")
        if ABORTS in prepared.operators or _damage:
            print("panicked at src/ops.rs:3:9: out of cheese", file=sys.stderr, flush=True)
            os.abort()
        return prepared

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"
