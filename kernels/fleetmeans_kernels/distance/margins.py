"""The rounding margins and limits that all screens share.

A screen bounds distances cheaply. It works in float32, on values that were scaled by a power of two
so that no square overflows. `docs/exactness.md` derives each screen's error.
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
#: A finite value that serves as an infinite distance. Scaled values are at most about 2^30, so no
#: true distance comes near it.
FAR = np.float32(2.0**100)
#: A length that is added to each error bound, for squares below 2^-126, which underflow in float32.
#: Its own square, 2^-100, covers 2^26 of them.
TINY = 2.0**-50
#: A factor that keeps an upper bound true through the few roundings in one update of it.
UP = np.float32(1 + 8 * ROUNDING)
#: A factor that keeps a lower bound true through the few roundings in one update of it.
DOWN = np.float32(1 - 8 * ROUNDING)


class Panels(NamedTuple):
    """What the sparse screen knows of the centers, in scaled and squared units.

    A *panel* is `LANES` consecutive centers. `slots` is k, rounded up to whole panels.
    """

    square: Array  # (slots,) float32: |c|^2
    #: (slots,) float32: the center's own error, which is taken off each lower bound on a squared
    #: distance to it. It is -FAR beyond k, so that no padding wins.
    error: Array
    noise: Array  # (1,) float64: a margin for the rounding of the reference distance
    scale: float  # the power of two by which the screen multiplies all values
