"""Linkage matrices, with each merge's sides in the order found, and cutting them into clusters."""

import heapq
from collections.abc import Callable

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import scale_rows
from fleetmeans.engine.families.points import neighbors_together, span_points, suits_tree
from fleetmeans.engine.runtime.buffers import aligned_empty, as_panels
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.families.linkage import (
    AVERAGE,
    COMPLETE,
    SINGLE,
    WARD,
    Merges,
    Points,
    chain_centroids,
    chain_matrix,
    condense,
    grow_tree,
    number_merges,
)
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

METHODS = {
    "single": SINGLE,
    "complete": COMPLETE,
    "average": AVERAGE,
    "ward": WARD,
}
#: The share by which rounding may have changed a height, or the root of a cosine distance.
HEIGHT_ROUNDING = 2.0**-43
#: The most binary digits of a round number.
ROUND_BITS = 16


def _new_merges(n: int) -> Merges:
    return Merges(
        np.empty((n - 1, 2), np.int64), np.empty(n - 1), np.ones(n), np.zeros(n + 1, np.int64)
    )


def _pack(
    take: Callable[[Array], Array], names: Array, shape: tuple[int, int], manhattan: bool
) -> Points:
    """Return some of n rows of d features in panels. `take` gives the rows of some names."""
    n, d = shape
    panels = aligned_empty((-(-len(names) // LANES), d, LANES), np.float64)
    step = 1 + tuning.SLAB_VALUES // (LANES * d)
    for first in range(0, len(panels), step):
        rows = take(names[first * LANES : (first + step) * LANES])
        panels[first : first + step] = as_panels(rows, LANES, np.nan, np.float64)
    place = np.zeros(n, np.int64)
    place[names] = np.arange(len(names))
    return Points(panels, np.resize(names, len(panels) * LANES), place, manhattan)


def _in_float64(data: Dataset) -> Callable[[Array], Array]:
    """Return what gives some rows in float64, and under the cosine metric with length one."""

    def take(names: Array) -> Array:
        rows = data.layout.matrix[names].astype(np.float64)
        units = data.rows.units
        return scale_rows(rows, units[names], copy=False) if units.size else rows

    return take


def _compact_points(points: Points, names: Array) -> Points:
    """Return some of the points, in their order. They move up in the panels that they are in."""
    panels = points.panels
    places = points.place[names]
    count = -(-len(names) // LANES)
    step = 1 + tuning.SLAB_VALUES // panels[0].size
    for first in range(0, count, step):
        some = places[first * LANES : (first + step) * LANES]
        moved = as_panels(panels[some // LANES, :, some % LANES], LANES, np.nan, np.float64)
        panels[first : first + len(moved)] = moved
    points.place[names] = np.arange(len(names))
    return points._replace(panels=panels[:count], name=np.resize(names, count * LANES))


def _from_points(data: Dataset, single: bool, manhattan: bool) -> Merges:
    """Find the merges in linear memory, dropping the places that are out of play now and then."""
    n = data.n
    d = data.d
    done = 0
    merges = _new_merges(n)
    names = neighbors_together(data.layout.matrix, data.rows.units)
    points = _pack(_in_float64(data), names, (n, d), manhattan)
    nearest = np.where(np.arange(len(points.name)) < n, np.inf, np.nan)
    while done < n - 1:
        until = min(n - 1, done + 1 + tuning.LINKAGE_STINT // ((n - done) * (d + 4)))
        if single:
            grow_tree(points, merges, nearest, done, until)
        else:
            chain_centroids(points, merges, done, until)
        done = until
        if 8 * (n - done) < 7 * len(names):
            kept = np.flatnonzero(merges.size[names])
            names = names[kept]
            points = _compact_points(points, names)
            padding = 0, len(points.name) - len(kept)
            nearest = np.pad(nearest[kept], padding, constant_values=np.nan)
    return merges


def _from_matrix(matrix: Array, n: int, method: str) -> Merges:
    merges = _new_merges(n)
    alive = np.arange(n)
    stint = 1 + tuning.LINKAGE_STINT // (8 * n)
    for done in range(0, n - 1, stint):
        chain_matrix(matrix, METHODS[method], merges, alive, done, min(done + stint, n - 1))
    return merges


def _linkage_matrix(merges: Merges, heights: Array) -> Array:
    order = heights.argsort(kind="stable")
    merges.pairs[:] = merges.pairs[order]
    heights.sort()
    del order
    number_merges(merges.pairs, np.arange(2 * len(heights) + 1), out := np.empty((len(heights), 4)))
    out[:, 2] = heights
    return out


def _finish(distances: Array, metric: str) -> Array:
    """Turn the kernels' distances into the metric's, in place."""
    if metric == "euclidean":
        return np.sqrt(np.maximum(distances, 0, out=distances), out=distances)
    return np.divide(distances, 2, out=distances) if metric == "cosine" else distances


def link_rows(data: Dataset, method: str, metric: str) -> Array:
    """Return the linkage matrix of dense rows."""
    n = data.n
    d = data.d
    team = data.team
    manhattan = metric == "manhattan"
    pairs = n * (n - 1) // 2
    take = _in_float64(data)
    if method == "single" and suits_tree(n, d):
        rows = take(np.arange(n)) if metric == "cosine" else data.layout.matrix
        merges = span_points(rows, manhattan, team)
        return _linkage_matrix(merges, _finish(merges.heights, metric))
    if method == "single" or (
        method == "ward"
        and (d <= tuning.WARD_MATRIX_FEATURES or 8 * pairs > tuning.WARD_MATRIX_BYTES)
    ):
        merges = _from_points(data, method == "single", manhattan)
        return _linkage_matrix(merges, _finish(merges.heights, metric))
    check_fits(8 * pairs, f"The distances between {n:,} rows, which {method} linkage needs,")
    matrix = np.empty(pairs)
    points = _pack(take, np.arange(n), (n, d), manhattan)
    team.run(
        condense,
        len(points.panels),
        points,
        matrix,
        work=tuning.CONDENSE(pairs, d),
        scratch=lambda _: (np.empty((LANES, LANES)),),
    )
    if method == "average":
        return link_distances(_finish(matrix, metric), n, method)
    merges = _from_matrix(matrix, n, method)
    return _linkage_matrix(merges, _finish(merges.heights, metric))


def link_distances(matrix: Array, n: int, method: str) -> Array:
    """Return the linkage matrix of condensed float64 distances, which are overwritten."""
    ward = method == "ward"
    merges = _from_matrix(np.square(matrix, out=matrix) if ward else matrix, n, method)
    return _linkage_matrix(merges, _finish(merges.heights, "euclidean" if ward else "given"))


def is_rounded(method: str, metric: str) -> bool:
    """Tell whether the heights of merges are off by rounding, even for rows of whole numbers."""
    return metric == "cosine" or method in ("average", "ward")


def snap_heights(tree: Array) -> None:
    """Make the heights in a linkage matrix exact that are round numbers but for rounding.

    One such is the cosine distance 1 of rows that share no column.
    """
    fractions, exponents = np.frexp(tree[:, 2])
    rounded = np.round(fractions * 2**ROUND_BITS) / 2**ROUND_BITS
    near = np.abs(fractions - rounded) <= HEIGHT_ROUNDING
    tree[near, 2] = np.ldexp(rounded[near], exponents[near])


def cut(children: Array, k: int) -> Array:
    """Return the labels of the k clusters before the last merges, numbered as scikit-learn does."""
    n = len(children) + 1
    heap = [-(2 * n - 2)]  # a cluster's number is its place in this heap
    for left, right in children[::-1][: k - 1].tolist():
        heapq.heappush(heap, -left)
        heapq.heappushpop(heap, -right)
    # Each node points at its parent below the cut; doubling the steps leads all to their tops.
    top = np.arange(2 * n - 1)
    top[children[: n - k]] = np.arange(n, 2 * n - k)[:, None]
    while not np.array_equal(higher := top[top], top):
        top = higher
    numbers = np.zeros(2 * n - 1, np.intp)
    numbers[np.negative(heap)] = np.arange(k)
    return numbers[top[:n]]
