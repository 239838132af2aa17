"""The kinds of input on which two forms of one computation are most likely to differ."""

from __future__ import annotations

from enum import Flag, auto


class EdgeCase(Flag):
    SIZES = auto()
    """Open dimensions of 1, and odd ones."""
    TIES = auto()
    """Equal values, zeros, and values halfway between two integers."""
    LARGE = auto()
    """Floats of large magnitude, and integers that a float cannot hold."""
    NAN = auto()
    INFINITY = auto()
    MASKED_ROWS = auto()
    """Rows that are wholly false, -inf or the lowest finite number."""
    NON_FINITE = NAN | INFINITY


NO_EDGE_CASE = EdgeCase(0)
