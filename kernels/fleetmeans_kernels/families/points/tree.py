"""The tree: leaves of LANES points, and nodes of LANES children that one vector tests at once.

A leaf is a panel, and a point's *slot* is leaf * LANES + lane, as in `panels.py`. The children of
node s are the nodes from (s + 1) * LANES on, and the root is node -1. Each point belongs to a
*set*, which is named by the slot of one of its points. A node knows whether all of its points are
in one set, so a search can pass over its own set as a whole.

A *distance* here is squared Euclidean if `norm.squares`, and else Manhattan. `add_gaps_unfused`
adds the term of one feature's *gap*, or difference, and rounds as SciPy does. The gap between two
boxes is zero where they overlap. Their distance is rounded by the same steps, so it never exceeds
the distance of any two of their points.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.distance.norms import Norm, add_gaps_unfused, interval_gaps
from fleetmeans_kernels.families.panels import gaps_to_panel, load_feature, slot_offset
from fleetmeans_kernels.families.union_find import find_root
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The set of a point that takes no part in a search, and of a node that has only such points.
NO_SET = -1
#: The set of a node whose points are in several sets.
MIXED = -2
#: The most nodes on a search's stack.
STACK = 16 * LANES
_ROOT = -1
#: The two corners of a box.
_LOW, _HIGH = range(2)


class PointTree(NamedTuple):
    """The points, the box about each node's points, and their sets. Unused slots hold NaN."""

    points: Array  # (leaves, d, LANES) float64
    boxes: Array  # (nodes / LANES, 2, d, LANES) float64: the low and the high corners
    first_leaf: int  # the node that is leaf 0
    norm: Norm
    point_sets: Array  # (slots,) int32: each point's set, or NO_SET
    node_sets: Array  # (nodes,) int32: the one set of each node's points, or NO_SET, or MIXED


class Stack(NamedTuple):
    """The nodes that the search for one leaf has yet to look at."""

    nodes: Array  # (STACK,) int64
    distances: Array  # (STACK + LANES,): from each node's box to the leaf's; then scratch


@inlined
def to_leaf(tree: PointTree, slot: int, leaf: int) -> Any:
    """Return the vector of distances from the point in a slot to the points of a leaf."""
    offset = slot_offset(tree.points, slot)
    sums = vector.splat(0.0)
    for f in range(tree.points.shape[1]):
        sums = add_gaps_unfused(tree.norm, sums, gaps_to_panel(tree.points, offset, leaf, f))
    return sums


@inlined
def _corner(tree: PointTree, node: int, corner: int, f: int) -> int:
    """Return the offset in `tree.boxes` of feature f of a node's _LOW or _HIGH corner."""
    return ((node // LANES * 2 + corner) * tree.points.shape[1] + f) * LANES + node % LANES


@inlined
def to_box(tree: PointTree, own: int, leaf: int) -> Any:
    """Return the vector of distances from the points of leaf `own` to the box of another leaf."""
    sums = vector.splat(0.0)
    node = tree.first_leaf + leaf
    for f in range(tree.points.shape[1]):
        values = load_feature(tree.points, own, f)
        low = vector.get(tree.boxes, _corner(tree, node, _LOW, f))
        high = vector.get(tree.boxes, _corner(tree, node, _HIGH, f))
        # In this order of the arguments, an unused slot keeps its NaN.
        gaps = vector.maximum(0.0, vector.maximum(low - values, values - high))
        sums = add_gaps_unfused(tree.norm, sums, gaps)
    return sums


@inlined
def _to_children(tree: PointTree, own: int, first_child: int) -> Any:
    """Return the distances from the box of leaf `own` to those of LANES nodes with one parent."""
    sums = vector.splat(0.0)
    node = tree.first_leaf + own
    for f in range(tree.points.shape[1]):
        lows = vector.load(tree.boxes, _corner(tree, first_child, _LOW, f))
        highs = vector.load(tree.boxes, _corner(tree, first_child, _HIGH, f))
        low = vector.get(tree.boxes, _corner(tree, node, _LOW, f))
        high = vector.get(tree.boxes, _corner(tree, node, _HIGH, f))
        sums = add_gaps_unfused(tree.norm, sums, interval_gaps(lows, highs, low, high))
    return sums


@inlined
def start_search(stack: Stack) -> int:
    """Begin a search at the root, and return the stack's depth."""
    vector.store(stack.nodes, 0, _ROOT)
    vector.store(stack.distances, 0, 0.0)
    return 1


@inlined
def _push_children(stack: Stack, depth: int, first_child: int, mask: int, distances: Any) -> int:
    """Push the children that are in a mask, so that the nearest is on top. Return the new depth.

    Lane c of the mask and of `distances` is node `first_child + c`.
    """
    bottom = depth
    vector.store(stack.distances, STACK, distances)
    while mask:
        lane = vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        distance = vector.get(stack.distances, STACK + lane)
        top_is_nearer = depth > bottom and vector.get(stack.distances, depth - 1) < distance
        at = depth - top_is_nearer  # which puts the child below that top without a branch
        vector.store(stack.nodes, depth, vector.get(stack.nodes, at))
        vector.store(stack.distances, depth, vector.get(stack.distances, at))
        vector.store(stack.nodes, at, first_child + lane)
        vector.store(stack.distances, at, distance)
        depth += 1
    return depth


@inlined
def next_leaf(
    tree: PointTree, own: int, reach: float, skipped: int, stack: Stack, depth: int
) -> tuple[int, int]:
    """Go on searching for leaves whose box is less than `reach` from that of leaf `own`.

    Returns the next such leaf, which may be `own`, and the stack's new depth; or (-1, 0) at the
    end. Nodes that lie wholly in the `skipped` set, or in NO_SET, are passed over.
    """
    while depth:
        depth -= 1
        node = vector.get(stack.nodes, depth)
        if not vector.get(stack.distances, depth) < reach:
            continue
        if node >= tree.first_leaf:
            return node - tree.first_leaf, depth
        first_child = (node + 1) * LANES
        distances = _to_children(tree, own, first_child)
        sets = vector.load(tree.node_sets, first_child)
        mask = (
            ~vector.at_most(reach, distances)
            & vector.differs(sets, NO_SET)
            & vector.differs(sets, NO_SET if skipped < 0 else skipped)
        )
        depth = _push_children(stack, depth, first_child, mask, distances)
    return -1, 0


@inlined
def leaf_set(tree: PointTree, leaf: int) -> int:
    """Return the one set that a leaf's points are in, or NO_SET, or MIXED."""
    return vector.get(tree.node_sets, tree.first_leaf + leaf)


@inlined
def leaf_members(tree: PointTree, leaf: int) -> int:
    """Return a mask of a leaf's points that are in a set."""
    return vector.differs(vector.load(tree.point_sets, leaf * LANES), NO_SET)


@inlined
def _common_set(sets: Array, first: int) -> int:
    """Return the one value other than NO_SET among LANES sets from `first` on; NO_SET; or MIXED."""
    lanes = vector.load(sets, first)
    present = vector.differs(lanes, NO_SET)
    one = vector.get(sets, first + vector.lowest_bit(present)) if present else NO_SET
    return MIXED if present & vector.differs(lanes, one) else one


@kernel
def refresh_sets(tree: PointTree, parent: Array) -> None:
    """Replace each point's set by its root in the forest `parent`, and rewrite the nodes' sets."""
    for slot in range(tree.point_sets.size):
        old = vector.get(tree.point_sets, slot)
        if old != NO_SET:
            vector.store(tree.point_sets, slot, find_root(parent, old))
    for leaf in range(len(tree.points)):
        common = _common_set(tree.point_sets, leaf * LANES)
        vector.store(tree.node_sets, tree.first_leaf + leaf, common)
    for node in range(len(tree.boxes) - 2, -1, -1):
        vector.store(tree.node_sets, node, _common_set(tree.node_sets, (node + 1) * LANES))


@inlined
def _enclose(tree: PointTree, node: int, f: int, lows: Any, highs: Any) -> None:
    """Make a node's box in feature f reach from the least of `lows` to the greatest of `highs`.

    Lanes that are NaN do not count.
    """
    low = vector.smallest(vector.minimum(lows, vector.splat(np.inf)))
    high = vector.largest(vector.maximum(highs, vector.splat(-np.inf)))
    vector.store(tree.boxes, _corner(tree, node, _LOW, f), low)
    vector.store(tree.boxes, _corner(tree, node, _HIGH, f), high)


@kernel
def fill_tree(records: Array, tree: PointTree, rows: Array) -> None:
    """Write the tree's points and boxes from (n, QUAD) records that are in the order of the slots.

    A *record* is QUAD = 4 floats: up to three features, and last the number of its row. The boxes
    and the unused slots must be NaN before. `rows` (n,) gets the row in each slot.
    """
    d = tree.points.shape[1]
    for slot in range(len(records)):
        vector.store(rows, slot, vector.get(records, slot * QUAD + QUAD - 1))
        offset = slot_offset(tree.points, slot)
        for f in range(d):
            vector.store(tree.points, offset + f * LANES, vector.get(records, slot * QUAD + f))
    for leaf in range(len(tree.points)):
        for f in range(d):
            values = load_feature(tree.points, leaf, f)
            _enclose(tree, tree.first_leaf + leaf, f, values, values)
    for node in range(len(tree.boxes) - 2, -1, -1):
        for f in range(d):
            lows = vector.load(tree.boxes, _corner(tree, (node + 1) * LANES, _LOW, f))
            highs = vector.load(tree.boxes, _corner(tree, (node + 1) * LANES, _HIGH, f))
            _enclose(tree, node, f, lows, highs)
