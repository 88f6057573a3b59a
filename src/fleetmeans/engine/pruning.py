"""The bounds of Elkan's method: how fine they are, and their buffers."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.memory import aligned_zeros, round_up
from fleetmeans_kernels.bounds import Bounds
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES


class Grouping(NamedTuple):
    """Lower bounds for `groups` groups of `span` panels; a span of zero is one for each center."""

    groups: int
    span: int


NO_BOUNDS = Grouping(0, 1)


def finest_grouping(panels: int, most: int, per_center: bool) -> Grouping:
    """Return the finest grouping with at `most` that many bounds for each row."""
    if per_center and panels * LANES <= most:
        return Grouping(panels * LANES, 0)
    span = -(-panels // max(most, 1))
    return Grouping(-(-panels // span), span)


def new_bounds(n: int, k: int, grouping: Grouping, gaps: Array | None = None) -> Bounds:
    """Return bounds for n rows that know nothing yet."""
    groups, span = grouping
    panels = -(-k // LANES)
    drift = np.full(round_up(groups, LANES), np.nan, np.float32)
    drift[: groups if span else k] = 0
    return Bounds(
        upper=np.empty(n if groups else 0, np.float32),
        lower=aligned_zeros(n * groups, np.float32),
        due=aligned_zeros(n if groups else 0, np.float32),
        clock=np.zeros(1, np.float32),
        travel=np.zeros(panels * LANES, np.float32),
        drift=drift,
        gaps=np.empty(0, np.float32) if gaps is None else gaps,
        group=np.arange(panels, dtype=np.int32) // np.int32(max(span, 1)),
        groups=groups,
        span=span,
        known=False,
    )
