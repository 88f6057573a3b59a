"""What moves of sparse rows change in the clusters' sums: listing, merging and adding that.

A list is written cluster by cluster. `positions`, (d,) int64, is scratch that starts as -1. It has
each term's latest position in the list, so a cluster has a cell for the term if that position is
among its own.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import TermTable, find_or_add, find_posting
from fleetmeans_kernels.data.rows import SparseRows, entries, unit, weight
from fleetmeans_kernels.runtime.cpu import ENTRIES_AHEAD, ROWS_AHEAD
from fleetmeans_kernels.runtime.flexible import Indices
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.ledger import JOINS, LEAVES, enter_row
from fleetmeans_kernels.update.sparse_sums import SparseSums, drop_posting

# The kinds of changes. Each has a loop of its own, in which the branches mostly go one way.
#: To a term that has a line in the table.
IN_LINE = 0
#: To a posting, which loses rows.
LOSS_IN_LIST = 1
#: To a posting, which may be new.
GAIN_IN_LIST = 2
#: The number of kinds.
KINDS = 3


class SumChanges(NamedTuple):
    """What to add to the sums. The cells are listed cluster by cluster, as in a CSR matrix."""

    starts: Array  # (k + 1,) int64: where each cluster's cells begin in the next three arrays
    terms: Indices  # each cell's term
    totals: Array  # float64: what its total gains
    counts: Array  # int32: the rows that it gains, which may be negative
    ledger: Array  # (k, LEDGER): what the ledger gains


class ClusterMoves(NamedTuple):
    """The rows that join or leave each cluster. A row that does both is listed twice."""

    ends: Array  # (k,) int64: where each cluster's moves end in the other two arrays
    rows: Array  # int64: each move's row
    joins: Array  # bool: whether that row joins the cluster, and does not leave it


class CellOrder(NamedTuple):
    """The m cells of a list of changes, sorted by their kind."""

    cells: Array  # (KINDS, m) int64: for each kind, the positions of its cells in the list
    sizes: Array  # (KINDS,) int64: how many those are
    clusters: Array  # (m,) int32: the cluster of the cell at each position


@inlined
def _enter(out: SumChanges, positions: Array, j: int, term: int, total: float, count: int) -> None:
    """Add to a term's cell in cluster j, which is the last so far. Append the cell if need be."""
    at = vector.get(positions, term)
    if at < vector.get(out.starts, j):
        at = vector.get(out.starts, j + 1)
        vector.store(out.starts, j + 1, at + 1)
        vector.store(positions, term, at)
        vector.store(out.terms, at, term)
    vector.store(out.totals, at, vector.get(out.totals, at) + total)
    vector.store(out.counts, at, vector.get(out.counts, at) + count)


@kernel
def list_changes(
    rows: SparseRows, squares: Array, moves: ClusterMoves, positions: Array, out: SumChanges
) -> None:
    """Write what some moves change to `out`, which is zeros with room for all their entries.

    `rows` is a whole matrix, and `squares` has |x|^2 for each of its rows.
    """
    first = 0
    for j in range(moves.ends.size):
        vector.store(out.starts, j + 1, vector.get(out.starts, j))
        for move in range(first, vector.get(moves.ends, j)):
            coming = vector.get(moves.rows, vector.minimum(move + ROWS_AHEAD, moves.rows.size - 1))
            vector.prefetch(rows.values, vector.get(rows.starts, coming))
            vector.prefetch(rows.terms, vector.get(rows.starts, coming))
            i = vector.get(moves.rows, move)
            direction = JOINS if moves.joins[move] else LEAVES
            sign = 1 if direction == JOINS else -1
            square = vector.get(squares, i) * vector.squared(unit(rows, i))
            enter_row(out.ledger, j, direction, weight(rows, i), square)
            factor = sign * weight(rows, i) * unit(rows, i)
            start, end = entries(rows, i)
            for entry in range(start, end):
                value = factor * vector.get_f64(rows.values, entry)
                _enter(out, positions, j, vector.get(rows.terms, entry), value, sign)
        first = vector.get(moves.ends, j)


@inlined
def _enter_cluster(out: SumChanges, positions: Array, j: int, changes: SumChanges) -> None:
    """Add the cells that cluster j has in `changes` to those that it has in `out`."""
    for at in range(vector.get(changes.starts, j), vector.get(changes.starts, j + 1)):
        term = vector.get(changes.terms, at)
        total = vector.get(changes.totals, at)
        _enter(out, positions, j, term, total, vector.get(changes.counts, at))


@kernel
def merge_cells(a: SumChanges, b: SumChanges, positions: Array, out: SumChanges) -> None:
    """Write the sum of two lists' cells to `out`, which is zeros with room for both."""
    for j in range(out.starts.size - 1):
        vector.store(out.starts, j + 1, vector.get(out.starts, j))
        _enter_cluster(out, positions, j, a)
        _enter_cluster(out, positions, j, b)


@inlined
def _start_of(table: TermTable, changes: SumChanges, at: int) -> int:
    """Return the offset in the table of the term whose change is at position `at`."""
    return vector.get(table.start, vector.get(changes.terms, at))


@inlined
def _sort_cells(table: TermTable, changes: SumChanges, order: CellOrder) -> None:
    """Fill `order` with the cells of each kind. Its sizes must be zero."""
    for j in range(changes.starts.size - 1):
        for at in range(vector.get(changes.starts, j), vector.get(changes.starts, j + 1)):
            has_list = _start_of(table, changes, at) >= table.postings
            in_list = LOSS_IN_LIST if vector.get(changes.counts, at) < 0 else GAIN_IN_LIST
            kind = in_list if has_list else IN_LINE
            size = vector.get(order.sizes, kind)
            vector.store(order.cells, kind * changes.terms.size + size, at)
            vector.store(order.sizes, kind, size + 1)
            vector.store(order.clusters, at, j)


@inlined
def _add_to_cell(sums: SparseSums, offset: int, changes: SumChanges, at: int) -> int:
    """Add the change at position `at` to a total. Return its rows; with none, it becomes zero."""
    count = vector.get(sums.counts, offset) + vector.get(changes.counts, at)
    total = vector.get(sums.totals, offset) + vector.get(changes.totals, at)
    vector.store(sums.counts, offset, count)
    vector.store(sums.totals, offset, total if count else 0.0)
    return count


@inlined
def _change_lines(
    table: TermTable, sums: SparseSums, changes: SumChanges, order: CellOrder
) -> bool:
    """Apply the changes to the terms that have lines. Return whether all were possible."""
    cells = order.cells[IN_LINE, : order.sizes[IN_LINE]]
    are_possible = True
    for position in range(cells.size):
        coming = vector.get(cells, vector.minimum(position + ENTRIES_AHEAD, cells.size - 1))
        offset = _start_of(table, changes, coming) + vector.get(order.clusters, coming)
        vector.prefetch(sums.totals, offset)
        vector.prefetch(sums.counts, offset)
        at = vector.get(cells, position)
        start = _start_of(table, changes, at)
        count = _add_to_cell(sums, start + vector.get(order.clusters, at), changes, at)
        # A term that no row was counted for has the line of zeros, at the offset zero.
        are_possible &= (start > 0) & (count >= 0)
    return are_possible


@inlined
def _change_lists(
    table: TermTable,
    sums: SparseSums,
    changes: SumChanges,
    order: CellOrder,
    kind: int,
    room: Array,
) -> bool:
    """Apply one kind of changes to the posting lists. Stop with False at an impossible one."""
    cells = order.cells[kind, : order.sizes[kind]]
    for position in range(cells.size):
        coming = vector.get(cells, vector.minimum(position + ENTRIES_AHEAD, cells.size - 1))
        start = _start_of(table, changes, coming)
        vector.prefetch(sums.owner, start - table.postings)
        vector.prefetch(sums.totals, start)
        vector.prefetch(sums.counts, start)
        at = vector.get(cells, position)
        start = _start_of(table, changes, at)
        j = vector.get(order.clusters, at)
        offset, end = find_posting(table, sums.owner, start, j)
        if offset - start >= vector.get(room, vector.get(changes.terms, at)):
            return False
        if offset == end:
            find_or_add(table, sums.owner, start, j)
            vector.store(sums.counts, start - 1, 1)  # flags the list's owners as changed
        count = _add_to_cell(sums, offset, changes, at)
        if count < 0:
            return False
        if not count:
            drop_posting(sums, table, start, offset)
    return True


@kernel
def change_cells(
    table: TermTable,
    sums: SparseSums,
    changes: SumChanges,
    room: Array,
    touched: Array,
    order: CellOrder,
) -> int:
    """Add to the sums what some moves of rows have changed. Return one, or zero if that has failed.

    The table has room for `room[t]` rows with the term t. It fails, and leaves the sums unusable,
    only for changes that no moves of those rows can make. Losses go before gains, so that no list
    is ever longer than before or after. The terms are flagged in `touched`, (d,) uint8, unless that
    is empty. `order` is scratch.
    """
    if touched.size:
        for at in range(changes.terms.size):
            vector.store(touched, vector.get(changes.terms, at), 1)
    _sort_cells(table, changes, order)
    are_possible = _change_lines(table, sums, changes, order)
    for kind in (LOSS_IN_LIST, GAIN_IN_LIST):
        are_possible = are_possible and _change_lists(table, sums, changes, order, kind, room)
    return 1 if are_possible else 0
