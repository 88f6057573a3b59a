"""The tree of points for rows of up to three features, as on a map, and single linkage by it.

It makes DBSCAN and single linkage take about n log n steps. A *leaf* is a panel of LANES near
points, and a node has LANES children and a box about their points. Each point is in a *set*, which
is named by a slot; unused slots hold NaN and are in NO_SET. Distances are a `Norm`'s *sums*:
squared Euclidean or Manhattan.
"""

from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from fleetmeans.engine import tuning
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.assign.kdtree_order import FEATURES, MAX_DEPTH, AtMedian
from fleetmeans_kernels.distance.norms import Norm
from fleetmeans_kernels.families.linkage import Merges
from fleetmeans_kernels.families.points import spanning
from fleetmeans_kernels.families.points.order import order_points
from fleetmeans_kernels.families.points.tree import (
    NO_SET,
    STACK,
    PointTree,
    Stack,
    fill_tree,
    refresh_sets,
)
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array

#: A tree has fewer rows than this, since its sets are int32.
_MOST_ROWS = 2**31
#: About the number of rows from which the features' spread is estimated.
_SPREAD_SAMPLE = 1000
#: The points are split into more than this many parts for each thread, to even out the work.
_PARTS_PER_THREAD = 4
#: Ordering all points takes about the time of this many single splits of them.
_SPLITS_PER_ORDER = 10


def suits_tree(n: int, d: int) -> bool:
    """Tell whether n dense rows of d features go into a tree of points.

    FEATURES is three. `left_out` has the paths that a test or a benchmark has switched off.
    """
    return d <= FEATURES and n < _MOST_ROWS and "point_tree" not in left_out()


def widest_features(points: Array, units: Array) -> Array:
    """Return the columns of dense rows that vary most, in float64 and times the rows' `units`.

    They are at most `tuning.BOX_FEATURES`. `units` is empty unless the metric is cosine.
    """
    step = 1 + len(points) // _SPREAD_SAMPLE
    sample = points[::step] * units[::step, None] if units.size else points[::step]
    features = sample.std(axis=0, dtype=np.float64).argsort()[-tuning.BOX_FEATURES :]
    return points[:, features] * (units[:, None] if units.size else np.float64(1))


def neighbors_together(points: Array, units: Array, rows: Array | slice = slice(None)) -> Array:
    """Return an order of `points[rows]`, of any width, in which near rows tend to be adjacent."""
    return cKDTree(widest_features(points, units)[rows], LANES).indices


def _ordered_records(points: Array, team: Team) -> Array:
    """Return the points as (n, QUAD) records, in the tree's order.

    A *record* is QUAD = 4 floats: the features, padded with zeros, and last the number of its row.
    """
    n, d = points.shape
    records = aligned_zeros((n, QUAD), np.float64)
    records[:, :d] = points
    records[:, -1] = np.arange(n)

    def scratch(_: int) -> tuple[AtMedian]:
        return (AtMedian(np.empty(MAX_DEPTH, np.int64)),)  # a stack of the ranges yet to be split

    def split(bounds: Array, middles: Array, work: float) -> None:
        """Split each part between two `bounds` once near its median, and write where to `middles`.

        If `middles` is empty, split each part all the way into leaves instead.
        """
        job = Job(team, order_points, len(bounds) - 1, work=work, step=1, scratch=scratch)
        job.run(records, bounds, middles)

    work = tuning.ORDER_POINTS(n)
    threads = team.threads_for(work)
    bounds = np.array([0, n])
    # The top of the tree is split level by level, until the threads have enough parts to share.
    while threads > 1 and len(bounds) <= _PARTS_PER_THREAD * threads:
        if np.diff(bounds).min() <= LANES:
            break
        middles = np.empty(len(bounds) - 1, np.int64)
        split(bounds, middles, work / _SPLITS_PER_ORDER)
        bounds = np.sort(np.append(bounds, middles))
    split(bounds, np.empty(0, np.int64), work)
    return records


def _first_leaf(leaves: int) -> int:
    """Return the node that is leaf 0: how many nodes the levels above so many leaves have."""
    nodes = 0
    level_width = LANES
    while level_width < leaves:
        nodes += level_width
        level_width *= LANES
    return nodes


class PointSets:
    """A tree of points, with the forest that joins their sets. At first each point is a set."""

    def __init__(self, points: Array, norm: Norm, team: Team) -> None:
        n, d = points.shape
        self._team = team
        leaves = -(-n // LANES)
        first_leaf = _first_leaf(leaves)
        nodes = first_leaf + round_up(leaves, LANES)
        #: The union-find forest of the slots.
        self.parent = np.arange(leaves * LANES, dtype=np.int32)
        self.tree = PointTree(
            points=aligned_empty((leaves, d, LANES), np.float64),
            boxes=aligned_empty((nodes // LANES, 2, d, LANES), np.float64),
            first_leaf=first_leaf,
            norm=norm,
            point_sets=self.parent.copy(),
            node_sets=np.full(nodes, NO_SET, np.int32),
        )
        self.tree.points[-1] = np.nan
        self.tree.boxes[:] = np.nan
        self.tree.point_sets[n:] = NO_SET
        #: The row in each slot.
        self.rows = np.empty(n, np.int64)
        fill_tree(_ordered_records(points, team), self.tree, self.rows)
        self.refresh()

    def refresh(self) -> None:
        """Bring the tree's sets up to date with the joins in `parent`."""
        refresh_sets(self.tree, self.parent)

    def search(self, kernel: Any, *args: Any) -> int:
        """Run `kernel(queue, tree, *args, stack)` over all leaves. Return its first count.

        `stack` is a thread's scratch for the nodes that it has yet to visit, and their distances.
        """

        def scratch(_: int) -> tuple[Stack]:
            nodes = aligned_zeros(STACK, np.int64)
            return (Stack(nodes, aligned_zeros(STACK + LANES, np.float64)),)

        leaves = len(self.tree.points)
        job = Job(self._team, kernel, leaves, work=tuning.SEARCH_LEAF(leaves), scratch=scratch)
        count, _, _ = job.run(self.tree, *args)
        return count


def _spanning_tree(points: Array, norm: Norm, team: Team) -> spanning.SpanningTree:
    """Return the shortest tree that joins some points: its edges' slots and lengths, and the rows.

    In each of Boruvka's rounds, `search_edges` finds edges from points to other sets,
    `keep_shortest` keeps each set's shortest, and `join_sets` adds those and counts all so far.
    """
    sets = PointSets(points, norm, team)
    n = len(points)
    slots = len(sets.parent)
    edges = spanning.Edges(
        ends=np.empty((n - 1, 2), np.int64),
        lengths=np.empty(n - 1),
        set_length=np.full(slots, np.inf),
        set_ends=np.empty((slots, 2), np.int64),
        point_length=aligned_empty(slots, np.float64),
        point_target=aligned_empty(slots, np.int32),
    )
    done = 0
    while done < n - 1:
        for far in False, True:  # the adjacent leaves give a bound for the search of all others
            sets.search(spanning.search_edges, edges, far)
            spanning.keep_shortest(sets.tree, edges)
        done = spanning.join_sets(edges, sets.parent, done)
        sets.refresh()
    return spanning.SpanningTree(edges.ends, edges.lengths, sets.rows)


def span_points(points: Array, norm: Norm, team: Team) -> Merges:
    """Return the merges of single linkage: only their pairs, and the norm's sums as heights."""
    n = len(points)
    tree = _spanning_tree(points, norm, team)
    merges = Merges(
        pairs=np.empty((n - 1, 2), np.int64),
        heights=np.empty(n - 1),
        size=np.empty(0),
        chain=np.empty(0, np.int64),
    )
    slot_of_row_0 = int(tree.rows.argmin())
    first_end = np.full(n, -1)
    next_end = np.empty(2 * n, np.int64)
    heap = np.empty(n, np.int64)
    # This writes the edges to `merges` in the order in which Prim's algorithm would find them from
    # row 0. The last three arguments are its scratch.
    spanning.walk_like_prim(tree, slot_of_row_0, merges, first_end, next_end, heap)
    return merges
