"""Agglomerative clustering, after Müllner, "Modern hierarchical, agglomerative clustering
algorithms" (2011): Prim's tree for single linkage, and nearest-neighbor chains for the others.

Points lie in panels, where a NaN in feature 0 marks a slot that is not in use. A *distance* between
points is squared Euclidean if `norm.squares`, and else Manhattan. A merge's *height* is the
distance of its two sides. A cluster is named by one of its rows. A *condensed* matrix is SciPy's
flat upper triangle of distances, row by row. The serial kernels make the merges from number `done`
up to `until` and then return, so that Ctrl-C is seen.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.distance.norms import Norm, add_gaps
from fleetmeans_kernels.families.panels import fill_square, gaps_to_panel, slot_offset
from fleetmeans_kernels.families.union_find import find_root
from fleetmeans_kernels.runtime.cpu import COLUMN_AHEAD, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

SINGLE, COMPLETE, AVERAGE, WARD = range(4)
#: Features between two tests of whether all of a panel's points are too far already.
_TEST_EVERY = 4
#: The factor by which a bound on Ward's costs allows for their rounding.
_WARD_MARGIN = 1.000001
#: The column of a linkage matrix that holds the clusters' sizes.
_SIZE = 3


class Points(NamedTuple):
    """A point for each cluster that can still be merged."""

    panels: Array  # (panels, d, LANES) float64
    row: Array  # (slots,) int64: the row that names the cluster in each slot
    slot: Array  # (n,) int64: the slot of the cluster that each row names
    norm: Norm


class Merges(NamedTuple):
    """The merges so far, in the order in which they were found."""

    pairs: Array  # (n - 1, 2) int64: a row of each side
    heights: Array  # (n - 1,) float64
    size: Array  # (n,) float64: of the cluster that each row names; zero once it names none
    chain: Array  # (n + 1,) int64: its length, then rows that are each nearest to the one before


@inlined
def _offset(points: Points, row: int) -> int:
    """Return the flat offset of feature 0 of a row's point. Feature f is f * LANES further on."""
    return slot_offset(points.panels, vector.get(points.slot, row))


@inlined
def _distances(norm: Norm, panels: Array, offset: int, panel: int, enough: Any) -> Any:
    """Return the vector of distances from the point at an offset to the points of a panel.

    Once every lane exceeds `enough`, it returns the partial sums instead.
    """
    d = panels.shape[1]
    sums = vector.splat(0.0)
    for first in range(0, d, _TEST_EVERY):
        for f in range(first, vector.minimum(first + _TEST_EVERY, d)):
            sums = add_gaps(norm, sums, gaps_to_panel(panels, offset, panel, f))
        if not vector.at_most(sums, enough):
            break
    return sums


@inlined
def _pair(n: int, i: int, j: int) -> int:
    """Return the index of the distance between rows i and j in a condensed matrix of n rows."""
    low = vector.minimum(i, j)
    high = vector.maximum(i, j)
    return n * low - (low * (low + 3) >> 1) + high - 1


@kernel
def condense(queue: Array, points: Points, out: Array, square: Array) -> None:
    """Write the distances of all pairs into `out`, in SciPy's condensed order.

    Row i must be in slot i. The queue counts panels. `square` is (LANES, LANES) scratch, for the
    distances between the points of two panels.
    """
    n = points.slot.size
    for first, last in claims(queue):
        for own in range(first, last):
            for other in range(own, len(points.panels)):
                fill_square(points.norm, points.panels, own, points.panels, other, square)
                for i in range(own * LANES, vector.minimum((own + 1) * LANES, n)):
                    begin = vector.maximum(other * LANES, i + 1)
                    in_square = (i - own * LANES) * LANES - other * LANES
                    in_out = _pair(n, i, begin) - begin
                    for j in range(begin, vector.minimum((other + 1) * LANES, n)):
                        vector.store(out, in_out + j, vector.get(square, in_square + j))


@kernel
def grow_tree(points: Points, merges: Merges, nearest: Array, done: int, until: int) -> None:
    """Add rows to a minimum spanning tree, one for each merge. Its newest row is `merges.chain[1]`.

    `nearest` (slots,) holds each point's distance to the tree, or NaN once it is in the tree. A row
    is paired with the row added before it, which at that height is in its true neighbor's cluster.
    `vector.minimum` returns its second argument if either is NaN, which keeps or drops those marks.
    """
    for step in range(done, until):
        newest = vector.get(merges.chain, 1)
        best = np.inf
        best_panel = 0
        offset = _offset(points, newest)
        vector.store(nearest, vector.get(points.slot, newest), np.nan)
        for panel in range(len(points.panels)):
            to_tree = vector.load(nearest, panel * LANES)
            to_newest = _distances(points.norm, points.panels, offset, panel, to_tree)
            to_tree = vector.minimum(to_newest, to_tree)
            vector.store(nearest, panel * LANES, to_tree)
            if vector.at_most(to_tree, best):
                without_nan = vector.minimum(to_tree, vector.splat(np.inf))
                least = vector.smallest(without_nan)
                if least < best:
                    best = least
                    best_panel = panel
        lane = vector.lowest_bit(vector.at_most(vector.load(nearest, best_panel * LANES), best))
        added = vector.get(points.row, best_panel * LANES + lane)
        merges.pairs[step, 0] = newest
        merges.pairs[step, 1] = added
        merges.heights[step] = best
        merges.chain[1] = added
        merges.size[newest] = 0


@inlined
def _chain_end(merges: Merges) -> tuple[int, int]:
    """Return the chain's last row and the one before it (-1: none), starting a chain if need be."""
    if merges.chain[0] == 0:
        first = 0
        while vector.get(merges.size, first) == 0:
            first += 1
        merges.chain[0] = 1
        merges.chain[1] = first
    length = merges.chain[0]
    before = vector.get(merges.chain, length - 1) if length > 1 else -1
    return vector.get(merges.chain, length), before


@inlined
def _advance(
    merges: Merges, step: int, last: int, before: int, nearest: int, height: float
) -> bool:
    """Append to the chain the row that is `nearest` to its `last`, and return False.

    If that row is the one `before` the last, both leave the chain instead. They are then recorded
    as merge number `step`, at this `height`, and the result is True.
    """
    if nearest != before:
        merges.chain[0] += 1
        merges.chain[merges.chain[0]] = nearest
        return False
    merges.chain[0] -= 2
    merges.pairs[step, 0] = last
    merges.pairs[step, 1] = before
    merges.heights[step] = height
    return True


@inlined
def _ward(square: float, size_a: float, size_b: float) -> float:
    """Return a merge's squared height, given the squared distance of the two centroids."""
    return square * (2 * size_a * size_b / (size_a + size_b))


@inlined
def _nearest_centroid(points: Points, merges: Merges, a: int, before: int) -> tuple[int, float]:
    """Return the cluster that is cheapest to merge with cluster a, and Ward's cost of that.

    Of equal ones it is `before`, the cluster before a in the chain (-1: none), or else the lowest.
    The *cost* is the merge's squared height.
    """
    panels = points.panels
    offset = _offset(points, a)
    size = vector.get(merges.size, a)
    b = before
    best = np.inf
    if before >= 0:
        square = 0.0
        other_offset = _offset(points, before)
        for f in range(0, panels.shape[1] * LANES, LANES):
            gap = vector.get(panels, other_offset + f) - vector.get(panels, offset + f)
            square = vector.multiply_add(gap, gap, square)
        best = _ward(square, size, vector.get(merges.size, before))
    # No cluster is smaller than one row, which bounds the squared distance that can still win.
    square_per_cost = _WARD_MARGIN / _ward(1.0, size, 1.0)
    panel = vector.get(points.slot, a) // LANES
    for _ in range(len(panels)):
        squares = _distances(Norm(squares=True), panels, offset, panel, best * square_per_cost)
        mask = vector.at_most(squares, best * square_per_cost)
        while mask:
            lane = vector.lowest_bit(mask)
            mask &= mask - 1
            other = vector.get(points.row, panel * LANES + lane)
            cost = _ward(vector.lane_of(squares, lane), size, vector.get(merges.size, other))
            if other != a and (cost < best or (cost == best and b != before and other < b)):
                best = cost
                b = other
        panel = panel + 1 if panel + 1 < len(panels) else 0
    return b, best


@inlined
def _merge_centroids(points: Points, merges: Merges, gone: int, kept: int) -> None:
    """Give cluster `kept` the centroid and the size of its union with `gone`, and drop `gone`."""
    panels = points.panels
    share = merges.size[gone] / (merges.size[gone] + merges.size[kept])
    source = _offset(points, gone)
    target = _offset(points, kept)
    for f in range(0, panels.shape[1] * LANES, LANES):
        old = vector.get(panels, target + f)
        vector.store(panels, target + f, old + share * (vector.get(panels, source + f) - old))
    vector.store(panels, source, np.nan)
    merges.size[kept] = merges.size[kept] + merges.size[gone]
    merges.size[gone] = 0


@kernel
def chain_centroids(points: Points, merges: Merges, done: int, until: int) -> None:
    """Find Ward's merges in linear memory. The points are the clusters' centroids.

    The norm is always the Euclidean one, and the heights are squared.
    """
    while done < until:
        a, before = _chain_end(merges)
        b, cost = _nearest_centroid(points, merges, a, before)
        if _advance(merges, done, a, before, b, cost):
            _merge_centroids(points, merges, vector.minimum(a, b), vector.maximum(a, b))
            done += 1


@inlined
def _combined(
    method: int, to_a: float, to_b: float, height: float, a: float, b: float, c: float
) -> float:
    """Return the distance from a cluster to the union of two others, after Lance and Williams.

    The two have the sizes a and b and are `height` apart. The cluster has the size c, and is `to_a`
    and `to_b` from them. For Ward's method all these distances are squared.
    """
    if method == AVERAGE:
        return (a * to_a + b * to_b) / (a + b)
    if method == WARD:
        return ((a + c) * to_a + (b + c) * to_b - c * height) / (a + b + c)
    return vector.maximum(to_a, to_b) if method == COMPLETE else vector.minimum(to_a, to_b)


@kernel
def chain_matrix(
    matrix: Array, method: int, merges: Merges, alive: Array, done: int, until: int
) -> None:
    """Find merges in a condensed matrix of distances, which is overwritten.

    `alive[: n - done]` lists the rows that still name a cluster, rising, and is kept up to date.
    `method` is SINGLE, COMPLETE, AVERAGE or WARD, for which the distances must be squared. The
    distances of the row that is COLUMN_AHEAD places on in `alive` are prefetched.
    """
    n = merges.size.size
    while done < until:
        a, before = _chain_end(merges)
        count = n - done
        b = before
        best = vector.get(matrix, _pair(n, a, before)) if before >= 0 else np.inf
        for at in range(count):
            coming = vector.get(alive, vector.minimum(at + COLUMN_AHEAD, count - 1))
            vector.prefetch(matrix, _pair(n, a, coming))
            c = vector.get(alive, at)
            if c != a and vector.get(matrix, _pair(n, a, c)) < best:
                b = c
                best = vector.get(matrix, _pair(n, a, c))
        if _advance(merges, done, a, before, b, best):
            gone = vector.minimum(a, b)
            kept = vector.maximum(a, b)
            gone_size = merges.size[gone]
            kept_size = merges.size[kept]
            end = 0
            for at in range(count):
                coming = vector.get(alive, vector.minimum(at + COLUMN_AHEAD, count - 1))
                c = vector.get(alive, at)
                vector.prefetch(matrix, _pair(n, gone, coming))
                vector.prefetch(matrix, _pair(n, kept, coming))
                vector.store(alive, end, c)
                end += c != gone  # drops `gone` from the list without a branch
                if c != gone and c != kept:
                    to_gone = vector.get(matrix, _pair(n, gone, c))
                    to_kept = vector.get(matrix, _pair(n, kept, c))
                    size = merges.size[c]
                    to_both = _combined(method, to_gone, to_kept, best, gone_size, kept_size, size)
                    vector.store(matrix, _pair(n, kept, c), to_both)
            merges.size[kept] = gone_size + kept_size
            merges.size[gone] = 0
            done += 1


@kernel
def number_merges(pairs: Array, parent: Array, out: Array) -> None:
    """Write the sides and sizes of SciPy's (n - 1, 4) linkage matrix `out`, but not its heights.

    `pairs` has a row of each side of each merge, by rising height. Merge s makes cluster n + s.
    `parent` is a union-find forest of all clusters, which must be `arange(2 n - 1)` at first.
    """
    n = len(pairs) + 1
    for step in range(n - 1):
        a = find_root(parent, pairs[step, 0])
        b = find_root(parent, pairs[step, 1])
        parent[a] = n + step
        parent[b] = n + step
        size_a = out[a - n, _SIZE] if a >= n else 1
        size_b = out[b - n, _SIZE] if b >= n else 1
        out[step, 0] = a
        out[step, 1] = b
        out[step, _SIZE] = size_a + size_b
