"""The minimum spanning tree of a tree's points, by Boruvka's rounds.

In each round every set finds its shortest edge to another. A leaf's search starts from a bound that
does not depend on other leaves' searches, so ties fall the same way on any number of threads.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.families.linkage import Merges
from fleetmeans_kernels.families.points.tree import (
    NO_SET,
    PointTree,
    Stack,
    leaf_members,
    next_leaf,
    start_search,
    to_box,
    to_leaf,
)
from fleetmeans_kernels.families.union_find import find_root
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd import vector


class Edges(NamedTuple):
    """The edges found so far, and this round's candidates. All are by places."""

    ends: Array  # (n - 1, 2) int64
    lengths: Array  # (n - 1,) float64
    shortest: Array  # (places,) float64: for each set, the length of its best edge so far
    best: Array  # (places, 2) int64: for each set, the ends of that edge
    length: Array  # (places,) float64: for each point, the length that it has reached
    target: Array  # (places,) int32: for each point, the other end of its edge, or -1


@inlined
def _shorten(tree: PointTree, edges: Edges, own: int, leaf: int, mask: int) -> None:
    """Let some points of a leaf take shorter edges to the other sets of a leaf."""
    sets = vector.load(tree.point_sets, leaf * LANES)
    while mask:
        place = own * LANES + vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        ours = vector.get(tree.point_sets, place)
        distances = to_leaf(tree, place, leaf)
        nearer = (
            ~vector.at_most(vector.get(edges.length, place), distances)
            & vector.differs(sets, ours)
            & vector.differs(sets, NO_SET)
        )
        if nearer:
            theirs = vector.convert(sets, np.float64)
            distances = vector.where_at_most(
                vector.magnitude(theirs - ours),
                0.0,
                np.inf,
                vector.minimum(distances, vector.splat(np.inf)),
            )
            least = vector.smallest(distances)
            vector.store(
                edges.target,
                place,
                leaf * LANES + vector.lowest_bit(vector.at_most(distances, least)),
            )
            # The leaf's other points of this set need an edge that is shorter still.
            same = vector.magnitude(
                vector.convert(vector.load(tree.point_sets, own * LANES), np.float64) - ours
            )
            lengths = vector.load(edges.length, own * LANES)
            vector.store(edges.length, own * LANES, vector.where_at_most(same, 0.0, least, lengths))
            others = ~vector.differs(vector.load(tree.point_sets, own * LANES), ours) & ~(
                1 << place % LANES
            )
            others &= vector.differs(vector.load(edges.target, own * LANES), -1)
            while others:
                vector.store(edges.target, own * LANES + vector.lowest_bit(others), -1)
                others &= others - 1


@kernel
def search_edges(
    queue: Array, tree: PointTree, edges: Edges, everywhere: bool, stack: Stack
) -> None:
    """Find for each leaf and set an edge that beats the set's `shortest`. The queue counts leaves.

    If not `everywhere`, only the leaf itself and the two beside it are looked at.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for own in range(first, last):
            ours = vector.get(tree.node_sets, tree.first_leaf + own)
            present = leaf_members(tree, own)
            for place in range(own * LANES, (own + 1) * LANES):
                its = vector.get(tree.point_sets, place)
                vector.store(
                    edges.length, place, vector.get(edges.shortest, its) if its >= 0 else 0.0
                )
                vector.store(edges.target, place, -1)
            if not everywhere:
                for leaf in (
                    own,
                    vector.maximum(own - 1, 0),
                    vector.minimum(own + 1, len(tree.points) - 1),
                ):
                    if ours < 0 or vector.get(tree.node_sets, tree.first_leaf + leaf) != ours:
                        _shorten(
                            tree,
                            edges,
                            own,
                            leaf,
                            present
                            & ~vector.at_most(
                                vector.load(edges.length, own * LANES), to_box(tree, own, leaf)
                            ),
                        )
            depth = start_search(stack) if everywhere else 0
            while depth and not stopped(queue):
                lengths = vector.load(edges.length, own * LANES)
                leaf, depth = next_leaf(tree, own, vector.largest(lengths), ours, stack, depth)
                if leaf >= 0 and not own - 1 <= leaf <= own + 1:
                    _shorten(
                        tree,
                        edges,
                        own,
                        leaf,
                        present & ~vector.at_most(lengths, to_box(tree, own, leaf)),
                    )


@kernel
def keep_shortest(tree: PointTree, edges: Edges) -> None:
    """Give each set the shortest of its points' edges."""
    for place in range(tree.point_sets.size):
        its = vector.get(tree.point_sets, place)
        if vector.get(edges.target, place) >= 0 and vector.get(edges.length, place) < vector.get(
            edges.shortest, its
        ):
            vector.store(edges.shortest, its, vector.get(edges.length, place))
            vector.store(edges.best, 2 * its, place)
            vector.store(edges.best, 2 * its + 1, vector.get(edges.target, place))


@kernel
def join_sets(edges: Edges, parent: Array, done: int) -> int:
    """Add each set's edge unless it closes a cycle, as ties can. Return the edges so far."""
    for its in range(parent.size):
        if vector.get(edges.shortest, its) < np.inf:
            i = vector.get(edges.best, 2 * its)
            j = vector.get(edges.best, 2 * its + 1)
            a = find_root(parent, i)
            b = find_root(parent, j)
            if a != b:
                vector.store(parent, vector.maximum(a, b), vector.minimum(a, b))
                edges.ends[done, 0] = i
                edges.ends[done, 1] = j
                vector.store(edges.lengths, done, vector.get(edges.shortest, its))
                done += 1
            vector.store(edges.shortest, its, np.inf)
    return done


class SpanningTree(NamedTuple):
    """The n - 1 edges that join some points."""

    ends: Array  # (n - 1, 2) int64: the places of the points
    lengths: Array  # (n - 1,)
    rows: Array  # the row in each place


@inlined
def _precedes(tree: SpanningTree, a: int, b: int) -> bool:
    """Compare two ends of edges by the length, and then by the row there."""
    first = vector.get(tree.lengths, a >> 1)
    second = vector.get(tree.lengths, b >> 1)
    if first != second:
        return first < second
    return vector.get(tree.rows, vector.get(tree.ends, a)) < vector.get(
        tree.rows, vector.get(tree.ends, b)
    )


@kernel
def walk_like_prim(
    tree: SpanningTree,
    place: int,
    merges: Merges,
    first_end: Array,
    next_end: Array,
    heap: Array,
) -> None:
    """Write the merges as `grow_tree` would, from the point in a place on.

    The scratch lists the ends of edges at each point, from `first_end` (all -1) by `next_end`.
    """
    for end in range(tree.ends.size):
        vector.store(next_end, end, vector.get(first_end, vector.get(tree.ends, end)))
        vector.store(first_end, vector.get(tree.ends, end), end)
    size = 0
    came = -1
    for step in range(tree.lengths.size):
        end = vector.get(first_end, place)
        while end >= 0:
            if end != came:
                at = size
                size += 1
                while at and _precedes(tree, end ^ 1, vector.get(heap, (at - 1) >> 1)):
                    vector.store(heap, at, vector.get(heap, (at - 1) >> 1))
                    at = (at - 1) >> 1
                vector.store(heap, at, end ^ 1)
            end = vector.get(next_end, end)
        came = vector.get(heap, 0)
        at = 0
        size -= 1
        while 2 * at + 1 < size:
            child = 2 * at + 1
            child += child + 1 < size and _precedes(
                tree, vector.get(heap, child + 1), vector.get(heap, child)
            )
            if not _precedes(tree, vector.get(heap, child), vector.get(heap, size)):
                break
            vector.store(heap, at, vector.get(heap, child))
            at = child
        vector.store(heap, at, vector.get(heap, size))
        merges.pairs[step, 0] = vector.get(tree.rows, place)
        place = vector.get(tree.ends, came)
        merges.pairs[step, 1] = vector.get(tree.rows, place)
        merges.heights[step] = vector.get(tree.lengths, came >> 1)
