"""When a dense scan gives up, so that the planner can choose a screen that separates more."""

from typing import NamedTuple

from fleetmeans_kernels.distance.margins import PATIENCE
from fleetmeans_kernels.runtime.jit import inlined

#: Rows that a thread allows for beyond those it has seen, when it judges what the heads leave.
_HEAD_PATIENCE = 256
#: How many times more is tolerated after the early rows.
_LATE_FACTOR = 4


class Tolerance(NamedTuple):
    """What a thread puts up with, for each row that it has scanned."""

    rechecks: float
    centers: float  # those that heads leave
    early_rows: float  # after so many it puts up with more, since giving up wastes their work


@inlined
def is_exceeded(tolerance: Tolerance, rows: int, screened: int, rechecked: int) -> bool:
    """Tell whether a thread has screened or rechecked too many distances for so many rows."""
    factor = 1 if rows <= tolerance.early_rows else _LATE_FACTOR
    if rechecked > factor * tolerance.rechecks * rows + PATIENCE:
        return True
    return screened > factor * tolerance.centers * (rows + _HEAD_PATIENCE)
