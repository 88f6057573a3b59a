"""The tree: leaves of LANES points, and nodes of LANES children that one vector tests at once.

The children of node s are the nodes from (s + 1) * LANES on, and the root is node -1. Each point
belongs to a *set*, and a node knows whether all of its points are in one. A search can then pass
over its own set as a whole.

Distances are summed in order with nothing fused, as SciPy's are. The gap between two boxes is
rounded by the same steps, so it never exceeds the distance of any two of their points.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.families.union_find import find_root
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The set of a point that takes no part, or of a node with only such; and of a node with several.
NO_SET, MIXED = -1, -2
#: Room for a search's stack.
STACK = 16 * LANES


class PointTree(NamedTuple):
    """A point's *place* is leaf * LANES + lane. Places after the last point hold NaN."""

    points: Array  # (leaves, d, LANES) float64
    boxes: Array  # (nodes / LANES, 2, d, LANES) float64: the low and the high corners
    first_leaf: int  # the node that is leaf 0
    manhattan: bool  # else distances are squared Euclidean
    point_sets: Array  # (places,) int32
    node_sets: Array  # (nodes,) int32


class Stack(NamedTuple):
    """The nodes that a search has yet to look at, and their gaps to its own leaf."""

    nodes: Array
    gaps: Array


@inlined
def _add(tree: PointTree, sums: Any, gaps: Any) -> Any:
    return sums + (vector.magnitude(gaps) if tree.manhattan else gaps * gaps)


@inlined
def to_leaf(tree: PointTree, place: int, leaf: int) -> Any:
    """Return the distances from the point in a place to those of a leaf."""
    d = tree.points.shape[1]
    sums = vector.splat(0.0)
    for f in range(d):
        own = vector.get(tree.points, (place // LANES * d + f) * LANES + place % LANES)
        sums = _add(tree, sums, vector.load(tree.points, (leaf * d + f) * LANES) - own)
    return sums


@inlined
def _corner(tree: PointTree, node: int, high: int, f: int) -> int:
    return ((node // LANES * 2 + high) * tree.points.shape[1] + f) * LANES + node % LANES


@inlined
def to_box(tree: PointTree, own: int, leaf: int) -> Any:
    """Return the gaps from the points of one leaf to the box of another."""
    d = tree.points.shape[1]
    sums = vector.splat(0.0)
    node = tree.first_leaf + leaf
    for f in range(d):
        values = vector.load(tree.points, (own * d + f) * LANES)
        low = vector.get(tree.boxes, _corner(tree, node, 0, f))
        high = vector.get(tree.boxes, _corner(tree, node, 1, f))
        sums = _add(tree, sums, vector.maximum(0.0, vector.maximum(low - values, values - high)))
    return sums


@inlined
def start_search(stack: Stack) -> int:
    """Begin a search at the root, and return the stack's depth."""
    vector.store(stack.nodes, 0, -1)
    vector.store(stack.gaps, 0, 0.0)
    return 1


@inlined
def next_leaf(
    tree: PointTree, own: int, reach: float, skipped: int, stack: Stack, depth: int
) -> tuple[int, int]:
    """Return another leaf whose box is less than `reach` from `own`'s, or -1; and the new depth.

    Nodes that lie in the `skipped` set or in none are passed over. The nearest child comes first.
    """
    while depth:
        depth -= 1
        node = vector.get(stack.nodes, depth)
        if not vector.get(stack.gaps, depth) < reach:
            continue
        if node >= tree.first_leaf:
            return node - tree.first_leaf, depth
        first = (node + 1) * LANES
        gaps = vector.splat(0.0)
        for f in range(tree.points.shape[1]):
            above = vector.load(tree.boxes, _corner(tree, first, 0, f)) - vector.get(
                tree.boxes, _corner(tree, tree.first_leaf + own, 1, f)
            )
            below = vector.get(
                tree.boxes, _corner(tree, tree.first_leaf + own, 0, f)
            ) - vector.load(tree.boxes, _corner(tree, first, 1, f))
            gaps = _add(tree, gaps, vector.maximum(vector.maximum(above, below), 0.0))
        sets = vector.load(tree.node_sets, first)
        bottom = depth
        mask = (
            ~vector.at_most(reach, gaps)
            & vector.differs(sets, NO_SET)
            & vector.differs(sets, NO_SET if skipped < 0 else skipped)
        )
        vector.store(stack.gaps, STACK, gaps)
        while mask:
            lane = vector.lowest_bit(mask)
            mask = mask & (mask - 1)
            gap = vector.get(stack.gaps, STACK + lane)
            at = depth - (
                depth > bottom and vector.get(stack.gaps, depth - 1) < gap
            )  # below a nearer top
            vector.store(stack.nodes, depth, vector.get(stack.nodes, at))
            vector.store(stack.gaps, depth, vector.get(stack.gaps, at))
            vector.store(stack.nodes, at, first + lane)
            vector.store(stack.gaps, at, gap)
            depth += 1
    return -1, 0


@inlined
def leaf_members(tree: PointTree, leaf: int) -> int:
    """Return a mask of a leaf's points that are in a set."""
    return vector.differs(vector.load(tree.point_sets, leaf * LANES), NO_SET)


@inlined
def _common_set(sets: Array, first: int) -> int:
    lanes = vector.load(sets, first)
    present = vector.differs(lanes, NO_SET)
    one = vector.get(sets, first + vector.lowest_bit(present)) if present else NO_SET
    return MIXED if present & vector.differs(lanes, one) else one


@kernel
def refresh_sets(tree: PointTree, parent: Array) -> None:
    """Replace each point's set by its root in a union-find forest, and tell the nodes."""
    for place in range(tree.point_sets.size):
        if vector.get(tree.point_sets, place) != NO_SET:
            vector.store(
                tree.point_sets, place, find_root(parent, vector.get(tree.point_sets, place))
            )
    for leaf in range(len(tree.points)):
        vector.store(
            tree.node_sets, tree.first_leaf + leaf, _common_set(tree.point_sets, leaf * LANES)
        )
    for node in range(len(tree.boxes) - 2, -1, -1):
        vector.store(tree.node_sets, node, _common_set(tree.node_sets, (node + 1) * LANES))


@inlined
def _enclose(tree: PointTree, node: int, f: int, lows: Any, highs: Any) -> None:
    vector.store(
        tree.boxes,
        _corner(tree, node, 0, f),
        vector.smallest(vector.minimum(lows, vector.splat(np.inf))),
    )
    vector.store(
        tree.boxes,
        _corner(tree, node, 1, f),
        vector.largest(vector.maximum(highs, vector.splat(-np.inf))),
    )


@kernel
def plant(records: Array, tree: PointTree, rows: Array) -> None:
    """Fill a tree that is all NaN from records in order, and write the row in each place."""
    d = tree.points.shape[1]
    for place in range(len(records)):
        vector.store(rows, place, vector.get(records, place * QUAD + QUAD - 1))
        for f in range(d):
            vector.store(
                tree.points,
                (place // LANES * d + f) * LANES + place % LANES,
                vector.get(records, place * QUAD + f),
            )
    for leaf in range(len(tree.points)):
        for f in range(d):
            values = vector.load(tree.points, (leaf * d + f) * LANES)
            _enclose(tree, tree.first_leaf + leaf, f, values, values)
    for node in range(len(tree.boxes) - 2, -1, -1):
        for f in range(d):
            low = _corner(tree, (node + 1) * LANES, 0, f)
            high = _corner(tree, (node + 1) * LANES, 1, f)
            _enclose(tree, node, f, vector.load(tree.boxes, low), vector.load(tree.boxes, high))
