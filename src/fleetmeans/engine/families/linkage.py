"""Linkage matrices, with each merge's sides in the order found, and cutting them into clusters.

Row s of SciPy's *linkage matrix* has the two sides of the merge that makes cluster n + s, its
*height*, which is their distance, and its size. *Condensed* distances are the flat upper triangle.
The kernels compute a *norm's sum* for a pair: its squared Euclidean or its Manhattan distance. They
name a cluster by one of its rows, and keep it as a *point* in panels, with NaN in unused slots.
"""

import heapq

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import scale_rows
from fleetmeans.engine.families.metrics import PAIR_METRICS
from fleetmeans.engine.families.points import neighbors_together, span_points, suits_tree
from fleetmeans.engine.runtime.buffers import aligned_empty, as_panels
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.distance.norms import Norm
from fleetmeans_kernels.families import linkage as kernels
from fleetmeans_kernels.families.linkage import Merges, Points
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

METHODS = {
    "single": kernels.SINGLE,
    "complete": kernels.COMPLETE,
    "average": kernels.AVERAGE,
    "ward": kernels.WARD,
}
#: The share by which rounding may have changed a height, or the root of a cosine distance.
HEIGHT_ROUNDING = 2.0**-43
#: The most binary digits of a round number.
ROUND_BITS = 16
#: The points are compacted once less than this share of them is still in use.
_COMPACT_BELOW = 7 / 8
#: What one merge costs for each point beside reading its features, in values read.
_POINT_OVERHEAD = 4
#: What one merge in a matrix costs for each row, in values read.
_MATRIX_ROW_COST = 8
_FLOAT64_BYTES = 8


def _new_merges(n: int) -> Merges:
    """Return room for the merges of n rows, each of which is still a cluster of its own."""
    return Merges(
        pairs=np.empty((n - 1, 2), np.int64),  # a row of each side
        heights=np.empty(n - 1),
        size=np.ones(n),  # of the cluster that each row names; zero once it names none
        chain=np.zeros(n + 1, np.int64),  # a length, then a chain of nearest neighbors
    )


def _in_float64(data: Dataset, rows: Array) -> Array:
    """Return some rows in float64, and under the cosine metric with length one."""
    values = data.layout.matrix[rows].astype(np.float64)
    units = data.rows.units
    return scale_rows(values, units[rows], copy=False) if units.size else values


def _pack(data: Dataset, order: Array, norm: Norm) -> Points:
    """Return all rows as points in panels, with row `order[s]` in slot s.

    The result's `row` has the row in each slot, and its `slot` has the slot of each row.
    """
    panels = aligned_empty((-(-data.n // LANES), data.d, LANES), np.float64)
    step = 1 + tuning.SLAB_VALUES // (LANES * data.d)
    for first in range(0, len(panels), step):
        values = _in_float64(data, order[first * LANES : (first + step) * LANES])
        panels[first : first + step] = as_panels(values, LANES, np.nan, np.float64)
    slot = np.zeros(data.n, np.int64)
    slot[order] = np.arange(data.n)
    return Points(panels, np.resize(order, len(panels) * LANES), slot, norm)


def _compact_points(points: Points, rows: Array) -> Points:
    """Return only the points that some rows name, moved to the first slots of the same arrays.

    `rows` must be in the order of their slots.
    """
    panels = points.panels
    slots = points.slot[rows]
    count = -(-len(rows) // LANES)
    step = 1 + tuning.SLAB_VALUES // panels[0].size
    for first in range(0, count, step):
        some = slots[first * LANES : (first + step) * LANES]
        moved = as_panels(panels[some // LANES, :, some % LANES], LANES, np.nan, np.float64)
        panels[first : first + len(moved)] = moved
    points.slot[rows] = np.arange(len(rows))
    return points._replace(panels=panels[:count], row=np.resize(rows, count * LANES))


def _merge_points(data: Dataset, method: str, norm: Norm) -> Merges:
    """Find the merges of single or of Ward's linkage, in linear memory.

    Single linkage grows Prim's spanning tree, and `to_tree` has each slot's distance to it. Ward's
    follows chains of nearest centroids. Near rows share a panel, so that far panels are left early.
    Each kernel call makes only the merges up to number `until`, so that Ctrl-C is seen.
    """
    n = data.n
    merges = _new_merges(n)
    rows = neighbors_together(data.layout.matrix, data.rows.units)  # the row in each slot
    points = _pack(data, rows, norm)
    to_tree = np.where(np.arange(len(points.row)) < n, np.inf, np.nan)  # for single linkage
    done = 0
    while done < n - 1:
        values_per_merge = (n - done) * (data.d + _POINT_OVERHEAD)
        until = min(n - 1, done + 1 + tuning.LINKAGE_CALL_VALUES // values_per_merge)
        if method == "single":
            kernels.grow_tree(points, merges, to_tree, done, until)
        else:
            kernels.chain_centroids(points, merges, done, until)
        done = until
        if n - done < _COMPACT_BELOW * len(rows):
            kept = np.flatnonzero(merges.size[rows])
            rows = rows[kept]
            points = _compact_points(points, rows)
            padding = len(points.row) - len(kept)
            to_tree = np.pad(to_tree[kept], (0, padding), constant_values=np.nan)
    return merges


def _merge_in_matrix(matrix: Array, n: int, method: str) -> Merges:
    """Find the merges from the condensed distances between n rows, which are overwritten.

    For Ward's linkage they must be squared. Each kernel call is short, so that Ctrl-C is seen.
    """
    merges = _new_merges(n)
    alive = np.arange(n)  # the kernel's list of the rows that still name a cluster
    merges_per_call = 1 + tuning.LINKAGE_CALL_VALUES // (_MATRIX_ROW_COST * n)
    for done in range(0, n - 1, merges_per_call):
        until = min(done + merges_per_call, n - 1)
        kernels.chain_matrix(matrix, METHODS[method], merges, alive, done, until)
    return merges


def _linkage_matrix(pairs: Array, heights: Array) -> Array:
    """Return SciPy's linkage matrix for some merges. Both arguments are sorted in place."""
    order = heights.argsort(kind="stable")
    pairs[:] = pairs[order]
    heights.sort()
    del order  # which lowers the peak of memory
    out = np.empty((len(heights), 4))
    # This writes the sides and the sizes. Its second argument is a union-find forest of clusters.
    kernels.number_merges(pairs, np.arange(2 * len(heights) + 1), out)
    out[:, 2] = heights
    return out


def _condensed_sums(data: Dataset, method: str, norm: Norm) -> Array:
    """Return the norm's sums of all pairs, condensed. `method` only serves a MemoryError's text."""
    n = data.n
    pairs = n * (n - 1) // 2
    subject = f"The distances between {n:,} rows, which {method} linkage needs,"
    check_fits(_FLOAT64_BYTES * pairs, subject)
    matrix = np.empty(pairs)
    points = _pack(data, np.arange(n), norm)
    job = Job(
        data.team,
        kernels.condense,
        len(points.panels),
        work=tuning.CONDENSE(pairs, data.d),
        scratch=lambda _: (np.empty((LANES, LANES)),),
    )
    job.run(points, matrix)
    return matrix


def _ward_by_centroids(n: int, d: int) -> bool:
    """Tell whether Ward's linkage works on centroids, and not on a matrix of all distances.

    The matrix is faster for many features, but is taken only while it is small.
    """
    matrix_bytes = _FLOAT64_BYTES * (n * (n - 1) // 2)
    return d <= tuning.WARD_MATRIX_FEATURES or matrix_bytes > tuning.WARD_MATRIX_BYTES


def link_rows(data: Dataset, method: str, metric: str) -> Array:
    """Return the linkage matrix of dense rows, for the linkage and the metric of these names."""
    n = data.n
    pair_metric = PAIR_METRICS[metric]
    norm = pair_metric.norm
    if method == "average":  # a mean of distances does not follow from the mean of their sums
        sums = _condensed_sums(data, method, norm)
        return link_distances(pair_metric.distances_from_sums(sums), n, method)
    if method == "single" and suits_tree(n, data.d):
        # Up to three features, a tree of boxes finds the merges in about n log n steps.
        points = _in_float64(data, np.arange(n)) if data.metric.scales_rows else data.layout.matrix
        merges = span_points(points, norm, data.team)
    elif method == "single" or (method == "ward" and _ward_by_centroids(n, data.d)):
        merges = _merge_points(data, method, norm)
    else:
        merges = _merge_in_matrix(_condensed_sums(data, method, norm), n, method)
    return _linkage_matrix(merges.pairs, pair_metric.distances_from_sums(merges.heights))


def link_distances(matrix: Array, n: int, method: str) -> Array:
    """Return the linkage matrix of n rows' condensed float64 distances, which are overwritten."""
    if method != "ward":
        merges = _merge_in_matrix(matrix, n, method)
        return _linkage_matrix(merges.pairs, merges.heights)
    merges = _merge_in_matrix(np.square(matrix, out=matrix), n, method)
    heights = PAIR_METRICS["euclidean"].distances_from_sums(merges.heights)
    return _linkage_matrix(merges.pairs, heights)


def is_rounded(method: str, metric: str) -> bool:
    """Tell whether a height that should be a round number may miss it, even for whole numbers.

    If so, `snap_heights` is needed. The other methods take a height from a single distance.
    """
    return metric == "cosine" or method in ("average", "ward")


def snap_heights(tree: Array) -> None:
    """Make the heights in a linkage matrix exact that are round numbers but for rounding.

    An example is the cosine distance 1 of rows that share no column.
    """
    fractions, exponents = np.frexp(tree[:, 2])
    rounded = np.round(fractions * 2**ROUND_BITS) / 2**ROUND_BITS
    near = np.abs(fractions - rounded) <= HEIGHT_ROUNDING
    tree[near, 2] = np.ldexp(rounded[near], exponents[near])


def cut(children: Array, k: int) -> Array:
    """Return the labels of the k clusters before the last merges, numbered as scikit-learn does.

    `children` is (n - 1, 2): the two sides of each merge, as in a linkage matrix.
    """
    n = len(children) + 1
    # The k clusters' nodes, negated so that the latest is on top. A label is an index into this.
    heap = [-(2 * n - 2)]
    for left, right in children[::-1][: k - 1].tolist():
        heapq.heappush(heap, -left)
        heapq.heappushpop(heap, -right)
    # Each node points at its parent below the cut; doubling the steps leads all to their tops.
    top = np.arange(2 * n - 1)
    top[children[: n - k]] = np.arange(n, 2 * n - k)[:, None]
    higher = top[top]
    while not np.array_equal(higher, top):
        top = higher
        higher = top[top]
    numbers = np.zeros(2 * n - 1, np.intp)
    numbers[np.negative(heap)] = np.arange(k)
    return numbers[top[:n]]
