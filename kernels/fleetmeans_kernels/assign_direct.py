"""Assignment by the reference distance alone, for so few centers or rows that no screen pays.

Its one bound for each row is Hamerly's (2010): the margin by which the row's center won, kept as
the reading of a clock that adds up how far the centers move.
"""

import numpy as np

from fleetmeans_kernels.centers import Centers, DenseCenters
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.distance import distance
from fleetmeans_kernels.rows import AHEAD, Rows, prefetch_row
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import get, maximum, minimum, root, store

#: Far more than the relative rounding of the reference and of the clock.
MARGIN = 2.0**-24


@inlined
def two_nearest(rows: Rows, i: int, centers: Centers, k: int) -> tuple[int, float, float]:
    """Return a row's label, its squared distance, and that of the next center."""
    label, best, second = 0, np.inf, np.inf
    for j in range(k):
        exact = distance(rows, i, centers, j)
        label = j if exact < best else label
        best, second = minimum(exact, best), minimum(maximum(exact, best), second)
    return label, best, second


@kernel
def assign_direct(
    queue: Array,
    rows: Rows,
    centers: DenseCenters,
    labels: Array,
    due: Array,
    clock: float,
    noise: float,
    waiting: Array,
) -> tuple[int, int, bool]:
    """Label the rows that are `due` by the clock, and count the distances. `waiting` is scratch."""
    first = last = scanned = 0
    k = len(centers.values)
    while True:
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return scanned * k, 0, False
        count = 0
        while first < last and count < waiting.size:
            store(waiting, count, first)
            count += get(due, first) <= clock
            first += 1
        for at in range(count):
            prefetch_row(rows, get(waiting, minimum(at + AHEAD, count - 1)))
            i = get(waiting, at)
            label, best, second = two_nearest(rows, i, centers, k)
            store(labels, i, label)
            store(
                due,
                i,
                (clock + root(second)) * (1 - MARGIN) - root(best) * (1 + MARGIN) - 2 * noise,
            )
        scanned += count
