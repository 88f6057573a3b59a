"""Moving some of a stream's centers to a batch from a new topic.

A center is the mean of all rows that it has been given. When a batch comes from elsewhere, it drags
the nearest centers away from their earlier rows. It is then better to merge old centers that lie
close together, and to start the freed ones among the new rows. Both costs are Ward's: joining
masses a and b at a squared distance s adds s a b / (a + b) to the inertia.

A *point* is a center, old or of the batch's own clusters. A *group* is some points that are merged.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.minibatch_step import Draws, Tally
from fleetmeans.engine.fit.topic_change import LEAST_MASS, TopicChange
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.runtime.jit import Array

#: The nearest points, itself among them, with which each point is paired.
PARTNERS = 8
#: The batch is summarized by at most one cluster for this many rows.
CLUSTER_ROWS = 8
#: The iterations of K-Means that find those clusters.
CLUSTER_ITERATIONS = 5


class Merges(NamedTuple):
    """For each of some points, its cheapest merge into a heavier one."""

    partners: Array  # the number of that heavier point
    costs: Array  # Ward's. Infinite for a point that has no merge, whose partner means nothing


class Relocated(NamedTuple):
    """A stream's state after some centers have moved. Those have no count and no mass yet."""

    centers: Matrix
    tally: Tally  # each center's count of weight and its mass, and the rows since the last review


def cheapest_merges(
    points: Matrix, masses: Array, like: Dataset, staying: Array | None = None
) -> Merges:
    """Return each point's cheapest merge into a heavier point nearby.

    Two points are nearby if either is among the other's `PARTNERS` nearest. The points that are
    flagged as `staying` have no merge, and count as heavier than all others. `like` is any dataset
    with the metric and the threads to use.
    """
    n = len(masses)
    if staying is None:
        staying = np.zeros(n, bool)
    space = read_dataset(points, None, like.team, like.metric).space
    # Each point's nearest points, and their squared distances.
    nearest, squares = space.nearest(space.place(points), min(PARTNERS, n))
    owners = np.arange(n).repeat(nearest.shape[1])
    neighbors = nearest.ravel()
    rank_by_mass = np.lexsort((masses, staying)).argsort()
    owner_is_lighter = rank_by_mass[owners] < rank_by_mass[neighbors]
    light = np.where(owner_is_lighter, owners, neighbors)
    heavy = np.where(owner_is_lighter, neighbors, owners)
    heavy_share = masses[heavy] / np.maximum(masses[light] + masses[heavy], LEAST_MASS)
    costs = squares.ravel() * masses[light] * heavy_share
    costs[(light == heavy) | staying[light]] = np.inf
    order = np.lexsort((costs, light))
    points_with_pairs, firsts = np.unique(light[order], return_index=True)
    cheapest_pairs = order[firsts]
    # Among many equal points, one need not be its own neighbor, and may be the lighter of no pair.
    merges = Merges(np.arange(n), np.full(n, np.inf))
    merges.partners[points_with_pairs] = heavy[cheapest_pairs]
    merges.costs[points_with_pairs] = costs[cheapest_pairs]
    return merges


def _joined(points: Matrix, masses: Array, groups: Array, like: Dataset) -> tuple[Matrix, Array]:
    """Return each group's center and mass. `groups` has each point's, and skips no number.

    A center is the mean by mass, with no mass below the tiny LEAST_MASS. The cosine metric scales
    it to length one and its mass by its length, or takes the first point if it is about zero.
    """
    totals = np.bincount(groups, masses)
    weights = np.maximum(masses, LEAST_MASS)
    shares = weights / np.bincount(groups, weights)[groups]
    averaging = sparse.csr_array((shares, (groups, np.arange(len(groups)))))
    _, first_members = np.unique(groups, return_index=True)
    return like.metric.from_means(averaging @ points, totals, points[first_members])


def _chain_ends(targets: Array) -> Array:
    """Return where each index ends up by following `targets`, until one is its own target."""
    while True:
        further = targets[targets]
        if np.array_equal(further, targets):
            return targets
        targets = further


def _merge_down(points: Matrix, masses: Array, staying: Array, k: int, like: Dataset) -> Array:
    """Return each point's group, after cheap merges have left k groups.

    Each round makes the cheapest half of the merges that are still needed. No group gets two of the
    points that are flagged as `staying`.
    """
    groups = np.arange(len(masses))
    while len(masses) > k:
        partners, costs = cheapest_merges(points, masses, like, staying)
        needed = len(masses) - k
        count = min((needed + 1) // 2, np.isfinite(costs).sum())
        chosen = costs.argsort(kind="stable")[:count]
        targets = np.arange(len(masses))
        targets[chosen] = partners[chosen]
        _, merged_into = np.unique(_chain_ends(targets), return_inverse=True)
        points, masses = _joined(points, masses, merged_into, like)
        staying = np.bincount(merged_into, staying) > 0
        groups = merged_into[groups]
    return groups


def _batch_clusters(batch: Dataset, most: int, draws: Draws) -> tuple[Matrix, Array]:
    """Return the centers and the masses of up to `most` clusters of a batch, none of them empty.

    A mass is the rows' weight or, under the cosine metric, the length of their sum.
    """
    k = max(min(most, batch.n // CLUSTER_ROWS), 1)
    settings = Settings(
        k=k,
        init="k-means++",
        restarts=1,
        max_iter=CLUSTER_ITERATIONS,
        tol=0,
        algorithm="auto",
        random_state=draws.generator(),
    )
    run = fit_kmeans(batch, settings)
    assert run.labels is not None
    weights = np.bincount(run.labels, batch.weights, k)
    has_rows = weights > 0
    return run.centers[has_rows], batch.metric.masses(weights, run.inertias)[has_rows]


def relocate(
    batch: Dataset, centers: Matrix, tally: Tally, change: TopicChange, draws: Draws
) -> Relocated | None:
    """Return the state from which to take the batch's step instead, or None if no center moves.

    `centers` and `tally` are from before that step. The centers and some clusters of the batch are
    merged down to k groups. Of the centers in one group, the one that is to stay or else the
    heaviest keeps its number. The other numbers go to the groups that have no old center.

    `change.staying` flags the centers that are to stay. `change.cost` is the most inertia that the
    step adds by joining one center's earlier and new rows, and some merge must cost less than that.
    """
    k = centers.shape[0]
    staying = change.staying
    if staying.all():
        return None
    centers, _ = batch.layout.convert(centers)  # dense or CSR, as the batch is
    if cheapest_merges(centers, tally.masses, batch, staying).costs.min() >= change.cost:
        return None
    batch_centers, batch_masses = _batch_clusters(batch, k, draws)
    points = stack_rows([centers, batch_centers])
    masses = np.append(tally.masses, batch_masses)
    groups = _merge_down(points, masses, np.pad(staying, (0, len(batch_masses))), k, batch)
    center_groups = groups[:k]

    by_priority = np.lexsort((-tally.masses, ~staying))
    _, first_of_each_group = np.unique(center_groups[by_priority], return_index=True)
    freed = np.setdiff1d(np.arange(k), by_priority[first_of_each_group])
    if not len(freed):
        return None
    has_old_center = np.isin(np.arange(k), center_groups)
    group_by_number = center_groups.copy()
    group_by_number[freed] = np.flatnonzero(~has_old_center)

    # The step will add the batch. So a group with old centers is the mean of those alone, and any
    # other starts without mass, at the mean of its clusters of the batch.
    is_counted = np.append(np.ones(k, bool), ~has_old_center[groups[k:]])
    means, totals = _joined(points[is_counted], masses[is_counted], groups[is_counted], batch)
    group_masses = np.where(has_old_center, totals, 0.0)
    group_counts = np.bincount(center_groups, tally.counts, k)
    new_tally = Tally(
        group_counts[group_by_number], group_masses[group_by_number], tally.unreviewed
    )
    return Relocated(means[group_by_number], new_tally)
