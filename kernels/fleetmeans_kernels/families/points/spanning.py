"""The minimum spanning tree of a tree's points, by Boruvka's rounds.

In each round every set finds its shortest edge to another. A leaf's search starts from a bound that
does not depend on other leaves' searches, so ties fall the same way on any number of threads.

A *leaf* is a panel of near points, and a point's slot is leaf * LANES + lane. A *set* is points
that the edges so far connect. `tree.point_sets` names each point's set by a slot, and has NO_SET
for an unused slot. A *candidate* is an edge that may be its set's shortest. Lengths are squared
Euclidean or Manhattan distances, and NaN for an unused slot. From `tree.py`:

- `leaf_members` is a mask of a leaf's used slots.
- `leaf_set` is the one set of a leaf's points, or negative if they are in several.
- `to_leaf` has the distances from one point to a leaf's points, and `to_box` those from the points
  of leaf `own` to the box about a leaf.
- `next_leaf` returns the next leaf whose box is in reach of that of `own`, or -1 at the end, and
  the depth of its `stack`. It passes over the leaves that lie wholly in the set it is given.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.families.linkage import Merges
from fleetmeans_kernels.families.points.tree import (
    NO_SET,
    PointTree,
    Stack,
    leaf_members,
    leaf_set,
    next_leaf,
    start_search,
    to_box,
    to_leaf,
)
from fleetmeans_kernels.families.union_find import unite
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector

#: The target of a point that has no edge to offer.
_NO_TARGET = -1


class Edges(NamedTuple):
    """The edges found so far, and this round's candidates. Points and sets are named by slots."""

    ends: Array  # (n - 1, 2) int64: the two points of each edge that has been found
    lengths: Array  # (n - 1,) float64: of those edges
    set_length: Array  # (slots,) float64: of each set's best candidate, or infinity
    set_ends: Array  # (slots, 2) int64: the two points of that candidate
    point_length: Array  # (slots,) float64: the length that an edge from each point has to beat
    point_target: Array  # (slots,) int32: the other end of each point's candidate, or _NO_TARGET


@inlined
def _where_in_set(sets: Any, one_set: int, value: float, others: Any) -> Any:
    """Return the vector `others` with `value` in the lanes where `sets` equals `one_set`."""
    differences = vector.magnitude(vector.convert(sets, np.float64) - one_set)
    return vector.where_at_most(differences, 0.0, value, others)


@inlined
def _take_edge(tree: PointTree, edges: Edges, own: int, slot: int, length: float) -> None:
    """Make the candidate of the point in a slot of leaf `own` the only one of its set in that leaf.

    The set's points in the leaf then have to beat its `length`.
    """
    ours = vector.get(tree.point_sets, slot)
    sets = vector.load(tree.point_sets, own * LANES)
    lengths = vector.load(edges.point_length, own * LANES)
    vector.store(edges.point_length, own * LANES, _where_in_set(sets, ours, length, lengths))
    beaten = ~vector.differs(sets, ours) & ~(1 << slot % LANES)
    beaten &= vector.differs(vector.load(edges.point_target, own * LANES), _NO_TARGET)
    while beaten:
        vector.store(edges.point_target, own * LANES + vector.lowest_bit(beaten), _NO_TARGET)
        beaten &= beaten - 1


@inlined
def _shorten(tree: PointTree, edges: Edges, own: int, leaf: int) -> None:
    """Let the points of leaf `own` take shorter edges to points of other sets in a leaf."""
    lengths = vector.load(edges.point_length, own * LANES)
    mask = leaf_members(tree, own) & ~vector.at_most(lengths, to_box(tree, own, leaf))
    sets = vector.load(tree.point_sets, leaf * LANES)
    while mask:
        slot = own * LANES + vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        ours = vector.get(tree.point_sets, slot)
        distances = to_leaf(tree, slot, leaf)
        nearer = (
            ~vector.at_most(vector.get(edges.point_length, slot), distances)
            & vector.differs(sets, ours)
            & vector.differs(sets, NO_SET)
        )
        if nearer:
            without_nan = vector.minimum(distances, vector.splat(np.inf))
            to_other_sets = _where_in_set(sets, ours, np.inf, without_nan)
            least = vector.smallest(to_other_sets)
            lane = vector.lowest_bit(vector.at_most(to_other_sets, least))
            vector.store(edges.point_target, slot, leaf * LANES + lane)
            _take_edge(tree, edges, own, slot, least)


@inlined
def _reset_candidates(tree: PointTree, edges: Edges, own: int) -> None:
    """Leave the points of a leaf without candidates, and with their sets' lengths to beat."""
    for slot in range(own * LANES, (own + 1) * LANES):
        its_set = vector.get(tree.point_sets, slot)
        length = vector.get(edges.set_length, its_set) if its_set >= 0 else 0.0
        vector.store(edges.point_length, slot, length)
        vector.store(edges.point_target, slot, _NO_TARGET)


@kernel
def search_edges(queue: Array, tree: PointTree, edges: Edges, far: bool, stack: Stack) -> None:
    """Find for each leaf, and each set in it, the shortest edge that beats the set's `set_length`.

    It writes `point_length` and `point_target`. The queue counts leaves. Without `far`, a leaf
    looks only at itself and at the leaves before and after it; with `far`, only at the others.
    """
    for first, last in claims(queue):
        for own in range(first, last):
            ours = leaf_set(tree, own)
            _reset_candidates(tree, edges, own)
            if not far:
                before = vector.maximum(own - 1, 0)
                after = vector.minimum(own + 1, len(tree.points) - 1)
                for leaf in (own, before, after):
                    if ours < 0 or leaf_set(tree, leaf) != ours:
                        _shorten(tree, edges, own, leaf)
                continue
            depth = start_search(stack)
            while depth and not stopped(queue):
                reach = vector.largest(vector.load(edges.point_length, own * LANES))
                leaf, depth = next_leaf(tree, own, reach, ours, stack, depth)
                if leaf >= 0 and not own - 1 <= leaf <= own + 1:
                    _shorten(tree, edges, own, leaf)


@kernel
def keep_shortest(tree: PointTree, edges: Edges) -> None:
    """Give each set the shortest of its points' candidates, in `set_length` and `set_ends`."""
    for slot in range(tree.point_sets.size):
        its_set = vector.get(tree.point_sets, slot)
        target = vector.get(edges.point_target, slot)
        length = vector.get(edges.point_length, slot)
        if target != _NO_TARGET and length < vector.get(edges.set_length, its_set):
            vector.store(edges.set_length, its_set, length)
            vector.store(edges.set_ends, 2 * its_set, slot)
            vector.store(edges.set_ends, 2 * its_set + 1, target)


@kernel
def join_sets(edges: Edges, parent: Array, done: int) -> int:
    """Append each set's candidate to the `done` edges, and join its ends in the forest `parent`.

    A candidate that would close a cycle is dropped. `set_length` is all infinite again afterwards.
    Returns the new number of edges.
    """
    for one_set in range(parent.size):
        length = vector.get(edges.set_length, one_set)
        if length < np.inf:
            i = vector.get(edges.set_ends, 2 * one_set)
            j = vector.get(edges.set_ends, 2 * one_set + 1)
            if unite(parent, i, j):
                edges.ends[done, 0] = i
                edges.ends[done, 1] = j
                vector.store(edges.lengths, done, length)
                done += 1
            vector.store(edges.set_length, one_set, np.inf)
    return done


class SpanningTree(NamedTuple):
    """The n - 1 edges that join some points.

    An *end* is a flat index into `ends`. End e belongs to edge e >> 1, whose other end is e ^ 1.
    """

    ends: Array  # (n - 1, 2) int64: the slots of the points
    lengths: Array  # (n - 1,)
    rows: Array  # (n,) int64: the row in each slot


@inlined
def _precedes(tree: SpanningTree, a: int, b: int) -> bool:
    """Tell whether end a comes before end b: by the edge's length, and then by the end's row."""
    length_a = vector.get(tree.lengths, a >> 1)
    length_b = vector.get(tree.lengths, b >> 1)
    if length_a != length_b:
        return length_a < length_b
    row_a = vector.get(tree.rows, vector.get(tree.ends, a))
    row_b = vector.get(tree.rows, vector.get(tree.ends, b))
    return row_a < row_b


@inlined
def _push(tree: SpanningTree, heap: Array, size: int, end: int) -> None:
    """Add an end to the binary heap `heap[:size]`, whose top `_precedes` all its other ends."""
    at = size
    while at and _precedes(tree, end, vector.get(heap, (at - 1) >> 1)):
        vector.store(heap, at, vector.get(heap, (at - 1) >> 1))
        at = (at - 1) >> 1
    vector.store(heap, at, end)


@inlined
def _pop(tree: SpanningTree, heap: Array, size: int) -> int:
    """Remove the top of the binary heap `heap[:size]`, and return it."""
    top = vector.get(heap, 0)
    size -= 1
    last = vector.get(heap, size)
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:  # adding the Boolean saves a branch that is hard to predict
            child += _precedes(tree, vector.get(heap, child + 1), vector.get(heap, child))
        if not _precedes(tree, vector.get(heap, child), last):
            break
        vector.store(heap, at, vector.get(heap, child))
        at = child
    vector.store(heap, at, last)
    return top


@kernel
def walk_like_prim(
    tree: SpanningTree, slot: int, merges: Merges, first_end: Array, next_end: Array, heap: Array
) -> None:
    """Walk the tree from a slot in Prim's order: always by the shortest edge to a new point.

    For each step, `merges.pairs` gets the row that was reached before and the new row, and
    `merges.heights` the edge's length. That matches `grow_tree`, single linkage for wider rows.

    The other arguments are int64 scratch. `first_end` (n,), which must be all -1, and `next_end`
    (2 n,) become a linked list of the ends at each point. `heap` (n,) holds the far ends of the
    edges that leave the points visited so far.
    """
    for end in range(tree.ends.size):
        point = vector.get(tree.ends, end)
        vector.store(next_end, end, vector.get(first_end, point))
        vector.store(first_end, point, end)
    size = 0
    arrival = -1  # the end by which the walk has reached the slot
    for step in range(tree.lengths.size):
        end = vector.get(first_end, slot)
        while end >= 0:
            if end != arrival:
                _push(tree, heap, size, end ^ 1)
                size += 1
            end = vector.get(next_end, end)
        arrival = _pop(tree, heap, size)
        size -= 1
        merges.pairs[step, 0] = vector.get(tree.rows, slot)
        slot = vector.get(tree.ends, arrival)
        merges.pairs[step, 1] = vector.get(tree.rows, slot)
        merges.heights[step] = vector.get(tree.lengths, arrival >> 1)
