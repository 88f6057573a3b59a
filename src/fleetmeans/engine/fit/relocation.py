"""Moving mini-batch's centers to new ground, as a stream that arrives in order needs.

A center is the mean of all rows that it has been given. When a batch comes from elsewhere, it drags
the nearest centers away from their earlier rows. It is then better to merge old centers that lie
close together, and to start the freed ones among the new rows. Both costs are Ward's: joining
masses a and b at a squared distance s adds s a b / (a + b) to the inertia.
"""

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import (
    Matrix,
    stack_rows,
)
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.minibatch_step import Draws, Tally
from fleetmeans.engine.fit.strain import Strain
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.runtime.jit import Array

#: The nearest centers among which each one's cheapest partner is sought.
PARTNERS = 8
#: The batch is cut into at most one piece for so many rows, by so many iterations.
PIECE_ROWS, PIECE_ITERATIONS = 8, 5


def cheapest_merges(
    points: Matrix, masses: Array, like: Dataset, staying: Array | None = None
) -> tuple[Array, Array]:
    """Return each point's cheapest partner among heavier ones, and the cost; infinity for none.

    The points that are flagged as `staying` have none, and count as heavier than all others.
    """
    staying = np.zeros(len(masses), bool) if staying is None else staying
    data = read_dataset(points, None, like.team, like.metric)
    n = len(masses)
    near, squares = data.space.nearest(data.space.place(points), min(PARTNERS, n))
    pairs = np.array([np.arange(n).repeat(near.shape[1]), near.ravel()])
    rank = np.lexsort((masses, staying)).argsort()
    light, heavy = np.where(rank[pairs[0]] < rank[pairs[1]], pairs, pairs[::-1])
    share = masses[heavy] / np.maximum(masses[light] + masses[heavy], 1e-300)
    costs = np.where(
        (light == heavy) | staying[light], np.inf, squares.ravel() * masses[light] * share
    )
    order = np.lexsort((costs, light))
    points_with_pairs, firsts = np.unique(light[order], return_index=True)
    # Among many equal points, the heaviest may be in no pair at all.
    partners = np.arange(n)
    least = np.full(n, np.inf)
    partners[points_with_pairs] = heavy[order[firsts]]
    least[points_with_pairs] = costs[order[firsts]]
    return partners, least


def _joined(points: Matrix, masses: Array, groups: Array, like: Dataset) -> tuple[Matrix, Array]:
    """Return the center and the mass of each of the groups, which are numbered without gaps."""
    totals = np.bincount(groups, masses)
    weights = np.maximum(masses, 1e-300)
    shares = weights / np.bincount(groups, weights)[groups]
    means = sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ points
    firsts = np.unique(groups, return_index=True)[1]
    return like.metric.from_means(means, totals, points[firsts])


def _merge_down(points: Matrix, masses: Array, staying: Array, k: int, like: Dataset) -> Array:
    """Return each point's group, after the cheapest merges that leave k groups."""
    groups = np.arange(len(masses))
    while (excess := len(masses) - k) > 0:
        partners, costs = cheapest_merges(points, masses, like, staying)
        chosen = costs.argsort(kind="stable")[: min((excess + 1) // 2, np.isfinite(costs).sum())]
        top = np.arange(len(masses))
        top[chosen] = partners[chosen]
        while not np.array_equal(higher := top[top], top):
            top = higher
        numbers = np.unique(top, return_inverse=True)[1]
        points, masses = _joined(points, masses, numbers, like)
        staying = np.bincount(numbers, staying) > 0
        groups = numbers[groups]
    return groups


def relocate(
    batch: Dataset,
    centers: Matrix,
    tally: Tally,
    strain: Strain,
    draws: Draws,
) -> tuple[Matrix, Tally] | None:
    """Return the centers that the batch should meet instead, or None if none is to move.

    Of merged centers, the one that is to stay or else the heaviest keeps its number.
    """
    counts, masses, _ = tally
    k = centers.shape[0]
    staying = strain.staying
    if staying.all():
        return None
    centers = batch.layout.convert(centers)[0]
    if cheapest_merges(centers, masses, batch, staying)[1].min() >= strain.cost:
        return None
    pieces = max(min(k, batch.n // PIECE_ROWS), 1)
    settings = Settings(pieces, "k-means++", 1, PIECE_ITERATIONS, 0, "auto", draws.generator())
    run = fit_kmeans(batch, settings)
    assert run.labels is not None
    weights = np.bincount(run.labels, batch.weights, pieces)
    used = weights > 0
    gained = batch.metric.masses(weights, run.inertias)
    points = stack_rows([centers, run.centers[used]])
    all_masses = np.append(masses, gained[used])
    groups = _merge_down(points, all_masses, np.pad(staying, (0, used.sum())), k, batch)
    old = groups[:k]
    heaviest_first = np.lexsort((-masses, ~staying))
    kept = heaviest_first[np.unique(old[heaviest_first], return_index=True)[1]]
    if len(kept) == k:
        return None
    # A group with old centers is their mean alone, and one without is that of its pieces.
    is_old = np.isin(np.arange(k), old)
    counted = np.append(np.ones(k, bool), ~is_old[groups[k:]])
    moved, totals = _joined(points[counted], all_masses[counted], groups[counted], batch)
    group_of = old.copy()
    group_of[np.setdiff1d(np.arange(k), kept)] = np.flatnonzero(~is_old)
    counts = np.bincount(old, counts, k)
    return moved[group_of], tally._replace(
        counts=counts[group_of], masses=(totals * is_old)[group_of]
    )
