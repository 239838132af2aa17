"""Where the NaN or infinity in an output arises."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from onnxdiff.comparator.culprits.examination import Examination
from onnxdiff.comparator.tolerance import is_float
from onnxdiff.model import Node


def origin(examination: Examination, outputs: Collection[str]) -> Node | None:
    """The first node of the new model from which values that are not finite lead to one of those outputs.

    What is only the -inf of a mask is no origin, though it may turn to NaN at a node that is.
    """
    cutter, harmful = examination.cutters[1], set[str]()
    for name, value in cutter.session.trace(examination.feeds[1]):
        if is_float(value) and not (finite := np.isfinite(value)).all():
            seen = examination.seen.get(name)
            is_as_before = seen is not None and seen.unmasked < np.inf
            if not is_as_before and (seen is not None or not np.isneginf(value[~finite]).all()):
                harmful.add(name)
    if not (names := harmful.intersection(outputs)):
        return None
    tame = {name for name in cutter.graph.producers if name not in harmful}
    return next(iter(cutter.ancestors(names, tame)), None)
