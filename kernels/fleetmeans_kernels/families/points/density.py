"""DBSCAN's three passes on a tree of points. Points less than `reach` apart are neighbors.

A *core* is a point with enough mass. A *leaf* is a panel of near points, and a point's slot is
leaf * LANES + lane. Each queue counts leaves, and `own` is the leaf whose neighbors are being
sought. Distances and `reach` are squared Euclidean or Manhattan, and NaN for an unused slot.

`tree.point_sets` names each point's *set* by a slot, and the union-find forest `parent` joins sets.
After the first pass, the caller puts the points that are no cores in NO_SET. From `tree.py`:

- `leaf_members` is a mask of a leaf's points that are in a set: at first all, and then its cores.
- `leaf_set` is the one set of those points. It is NO_SET if there are no such points, and
  another negative value if they are in several sets.
- `to_leaf` has the distances from one point to a leaf's points, and `to_box` those from the points
  of `own` to the box about a leaf.
- `next_leaf` returns the next leaf whose box is in reach of that of `own`, or -1 at the end, and
  the depth of its `stack`. It passes over leaves without members, or all in the set it is given. A
  negative set adds nothing to those.
"""

from typing import Any, NamedTuple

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
from fleetmeans_kernels.families.union_find import find_root, unite
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes

#: The stages of `link_cores`. A leaf's cores are linked with each other; with the cores of the leaf
#: before; or with those of every leaf in reach.
WITHIN, PREVIOUS, EVERY = range(3)
#: A leaf's search ends once it has found this many leaves that this pass has already joined to it.
#: The next pass knows their sets as one, and passes over them whole.
JOINED_LEAVES = 64


class Masses(NamedTuple):
    """The weight of each point's neighbors, the point included. The arrays are by slot."""

    weights: Array  # (n,) int64, or empty if every point weighs one
    needed: int  # the mass that makes a core
    found: Array  # (n,) int64: the mass so far, which is complete only if it is below `needed`


@inlined
def _within(distances: Any, reach: float) -> int:
    """Return a mask of the lanes that are less than `reach`. A NaN is not."""
    return vector.at_most(distances, reach) & ~vector.at_most(reach, distances)


@inlined
def _weigh(tree: PointTree, own: int, leaf: int, mask: int, reach: float, masses: Masses) -> int:
    """Add to the masses of `own`'s points in a mask the weights of their neighbors in a leaf.

    Returns a mask of the points that this has made cores.
    """
    cores = 0
    while mask:
        lane = vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        near = _within(to_leaf(tree, own * LANES + lane, leaf), reach)
        mass = vector.get(masses.found, own * LANES + lane)
        if masses.weights.size:
            while near:
                mass += vector.get(masses.weights, leaf * LANES + vector.lowest_bit(near))
                near = near & (near - 1)
        else:
            mass += vector.count_bits(near)
        vector.store(masses.found, own * LANES + lane, mass)
        cores |= (mass >= masses.needed) << lane  # saves a branch that is hard to predict
    return cores


@kernel
def weigh_neighbors(
    queue: Array, tree: PointTree, reach: float, masses: Masses, stack: Stack
) -> None:
    """Add up each point's mass in `masses.found`, which starts as zeros, until it is a core."""
    for first, last in claims(queue):
        for own in range(first, last):
            too_light = leaf_members(tree, own)
            too_light &= ~_weigh(tree, own, own, too_light, reach, masses)
            depth = start_search(stack)
            while too_light and not stopped(queue):
                leaf, depth = next_leaf(tree, own, reach, NO_SET, stack, depth)
                if leaf < 0:
                    break
                if leaf != own:
                    near = too_light & _within(to_box(tree, own, leaf), reach)
                    too_light &= ~_weigh(tree, own, leaf, near, reach, masses)


@inlined
def _link_within(tree: PointTree, own: int, reach: float, parent: Array) -> None:
    """Point each core of a leaf at the first core that it is connected to within that leaf."""
    unreached = leaf_members(tree, own)
    while unreached:
        root_lane = vector.lowest_bit(unreached)
        frontier = 1 << root_lane
        unreached = unreached & (unreached - 1)
        while frontier:
            slot = own * LANES + vector.lowest_bit(frontier)
            frontier = frontier & (frontier - 1)
            vector.store(parent, slot, own * LANES + root_lane)
            if unreached:
                near = unreached & _within(to_leaf(tree, slot, own), reach)
                frontier = frontier | near
                unreached = unreached & ~near


@inlined
def _are_joined(tree: PointTree, own: int, leaf: int, parent: Array) -> bool:
    """Tell whether two leaves each lie in one set, and both sets have the same root."""
    ours = leaf_set(tree, own)
    theirs = leaf_set(tree, leaf)
    return ours >= 0 and theirs >= 0 and find_root(parent, ours) == find_root(parent, theirs)


@inlined
def _link(tree: PointTree, own: int, leaf: int, reach: float, parent: Array) -> int:
    """Join the sets of the neighboring cores of two leaves, and return how many joins were made."""
    one_join_is_enough = leaf_set(tree, own) >= 0 and leaf_set(tree, leaf) >= 0
    joins = 0
    mask = leaf_members(tree, own) & _within(to_box(tree, own, leaf), reach)
    sets = vector.load(tree.point_sets, leaf * LANES)
    while mask and not (one_join_is_enough and joins):
        slot = own * LANES + vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        near = _within(to_leaf(tree, slot, leaf), reach) & vector.differs(sets, NO_SET)
        while near:
            theirs = vector.get(tree.point_sets, leaf * LANES + vector.lowest_bit(near))
            if unite(parent, vector.get(tree.point_sets, slot), theirs):
                joins += 1
            near &= vector.differs(sets, theirs)
    return joins


@inlined
def _link_with_every_leaf(
    queue: Array, tree: PointTree, own: int, reach: float, parent: Array, stack: Stack
) -> int:
    """Link a leaf's cores with those of the leaves in reach. Return how many joins were made."""
    ours = leaf_set(tree, own)
    joins = 0
    joined_before = 0
    depth = start_search(stack)
    while depth and joined_before < JOINED_LEAVES and not stopped(queue):
        leaf, depth = next_leaf(tree, own, reach, ours, stack, depth)
        if leaf < 0:
            break
        if _are_joined(tree, own, leaf, parent):
            joined_before += 1
        elif leaf < own or ours >= 0:  # a mixed leaf leaves a later one to that leaf's own search
            joins += _link(tree, own, leaf, reach, parent)
    return joins


@kernel
def link_cores(
    queue: Array, tree: PointTree, reach: float, stage: int, parent: Array, stack: Stack
) -> int:
    """Join the sets of neighboring cores in the forest `parent`. Return how many joins were made.

    The stage WITHIN must come first, and counts no joins. The threads share the forest without a
    lock. One may undo another's join, but never makes a false one, so the sets are complete once a
    pass of the stage EVERY joins nothing. After each pass, the caller writes each core's root in
    the forest to `tree.point_sets`.
    """
    joins = 0
    for first, last in claims(queue):
        for own in range(first, last):
            if stage == WITHIN:
                _link_within(tree, own, reach, parent)
            elif stage == PREVIOUS:
                if own > 0 and not _are_joined(tree, own, own - 1, parent):
                    joins += _link(tree, own, own - 1, reach, parent)
            elif leaf_set(tree, own) != NO_SET:
                joins += _link_with_every_leaf(queue, tree, own, reach, parent, stack)
    return joins


@inlined
def _attach(tree: PointTree, own: int, leaf: int, mask: int, reach: float, labels: Array) -> None:
    """Lower the labels of `own`'s points in a mask to those of their core neighbors in a leaf."""
    while mask:
        slot = own * LANES + vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        near = _within(to_leaf(tree, slot, leaf), reach) & leaf_members(tree, leaf)
        while near:
            label = vector.get(labels, leaf * LANES + vector.lowest_bit(near))
            vector.store(labels, slot, vector.minimum(vector.get(labels, slot), label))
            near &= near - 1


@kernel
def attach_borders(
    queue: Array, tree: PointTree, reach: float, labels: Array, stack: Stack
) -> None:
    """Lower the label of each point that is no core to the least label of a neighboring core.

    `labels` is (n,) int64, by slot. The cores' labels are only read. The others start above
    every cluster's, and one that stays there is noise.
    """
    for first, last in claims(queue):
        for own in range(first, last):
            non_cores = ~leaf_members(tree, own) & first_lanes(labels.size - own * LANES)
            if not non_cores:
                continue
            depth = start_search(stack)
            while depth and not stopped(queue):
                leaf, depth = next_leaf(tree, own, reach, NO_SET, stack, depth)
                if leaf >= 0:
                    near = non_cores & _within(to_box(tree, own, leaf), reach)
                    _attach(tree, own, leaf, near, reach, labels)
