"""K-Medoids by eager swaps, with the distances of a few candidates at a time and no matrix of all.

Of up to ALL_TRIED rows, each is a candidate in each round, as in FasterPAM. Of more, the candidates
are the rows that are most central in their clusters, those that are farthest from all medoids, and
others at random, half of them in proportion to that distance.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import members_of
from fleetmeans.engine.families.pairs import Measure
from fleetmeans.engine.runtime.buffers import round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.families.medoids import Medoids, rank_medoids, swap_eagerly
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

ALL_TRIED = 5000
#: Otherwise a round has so many central candidates and random ones, or so many for each cluster.
CENTRAL, RANDOM, FOR_EACH = 400, 400, 3
#: It also has so many of the farthest rows.
FARTHEST = 16
#: Rows of its cluster by which a row's centrality is judged.
JUDGES = 128
#: The search ends after so many rounds in a row that lower the loss by less than this share.
CALM_ROUNDS, CALM = 2, 2e-4


class Space(NamedTuple):
    """n rows, of which only the distances are known."""

    n: int
    #: Given the numbers of some rows, returns the measure to those.
    toward: Callable[[Array], Measure]


def _slabs(measure: Measure, rows: Array, width: int) -> Iterator[tuple[Array, Array]]:
    size = max(tuning.SLAB_VALUES // width, 2 * LANES)
    for first in range(0, len(rows), size):
        yield rows[first : first + size], measure(rows[first : first + size])


def _sums(measure: Measure, rows: Array, width: int) -> Array:
    return np.concatenate(
        [slab.sum(axis=1, dtype=np.float64) for _, slab in _slabs(measure, rows, width)]
    )


def central_rows(
    space: Space, members: Array, count: int, random_state: np.random.RandomState
) -> Array:
    """Return those of some rows that have the least sum of distances to the others."""
    judges = (
        members if len(members) <= JUDGES else random_state.choice(members, JUDGES, replace=False)
    )
    sums = _sums(space.toward(judges), members, len(judges))
    if len(judges) < len(members):  # a judge is at no distance from itself
        sums[np.isin(members, judges)] *= JUDGES / (JUDGES - 1)
    return members[sums.argsort(kind="stable")[:count]]


def plusplus_rows(space: Space, k: int, random_state: np.random.RandomState) -> Array:
    """Return rows that are drawn in proportion to their distance from those before."""
    measure, rows = space.toward(np.arange(space.n)), [random_state.randint(space.n)]
    nearest = np.full(space.n, np.inf)
    while len(rows) < k:
        np.minimum(nearest, measure(np.array(rows[-1:]))[0], out=nearest)
        nearest[rows] = 0
        ends = (nearest if nearest.any() else ~np.isin(np.arange(space.n), rows)).cumsum()
        rows.append(int(ends.searchsorted((1 - random_state.random_sample()) * ends[-1])))
    return np.array(rows)


def _candidates(
    space: Space, labels: Array, near: Array, k: int, random_state: np.random.RandomState
) -> Array:
    """Return the rows to try in a round, given each row's medoid and its distance to that."""
    if space.n <= ALL_TRIED:
        return random_state.permutation(space.n)
    each, groups, half = max(CENTRAL // k, FOR_EACH), members_of(labels, k), max(RANDOM, k) // 2
    central = [central_rows(space, rows, each, random_state) for rows in groups if len(rows)]
    ends = near.cumsum(dtype=np.float64)
    drawn = ends.searchsorted(random_state.random_sample(half) * ends[-1])
    farthest = near.argpartition(-FARTHEST)[-FARTHEST:]
    return np.concatenate([farthest, drawn, random_state.randint(space.n, size=half), *central])


def _single_medoid(space: Space, measure: Measure, random_state: np.random.RandomState) -> Array:
    rows = _candidates(space, np.zeros(space.n, np.int32), np.ones(space.n), 1, random_state)
    return rows[[_sums(measure, rows, space.n).argmin()]]


def swap_medoids(
    space: Space, start: Array, max_iter: int, random_state: np.random.RandomState
) -> tuple[Array, int, bool]:
    """Return the medoids' rows, the rounds that were run, and whether the search has settled."""
    n, k, measure = space.n, len(start), space.toward(np.arange(space.n))
    if k == 1:
        return _single_medoid(space, measure, random_state), 1, True
    check_fits(16 * n * k, f"The distances from {n:,} rows to {k:,} medoids")
    distances = np.ascontiguousarray(measure(start).T)
    medoids = Medoids(
        rows=start.astype(np.int64),
        distances=distances,
        nearest=np.empty((2, n), np.int32),
        near=np.empty(n, distances.dtype),
        second=np.full(round_up(n, LANES), -np.inf, distances.dtype),
        removal=np.empty(k + 1),
    )
    rank_medoids(medoids)
    calm, changes = 0, np.empty(k)
    for rounds in range(1, max_iter + 1):
        loss, candidates = (
            medoids.removal[k],
            _candidates(space, medoids.nearest[0], medoids.near, k, random_state),
        )
        swaps = sum(
            swap_eagerly(medoids, rows, slab, changes)
            for rows, slab in _slabs(measure, candidates, n)
        )
        calm = calm + 1 if medoids.removal[k] >= (1 - CALM) * loss else 0
        if (swaps == 0) if n <= ALL_TRIED else (calm == CALM_ROUNDS):
            return medoids.rows, rounds, True
    return medoids.rows, max_iter, False
