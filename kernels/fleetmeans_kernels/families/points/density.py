"""DBSCAN's three passes on a tree of points. Points less than `reach` apart are neighbors.

Each queue counts leaves.
"""

from typing import Any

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
from fleetmeans_kernels.simd.masks import first_lanes


@inlined
def _within(distances: Any, reach: float) -> int:
    return vector.at_most(distances, reach) & ~vector.at_most(reach, distances)


@inlined
def _weigh(
    tree: PointTree, own: int, leaf: int, asking: int, reach: float, weights: Array, lacking: Array
) -> int:
    """Count a leaf's neighbors for the points that are `asking`. Return those that still are."""
    mask = asking
    while mask:
        lane = vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        near = _within(to_leaf(tree, own * LANES + lane, leaf), reach)
        left = vector.get(lacking, own * LANES + lane)
        if not weights.size:
            left -= vector.count_bits(near)
        while weights.size and near:
            left = left - vector.get(weights, leaf * LANES + vector.lowest_bit(near))
            near = near & (near - 1)
        vector.store(lacking, own * LANES + lane, left)
        asking &= ~((left <= 0) << lane)
    return asking


@kernel
def find_cores(
    queue: Array, tree: PointTree, reach: float, weights: Array, lacking: Array, stack: Stack
) -> None:
    """Take the neighbors' whole `weights`, or one for each, off what each point is `lacking`."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for own in range(first, last):
            asking = _weigh(tree, own, own, leaf_members(tree, own), reach, weights, lacking)
            depth = start_search(stack)
            while asking and not stopped(queue):
                leaf, depth = next_leaf(tree, own, reach, NO_SET, stack, depth)
                if leaf < 0:
                    break
                if leaf != own:
                    near = asking & _within(to_box(tree, own, leaf), reach)
                    asking &= ~near | _weigh(tree, own, leaf, near, reach, weights, lacking)


@inlined
def _join(parent: Array, i: int, j: int) -> bool:
    a = find_root(parent, i)
    b = find_root(parent, j)
    if a != b:
        vector.store(parent, vector.maximum(a, b), vector.minimum(a, b))
    return a != b


@inlined
def _link_within(tree: PointTree, own: int, reach: float, parent: Array) -> None:
    left = leaf_members(tree, own)
    while left:
        seed = vector.lowest_bit(left)
        found = 1 << seed
        left = left & (left - 1)
        while found:
            place = own * LANES + vector.lowest_bit(found)
            found = found & (found - 1)
            vector.store(parent, place, own * LANES + seed)
            near = left & _within(to_leaf(tree, place, own), reach) if left else 0
            found = found | near
            left = left & ~near


@inlined
def _are_joined(tree: PointTree, own: int, leaf: int, parent: Array) -> bool:
    """Tell whether two leaves each lie in one set, and those have been joined."""
    ours = vector.get(tree.node_sets, tree.first_leaf + own)
    theirs = vector.get(tree.node_sets, tree.first_leaf + leaf)
    return ours >= 0 and theirs >= 0 and find_root(parent, ours) == find_root(parent, theirs)


@inlined
def _link(tree: PointTree, own: int, leaf: int, reach: float, parent: Array) -> int:
    """Join the sets of the neighboring cores of two leaves, and return how many were apart."""
    ours = vector.get(tree.node_sets, tree.first_leaf + own)
    theirs = vector.get(tree.node_sets, tree.first_leaf + leaf)
    whole = ours >= 0 and theirs >= 0
    joined = 0
    mask = leaf_members(tree, own) & _within(to_box(tree, own, leaf), reach)
    sets = vector.load(tree.point_sets, leaf * LANES)
    while mask and not (whole and joined):
        place = own * LANES + vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        near = _within(to_leaf(tree, place, leaf), reach) & vector.differs(sets, NO_SET)
        while near:
            other = vector.get(tree.point_sets, leaf * LANES + vector.lowest_bit(near))
            joined += _join(parent, vector.get(tree.point_sets, place), other)
            near &= vector.differs(sets, other)
    return joined


#: Link the cores within each leaf; with those of the leaf before; with those of all in reach.
WITHIN, PREVIOUS, EVERY = range(3)
#: Leaves, already joined to its own in this pass, after which a leaf waits for the next pass. That
#: will know the sets as one, and pass over them whole.
JOINED_LEAVES = 64


@kernel
def link_cores(
    queue: Array, tree: PointTree, reach: float, stage: int, parent: Array, stack: Stack
) -> int:
    """Join the sets of neighboring cores, and return how many joins were made.

    The threads share the forest without a lock. One may undo another's join, but never makes a
    false one, so the sets are complete once a pass of the last stage joins nothing.
    """
    joined = 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return joined
        for own in range(first, last):
            ours = vector.get(tree.node_sets, tree.first_leaf + own)
            if stage == WITHIN:
                _link_within(tree, own, reach, parent)
            elif stage == PREVIOUS and own and not _are_joined(tree, own, own - 1, parent):
                joined += _link(tree, own, own - 1, reach, parent)
            depth = start_search(stack) if stage == EVERY and ours != NO_SET else 0
            met = 0
            while depth and met < JOINED_LEAVES and not stopped(queue):
                leaf, depth = next_leaf(tree, own, reach, ours, stack, depth)
                if leaf >= 0 and _are_joined(tree, own, leaf, parent):
                    met += 1
                elif leaf >= 0 and (leaf < own or ours >= 0):
                    joined += _link(tree, own, leaf, reach, parent)


@kernel
def attach_borders(
    queue: Array, tree: PointTree, reach: float, cluster: Array, out: Array, stack: Stack
) -> None:
    """Lower `out`, for each point that is no core, to the least `cluster` of a neighbor's set."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for own in range(first, last):
            asking = ~leaf_members(tree, own) & first_lanes(out.size - own * LANES)
            depth = start_search(stack) if asking else 0
            while depth and not stopped(queue):
                leaf, depth = next_leaf(tree, own, reach, NO_SET, stack, depth)
                mask = asking & _within(to_box(tree, own, leaf), reach) if leaf >= 0 else 0
                while mask:
                    place = own * LANES + vector.lowest_bit(mask)
                    mask = mask & (mask - 1)
                    near = _within(to_leaf(tree, place, leaf), reach) & leaf_members(tree, leaf)
                    while near:
                        other = vector.get(tree.point_sets, leaf * LANES + vector.lowest_bit(near))
                        vector.store(
                            out,
                            place,
                            vector.minimum(vector.get(out, place), vector.get(cluster, other)),
                        )
                        near &= near - 1
