"""Giving mini-batch's young centers the rows that it costs less to give to them.

A center of one row has all of that row's noise. With many features, it is then farther from every
other row than a mean of many is, so it never gets a second one. But a light center also gives way:
a row at a squared distance s adds only s m / (m + 1) to the inertia of a cluster of mass m
(Hartigan, 1975). A row leaves its nearest center for a young one only if it adds less there.
"""

import numpy as np

from fleetmeans.engine.assign.rivals import find_rivals
from fleetmeans.engine.distance.distances import own_distances
from fleetmeans.engine.update.running_means import RunningMeans
from fleetmeans_kernels.assign.rivals import NO_RIVAL
from fleetmeans_kernels.runtime.jit import Array

#: A center is young below this mass, in rows, unless it is heavier than an average one.
YOUNG_MASS = 256
#: Rows with fewer features than this reach light centers without help.
NOISY_FEATURES = 24
#: Nor is it needed while every center has more than this mass, in rows,
LEAST_MASS = 3
#: and none has more than so many times that of an average one.
MOST_AVERAGES = 4
#: In one step, a young center at most doubles, or takes so many times an even share of the batch.
TAKEN_SHARES = 3


def give_to_young(means: RunningMeans, labels: Array) -> float | None:
    """Change some of a batch's labels, which are of the nearest centers, to those of young ones.

    Returns the inertia of the labels from before, or None if no center needs rows.
    """
    batch = means.batch
    row_weight = batch.usual_weight
    average = means.masses.mean()
    has_light = means.masses.min() <= LEAST_MASS * row_weight
    has_heavy = means.masses.max() >= MOST_AVERAGES * average
    young = np.flatnonzero(means.masses <= min(YOUNG_MASS * row_weight, average))
    if not (has_light or has_heavy) or not len(young):
        return None
    masses = np.maximum(means.masses, row_weight)
    shares = masses / (masses + row_weight)
    errors = own_distances(batch, means.centers.form, labels)
    costs = errors * shares[labels]
    rivals = find_rivals(batch, means.centers, young, shares, costs)
    rows = np.flatnonzero(rivals.center != NO_RIVAL)
    # A center's share rises with each row, so it takes only those that gain the most.
    rows = rows[np.lexsort((rivals.cost[rows] - costs[rows], rivals.center[rows]))]
    takers = rivals.center[rows]
    ranks = np.arange(len(rows)) - takers.searchsorted(takers)
    even_share = batch.n / len(masses)
    is_taken = ranks < np.maximum(masses[takers] / row_weight, TAKEN_SHARES * even_share)
    labels[rows[is_taken]] = takers[is_taken]
    return float(batch.weighted(errors).sum())
