"""The two forms in which the kernels hold centers."""

from typing import Any, NamedTuple

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.flexible import Indices, Owners
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

# The rows of `TermTable.square`, whose sum is a center's sum of squares to twice float64's digits.
#: That sum, rounded to float64.
HIGH = 0
#: What the rounding has left over.
LOW = 1

# The rows of `SparseCenters.spared`, (2, k): by how much a part of each center's steps has been
# shorter, in all, than the whole steps.
#: For the part of a center's step in which its values rise.
RISEN = 0
#: For the part in which they fall.
FALLEN = 1

#: What scaled values are multiplied by for float16. They stay below 2^27 where there is a float16
#: screen, and float16 ends short of 2^16.
FLOAT16_UNIT = 2.0**-12
#: Three quarters of float16's least step. A value is moved away from zero by this much, so that
#: only zero itself rounds to zero.
_NUDGE = 0.75 * 2.0**-24
#: A factor that takes any value that matters beyond `_NUDGE`.
_HUGE = 2.0**500
#: The share that is added to a float64 sum of steps, to make up for its rounding.
_ROUND_UP = 2.0**-50


class CenterArray(NamedTuple):
    """Centers for dense rows."""

    values: Array  # (k, d) float32 or float64
    units: Array  # (k,) float64: one over their lengths under the cosine metric, else empty


class TermTable(NamedTuple):
    """Centers for sparse rows, term by term, in space that follows their non-zeros.

    A *cell* is one element of `values`, and an *offset* is its index. A common term has a *line* of
    `stride` cells, one for each center. A rare term has a *posting list*, with a cell for each
    center in which it occurs, its *owner*. One more cell comes before a list, for its length.

    Lines come first in `values`. The very first is all zero, and is shared by the terms that no
    center can have. Center j is its values times `factor[j]`. The arrays can be read a vector past
    their end.
    """

    start: Indices  # (d,) integers: the offset at which a term's line or list begins
    #: Integers, for the lists only and so indexed by `offset - postings`: each posting's center,
    #: and in the cell before a list its length.
    owner: Owners
    values: Array  # float32 or float64
    screen: Array  # float32: `values * scale`. Empty if there is a `float16` copy
    #: `values * scale * FLOAT16_UNIT` in float16, or empty. It is (cells, 1) and laid out like
    #: `values` or, for few centers, (d, width) with a line for every term.
    float16: Array
    factor: Array  # (stride,) float64
    square: Array  # (2, stride) float64: each center's sum of squared `values`, HIGH and LOW
    stride: int
    postings: int  # the offset at which the lines end and the lists begin
    scale: float  # a power of two that brings values into the screens' units


CenterForm = CenterArray | TermTable


@inlined
def center_unit(centers: CenterArray, j: int) -> float:
    """Return what center `j` is multiplied by: one over its length for the cosine, else one."""
    return vector.get(centers.units, j) if centers.units.size else 1.0


@inlined
def list_end(table: TermTable, owner: Array, start: int) -> int:
    """Return the offset at which the list at `start` ends.

    `owner` is `table.owner`, or that of the clusters' sums, which are laid out like the table.
    """
    return start + vector.get(owner, start - 1 - table.postings)


@inlined
def has_term_lines(table: TermTable) -> bool:
    """Tell whether every term has a float16 line, as for few centers."""
    return table.float16.shape[1] > 1


@inlined
def copy_to_screen(table: TermTable, term: int, offset: int, j: int, value: Any) -> None:
    """Write center j's value for a term, whose cell is at `offset`, to `screen` or `float16`.

    `value` may be a vector, for the centers of a line from j on.
    """
    if table.float16.size:
        nudge = vector.maximum(vector.minimum(value * _HUGE, _NUDGE), -_NUDGE)  # signed, or zero
        small = value * (table.scale * FLOAT16_UNIT) + nudge
        at = term * table.float16.shape[1] + j if has_term_lines(table) else offset
        vector.store_float16(table.float16, at, small)
    else:
        vector.store(table.screen, offset, value * table.scale)


@inlined
def find_posting(table: TermTable, owner: Array, start: int, j: int) -> tuple[int, int]:
    """Return the offset of center j in the list at `start`, and the offset of the list's end.

    The two are equal if the center is not in the list. `owner` is the table's or the sums'.
    """
    offset = start
    end = list_end(table, owner, start)
    while True:
        # The first lane that equals j, or LANES if none does.
        found = vector.lowest_bit(~vector.differs(vector.load(owner, offset - table.postings), j))
        offset += found
        if (found < LANES) | (offset >= end):  # one branch in place of two
            return vector.minimum(offset, end), end


@inlined
def term_value(table: TermTable, term: int, center: int) -> float:
    """Return a center's stored value for a term, without its factor; zero if it has none."""
    start = vector.get(table.start, term)
    if start < table.postings:
        return vector.get_f64(table.values, start + center)
    offset, end = find_posting(table, table.owner, start, center)
    # A center that is not in the list reads offset 0, in the line of zeros. That saves a branch.
    return vector.get_f64(table.values, offset * (offset < end))


@inlined
def find_or_add(table: TermTable, owner: Array, start: int, j: int) -> tuple[int, bool]:
    """Return the offset of center j in the list at `start`, and whether it had to be appended.

    The list must have room for it. `owner` is the table's or the sums'.
    """
    offset, end = find_posting(table, owner, start, j)
    is_new = offset == end
    vector.store(owner, offset - table.postings, j)
    vector.store(owner, start - 1 - table.postings, end + is_new - start)  # saves a branch
    return offset, is_new


@inlined
def _step_length(squared_shift: float) -> float:
    """Return the root of a squared shift, or zero if rounding has made it negative."""
    return vector.root(squared_shift) if squared_shift > 0 else 0.0


@kernel
def add_steps(travel: Array, squared_shifts: Array, clock: Array) -> None:
    """Add each center's step to `travel`, (k,), and advance `clock`, (k + 1,), rounding upwards.

    Clock j gains center j's step and the longest step of another center. The last clock gains the
    two longest steps. However short a step is, it changes the center's travel.
    """
    k = travel.size
    longest = 0.0
    second = 0.0
    for j in range(k):
        step = _step_length(squared_shifts[j])
        if step:
            travel[j] += step + travel[j] * _ROUND_UP
        second = vector.maximum(vector.minimum(step, longest), second)
        longest = vector.maximum(step, longest)
    for j in range(k):
        step = _step_length(squared_shifts[j])
        clock[j] = (clock[j] + (longest + vector.minimum(step, second))) * (1 + _ROUND_UP)
    clock[k] = (clock[k] + (longest + second)) * (1 + _ROUND_UP)
