"""The candidates of k-means++ as a `TermTable` of lines, at a cost that follows their entries."""

from fleetmeans_kernels.centers import TermTable
from fleetmeans_kernels.compiler import Array, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import add_product
from fleetmeans_kernels.rows import SparseRows, entries, unit
from fleetmeans_kernels.vector import get, get_wide, root, splat, store


@kernel
def swap_candidates(rows: SparseRows, old: Array, new: Array, table: TermTable) -> None:
    """Take some rows out of a table and put others in. It has a line for each of their entries."""
    for i in old:
        first, last = entries(rows, i)
        for entry in range(first, last):
            store(table.start, get(rows.terms, entry), 0)
    end = LANES
    for j in range(new.size):
        (first, last), high, low = entries(rows, new[j]), 0.0, 0.0
        for entry in range(first, last):
            term = get(rows.terms, entry)
            if get(table.start, term) == 0:
                store(table.start, term, end)
                store(table.values, end, splat(0.0))
                store(table.screen, end, splat(0.0))
                end += LANES
            place = get(table.start, term) + j
            store(table.values, place, get_wide(rows.values, entry) * unit(rows, new[j]))
            value = get_wide(table.values, place)
            store(table.screen, place, value * table.scale)
            high, low = add_product(high, low, value, value)
        table.square[0, j], table.square[1, j] = high, low
        table.factor[j] = 1 / root(high) if rows.units.size else 1.0
