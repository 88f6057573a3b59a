"""An order of the centers in which each panel holds neighbors, so that a row needs few panels.

The order changes the time of a fit and nothing else.
"""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


def _split(points: Array, size: int) -> Array:
    """Center the points, and return an order whose first `size` and the rest are compact halves."""
    # einsum, because a BLAS call would leave its threads spinning beside ours.
    points -= np.einsum("jf->f", points) / len(points)
    direction = points[np.einsum("jf,jf->j", points, points).argmax()]
    order = np.einsum("jf,f->j", points, direction).argsort()
    for _ in range(tuning.ORDER_ROUNDS):
        direction = np.einsum("jf->f", points[order[size:]])
        order = np.einsum("jf,f->j", points, direction).argsort()
    return order


def neighbor_order(centers: Array, scale: float) -> Array:
    """Return the centers' numbers, halved again and again at a panel's boundary."""
    points = np.subtract(centers, centers[0], dtype=np.float64)
    points = np.multiply(points, scale, out=points).astype(np.float32)
    order = np.arange(len(points), dtype=np.int32)
    pending = [order]
    while pending:
        members = pending.pop()
        if len(members) > LANES:
            size = -(-len(members) // LANES) // 2 * LANES
            members[:] = members[_split(points[members], size)]
            pending += [members[:size], members[size:]]
    return order
