"""OpenCV's dnn module."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from . import BaseSession, require_numpy_tensors

_FED_AS_FLOAT32 = ("float16", "int64") if cv2.__version__ < "5" else ("float16",)


def start(module: str) -> str:
    return cv2.__version__


class Session(BaseSession):
    def load(self, **settings: Any) -> None:
        self._net = cv2.dnn.readNetFromONNX(self.path)
        self._shapes: list[Any] | None = None

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        require_numpy_tensors(feeds)
        shapes = [value.shape for value in feeds.values()]
        # A net keeps what it worked out for earlier sizes, so a result would depend on the runs before it.
        if self._shapes not in (None, shapes):
            self.load()
        self._shapes = [None]  # Nor is it fit for use after a failure.
        for name, value in feeds.items():
            self._net.setInput(
                value.astype(np.float32) if value.dtype.name in _FED_AS_FLOAT32 else value, name
            )
        outputs = self._net.forward(self.outputs)
        self._shapes = shapes
        # An empty tensor comes as None.
        return [np.empty(0, np.float32) if output is None else np.array(output) for output in outputs]
