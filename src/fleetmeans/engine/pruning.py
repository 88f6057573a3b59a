"""The bounds of Elkan's method: how fine they are, and how they follow the centers."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.memory import aligned_zeros, round_up
from fleetmeans_kernels.bounds import Bounds
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.screen import UP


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


def _advance(totals: Array, steps: Array) -> None:
    """Add steps to float32 totals, never by less than the step."""
    np.copyto(totals, (totals + steps) * float(UP), "same_kind", where=steps > 0)


def loosen(bounds: Bounds, steps: Array) -> None:
    """Account for the centers having moved by `steps`, in the order and the units of the panels."""
    _advance(bounds.travel[: len(steps)], steps)
    _advance(bounds.clock, 2 * steps.max(keepdims=True))
    if bounds.span:
        steps = np.maximum.reduceat(steps, np.arange(0, len(steps), bounds.span * LANES))
    _advance(bounds.drift[: len(steps)], steps)
