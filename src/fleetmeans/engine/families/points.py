"""DBSCAN and single linkage in about n log n, for rows of up to three features, as on a map."""

import itertools
import math
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from fleetmeans.engine import tuning
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.families.linkage import Merges
from fleetmeans_kernels.families.points.density import (
    EVERY,
    PREVIOUS,
    WITHIN,
    attach_borders,
    find_cores,
    link_cores,
)
from fleetmeans_kernels.families.points.order import order_points
from fleetmeans_kernels.families.points.spanning import (
    Edges,
    SpanningTree,
    join_sets,
    keep_shortest,
    search_edges,
    walk_like_prim,
)
from fleetmeans_kernels.families.points.tree import (
    NO_SET,
    STACK,
    PointTree,
    Stack,
    plant,
    refresh_sets,
)
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array

MOST_FEATURES = QUAD - 1


def suits_tree(n: int, d: int) -> bool:
    """Tell whether dense rows of this shape go into a tree of points."""
    return d <= MOST_FEATURES and n < 2**31 and "point_tree" not in left_out()


def widest_features(points: Array, units: Array) -> Array:
    """Return the features of dense rows that vary most, in float64 and times the rows' units."""
    step = 1 + len(points) // 1000
    sample = points[::step] * units[::step, None] if units.size else points[::step]
    features = sample.std(axis=0, dtype=np.float64).argsort()[-tuning.BOX_FEATURES :]
    return points[:, features] * (units[:, None] if units.size else np.float64(1))


def neighbors_together(points: Array, units: Array, rows: Array | slice = slice(None)) -> Array:
    """Return an order of some dense rows of any width, in which near ones share a block."""
    return cKDTree(widest_features(points, units)[rows], LANES).indices


def _in_order(rows: Array, team: Team) -> Array:
    """Return the rows as records in the tree's order."""
    n, d = rows.shape
    records = aligned_zeros((n, QUAD), np.float64)
    bounds = np.array([0, n])
    records[:, :d] = rows
    records[:, -1] = np.arange(n)

    def split(middles: Array, work: float) -> None:
        team.run(
            order_points,
            len(bounds) - 1,
            records,
            bounds,
            middles,
            work=work,
            step=1,
            scratch=lambda _: (np.empty(64, np.int64),),
        )

    threads = team.threads_for(work := tuning.ORDER_POINTS(n))
    while threads > 1 and len(bounds) <= 4 * threads and np.diff(bounds).min() > LANES:
        split(middles := np.empty(len(bounds) - 1, np.int64), work / 10)
        bounds = np.sort(np.append(bounds, middles))
    split(np.empty(0, np.int64), work)
    return records


class _Planted:
    """A tree in which each point is a set of its own, with the forest that joins the sets."""

    def __init__(self, rows: Array, manhattan: bool, team: Team) -> None:
        n, d = rows.shape
        self._team = team
        leaves = -(-n // LANES)
        first_leaf = 0
        width = LANES
        while width < leaves:
            first_leaf = first_leaf + width
            width = width * LANES
        groups = (first_leaf + round_up(leaves, LANES)) // LANES
        points = aligned_empty((leaves, d, LANES), np.float64)
        boxes = aligned_empty((groups, 2, d, LANES), np.float64)
        points[-1] = boxes[:] = np.nan
        self.parent = np.arange(leaves * LANES, dtype=np.int32)
        sets = self.parent.copy(), np.full(groups * LANES, NO_SET, np.int32)
        sets[0][n:] = NO_SET
        self.tree = PointTree(points, boxes, first_leaf, manhattan, *sets)
        #: The row in each place.
        self.rows = np.empty(n, np.int64)
        plant(_in_order(rows, team), self.tree, self.rows)
        self.refresh()

    def refresh(self) -> None:
        refresh_sets(self.tree, self.parent)

    def search(self, kernel: Any, *args: Any) -> int:
        """Run a kernel for each leaf, and return its count."""
        leaves = len(self.tree.points)
        return self._team.run(
            kernel,
            leaves,
            self.tree,
            *args,
            work=tuning.SEARCH_LEAF(leaves),
            scratch=lambda _: (Stack(np.zeros(STACK, np.int64), np.zeros(STACK + LANES)),),
        )[0]


def dbscan_of_points(
    points: Array, weights: Array | None, needed: int, limit: float, manhattan: bool, team: Team
) -> tuple[Array, Array]:
    """Return the labels and the flags of the cores. The weights are whole numbers."""
    planted = _Planted(points, manhattan, team)
    n = len(points)
    reach = math.nextafter(limit, math.inf)
    rows = planted.rows
    sets = planted.tree.point_sets[:n]
    lacking = np.full(n, needed)
    planted.search(
        find_cores, reach, np.empty(0, np.int64) if weights is None else weights[rows], lacking
    )
    sets[lacking > 0] = NO_SET
    for stage in itertools.chain([WITHIN, PREVIOUS], itertools.repeat(EVERY)):
        joined = planted.search(link_cores, reach, stage, planted.parent)
        if stage == EVERY and not joined:
            break
        planted.refresh()
    # scikit-learn numbers the clusters by their first cores. The last entry stands for no set.
    firsts = np.full(n + 1, n)
    cluster = np.full(n + 1, n)
    np.minimum.at(firsts, sets, rows)
    roots = np.flatnonzero(firsts[:n] < n)
    cluster[roots[firsts[roots].argsort()]] = np.arange(len(roots))
    planted.search(attach_borders, reach, cluster, found := cluster[sets])
    found[found == n] = -1
    labels = np.empty(n, np.int64)
    core = np.zeros(n, bool)
    labels[rows] = found
    core[rows] = sets != NO_SET
    return labels, core


def _spanning_tree(points: Array, manhattan: bool, team: Team) -> SpanningTree:
    """Return the shortest tree that joins some points."""
    planted = _Planted(points, manhattan, team)
    n = len(points)
    places = len(planted.parent)
    edges = Edges(
        ends=np.empty((n - 1, 2), np.int64),
        lengths=np.empty(n - 1),
        shortest=np.full(places, np.inf),
        best=np.empty((places, 2), np.int64),
        length=aligned_empty(places, np.float64),
        target=aligned_empty(places, np.int32),
    )
    done = 0
    while done < n - 1:
        for everywhere in False, True:
            planted.search(search_edges, edges, everywhere)
            keep_shortest(planted.tree, edges)
        done = join_sets(edges, planted.parent, done)
        planted.refresh()
    return SpanningTree(edges.ends, edges.lengths, planted.rows)


def span_points(points: Array, manhattan: bool, team: Team) -> Merges:
    """Return the pairs and the heights of the merges of single linkage."""
    n = len(points)
    tree = _spanning_tree(points, manhattan, team)
    merges = Merges(
        np.empty((n - 1, 2), np.int64), np.empty(n - 1), np.empty(0), np.empty(0, np.int64)
    )
    scratch = np.full(n, -1), np.empty(2 * n, np.int64), np.empty(n, np.int64)
    walk_like_prim(tree, int(tree.rows.argmin()), merges, *scratch)
    return merges
