"""What every screen has in common.

A screen bounds distances cheaply, in float32 and in units of `Panels.scale`, for a row and a
*panel* of `LANES` centers at a time. It estimates the distance between stand-ins for the row x and
the center c, which lie within e(x) and e(c) of them. So, with e = e(x) + e(c),

    lower = estimate * shrink - e  <=  |x - c|  <=  (lower + 2 e) * grow = upper
"""

import math
from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.jit import Array

#: The relative error of one float32 operation.
ROUNDING = 2.0**-24
#: The relative error of one float64 operation.
ROUNDING_F64 = 2.0**-53
#: The share by which a sparse center's stored |c|^2 may be off. An update that would exceed it sums
#: the squares anew.
SQUARE_ERROR = 2.0**-41
#: Scaled values are at most about 2^30, so no distance comes near this.
FAR = np.float32(2.0**100)
#: Squares below 2^-126 underflow. This much in every e covers 2^26 of them.
TINY = 2.0**-50
#: A margin for the handful of roundings in one step of bookkeeping.
UP, DOWN = np.float32(1 + 8 * ROUNDING), np.float32(1 - 8 * ROUNDING)
#: Rechecks that a thread makes before it judges a screen.
PATIENCE = 4096


class Panels(NamedTuple):
    """The centers' places in the panels. A *slot* is panel * LANES + lane."""

    center: Array  # (slots,) int32: who is in a slot; -1 pads the last panel
    square: Array  # (slots,) float32: |c|^2
    error: Array  # (slots,) float32: e(c); -FAR in the padding, which puts it out of reach
    noise: Array  # (1,) float64: how far the reference may be from a true distance
    scale: float
    shrink: np.float32
    grow: np.float32


def shrink_and_grow(error: float) -> tuple[np.float32, np.float32]:
    """Return `Panels.shrink` and `Panels.grow` for an estimate with this relative error.

    A lower bound takes three float32 operations beyond the estimate, and `shrink` itself has
    rounded: 16 roundings cover that. The upper bound must undo `shrink`, allow for the error in the
    other direction, and takes four operations of its own, for which 32 more are ample.
    """
    margin = error + 16 * ROUNDING
    return np.float32(math.exp(-margin)), np.float32(math.exp(2 * margin + 32 * ROUNDING))
