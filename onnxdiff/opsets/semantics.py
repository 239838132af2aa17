"""What new operator versions change that their signatures do not show.

Keys are (domain, operator, the new version). The default domain is "".
"""

from __future__ import annotations

from collections.abc import Mapping

OperatorVersion = tuple[str, str, int]


def _rows(op_types: str, version: int, sentence: str, domain: str = "") -> dict[OperatorVersion, str]:
    return {(domain, op_type, version): sentence for op_type in op_types.split()}


SEMANTIC_CHANGES: Mapping[OperatorVersion, str] = {
    **_rows("Clip", 6, "A bound that is left out is now the float32 limit, which clips large doubles."),
    **_rows("Selu", 6, "The defaults of alpha and gamma move from 1.6732 and 1.0507 to more digits."),
    **_rows("BatchNormalization", 7, "A node with one output now infers, where the default was to train."),
    **_rows("Dropout", 7, "A node now passes its input through, where the default was to train."),
    **_rows("PRelu", 7, "A 1-D slope now runs along the last axis, not along the channels."),
    **_rows("Scan", 9, "The batch axis and the sequence_lens input are gone, so axis 0 is scanned, not 1."),
    **_rows("Dropout", 10, "The mask is now boolean, not of the data's type."),
    **_rows("Clip", 11, "A bound that is left out is now the limit of the data's type, not of float32."),
    **_rows("ConvTranspose", 11, "When pads are derived, the text puts the odd unit at the other end."),
    **_rows("OneHot", 11, "A negative index now counts from the end, where it gave a row of off values."),
    **_rows(
        "Resize",
        11,
        "Sampling now defaults to half_pixel and round_prefer_floor, not asymmetric and floor, "
        "and the second input is roi, not scales.",
    ),
    **_rows(
        "Hardmax LogSoftmax Softmax",
        13,
        "It now works along one axis (default -1), not over all dimensions from axis (default 1) on.",
    ),
    **_rows("RoiAlign", 16, "Boxes now shift by half a pixel by default; output_half_pixel is the old way."),
    **_rows("DFT", 20, "The default axis moves from 1 to -2."),
    **_rows("GroupNormalization", 21, "Scale and bias are now per channel, not per group."),
    **_rows(
        "AveragePool LpPool MaxPool",
        22,
        "With ceil_mode=1, a last window that starts in the end padding is now dropped.",
    ),
    **_rows("Attention", 24, "A mask whose last dimension is 1 is now padded with -inf, not broadcast."),
    **_rows(
        "Cast CastLike", 24, "A saturating cast of infinity to an FNUZ float8 now gives the limit, not NaN."
    ),
    **_rows("HammingWindow", 29, "The coefficients now default to 0.54 and 0.46, not 25/46 and 21/46."),
    **_rows(
        "LabelEncoder",
        4,
        "A NaN key now matches every NaN, and the last of repeated keys wins.",
        domain="ai.onnx.ml",
    ),
}
"""Operator versions after which the same node computes something else."""

NEW_RESTRICTIONS: Mapping[OperatorVersion, str] = {
    **_rows("Upsample", 7, "The mode bilinear is now spelled linear."),
    **_rows("Resize", 13, "The coordinate transformation tf_half_pixel_for_nn is gone."),
    **_rows("BatchNormalization", 14, "More than one output now needs training_mode=1."),
    **_rows("Split", 18, "A node without the split input now needs num_outputs."),
    **_rows("GridSample", 20, "The modes bilinear and bicubic are now spelled linear and cubic."),
}
"""Operator versions that refuse nodes which were valid, by a rule that stands only in the description."""
