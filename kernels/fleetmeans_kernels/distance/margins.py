"""What every screen has in common.

A screen bounds distances cheaply, in float32 and in units that a power of two has scaled.
"""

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
UP = np.float32(1 + 8 * ROUNDING)
DOWN = np.float32(1 - 8 * ROUNDING)
#: Rechecks that a thread makes before it judges a screen.
PATIENCE = 4096


class Panels(NamedTuple):
    """What the sparse screen knows of the centers. A *panel* is `LANES` of them, in their order."""

    square: Array  # (whole panels,) float32: |c|^2
    error: Array  # (whole panels,) float32; -FAR in the padding, which puts it out of reach
    noise: Array  # (1,) float64: how far the reference may be from a true distance
    scale: float
