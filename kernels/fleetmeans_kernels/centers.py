"""The two forms in which the kernels hold centers."""

from typing import NamedTuple

from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.vector import get, get_wide


class DenseCenters(NamedTuple):
    """Centers for dense rows."""

    values: Array  # (k, d) float32 or float64


class TermTable(NamedTuple):
    """Centers for sparse rows, term by term, in space that follows their non-zeros.

    A *common* term has a line of `stride` values, one for each center. A *rare* term has a posting
    list of the centers in which it occurs. Lines come first in `values`; the very first is all
    zero and shared by the terms that no center can have. Center j is `values * factor[j]`.
    """

    start: Array  # (d,) int64: where a term's line or list begins
    length: Array  # (d,) int32: how long a rare term's list is
    owner: Array  # int32: the center of each posting, counted from `postings`
    values: Array  # float32 or float64
    screen: Array  # float32: `values * scale`
    factor: Array  # (stride,) float64
    square: Array  # (2, stride) float64: each center's sum of squared `values`, high and low part
    stride: int
    postings: int  # where the lines end and the lists begin
    scale: float


Centers = DenseCenters | TermTable


@inlined
def find_posting(table: TermTable, term: int, center: int) -> int:
    """Return where a center's value for a term is. Place 0 holds a zero for those it lacks."""
    start = get(table.start, term)
    if start < table.postings:
        return start + center
    for place in range(start, start + get(table.length, term)):
        if get(table.owner, place - table.postings) == center:
            return place
    return 0


@inlined
def term_value(table: TermTable, term: int, center: int) -> float:
    """Return a center's entry in `values` for a term."""
    return get_wide(table.values, find_posting(table, term, center))
