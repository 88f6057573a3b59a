"""The m nearest centers of sparse rows.

Row i of `out.center` and `out.square`, both (n, m), is a *heap* of centers and squared distances,
with the farthest first. `empty_heap` fills it with centers 0 to m - 1 at one given distance, and
`offer` replaces its farthest center with a nearer one. The screens' units are values times the
table's scale.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.recheck import RIGHT_ANGLE
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_bounds, upper_bound
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, unit
from fleetmeans_kernels.distance.heap import Nearest, empty_heap, offer, sort_heap
from fleetmeans_kernels.distance.margins import Panels
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes


class Search(NamedTuple):
    """Which centers are searched, and which of them may be left out."""

    panels: Panels  # the centers' scaled |c|^2 and error margins, for the screen
    k: int
    #: A center may be left out if its squared distance is more than this beyond the row's least, in
    #: the screens' units.
    window: float


@inlined
def _lowest_uppers(
    screen: SparseScreen, panels: Panels, k: int, sizes: Any, lower: Array, out: Nearest, i: int
) -> None:
    """Write row i's lower bounds to `lower`, and its m least upper bounds to its heap in `out`.

    The bounds are on squared distances, in the screens' units. `sum_dots` must have filled
    `screen.dots` for the row, and returned its `sizes`, from which the screen's error follows.
    """
    m = out.center.shape[1]
    empty_heap(out, i, np.inf)
    for slot in range(0, k, LANES):
        bounds = sparse_bounds(screen, panels, slot, sizes)
        vector.store(lower, slot, bounds)
        greatest = vector.get(out.square, i * m)  # the top of the heap
        mask = vector.at_most(bounds, greatest) & first_lanes(k - slot)
        while mask:
            j = slot + vector.lowest_bit(mask)
            mask &= mask - 1
            upper = upper_bound(screen, panels, j, vector.get(lower, j), sizes)
            offer(out, i, np.float64(upper), j)


@inlined
def _limit(out: Nearest, i: int, window: float) -> float:
    """Return min(greatest, least + window) of the upper bounds in row i's heap.

    A center whose lower bound is beyond this is not among the m nearest, or may be left out.
    """
    m = out.center.shape[1]
    limit = vector.get(out.square, i * m)
    for position in range(1, m):
        limit = vector.minimum(vector.get(out.square, i * m + position) + window, limit)
    return limit


@inlined
def _measure_within(
    rows: SparseRows, i: int, table: TermTable, k: int, lower: Array, limit: float, out: Nearest
) -> None:
    """Fill row i's heap by the reference, from the centers with `lower[j] <= limit`.

    A zero row under the cosine metric gets the first m centers, at the squared distance 2.
    """
    if unit(rows, i) == 0:  # a zero row under the cosine metric
        empty_heap(out, i, RIGHT_ANGLE)
        return
    empty_heap(out, i, np.inf)
    for slot in range(0, k, LANES):
        mask = vector.at_most(vector.load(lower, slot), limit) & first_lanes(k - slot)
        while mask:
            j = slot + vector.lowest_bit(mask)
            mask &= mask - 1
            offer(out, i, distance(rows, i, table, j), j)


@kernel
def nearest_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    out: Nearest,
    search: Search,
    screen: SparseScreen,
    lower: Array,
) -> None:
    """Fill `out`, (n, m), with each row's nearest centers and squared distances, the nearest first.

    The queue counts rows, and `lower` is float32 scratch for each slot. In place of a center that
    `search.window` leaves out, there is a farther one or an infinite distance.
    """
    panels, k, window = search
    for first, last in claims(queue):
        for i in range(first, last):
            sizes = sum_dots(screen, rows, i, table, k)
            _lowest_uppers(screen, panels, k, sizes, lower, out, i)
            _measure_within(rows, i, table, k, lower, _limit(out, i, window), out)
            sort_heap(out, i)
