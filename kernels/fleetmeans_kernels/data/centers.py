"""The two forms in which the kernels hold centers."""

from typing import Any, NamedTuple

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The rows of `TermTable.square`.
HIGH, LOW = 0, 1
#: The rows of `SparseCenters.spared`: the parts of a step in which values rise, and fall.
RISEN, FALLEN = 0, 1
#: Scaled values stay below 2^27 where there is a float16 screen, and float16 ends short of 2^16.
FLOAT16_UNIT = 2.0**-12


#: Moves a value away from zero by enough that float16 does not round it to that.
_NUDGE = 0.75 * 2.0**-24


class CenterArray(NamedTuple):
    """Centers for dense rows."""

    values: Array  # (k, d) float32 or float64
    units: Array  # (k,) float64: one over their lengths under the cosine metric, else empty


class TermTable(NamedTuple):
    """Centers for sparse rows, term by term, in space that follows their non-zeros.

    A *common* term has a line of `stride` values, one for each center. A *rare* term has a posting
    list of the centers in which it occurs. Lines come first in `values`; the very first is all
    zero and shared by the terms that no center can have. Center j is `values * factor[j]`. The
    arrays can be read a vector past their end.
    """

    start: Array  # (d,) integers: where a term's line or list begins
    owner: Array  # integers, from `postings` on: each posting's center; before a list, its length
    values: Array  # float32 or float64
    screen: Array  # float32: `values * scale`. Empty if `float16` is not
    #: `values * scale * FLOAT16_UNIT` in float16: (places, 1) or, for few centers, (d, width)
    float16: Array
    factor: Array  # (stride,) float64
    square: Array  # (2, stride) float64: each center's sum of squared `values`, high and low part
    stride: int
    postings: int  # where the lines end and the lists begin
    scale: float


CenterForm = CenterArray | TermTable


@inlined
def center_unit(centers: CenterArray, j: int) -> float:
    """Return what center `j` is multiplied by."""
    return vector.get(centers.units, j) if centers.units.size else 1.0


@inlined
def list_end(table: TermTable, owner: Array, start: int) -> int:
    """Return where the posting list at `start` ends, by the table's or the sums' owners."""
    return start + vector.get(owner, start - 1 - table.postings)


@inlined
def has_term_lines(table: TermTable) -> bool:
    """Tell whether every term has a float16 line, as for few centers."""
    return table.float16.shape[1] > 1


@inlined
def copy_to_screen(table: TermTable, term: int, place: int, j: int, value: Any) -> None:
    """Copy a value to the screen, or a vector of them, for a term's place and its center j."""
    if table.float16.size:
        small = value * (table.scale * FLOAT16_UNIT)
        small += vector.maximum(vector.minimum(value * 2.0**500, _NUDGE), -_NUDGE)
        vector.store_float16(
            table.float16,
            term * table.float16.shape[1] + j if has_term_lines(table) else place,
            small,
        )
    else:
        vector.store(table.screen, place, value * table.scale)


@inlined
def find_posting(table: TermTable, owner: Array, start: int, j: int) -> tuple[int, int]:
    """Return center j's place in the list at `start`, or the list's end; and that end."""
    place = start
    end = list_end(table, owner, start)
    while True:
        found = vector.lowest_bit(~vector.differs(vector.load(owner, place - table.postings), j))
        place += found
        if (found < LANES) | (place >= end):
            return vector.minimum(place, end), end


@inlined
def term_value(table: TermTable, term: int, center: int) -> float:
    """Return a center's entry in `values` for a term."""
    start = vector.get(table.start, term)
    if start < table.postings:
        return vector.get_f64(table.values, start + center)
    place, end = find_posting(table, table.owner, start, center)
    return vector.get_f64(table.values, place * (place < end))


@inlined
def find_or_add(table: TermTable, owner: Array, start: int, j: int) -> tuple[int, bool]:
    """Return center j's place in the list at `start`, and whether that is a new posting."""
    place, end = find_posting(table, owner, start, j)
    vector.store(owner, place - table.postings, j)
    vector.store(owner, start - 1 - table.postings, end + (place == end) - start)
    return place, place == end


@kernel
def add_steps(travel: Array, squared_shifts: Array, clock: Array) -> None:
    """Add a step to each center's travel, and advance the clocks, rounding upwards.

    Clock j gains center j's step and the longest of another. The last clock gains the two longest.
    A center that has moved never seems at rest.
    """
    longest = second = 0.0
    for j in range(travel.size):
        step = vector.root(squared_shifts[j]) if squared_shifts[j] > 0 else 0.0
        travel[j] += step + travel[j] * 2.0**-50 if step else 0.0
        longest, second = (
            vector.maximum(step, longest),
            vector.maximum(vector.minimum(step, longest), second),
        )
    for j in range(travel.size):
        step = vector.root(squared_shifts[j]) if squared_shifts[j] > 0 else 0.0
        clock[j] = (clock[j] + (longest + vector.minimum(step, second))) * (1 + 2.0**-50)
    clock[travel.size] = (clock[travel.size] + (longest + second)) * (1 + 2.0**-50)
