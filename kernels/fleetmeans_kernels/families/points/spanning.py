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
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    differs,
    get,
    largest,
    load,
    lowest_bit,
    magnitude,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    where_at_most,
)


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
    sets = load(tree.point_sets, leaf * LANES)
    while mask:
        place, mask = own * LANES + lowest_bit(mask), mask & (mask - 1)
        ours, distances = get(tree.point_sets, place), to_leaf(tree, place, leaf)
        nearer = (
            ~at_most(get(edges.length, place), distances)
            & differs(sets, ours)
            & differs(sets, NO_SET)
        )
        if nearer:
            theirs = convert(sets, np.float64)
            distances = where_at_most(
                magnitude(theirs - ours), 0.0, np.inf, minimum(distances, splat(np.inf))
            )
            least = smallest(distances)
            store(edges.target, place, leaf * LANES + lowest_bit(at_most(distances, least)))
            # The leaf's other points of this set need an edge that is shorter still.
            same = magnitude(convert(load(tree.point_sets, own * LANES), np.float64) - ours)
            lengths = load(edges.length, own * LANES)
            store(edges.length, own * LANES, where_at_most(same, 0.0, least, lengths))
            others = ~differs(load(tree.point_sets, own * LANES), ours) & ~(1 << place % LANES)
            others &= differs(load(edges.target, own * LANES), -1)
            while others:
                store(edges.target, own * LANES + lowest_bit(others), -1)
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
            ours, present = get(tree.node_sets, tree.first_leaf + own), leaf_members(tree, own)
            for place in range(own * LANES, (own + 1) * LANES):
                its = get(tree.point_sets, place)
                store(edges.length, place, get(edges.shortest, its) if its >= 0 else 0.0)
                store(edges.target, place, -1)
            if not everywhere:
                for leaf in (own, maximum(own - 1, 0), minimum(own + 1, len(tree.points) - 1)):
                    if ours < 0 or get(tree.node_sets, tree.first_leaf + leaf) != ours:
                        _shorten(
                            tree,
                            edges,
                            own,
                            leaf,
                            present
                            & ~at_most(load(edges.length, own * LANES), to_box(tree, own, leaf)),
                        )
            depth = start_search(stack) if everywhere else 0
            while depth and not stopped(queue):
                lengths = load(edges.length, own * LANES)
                leaf, depth = next_leaf(tree, own, largest(lengths), ours, stack, depth)
                if leaf >= 0 and not own - 1 <= leaf <= own + 1:
                    _shorten(
                        tree, edges, own, leaf, present & ~at_most(lengths, to_box(tree, own, leaf))
                    )


@kernel
def keep_shortest(tree: PointTree, edges: Edges) -> None:
    """Give each set the shortest of its points' edges."""
    for place in range(tree.point_sets.size):
        its = get(tree.point_sets, place)
        if get(edges.target, place) >= 0 and get(edges.length, place) < get(edges.shortest, its):
            store(edges.shortest, its, get(edges.length, place))
            store(edges.best, 2 * its, place)
            store(edges.best, 2 * its + 1, get(edges.target, place))


@kernel
def join_sets(edges: Edges, parent: Array, done: int) -> int:
    """Add each set's edge unless it closes a cycle, as ties can. Return the edges so far."""
    for its in range(parent.size):
        if get(edges.shortest, its) < np.inf:
            i, j = get(edges.best, 2 * its), get(edges.best, 2 * its + 1)
            a, b = find_root(parent, i), find_root(parent, j)
            if a != b:
                store(parent, maximum(a, b), minimum(a, b))
                edges.ends[done, 0], edges.ends[done, 1] = i, j
                store(edges.lengths, done, get(edges.shortest, its))
                done += 1
            store(edges.shortest, its, np.inf)
    return done


class SpanningTree(NamedTuple):
    """The n - 1 edges that join some points."""

    ends: Array  # (n - 1, 2) int64: the places of the points
    lengths: Array  # (n - 1,)
    rows: Array  # the row in each place


@inlined
def _precedes(tree: SpanningTree, a: int, b: int) -> bool:
    """Compare two ends of edges by the length, and then by the row there."""
    first, second = get(tree.lengths, a >> 1), get(tree.lengths, b >> 1)
    if first != second:
        return first < second
    return get(tree.rows, get(tree.ends, a)) < get(tree.rows, get(tree.ends, b))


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
        store(next_end, end, get(first_end, get(tree.ends, end)))
        store(first_end, get(tree.ends, end), end)
    size, came = 0, -1
    for step in range(tree.lengths.size):
        end = get(first_end, place)
        while end >= 0:
            if end != came:
                at, size = size, size + 1
                while at and _precedes(tree, end ^ 1, get(heap, (at - 1) >> 1)):
                    store(heap, at, get(heap, (at - 1) >> 1))
                    at = (at - 1) >> 1
                store(heap, at, end ^ 1)
            end = get(next_end, end)
        came, at, size = get(heap, 0), 0, size - 1
        while 2 * at + 1 < size:
            child = 2 * at + 1
            child += child + 1 < size and _precedes(tree, get(heap, child + 1), get(heap, child))
            if not _precedes(tree, get(heap, child), get(heap, size)):
                break
            store(heap, at, get(heap, child))
            at = child
        store(heap, at, get(heap, size))
        merges.pairs[step, 0], place = get(tree.rows, place), get(tree.ends, came)
        merges.pairs[step, 1], merges.heights[step] = (
            get(tree.rows, place),
            get(tree.lengths, came >> 1),
        )
