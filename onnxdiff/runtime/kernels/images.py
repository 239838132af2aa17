"""Decoding image files."""

from __future__ import annotations

import io

import numpy as np

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.registry import Array, Namespace, kernel

# Those of the spec alone: Pillow would hand some others to outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}


@kernel("ImageDecoder", host_only=True)
def image_decoder(xp: Namespace, stream: Array, *, pixel_format: str) -> Array:
    """A stream that cannot be decoded gives an empty image, as the spec says."""
    check_choice("pixel_format", pixel_format, _MODES)
    try:
        from PIL import Image
    except ImportError:
        raise ValueError("it needs Pillow, the images extra: pip install pillow") from None
    mode = _MODES[pixel_format]
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            pixels = np.atleast_3d(np.array(image.convert(mode)))
    except (OSError, ValueError, SyntaxError):
        return np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
