"""DBSCAN's three passes over the pairs of rows, without storing a neighborhood.

The rows serve as their own centers. A screen rules out pairs beyond the radius, and a pair that
remains is measured only if its answer would change something. For sparse rows, the screen also
accepts the pairs that are well within the radius.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    NO_PREFETCH,
    BlockScreen,
    PackedCenters,
    block_start,
    center_limits,
    fetch_block,
    score_span,
    score_within,
)
from fleetmeans_kernels.assign.dense.selection import list_due
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_bounds, upper_bound
from fleetmeans_kernels.data.centers import CenterArray, CenterForm, TermTable
from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows, unit
from fleetmeans_kernels.distance.margins import DOWN, FAR, UP, Panels
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.families.gaps import summed_gaps
from fleetmeans_kernels.families.union_find import find_root
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.runtime.raw import fetch_add, fetch_min
from fleetmeans_kernels.simd import vector

#: Weigh each row's neighbors until it is a core; link neighboring cores; attach the borders.
WEIGH, LINK, ATTACH = range(3)

#: Within this share of the limit, the order of a sum may decide whether two rows are neighbors.
ON_THE_RADIUS = 2.0**-36


class Search(NamedTuple):
    """One pass's question, and its answers."""

    stage: int
    limit: float  # on the reference distance, or on the Manhattan distance
    reach: float  # on a screen's lower bound
    manhattan: bool
    needed: int  # the weight that makes a core
    weights: Array  # (n,) int64: whole numbers add up to the same in any order
    mass: Array  # (n,) int64: the neighbors' weight, complete only below `needed`
    cluster: Array  # (n,) int64: 0 for a core in LINK, its cluster in ATTACH; n for the rest
    joined: Array  # (n,) int64: the lowest cluster that a border row touches, or n


@inlined
def _are_neighbors(
    rows: Rows, centers: CenterForm, search: Search, spread: Array, i: int, j: int
) -> bool:
    if not search.manhattan:
        square = distance(rows, i, centers, j)
        if rows.units.size or abs(square - search.limit) > ON_THE_RADIUS * square:
            return square <= search.limit
    return summed_gaps(rows, i, rows, j, not search.manhattan, spread) <= search.limit


@inlined
def _asks(search: Search, i: int) -> bool:
    """Tell whether row i can still learn anything in this pass."""
    if search.stage == WEIGH:
        return True  # a pair is met once, for both its rows
    is_core = vector.get(search.cluster, i) < search.cluster.size
    return is_core if search.stage == LINK else not is_core and vector.get(search.joined, i) > 0


@inlined
def _matters(search: Search, parent: Array, i: int, j: int) -> bool:
    if search.stage == WEIGH:
        return (
            j < i
            and vector.minimum(vector.get(search.mass, i), vector.get(search.mass, j))
            < search.needed
        )
    if search.stage == LINK:
        return (
            j < i
            and vector.get(search.cluster, j) == 0
            and find_root(parent, i) != find_root(parent, j)
        )
    return vector.get(search.cluster, j) < vector.get(search.joined, i)


@inlined
def _visit(
    rows: Rows,
    centers: CenterForm,
    search: Search,
    parent: Array,
    spread: Array,
    i: int,
    first: int,
    masks: tuple[int, int],
) -> None:
    """Act on row i's neighbors among some rows. Bit 0 of a mask is row `first`.

    The first mask has the rows that may be neighbors, and the second those that surely are.
    """
    mask, sure = masks
    while mask:
        j = first + vector.lowest_bit(mask)
        mask &= mask - 1
        if j >= search.mass.size or not _matters(search, parent, i, j):
            continue
        is_sure = sure >> (j - first) & 1
        if not is_sure and not _are_neighbors(rows, centers, search, spread, i, j):
            continue
        if search.stage == WEIGH:
            fetch_add(search.mass, i, vector.get(search.weights, j))
            fetch_add(search.mass, j, vector.get(search.weights, i))
        elif search.stage == LINK:
            a = find_root(parent, i)
            b = find_root(parent, j)
            vector.store(parent, vector.maximum(a, b), vector.minimum(a, b))
        else:
            fetch_min(search.joined, i, vector.get(search.cluster, j))


@inlined
def _list_near_blocks(boxes: Array, own: int, blocks: Any, limit: float, out: Array) -> int:
    """List the blocks of a range whose box is within the limit of `own`'s, from `own` on.

    `boxes` is (2, features, whole vectors of blocks) float64: the low and the high corners.
    """
    _, d, width = boxes.shape
    begin, count = blocks
    vectors = (count + LANES - 1) // LANES
    listed = 0
    for step in range(vectors - begin // LANES):
        first = (own // LANES + step) % vectors * LANES
        squares = vector.splat(0.0)
        for f in range(d):
            low = f * width
            high = (d + f) * width
            above = vector.load(boxes, low + first) - vector.get(boxes, high + own)
            gap = vector.maximum(
                vector.maximum(
                    above, vector.get(boxes, low + own) - vector.load(boxes, high + first)
                ),
                0,
            )
            squares = vector.multiply_add(gap, gap, squares)
        mask = vector.at_most(squares, limit)
        while mask:
            vector.store(out, listed, first + vector.lowest_bit(mask))
            listed += begin <= first + vector.lowest_bit(mask) < count
            mask &= mask - 1
    return listed


@inlined
def _all_cores(search: Search, block: int) -> bool:
    for j in range(block * BLOCK_ROWS, vector.minimum((block + 1) * BLOCK_ROWS, search.mass.size)):
        if vector.get(search.mass, j) < search.needed:
            return False
    return True


@inlined
def _sole_root(search: Search, parent: Array, block: int) -> int:
    """Return the root that all of a block's cores share; -1 if it has none, -2 if they differ."""
    sole = -1
    for j in range(block * BLOCK_ROWS, vector.minimum((block + 1) * BLOCK_ROWS, parent.size)):
        if vector.get(search.cluster, j) < parent.size:
            root = find_root(parent, j)
            if sole >= 0 and root != sole:
                return -2
            sole = root
    return sole


@inlined
def _can_tell_nothing(search: Search, parent: Array, own: int, other: int) -> bool:
    """Tell whether no pair of neighbors between two blocks would change anything in this pass."""
    if search.stage == WEIGH:
        return _all_cores(search, own) and _all_cores(search, other)
    if search.stage == ATTACH:
        return False
    other_root = _sole_root(search, parent, other)
    return other_root == -1 or (other_root >= 0 and other_root == _sole_root(search, parent, own))


@inlined
def _span_of_askers(search: Search, screen: BlockScreen, block: int) -> int:
    """Make the rows of a block that can still learn anything the span, and return how many."""
    n = search.mass.size
    size = 0
    for i in range(block * BLOCK_ROWS, vector.minimum((block + 1) * BLOCK_ROWS, n)):
        vector.store(screen.span, size, i)
        size += _asks(search, i)  # a branch here would be hard to foresee
    for slot in range(size, (size + 3) & -4):
        vector.store(screen.span, slot, n)
    return size


@kernel
def search_dense(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    packed: PackedCenters,
    boxes: Array,
    box_limit: float,
    search: Search,
    parent: Array,
    spread: Array,
    screen: BlockScreen,
    near: Array,
) -> None:
    """Run a pass, in which some blocks meet the rows that ask. The queue counts those blocks.

    The rows that ask are the tile's centers. `parent` is a thread's own union-find forest.
    """
    n = search.mass.size
    blocks = (n + BLOCK_ROWS - 1) // BLOCK_ROWS
    limits = center_limits(screen, packed)
    reach = vector.block_of(np.float32(vector.minimum(search.reach * search.reach * UP, FAR)))
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for own in range(begin, end):
            first = own * BLOCK_ROWS
            if search.stage != WEIGH and _sole_root(search, parent, own) == -1:
                continue
            _, count, _ = list_due(None, first, vector.minimum(first + BLOCK_ROWS, n), screen.row)
            fetch_block(screen, rows, packed, 0, count)
            at = block_start(screen, screen.row, 0)
            within = score_within(screen, at, limits, reach)
            others = (0 if search.stage == ATTACH else own), blocks
            for place in range(_list_near_blocks(boxes, own, others, box_limit, near)):
                other = vector.get(near, place)
                if _can_tell_nothing(search, parent, own, other):
                    continue
                size = _span_of_askers(search, screen, other)
                least = score_span(screen, at, packed, size, NO_PREFETCH)
                for slot in range(size if vector.at_most(least, within) else 0):
                    mask = vector.at_most(
                        vector.load_block(screen.scores, slot * BLOCK_ROWS), within
                    )
                    _visit(
                        rows,
                        centers,
                        search,
                        parent,
                        spread,
                        vector.get(screen.span, slot),
                        first,
                        (mask, 0),
                    )


@inlined
def _surely_near(
    rows: SparseRows, panels: Panels, search: Search, screen: SparseScreen, pair: Any, facts: Any
) -> int:
    """Return a mask of the rows of a panel whose upper bounds put them within row i's limit.

    `pair` is i and the panel's first row. A row without a direction has no upper bounds.
    """
    i, slot = pair
    if search.manhattan or unit(rows, i) == 0:
        return 0
    squares = sparse_bounds(screen, panels, slot, facts)
    inside = search.limit * panels.scale * panels.scale * DOWN
    sure = 0
    for lane in range(vector.minimum(search.mass.size - slot, LANES)):
        upper = upper_bound(screen, panels, slot + lane, vector.lane_of(squares, lane), facts)
        if upper < inside and unit(rows, slot + lane) != 0:
            sure |= 1 << lane
    return sure


@kernel
def search_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    panels: Panels,
    search: Search,
    parent: Array,
    spread: Array,
    screen: SparseScreen,
) -> None:
    """Run a pass for some rows. The table's posting lists are an inverted index of the rows."""
    count = (search.mass.size + LANES - 1) // LANES
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for i in range(begin, end):
            if _asks(search, i):
                needed = i // LANES + 1 if search.stage != ATTACH else count
                facts = sum_dots(screen, rows, i, table, needed * LANES)
                for slot in range(0, needed * LANES, LANES):
                    squares = sparse_bounds(screen, panels, slot, facts)
                    lower = vector.root(vector.maximum(squares, 0)) * DOWN
                    mask = vector.at_most(lower, search.reach)
                    if mask:
                        sure = _surely_near(rows, panels, search, screen, (i, slot), facts)
                        _visit(rows, table, search, parent, spread, i, slot, (mask, sure))
