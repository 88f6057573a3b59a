"""DBSCAN's three passes over the pairs of rows, without storing a neighborhood.

The rows serve as their own centers, so i and j below are both rows. A screen rules out pairs beyond
the radius, and a pair that remains is measured only if its answer would change something. For
sparse rows, the screen also accepts the pairs that are well within the radius.

A row's *mass* is its own weight and that of its neighbors, and a row with enough mass is a *core*.
A pair's *sum* is its squared Euclidean distance if `norm.squares`, and else its Manhattan distance.
The float32 factors UP and DOWN, just above and below one, keep a bound true through rounding.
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
    fill_batch,
    score_span,
    score_within,
)
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_bounds, upper_bound
from fleetmeans_kernels.data.centers import CenterArray, CenterForm, TermTable
from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows, unit
from fleetmeans_kernels.distance.margins import DOWN, FAR, UP, Panels
from fleetmeans_kernels.distance.norms import Norm, add_gaps, interval_gaps
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.families.gaps import summed_gaps
from fleetmeans_kernels.families.union_find import find_root, unite
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.runtime.raw import fetch_add, fetch_min
from fleetmeans_kernels.simd import vector

#: The passes: weigh each row's neighbors until it is a core; link neighboring cores; and attach
#: each other row to a neighboring core.
WEIGH, LINK, ATTACH = range(3)
#: Within this share of the limit, the order of a sum may decide whether two rows are neighbors.
ON_THE_RADIUS = 2.0**-36
#: What `_sole_root` returns for a block without cores.
_NO_CORES = -1
#: What `_sole_root` returns for a block whose cores are in several sets.
_SEVERAL_ROOTS = -2
#: The centers that a tile scores at once.
_TILE_CENTERS = 4


class Search(NamedTuple):
    """Which rows are neighbors, which pass is to run, and what the passes have found."""

    stage: int  # WEIGH, LINK or ATTACH
    norm: Norm
    limit: float  # the greatest sum between neighbors
    reach: float  # at least the Euclidean distance between neighbors, in the screen's units
    needed: int  # the mass that makes a core
    weights: Array  # (n,) int64: whole numbers add up to the same in any order
    mass: Array  # (n,) int64: the weight of a row and its neighbors, complete only below `needed`
    cluster: Array  # (n,) int64: 0 for a core in LINK, its cluster in ATTACH; n for other rows
    joined: Array  # (n,) int64: the lowest cluster that a non-core touches, or n. 0 ends its search


class Scratch(NamedTuple):
    """One thread's own arrays."""

    parent: Array  # (n,) int64: a union-find forest of the cores that this thread has linked
    zeros: Array  # (d,) float64: scratch for `summed_gaps`, which leaves it zero
    near: Array  # (blocks + LANES,) int64: a list of blocks. Sparse rows need none


class DenseIndex(NamedTuple):
    """Dense rows, laid out for finding their neighbors."""

    packed: PackedCenters  # all rows, as centers for the tile
    boxes: Array  # (2, some features, blocks rounded up to LANES): each block's low and high corner
    box_limit: float  # blocks whose boxes have a greater squared distance have no neighbors


class _Candidates(NamedTuple):
    """Some consecutive rows, as masks in which bit 0 is row `first`."""

    first: int
    possible: int  # the rows that the screen has not ruled out as neighbors
    sure: int  # the rows that the screen has shown to be neighbors


@inlined
def _are_neighbors(
    rows: Rows, centers: CenterForm, search: Search, zeros: Array, i: int, j: int
) -> bool:
    """Tell whether the sum of rows i and j is within the limit. `centers` holds the same rows.

    The reference `distance` is fast, but only squared. `summed_gaps` adds one feature at a time, as
    scikit-learn's trees do, so it takes the Manhattan sums and those that are ON_THE_RADIUS. It
    knows nothing of the cosine metric, under which `rows.units` is not empty.
    """
    if search.norm.squares:
        square = distance(rows, i, centers, j)
        if rows.units.size or abs(square - search.limit) > ON_THE_RADIUS * square:
            return square <= search.limit
    return summed_gaps(rows, i, rows, j, search.norm, zeros) <= search.limit


@inlined
def _takes_part(search: Search, i: int) -> bool:
    """Tell whether this pass has to look for the neighbors of row i."""
    if search.stage == WEIGH:
        return True  # even a core, since a pair is looked at only once for both its rows
    is_core = vector.get(search.cluster, i) < search.cluster.size
    if search.stage == LINK:
        return is_core
    return not is_core and vector.get(search.joined, i) > 0


@inlined
def _matters(search: Search, parent: Array, i: int, j: int) -> bool:
    """Tell whether it would change anything in this pass if row j were a neighbor of row i."""
    if search.stage == ATTACH:
        return vector.get(search.cluster, j) < vector.get(search.joined, i)
    if j >= i:  # the pair is looked at from its higher row
        return False
    if search.stage == WEIGH:
        lighter = vector.minimum(vector.get(search.mass, i), vector.get(search.mass, j))
        return lighter < search.needed
    return vector.get(search.cluster, j) == 0 and find_root(parent, i) != find_root(parent, j)


@inlined
def _visit(
    rows: Rows, centers: CenterForm, search: Search, scratch: Scratch, i: int, others: _Candidates
) -> None:
    """Do this pass's work for each pair of row i and a neighbor among some other rows.

    Threads share `search.mass` and `search.joined`, so they add and take minima atomically.
    """
    mask = others.possible
    while mask:
        bit = vector.lowest_bit(mask)
        mask &= mask - 1
        j = others.first + bit
        if j >= search.mass.size or not _matters(search, scratch.parent, i, j):
            continue
        is_sure = others.sure >> bit & 1
        if not is_sure and not _are_neighbors(rows, centers, search, scratch.zeros, i, j):
            continue
        if search.stage == WEIGH:
            fetch_add(search.mass, i, vector.get(search.weights, j))
            fetch_add(search.mass, j, vector.get(search.weights, i))
        elif search.stage == LINK:
            unite(scratch.parent, i, j)
        else:
            fetch_min(search.joined, i, vector.get(search.cluster, j))


@inlined
def _list_near_blocks(index: DenseIndex, own: int, begin: int, end: int, out: Array) -> int:
    """List in `out` the blocks from `begin` to `end` whose box is near that of block `own`.

    `begin` is zero or `own`, and `end` is the number of blocks. The list starts with the LANES
    blocks about `own`, and wraps around. Returns its length.
    """
    boxes = index.boxes
    _, d, width = boxes.shape
    vectors = (end + LANES - 1) // LANES
    listed = 0
    for step in range(vectors - begin // LANES):
        first = (own // LANES + step) % vectors * LANES
        squares = vector.splat(0.0)
        for f in range(d):
            low = f * width
            high = (d + f) * width
            gaps = interval_gaps(
                vector.load(boxes, low + first),
                vector.load(boxes, high + first),
                vector.get(boxes, low + own),
                vector.get(boxes, high + own),
            )
            squares = add_gaps(Norm(squares=True), squares, gaps)
        mask = vector.at_most(squares, index.box_limit)
        while mask:
            block = first + vector.lowest_bit(mask)
            mask &= mask - 1
            vector.store(out, listed, block)
            listed += begin <= block < end  # keeps the block without a branch
    return listed


@inlined
def _block_end(search: Search, block: int) -> int:
    """Return the number of the row after a block's last."""
    return vector.minimum((block + 1) * BLOCK_ROWS, search.mass.size)


@inlined
def _all_cores(search: Search, block: int) -> bool:
    """Tell whether every row of a block has the mass of a core already."""
    for j in range(block * BLOCK_ROWS, _block_end(search, block)):
        if vector.get(search.mass, j) < search.needed:
            return False
    return True


@inlined
def _sole_root(search: Search, parent: Array, block: int) -> int:
    """Return the root that all of a block's cores share, or _NO_CORES, or _SEVERAL_ROOTS."""
    sole = _NO_CORES
    for j in range(block * BLOCK_ROWS, _block_end(search, block)):
        if vector.get(search.cluster, j) < parent.size:
            root = find_root(parent, j)
            if sole >= 0 and root != sole:
                return _SEVERAL_ROOTS
            sole = root
    return sole


@inlined
def _can_skip(search: Search, parent: Array, own: int, other: int) -> bool:
    """Tell whether no pair of neighbors between two blocks would change anything in this pass."""
    if search.stage == WEIGH:
        return _all_cores(search, own) and _all_cores(search, other)
    if search.stage == ATTACH:
        return False
    other_root = _sole_root(search, parent, other)
    if other_root == _NO_CORES:
        return True
    return other_root >= 0 and other_root == _sole_root(search, parent, own)


@inlined
def _fill_span(search: Search, screen: BlockScreen, block: int) -> int:
    """List in `screen.span` the rows of a block that take part in this pass. Return how many.

    The list is padded to whole tiles with n, which is no row.
    """
    size = 0
    for i in range(block * BLOCK_ROWS, _block_end(search, block)):
        vector.store(screen.span, size, i)
        size += _takes_part(search, i)  # saves a branch that is hard to predict
    for slot in range(size, (size + _TILE_CENTERS - 1) & -_TILE_CENTERS):
        vector.store(screen.span, slot, search.mass.size)
    return size


@kernel
def search_dense(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    index: DenseIndex,
    search: Search,
    scratch: Scratch,
    screen: BlockScreen,
) -> None:
    """Run the pass `search.stage` on dense rows. The queue counts blocks.

    `centers` holds the same rows. A claimed block is packed. The rows of each block near it are
    then the tile's centers, and look for their neighbors in the claimed block. WEIGH writes
    `search.mass`, LINK writes `scratch.parent`, and ATTACH writes `search.joined`.
    """
    blocks = (search.mass.size + BLOCK_ROWS - 1) // BLOCK_ROWS
    # `limits` bounds the screen's error for all centers. FAR is its finite stand-in for infinity.
    limits = center_limits(screen, index.packed)
    squared_reach = np.float32(vector.minimum(search.reach * search.reach * UP, FAR))
    for begin, end in claims(queue):
        for own in range(begin, end):
            first = own * BLOCK_ROWS
            if search.stage != WEIGH and _sole_root(search, scratch.parent, own) == _NO_CORES:
                continue
            count = fill_batch(screen.row, first, _block_end(search, own))
            # Pack the block's rows, which `screen.row` now lists. `at` is where they then lie.
            # The 0 is the position in `screen.row` at which the block starts.
            fetch_block(screen, rows, index.packed, 0, count)
            at = block_start(screen, screen.row, 0)
            # For each of them, the highest score that a center within reach can have.
            thresholds = score_within(screen, at, limits, vector.block_of(squared_reach))
            lowest = 0 if search.stage == ATTACH else own
            for position in range(_list_near_blocks(index, own, lowest, blocks, scratch.near)):
                other = vector.get(scratch.near, position)
                if _can_skip(search, scratch.parent, own, other):
                    continue
                size = _fill_span(search, screen, other)
                # This writes a block of `screen.scores` for each listed row. `least` is by lane.
                least = score_span(screen, at, index.packed, size, NO_PREFETCH)
                if not vector.at_most(least, thresholds):
                    continue
                for slot in range(size):
                    scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
                    # The 0 is the mask `sure`: this screen proves no row to be a neighbor.
                    others = _Candidates(first, vector.at_most(scores, thresholds), 0)
                    _visit(rows, centers, search, scratch, vector.get(screen.span, slot), others)


@inlined
def _surely_near(
    rows: SparseRows,
    panels: Panels,
    search: Search,
    screen: SparseScreen,
    first: int,
    lower: Any,
    facts: Any,
) -> int:
    """Return a mask of the LANES rows from `first` on that are surely within one row's limit.

    `facts` are that one row's squared length, rounding slack and length, from `sum_dots`. `lower`
    has lower bounds on its squared distances to the LANES rows, for values times `panels.scale`.
    The limit must be on squared distances. An idle row, whose `unit` is zero, has no upper bounds:
    the one row must not be idle, and idle ones among the others are not in the mask.
    """
    inside = search.limit * panels.scale * panels.scale * DOWN
    sure = 0
    for lane in range(vector.minimum(search.mass.size - first, LANES)):
        upper = upper_bound(screen, panels, first + lane, vector.lane_of(lower, lane), facts)
        if upper < inside and unit(rows, first + lane) != 0:
            sure |= 1 << lane
    return sure


@kernel
def search_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    panels: Panels,
    search: Search,
    scratch: Scratch,
    screen: SparseScreen,
) -> None:
    """Run the pass `search.stage` on sparse rows. The queue counts rows.

    `table` and `panels` hold the same rows as centers, so the table is an inverted index of them.
    WEIGH writes `search.mass`, LINK writes `scratch.parent`, and ATTACH writes `search.joined`.
    """
    for begin, end in claims(queue):
        for i in range(begin, end):
            if not _takes_part(search, i):
                continue
            highest = search.mass.size - 1 if search.stage == ATTACH else i
            slots = (highest // LANES + 1) * LANES
            # The screen keeps row i's dot products with the first `slots` rows, and from those
            # `sparse_bounds` gives lower bounds on the squared distances to LANES rows at a time.
            facts = sum_dots(screen, rows, i, table, slots)
            for first in range(0, slots, LANES):
                squares = sparse_bounds(screen, panels, first, facts)
                lower = vector.root(vector.maximum(squares, 0)) * DOWN
                possible = vector.at_most(lower, search.reach)
                if not possible:
                    continue
                sure = 0
                if search.norm.squares and unit(rows, i) != 0:
                    sure = _surely_near(rows, panels, search, screen, first, squares, facts)
                _visit(rows, table, search, scratch, i, _Candidates(first, possible, sure))
