"""Giving a row of a mini-batch to a light center, where that adds less inertia than its nearest.

A center is *light* if its mass is at most the average. A center of one row has all of that row's
noise. With many features, it is then farther from every other row than a mean of many is, so it
never gets a second one. But a light center also moves towards a new row: one at a squared distance
s adds only s m / (m + 1) to the inertia of a cluster of mass m (Hartigan, 1975). So a row leaves
its nearest center for a light one if it adds less there.
"""

import numpy as np

from fleetmeans.engine.assign.cheapest import find_cheapest
from fleetmeans.engine.parts.running_means import RunningMeans
from fleetmeans_kernels.assign.cheapest import NONE_CHEAPER
from fleetmeans_kernels.runtime.jit import Array

#: Rows with fewer features than this reach light centers without help.
NOISY_FEATURES = 24
#: The masses are uneven if the least is at most this many rows,
TINY_MASS_ROWS = 3
#: or if the greatest is at least this many times the average.
MOST_AVERAGES = 4
#: In one step, a light center at most doubles, or takes this many even shares of the batch.
TAKEN_SHARES = 3
#: The centers are *noisy* while more than this share of a batch would add less to light ones.
NOISY_SHARE = 0.05


def are_uneven(masses: Array, row_weight: float) -> bool:
    """Tell whether some mass is so small, or so large, that light centers may need rows.

    `row_weight` is the weight of a usual row.
    """
    has_tiny_mass = masses.min() <= TINY_MASS_ROWS * row_weight
    return bool(has_tiny_mass or masses.max() >= MOST_AVERAGES * masses.mean())


def give_to_light_centers(means: RunningMeans, labels: Array, errors: Array) -> bool:
    """Change some of the batch's `labels`, in place, from the nearest center to a light one.

    `means` has the batch, the centers and their masses. `errors` has the rows' squared distances to
    their nearest centers, or estimates of those.
    Returns whether the centers are noisy, as `NOISY_SHARE` defines that.
    """
    batch = means.batch
    row_weight = batch.usual_weight  # sum(w^2) / sum(w), which is one without weights
    average = max(means.masses.mean(), means.masses.min())  # the mean of equals may be rounded down
    light = np.flatnonzero(means.masses <= average)
    masses = np.maximum(means.masses, row_weight)
    factors = masses / (masses + row_weight)  # m / (m + 1), with m in rows
    costs = errors * factors[labels]
    # For each row, the light `center` whose factor times squared distance is least, and that
    # `cost`. The center is NONE_CHEAPER if none is below the row's entry in `costs`.
    cheaper = find_cheapest(batch, means.centers, light, factors, costs)
    # An estimate that is too high makes a row's own center seem cheaper than itself.
    rows = np.flatnonzero((cheaper.center != NONE_CHEAPER) & (cheaper.center != labels))
    # A center's factor rises with each row, so it takes only the rows that save the most.
    rows = rows[np.lexsort((cheaper.cost[rows] - costs[rows], cheaper.center[rows]))]
    takers = cheaper.center[rows]
    ranks = np.arange(len(rows)) - takers.searchsorted(takers)  # among the rows of the same taker
    even_share = batch.n / len(masses)
    is_taken = ranks < np.maximum(masses[takers] / row_weight, TAKEN_SHARES * even_share)
    labels[rows[is_taken]] = takers[is_taken]
    return len(rows) > NOISY_SHARE * batch.n
