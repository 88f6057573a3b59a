"""Agglomerative clustering, after Müllner, "Modern hierarchical, agglomerative clustering
algorithms" (2011): Prim's tree for single linkage, and nearest-neighbor chains for the others.

Points lie in *panels*, (count, d, LANES) float64, where NaN marks a lane that is out of play. The
serial kernels stop at a given number of merges and go on from there, so that Ctrl-C is seen.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.families.panels import add_gaps, fill_square
from fleetmeans_kernels.families.union_find import find_root
from fleetmeans_kernels.runtime.cpu import COLUMN_AHEAD, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector

SINGLE, COMPLETE, AVERAGE, WARD = range(4)
#: A panel is given up when, after a multiple of this many features, all its lanes are too far.
GLANCE = 4


class Points(NamedTuple):
    """The clusters in play. A *place* is panel * LANES + lane."""

    panels: Array
    name: Array  # (places,) int64: the row that stands for the cluster in each place
    place: Array  # (n,) int64: the inverse
    manhattan: bool  # else distances are squared Euclidean


class Merges(NamedTuple):
    """The merges so far, in the order in which they were found."""

    pairs: Array  # (n - 1, 2) int64: a row of each side
    heights: Array  # (n - 1,) float64
    size: Array  # (n,) float64: of the cluster that each row stands for; zero once it does not
    chain: Array  # (n + 1,) int64: the chain's length, then its rows


@inlined
def _offset(points: Points, row: int) -> int:
    place = vector.get(points.place, row)
    return place // LANES * points.panels.shape[1] * LANES + place % LANES


@inlined
def _distances(points: Points, own: int, panel: int, enough: Any) -> Any:
    """Return the distances from the point at an offset to a panel, or parts beyond `enough`."""
    d = points.panels.shape[1]
    sums = vector.splat(0.0)
    for first in range(0, d, GLANCE):
        for f in range(first, vector.minimum(first + GLANCE, d)):
            gaps = vector.load(points.panels, (panel * d + f) * LANES) - vector.get(
                points.panels, own + f * LANES
            )
            sums = add_gaps(sums, gaps, points.manhattan)
        if not vector.at_most(sums, enough):
            break
    return sums


@kernel
def condense(queue: Array, points: Points, out: Array, square: Array) -> None:
    """Write the distances of all pairs, in SciPy's condensed order. The queue counts panels."""
    n = points.place.size
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for own in range(first, last):
            for other in range(own, len(points.panels)):
                fill_square(points.panels, own, points.panels, other, points.manhattan, square)
                for i in range(own * LANES, vector.minimum((own + 1) * LANES, n)):
                    begin = vector.maximum(other * LANES, i + 1)
                    at = (i - own * LANES - other) * LANES
                    for j in range(begin, vector.minimum((other + 1) * LANES, n)):
                        vector.store(
                            out, _pair(n, i, begin) + j - begin, vector.get(square, at + j)
                        )


@kernel
def grow_tree(points: Points, merges: Merges, nearest: Array, done: int, until: int) -> None:
    """Add rows to a minimum spanning tree, whose newest row is `chain[1]`.

    `nearest` holds each place's distance to the tree. A row is paired with the one added before it,
    which at that height is in the same cluster as its true neighbor.
    """
    for step in range(done, until):
        newest = vector.get(merges.chain, 1)
        best = np.inf
        best_panel = 0
        own = _offset(points, newest)
        vector.store(nearest, vector.get(points.place, newest), np.nan)
        for panel in range(len(points.panels)):
            known = vector.load(nearest, panel * LANES)
            known = vector.minimum(_distances(points, own, panel, known), known)
            vector.store(nearest, panel * LANES, known)
            if vector.at_most(known, best):
                least = vector.smallest(vector.minimum(known, vector.splat(np.inf)))
                if least < best:
                    best = least
                    best_panel = panel
        place = best_panel * LANES + vector.lowest_bit(
            vector.at_most(vector.load(nearest, best_panel * LANES), best)
        )
        merges.pairs[step, 0] = newest
        merges.pairs[step, 1] = vector.get(points.name, place)
        merges.heights[step] = best
        merges.chain[1] = vector.get(points.name, place)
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
    return vector.get(merges.chain, length), vector.get(
        merges.chain, length - 1
    ) if length > 1 else -1


@inlined
def _advance(
    merges: Merges, step: int, last: int, before: int, nearest: int, height: float
) -> bool:
    """Extend the chain or, if its last two are mutually nearest, record them and return True."""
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
def _ward(square: float, a: float, b: float) -> float:
    return square * (2 * a * b / (a + b))


@kernel
def chain_centroids(points: Points, merges: Merges, done: int, until: int) -> None:
    """Find Ward's merges from the clusters' centroids, in linear memory. Heights are squared."""
    d = points.panels.shape[1]
    panels = points.panels
    while done < until:
        a, before = _chain_end(merges)
        own = _offset(points, a)
        size = vector.get(merges.size, a)
        b = before
        best = np.inf
        if before >= 0:
            square = 0.0
            for f in range(d):
                gap = vector.get(panels, _offset(points, before) + f * LANES) - vector.get(
                    panels, own + f * LANES
                )
                square = vector.multiply_add(gap, gap, square)
            best = _ward(square, size, vector.get(merges.size, before))
        # No cluster is smaller than one row, which bounds the squared distance that can still win.
        per_cost = 1.000001 / _ward(1.0, size, 1.0)
        panel = vector.get(points.place, a) // LANES
        for _ in range(len(panels)):
            squares = _distances(points, own, panel, best * per_cost)
            mask = vector.at_most(squares, best * per_cost)
            while mask:
                lane = vector.lowest_bit(mask)
                mask &= mask - 1
                other = vector.get(points.name, panel * LANES + lane)
                cost = _ward(vector.lane_of(squares, lane), size, vector.get(merges.size, other))
                if other != a and (cost < best or (cost == best and b != before and other < b)):
                    best = cost
                    b = other
            panel = panel + 1 if panel + 1 < len(panels) else 0
        if _advance(merges, done, a, before, b, best):
            gone = vector.minimum(a, b)
            kept = vector.maximum(a, b)
            share = merges.size[gone] / (merges.size[gone] + merges.size[kept])
            source = _offset(points, gone)
            target = _offset(points, kept)
            for f in range(0, d * LANES, LANES):
                old = vector.get(panels, target + f)
                vector.store(
                    panels, target + f, old + share * (vector.get(panels, source + f) - old)
                )
            vector.store(panels, source, np.nan)
            merges.size[kept] = merges.size[kept] + merges.size[gone]
            merges.size[gone] = 0
            done += 1


@inlined
def _pair(n: int, i: int, j: int) -> int:
    low = vector.minimum(i, j)
    high = vector.maximum(i, j)
    return n * low - (low * (low + 3) >> 1) + high - 1


@inlined
def _combined(
    method: int, to_a: float, to_b: float, height: float, a: float, b: float, c: float
) -> float:
    """Return the distance from c to the union of a and b (Lance and Williams); Ward's squared."""
    if method == AVERAGE:
        return (a * to_a + b * to_b) / (a + b)
    if method == WARD:
        return ((a + c) * to_a + (b + c) * to_b - c * height) / (a + b + c)
    return vector.maximum(to_a, to_b) if method == COMPLETE else vector.minimum(to_a, to_b)


@kernel
def chain_matrix(
    matrix: Array, method: int, merges: Merges, alive: Array, done: int, until: int
) -> None:
    """Find merges in a condensed matrix, overwriting it. `alive` lists the rows in play."""
    n = merges.size.size
    while done < until:
        a, before = _chain_end(merges)
        count = n - done
        b = before
        best = vector.get(matrix, _pair(n, a, before)) if before >= 0 else np.inf
        for at in range(count):
            vector.prefetch(
                matrix, _pair(n, a, vector.get(alive, vector.minimum(at + COLUMN_AHEAD, count - 1)))
            )
            c = vector.get(alive, at)
            if c != a and vector.get(matrix, _pair(n, a, c)) < best:
                b = c
                best = vector.get(matrix, _pair(n, a, c))
        if _advance(merges, done, a, before, b, best):
            gone = vector.minimum(a, b)
            kept = vector.maximum(a, b)
            end = 0
            sizes = merges.size[gone], merges.size[kept]
            for at in range(count):
                coming = vector.get(alive, vector.minimum(at + COLUMN_AHEAD, count - 1))
                c = vector.get(alive, at)
                vector.prefetch(matrix, _pair(n, gone, coming))
                vector.prefetch(matrix, _pair(n, kept, coming))
                vector.store(alive, end, c)
                end += c != gone
                if c != gone and c != kept:
                    old = (
                        vector.get(matrix, _pair(n, gone, c)),
                        vector.get(matrix, _pair(n, kept, c)),
                    )
                    new = _combined(
                        method, old[0], old[1], best, sizes[0], sizes[1], merges.size[c]
                    )
                    vector.store(matrix, _pair(n, kept, c), new)
            merges.size[kept] = sizes[0] + sizes[1]
            merges.size[gone] = 0
            done += 1


@kernel
def number_merges(pairs: Array, parent: Array, out: Array) -> None:
    """Write the sides and sizes of SciPy's linkage matrix, from pairs of rows in rising height."""
    n = len(pairs) + 1
    for step in range(n - 1):
        a = find_root(parent, pairs[step, 0])
        b = find_root(parent, pairs[step, 1])
        parent[a] = parent[b] = n + step
        out[step, 0] = a
        out[step, 1] = b
        out[step, 3] = (out[a - n, 3] if a >= n else 1) + (out[b - n, 3] if b >= n else 1)
