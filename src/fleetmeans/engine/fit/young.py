"""Giving mini-batch's young centers the rows that it costs less to give to them.

A center of one row has all of that row's noise. With many features, it is then farther from every
other row than a mean of many is, so it never gets a second one. But a light center also gives way:
a row at a squared distance s adds only s m / (m + 1) to the inertia of a cluster of mass m
(Hartigan, 1975). A row leaves its nearest center for a young one if it adds less there.
"""

import numpy as np

from fleetmeans.engine.assign.rivals import find_rivals
from fleetmeans.engine.parts.running_means import RunningMeans
from fleetmeans_kernels.assign.rivals import NO_RIVAL
from fleetmeans_kernels.runtime.jit import Array

#: Rows with fewer features than this reach light centers without help.
NOISY_FEATURES = 24
#: Nor is it needed while every center has more than this mass, in rows,
LEAST_MASS = 3
#: and none has more than so many times that of an average one.
MOST_AVERAGES = 4
#: In one step, a young center at most doubles, or takes so many times an even share of the batch.
TAKEN_SHARES = 3
#: The centers are *noisy* while more than this share of a batch would add less to young ones.
NOISY_SHARE = 0.05


def are_uneven(masses: Array, row_weight: float) -> bool:
    """Tell whether some center is so light, or so heavy, that young ones may need rows."""
    has_light = masses.min() <= LEAST_MASS * row_weight
    return bool(has_light or masses.max() >= MOST_AVERAGES * masses.mean())


def give_to_young(means: RunningMeans, labels: Array, errors: Array) -> bool:
    """Change some of a batch's labels, which are of the nearest centers, to those of young ones.

    A center is young if it is no heavier than an average one. `errors` has the rows' squared
    distances to their nearest centers, or estimates of those. Returns whether the centers are
    noisy.
    """
    batch = means.batch
    row_weight = batch.usual_weight
    average = max(means.masses.mean(), means.masses.min())  # the mean of equals may be rounded down
    young = np.flatnonzero(means.masses <= average)
    masses = np.maximum(means.masses, row_weight)
    shares = masses / (masses + row_weight)
    costs = errors * shares[labels]
    rivals = find_rivals(batch, means.centers, young, shares, costs)
    # An estimate that is too high makes a row's own center its rival.
    rows = np.flatnonzero((rivals.center != NO_RIVAL) & (rivals.center != labels))
    # A center's share rises with each row, so it takes only those that gain the most.
    rows = rows[np.lexsort((rivals.cost[rows] - costs[rows], rivals.center[rows]))]
    takers = rivals.center[rows]
    ranks = np.arange(len(rows)) - takers.searchsorted(takers)
    even_share = batch.n / len(masses)
    is_taken = ranks < np.maximum(masses[takers] / row_weight, TAKEN_SHARES * even_share)
    labels[rows[is_taken]] = takers[is_taken]
    return len(rows) > NOISY_SHARE * batch.n
