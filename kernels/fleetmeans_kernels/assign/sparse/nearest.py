"""The m nearest centers of sparse rows."""

import numpy as np

from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_bounds, upper_bound
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, unit
from fleetmeans_kernels.distance.heap import Nearest, empty_heap, offer, sort_heap
from fleetmeans_kernels.distance.margins import Panels
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes


@kernel
def nearest_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    out: Nearest,
    panels: Panels,
    k: int,
    window: float,
    screen: SparseScreen,
    lower: Array,
) -> None:
    """Fill `out`, the nearest first. `lower` is float32 scratch for each slot.

    A row's heap first finds the m-th least upper bound, and then ranks the centers below that.
    It may leave out those more than a `window` behind the nearest, in the screen's squares.
    """
    m = out.center.shape[1]
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            facts = sum_dots(screen, rows, i, table, k)
            empty_heap(out, i, np.inf)
            for slot in range(0, k, LANES):
                vector.store(lower, slot, sparse_bounds(screen, panels, slot, facts))
                mask = vector.at_most(
                    vector.load(lower, slot), vector.get(out.square, i * m)
                ) & first_lanes(k - slot)
                while mask:
                    j = slot + vector.lowest_bit(mask)
                    mask = mask & (mask - 1)
                    offer(
                        out,
                        i,
                        np.float64(upper_bound(screen, panels, j, vector.get(lower, j), facts)),
                        j,
                    )
            limit = vector.get(out.square, i * m)
            for place in range(1, m):
                limit = vector.minimum(vector.get(out.square, i * m + place) + window, limit)
            empty_heap(out, i, np.inf if unit(rows, i) else 2.0)
            for slot in range(0, k if unit(rows, i) else 0, LANES):
                mask = vector.at_most(vector.load(lower, slot), limit) & first_lanes(k - slot)
                while mask:
                    j = slot + vector.lowest_bit(mask)
                    mask = mask & (mask - 1)
                    offer(out, i, distance(rows, i, table, j), j)
            sort_heap(out, i)
