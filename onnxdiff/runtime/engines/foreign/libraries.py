"""What sets the foreign runtimes apart, beyond how their adapters call them."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Library:
    adapter: str
    """A module in `worker/adapters`."""
    module: str = ""
    distribution: str = ""
    """As Python imports it, and as pip knows it."""
    unneeded: tuple[str, ...] = ()
    """Its requirements that are not installed with it."""
    takes_numpy_2_from: str = "0"
    """Older releases do not say that they need NumPy 1."""
    optimizes: bool = True
    """Making an inner value an output may change what it computes."""
    has_cuda: bool = False
    changes_representation: bool = False
    """An output may come in another type than the model declares, or with other axes of size 1."""
    traces_any_value: bool = False
    """Otherwise an inner value can be made an output only if it is a float tensor, and is declared."""
    takes_data_folder_from: tuple[int, int] | None = None
    """From this release, external data need not lie beside the model."""
    has_arena: bool = False
    """It caps its own memory, on every system."""
    slowness: int = 1
    """A factor on the time that it gets."""


_ONNXRUNTIME = Library(
    "onnxruntime",
    "onnxruntime",
    "onnxruntime",
    unneeded=("coloredlogs", "flatbuffers", "protobuf", "sympy"),  # Only its tools use them.
    takes_numpy_2_from="1.19",
    has_cuda=True,
    traces_any_value=True,
    takes_data_folder_from=(1, 21),
)

LIBRARIES = {
    "onnxruntime": replace(_ONNXRUNTIME, optimizes=False, has_arena=True),
    "onnxruntime-optimized": _ONNXRUNTIME,
    "openvino": Library(
        "openvino",
        "openvino",
        "openvino",
        unneeded=("openvino-telemetry",),
        takes_numpy_2_from="2024.2",
        changes_representation=True,
    ),
    "opencv": Library(
        "opencv", "cv2", "opencv-python-headless", takes_numpy_2_from="4.10.0.84", changes_representation=True
    ),
    "tract": Library("tract", "tract", "tract", changes_representation=True),
    "onnx": Library(
        "reference",
        "onnx",
        "onnx",
        takes_numpy_2_from="1.17",
        optimizes=False,
        traces_any_value=True,
        slowness=30,
    ),
    "backend": Library("backend", has_cuda=True, slowness=30),
}
