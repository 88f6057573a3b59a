"""When a scan gives up on a screen that leaves too much to the reference distance."""

from fleetmeans_kernels.runtime.jit import inlined

#: Rechecks that a thread may make beyond the tolerated rate.
PATIENCE = 4096


@inlined
def has_too_many_rechecks(rechecks: int, rows: int, tolerated: float) -> bool:
    """Tell whether a thread that has made `rechecks` while labeling `rows` rows is to give up.

    `tolerated` is in rechecks for each row.
    """
    return rechecks > tolerated * rows + PATIENCE
