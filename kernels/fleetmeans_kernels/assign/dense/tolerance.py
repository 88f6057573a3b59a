"""When a dense scan gives up, so that the planner can choose a screen that separates more."""

from typing import NamedTuple

from fleetmeans_kernels.assign.giving_up import has_too_many_rechecks
from fleetmeans_kernels.runtime.jit import inlined

#: Rows that are added to a thread's count in the limit on screened distances, so that a few
#: unusual rows at the start do not end the pass.
_EXTRA_ROWS = 256
#: The factor by which both limits grow after the early rows.
_LATE_FACTOR = 4


class Tolerance(NamedTuple):
    """The limits on a thread's work, as averages over the rows that it has scanned."""

    rechecks: float  # reference distances for each row
    centers: float  # for each row, the centers that heads fail to rule out
    early_rows: float  # after this many rows the limits grow, since giving up wastes those rows


@inlined
def is_exceeded(tolerance: Tolerance, rows: int, screened: int, rechecked: int) -> bool:
    """Tell whether a thread should give up, given its counts since the pass began.

    It has scanned `rows` rows, scored `screened` pairs of a row and a center that heads have left,
    and measured `rechecked` reference distances. The limit on those has a fixed allowance too.
    """
    factor = 1 if rows <= tolerance.early_rows else _LATE_FACTOR
    if has_too_many_rechecks(rechecked, rows, factor * tolerance.rechecks):
        return True
    return screened > factor * tolerance.centers * (rows + _EXTRA_ROWS)
