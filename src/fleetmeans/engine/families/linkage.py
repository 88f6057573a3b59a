"""Linkage matrices, with each merge's sides in the order found, and cutting them into clusters."""

import heapq

import numpy as np
from scipy.spatial import cKDTree

from fleetmeans.engine import tuning
from fleetmeans.engine.families.points import span_points, suits_tree
from fleetmeans.engine.runtime.buffers import as_panels
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Team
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


def _new_merges(n: int) -> Merges:
    return Merges(
        np.empty((n - 1, 2), np.int64), np.empty(n - 1), np.ones(n), np.zeros(n + 1, np.int64)
    )


def _pack(rows: Array, names: Array, n: int, manhattan: bool) -> Points:
    panels, place = as_panels(rows, LANES, np.nan, np.float64), np.zeros(n, np.int64)
    place[names] = np.arange(len(names))
    return Points(panels, np.resize(names, len(panels) * LANES), place, manhattan)


def _from_points(rows: Array, single: bool, manhattan: bool) -> Merges:
    """Find the merges in linear memory, dropping the places that are out of play now and then."""
    (n, d), done = rows.shape, 0
    merges, names = _new_merges(n), cKDTree(rows, LANES).indices  # neighbors share a panel
    points = _pack(rows[names], names, n, manhattan)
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
            points = _pack(points.panels[kept // LANES, :, kept % LANES], names, n, manhattan)
            padding = 0, len(points.name) - len(kept)
            nearest = np.pad(nearest[kept], padding, constant_values=np.nan)
    return merges


def _from_matrix(matrix: Array, n: int, method: str) -> Merges:
    merges, alive, stint = _new_merges(n), np.arange(n), 1 + tuning.LINKAGE_STINT // (8 * n)
    for done in range(0, n - 1, stint):
        chain_matrix(matrix, METHODS[method], merges, alive, done, min(done + stint, n - 1))
    return merges


def _linkage_matrix(merges: Merges, heights: Array) -> Array:
    order, out = heights.argsort(kind="stable"), np.empty((len(heights), 4))
    number_merges(merges.pairs[order], np.arange(2 * len(heights) + 1), out)
    out[:, 2] = heights[order]
    return out


def _finish(distances: Array, metric: str) -> Array:
    """Turn the kernels' distances into the metric's, in place."""
    if metric == "euclidean":
        return np.sqrt(np.maximum(distances, 0, out=distances), out=distances)
    return np.divide(distances, 2, out=distances) if metric == "cosine" else distances


def link_rows(rows: Array, method: str, metric: str, team: Team) -> Array:
    """Return the linkage matrix of float64 rows, which for "cosine" have length one."""
    (n, d), manhattan = rows.shape, metric == "manhattan"
    pairs = n * (n - 1) // 2
    if method == "single" and suits_tree(n, d):
        span_points(rows, manhattan, merges := _new_merges(n), team)
        return _linkage_matrix(merges, _finish(merges.heights, metric))
    if method == "single" or (
        method == "ward"
        and (d <= tuning.WARD_MATRIX_FEATURES or 8 * pairs > tuning.WARD_MATRIX_BYTES)
    ):
        merges = _from_points(rows, method == "single", manhattan)
        return _linkage_matrix(merges, _finish(merges.heights, metric))
    check_fits(8 * pairs, f"The distances between {n:,} rows, which {method} linkage needs,")
    matrix, points = np.empty(pairs), _pack(rows, np.arange(n), n, manhattan)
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
