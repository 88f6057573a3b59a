"""The labels of a sparse stream's rows for its rounded centers, without laying those out."""

import math
from typing import Any

import numpy as np

from fleetmeans.engine.assign.nearest import sparse_nearest
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.parts.running_means import Labels

#: No more than this share of a center's length is lost in float64, the reference's errors included.
FLOAT64_ROUNDING = 2.0**-40
#: Rounding the centers hardly changes the inertia while they are at most so many usual errors long.
LONGEST_CENTER = 8


def labels_unless_close(data: Dataset, table: SparseCenters, dtype: Any) -> Labels | None:
    """Return the labels for a table's centers, unless rounding those to a type may change them.

    That moves no center by more than a share of its length, and so no distance either.
    """
    kind = np.finfo(dtype)
    longest = math.sqrt(max(table.squares().max(), 0))
    moved = max(kind.eps, FLOAT64_ROUNDING) * longest + data.d * float(kind.smallest_subnormal)
    farthest = longest + data.reach * math.sqrt(data.layout.longest)
    slack = moved + FLOAT64_ROUNDING * farthest

    def closing(distance: Any) -> Any:
        """Return how much rounding can narrow the gap between two squares of about a distance."""
        return 4 * slack * (distance + slack) + 4 * data.noise**2

    window = float(closing(farthest))
    near, squares = sparse_nearest(data, table, min(table.k, 2), window=window)
    total = float(data.weighted(squares[:, 0].copy()).sum())
    is_close = squares[:, -1] - squares[:, 0] <= closing(np.sqrt(squares[:, 0]))
    if data.idle_inertia:
        is_close &= ~data.idle()
    if table.k > 1 and is_close.any():
        return None
    if longest**2 * data.total_weight > LONGEST_CENTER**2 * total:
        return None
    return Labels(near[:, 0].copy(), total + data.idle_inertia)
