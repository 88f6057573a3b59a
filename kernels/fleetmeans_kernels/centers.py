"""The two forms in which the kernels hold centers."""

from typing import NamedTuple

from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.vector import get, get_wide, store


class DenseCenters(NamedTuple):
    """Centers for dense rows."""

    values: Array  # (k, d) float32 or float64
    units: Array  # (k,) float64: one over their lengths under the cosine metric, else empty


class TermTable(NamedTuple):
    """Centers for sparse rows, term by term, in space that follows their non-zeros.

    A *common* term has a line of `stride` values, one for each center. A *rare* term has a posting
    list of the centers in which it occurs. Lines come first in `values`; the very first is all
    zero and shared by the terms that no center can have. Center j is `values * factor[j]`.
    """

    start: Array  # (d,) integers: where a term's line or list begins
    owner: Array  # int32, counted from `postings`: each posting's center; before a list, its length
    values: Array  # float32 or float64
    screen: Array  # float32: `values * scale`
    factor: Array  # (stride,) float64
    square: Array  # (2, stride) float64: each center's sum of squared `values`, high and low part
    stride: int
    postings: int  # where the lines end and the lists begin
    scale: float


Centers = DenseCenters | TermTable


@inlined
def center_unit(centers: DenseCenters, j: int) -> float:
    """Return what center `j` is multiplied by."""
    return get(centers.units, j) if centers.units.size else 1.0


@inlined
def list_end(table: TermTable, owner: Array, start: int) -> int:
    """Return where the posting list at `start` ends, by the table's or the sums' owners."""
    return start + get(owner, start - 1 - table.postings)


@inlined
def term_value(table: TermTable, term: int, center: int) -> float:
    """Return a center's entry in `values` for a term."""
    start = get(table.start, term)
    if start < table.postings:
        return get_wide(table.values, start + center)
    for place in range(start, list_end(table, table.owner, start)):
        if get(table.owner, place - table.postings) == center:
            return get_wide(table.values, place)
    return 0.0


@inlined
def find_or_add(table: TermTable, owner: Array, start: int, j: int) -> tuple[int, bool]:
    """Return center j's place for the term at `start`, and whether that is a new posting."""
    if start < table.postings:
        return start + j, False
    place, end = start, list_end(table, owner, start)
    while place < end and get(owner, place - table.postings) != j:
        place += 1
    if place == end:
        store(owner, place - table.postings, j)
        store(owner, start - 1 - table.postings, end + 1 - start)
    return place, place == end
