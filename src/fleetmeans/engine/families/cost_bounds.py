"""Bounds on the rows' priced costs, by which the assigner of `sizes.py` skips rows.

They read the centers' `travel`, as the scans' bounds do. But they bound a squared distance plus a
price, and what a step adds to that depends on the distance itself. So no one clock can loosen them
all, and each assignment loosens them row by row.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans_kernels.families.sizes import list_open_rows
from fleetmeans_kernels.runtime.jit import Array

#: The factor on a center's step that allows for the rounding of its travel.
_STEP_MARGIN = 1 + 1e-6
#: The column of `CostBounds.values` that has the lower bounds.
_LOWER = 1


class _Snapshot(NamedTuple):
    """The state for which the bounds hold."""

    labels: Array
    prices: Array
    travel: Array


class CostBounds:
    """For each row, an upper bound on its own priced cost and a lower bound on all its others.

    `labels` is the assigner's array, which it changes in place. `noise` is that of the reference.
    """

    def __init__(self, labels: Array, noise: float) -> None:
        self._labels = labels
        self._noise = noise
        #: The (n, 2) upper and lower bounds, which `label_clear_rows` writes.
        self.values = np.zeros((len(labels), 2), np.float32)
        self._snapshot: _Snapshot | None = None

    def open_rows(self, part: slice, centers: Centers, prices: Array, margin: float) -> Array:
        """Loosen a range of rows' bounds. Return the rows that may have an edge in the margin."""
        bounds = self.values[part]
        labels = self._labels[part]
        rows = np.arange(len(labels))
        old = self._snapshot
        if old is not None:
            bounds[old.labels[part] != labels, _LOWER] = -np.inf
            steps = (centers.travel - old.travel) * _STEP_MARGIN + self._noise
            changes = prices - old.prices
            count = list_open_rows(bounds, steps, old.prices, changes, labels, margin, rows)
            rows = rows[:count]
        return np.add(rows, part.start, out=rows)

    def close_positions(self, rows: Array) -> Array:
        """Return the indices into `rows` of the rows that `label_clear_rows` has found close."""
        return np.flatnonzero(self.values[rows, _LOWER] == -np.inf)

    def note_state(self, centers: Centers, prices: Array) -> None:
        """Note that all bounds now hold for the present labels, these centers and these prices."""
        self._snapshot = _Snapshot(self._labels.copy(), prices, centers.travel.copy())

    def forget(self) -> None:
        """Make every row open at the next assignment."""
        self._snapshot = None
