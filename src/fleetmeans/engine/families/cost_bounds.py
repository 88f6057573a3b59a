"""Bounds on the rows' priced costs, by which the assigner of `sizes.py` skips rows.

A *priced cost* is a row's squared distance to a center plus that center's *price*, which steers the
clusters' sizes. A row is *close* if another center's priced cost may be within a *margin* of its
least, and *open* if its bounds cannot rule that out.

The bounds read the centers' `travel`, as the scans' bounds do. But what a step adds to a squared
distance depends on the distance itself. So no one clock can loosen them all, and each assignment
loosens them row by row.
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

    `labels` is the assigner's array, which it changes in place. `noise` is how far a reference
    distance may be from the true one.
    """

    def __init__(self, labels: Array, noise: float) -> None:
        self._labels = labels
        self._noise = noise
        #: The (n, 2) upper and lower bounds, which the kernel `label_clear_rows` writes. It marks
        #: a close row by a lower bound of minus infinity.
        self.values = np.zeros((len(labels), 2), np.float32)
        self._snapshot: _Snapshot | None = None

    def open_rows(self, part: slice, centers: Centers, prices: Array, margin: float) -> Array:
        """Loosen a range of rows' bounds, and return the open rows' numbers among all rows.

        A row is open too if its label has changed since `note_state`, or if no state is noted.
        """
        bounds = self.values[part]
        labels = self._labels[part]
        rows = np.arange(len(labels))
        old = self._snapshot
        if old is not None:
            bounds[old.labels[part] != labels, _LOWER] = -np.inf
            steps = (centers.travel - old.travel) * _STEP_MARGIN + self._noise
            changes = prices - old.prices
            # This loosens `bounds` in place, and writes the open rows to the front of `rows`.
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
