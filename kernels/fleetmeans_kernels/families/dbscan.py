"""DBSCAN's three passes over the pairs of rows, without storing a neighborhood.

The rows serve as their own centers. A screen rules out pairs beyond the radius, and a pair that
remains is measured only if its answer would change something.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.panels.pack import DenseScreen, lower_bounds, pack_row_at, run_tiles
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_bounds
from fleetmeans_kernels.data.centers import CenterArray, CenterForm, TermTable
from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows
from fleetmeans_kernels.distance.margins import DOWN, Panels
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.families.gaps import summed_gaps
from fleetmeans_kernels.families.union_find import find_root
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.runtime.raw import fetch_add
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    root,
    splat,
    store,
)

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
    is_core = get(search.cluster, i) < search.cluster.size
    return is_core if search.stage == LINK else not is_core and get(search.joined, i) > 0


@inlined
def _matters(search: Search, parent: Array, i: int, j: int) -> bool:
    if search.stage == WEIGH:
        return j < i and minimum(get(search.mass, i), get(search.mass, j)) < search.needed
    if search.stage == LINK:
        return (
            j < i and get(search.cluster, j) == 0 and find_root(parent, i) != find_root(parent, j)
        )
    return get(search.cluster, j) < get(search.joined, i)


@inlined
def _visit(
    rows: Rows,
    centers: CenterForm,
    search: Search,
    parent: Array,
    spread: Array,
    i: int,
    first: int,
    lower: Any,
) -> None:
    """Act on row i's neighbors in the panel that starts at row `first`, given its lower bounds."""
    mask = at_most(lower, search.reach)
    while mask:
        j = first + lowest_bit(mask)
        mask &= mask - 1
        if j >= search.mass.size or not _matters(search, parent, i, j):
            continue
        if not _are_neighbors(rows, centers, search, spread, i, j):
            continue
        if search.stage == WEIGH:
            fetch_add(search.mass, i, get(search.weights, j))
            fetch_add(search.mass, j, get(search.weights, i))
        elif search.stage == LINK:
            a, b = find_root(parent, i), find_root(parent, j)
            store(parent, maximum(a, b), minimum(a, b))
        else:
            store(search.joined, i, get(search.cluster, j))


@inlined
def _list_near_panels(boxes: Array, own: int, count: int, limit: float, out: Array) -> int:
    """List the first `count` panels whose box is within the limit of `own`'s, from it backwards.

    `boxes` is (2, features, whole vectors of panels) float64: the low and the high corners.
    """
    _, d, width = boxes.shape
    vectors, listed = (count + LANES - 1) // LANES, 0
    for step in range(vectors):
        first = (own // LANES - step + vectors) % vectors * LANES
        squares = splat(0.0)
        for f in range(d):
            low, high = f * width, (d + f) * width
            above = load(boxes, low + first) - get(boxes, high + own)
            gap = maximum(maximum(above, get(boxes, low + own) - load(boxes, high + first)), 0)
            squares = multiply_add(gap, gap, squares)
        mask = at_most(squares, limit)
        while mask:
            store(out, listed, first + lowest_bit(mask))
            listed += first + lowest_bit(mask) < count
            mask &= mask - 1
    return listed


@inlined
def _all_cores(search: Search, panel: int) -> bool:
    for j in range(panel * LANES, minimum((panel + 1) * LANES, search.mass.size)):
        if get(search.mass, j) < search.needed:
            return False
    return True


@inlined
def _sole_root(search: Search, parent: Array, panel: int) -> int:
    """Return the root that all of a panel's cores share; -1 if it has none, -2 if they differ."""
    sole = -1
    for j in range(panel * LANES, minimum((panel + 1) * LANES, parent.size)):
        if get(search.cluster, j) < parent.size:
            root = find_root(parent, j)
            if sole >= 0 and root != sole:
                return -2
            sole = root
    return sole


@kernel
def search_dense(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    panels: Panels,
    boxes: Array,
    box_limit: float,
    search: Search,
    parent: Array,
    spread: Array,
    screen: DenseScreen,
    near: Array,
) -> None:
    """Run a pass for the rows of some panels. `parent` is a thread's own union-find forest."""
    n = search.mass.size
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for own in range(begin, end):
            first, size, asking = own * LANES, minimum(n - own * LANES, LANES), 0
            for r in range(size):
                if _asks(search, first + r):
                    pack_row_at(screen, rows, first + r, first + r, panels.scale, screen.spare + r)
                    store(screen.listed, asking, screen.spare + r)
                    asking += 1
            count = own + 1 if search.stage != ATTACH else (n + LANES - 1) // LANES
            for at in range(_list_near_panels(boxes, own, count, box_limit, near) if asking else 0):
                panel = get(near, at)
                if search.stage == WEIGH:
                    if _all_cores(search, own) and _all_cores(search, panel):
                        continue
                else:
                    root = _sole_root(search, parent, panel)
                    if root == -1 or (
                        search.stage == LINK
                        and root >= 0
                        and root == _sole_root(search, parent, own)
                    ):
                        continue
                facts = run_tiles(screen, panels, panel, 0, asking)
                listed, asking = asking, 0
                for entry in range(listed):
                    place = get(screen.listed, entry)
                    i, lower = (
                        first + place - screen.spare,
                        lower_bounds(screen, panels, facts, entry),
                    )
                    _visit(rows, centers, search, parent, spread, i, panel * LANES, lower)
                    store(screen.listed, asking, place)
                    asking += _asks(search, i)
                if not asking:
                    break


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
                    lower = root(maximum(squares, 0)) * DOWN
                    _visit(rows, table, search, parent, spread, i, slot, lower)
