"""Which three nodes of a statically quantized MiniLM to keep in float: onnxdiff against trying each node.

    python benchmarks/culprits.py FOLDER [--operators MatMul ...]

It needs `fetch_models.py FOLDER` first. Trying each node takes minutes, though it calibrates only once.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import onnxdiff


class Quantizer(quantization.CalibrationDataReader):
    def __init__(self, folder: Path, scratch: Path, operators: list[str]) -> None:
        self.source, self.result = scratch / "float.onnx", scratch / "int8.onnx"
        # The quantizer wants opset 13 or later.
        with onnxdiff.convert(folder / "minilm.onnx", 14) as conversion:
            conversion.save(self.source)
        self._samples = [dict(np.load(file)) for file in (folder / "sentences").iterdir()]
        self._unread, self._expected = iter(self._samples), self._outputs(self.source)
        self._options = {"op_types_to_quantize": operators, "calibration_cache_path": scratch / "ranges.json"}

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._unread, None)

    def error_without(self, nodes: Iterable[str]) -> float:
        """The mean relative error on onnxruntime."""
        quantization.quantize_static(
            self.source, self.result, self, nodes_to_exclude=[*nodes], **self._options
        )
        pairs = zip(self._expected, self._outputs(self.result), strict=True)
        return float(np.mean([np.linalg.norm(new - old) / np.linalg.norm(old) for old, new in pairs]))

    def quantized_nodes(self) -> list[str]:
        nodes = onnx.load(self.result).graph.node
        dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        quantized = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
        return [n.name for n in nodes if dequantized.intersection(n.input) and n.output[0] in quantized]

    def _outputs(self, model: Path) -> list[np.ndarray]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model, options)
        return [session.run(None, feeds)[0] for feeds in self._samples]


def main(folder: Path, operators: list[str]) -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        quantizer = Quantizer(folder, Path(scratch), operators)
        whole, nodes = quantizer.error_without([]), quantizer.quantized_nodes()
        print(f"{len(nodes)} quantized nodes, error {whole:.3f}", flush=True)

        def by_onnxdiff() -> list[str]:
            report = onnxdiff.compare(quantizer.source, quantizer.result, True, inputs=folder / "sentences")
            return report.data["keep_in_float"]["nodes"]

        def by_trying_each() -> list[str]:
            return sorted(nodes, key=lambda node: quantizer.error_without([node]))[:3]

        for search in (by_onnxdiff, by_trying_each):
            start, chosen = time.process_time(), search()
            seconds, error = time.process_time() - start, quantizer.error_without(chosen)
            print(
                f"{search.__name__}: {seconds:.1f} s of CPU, error {error:.3f} without {chosen}", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--operators", nargs="+", default=[], help="by default, all that it can quantize")
    main(**vars(parser.parse_args()))
