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
#: Rounding the centers hardly changes the inertia while none is longer than this many times the
#: root mean square distance of the rows to their centers.
LONGEST_CENTER = 8


def labels_unless_close(data: Dataset, table: SparseCenters, dtype: Any) -> Labels | None:
    """Return the labels and inertia for a table's centers, if rounding to `dtype` changes neither.

    Rounding moves a center by at most a share of its length, and any distance to it by no more. The
    result is None if a row's two nearest centers are too close for that, or if the inertia is too
    small beside the centers' lengths.

    `table.squares()` are the centers' squared lengths, `data.layout.longest` is the most entries in
    a row, and `data.noise` is how far a reference distance may be off. `data.idle_inertia` is what
    the idle rows add to the inertia.
    """
    kind = np.finfo(dtype)
    longest = math.sqrt(max(table.squares().max(), 0))
    rounding = max(float(kind.eps), FLOAT64_ROUNDING)  # a float32 would overflow in the squares
    moved = rounding * longest + data.d * float(kind.smallest_subnormal)
    farthest = longest + data.reach * math.sqrt(data.layout.longest)  # no distance is more
    slack = moved + FLOAT64_ROUNDING * farthest  # how much any distance can change

    def closing(distance: Any) -> Any:
        """Return how much rounding can narrow the gap between two squares near `distance`^2."""
        return 4 * slack * (distance + slack) + 4 * data.noise**2

    window = float(closing(farthest))
    # Each row's two nearest centers and squared distances. The second is exact only if it is within
    # `window` of the first, and may else be any farther one.
    near, squares = sparse_nearest(data, table, min(table.k, 2), window=window)
    least = squares[:, 0]
    second = squares[:, -1]
    total = float(data.weighted(least.copy()).sum())
    is_close = second - least <= closing(np.sqrt(least))
    if data.idle_inertia:
        is_close &= ~data.idle()  # an idle row ties with all centers, however they are rounded
    if table.k > 1 and is_close.any():
        return None
    if longest**2 * data.total_weight > LONGEST_CENTER**2 * total:
        return None
    return Labels(near[:, 0].copy(), total + data.idle_inertia)
