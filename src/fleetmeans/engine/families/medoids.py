"""K-Medoids by eager swaps, with the distances of a few candidates at a time and no matrix of all.

Of up to ALL_TRIED rows, each is a candidate in each round, as in FasterPAM. Of more, the candidates
are the rows that are most central in their clusters, those that are farthest from all medoids, and
others at random, half of them in proportion to that distance.
"""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import members_of, slab_rows
from fleetmeans.engine.families.pairs import Measure, Space, slabs
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans_kernels.families.medoids import UNKNOWN, Medoids, list_nearest, swap_eagerly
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
#: The share of the rows, the farthest, whose part in the loss does not count for that.
OUTLIERS = 0.01
#: Candidates whose median distance from a row stands for a usual candidate's.
USUAL_CANDIDATES = 3
#: Bytes for a distance in a slab, with the slab before; and for an entry of a row's list.
SLAB_BYTES, ENTRY_BYTES = 16, 12


def _sums(measure: Measure, rows: Array, size: int) -> Array:
    return np.concatenate(
        [slab.sum(axis=1, dtype=np.float64) for _, slab in slabs(measure, rows, size)]
    )


def _slab_candidates(space: Space) -> int:
    """Return for how many rows the distances from all rows are measured at a time."""
    fitting = space.room // 2 // (SLAB_BYTES * space.n)
    return max(min(max(slab_rows(space.n), tuning.SLAB_CANDIDATES), fitting), 1)


def central_rows(
    space: Space, members: Array, count: int, random_state: np.random.RandomState
) -> Array:
    """Return those of some rows that have the least sum of distances to the others."""
    judges = (
        members if len(members) <= JUDGES else random_state.choice(members, JUDGES, replace=False)
    )
    sums = _sums(space.toward(judges), members, slab_rows(max(JUDGES, space.width)))
    if len(judges) < len(members):  # a judge is at no distance from itself
        sums[np.isin(members, judges)] *= JUDGES / (JUDGES - 1)
    return members[sums.argsort(kind="stable")[:count]]


def plusplus_rows(space: Space, k: int, random_state: np.random.RandomState) -> Array:
    """Return rows that are drawn in proportion to their distance from those before."""
    rows = [random_state.randint(space.n)]
    nearest = np.full(space.n, np.inf)
    while len(rows) < k:
        np.minimum(nearest, space.from_all(np.array(rows[-1:]))[0], out=nearest)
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
    each = max(CENTRAL // k, FOR_EACH)
    groups = members_of(labels, k)
    half = max(RANDOM, k) // 2
    central = [central_rows(space, rows, each, random_state) for rows in groups if len(rows)]
    ends = near.cumsum(dtype=np.float64)
    drawn = ends.searchsorted(random_state.random_sample(half) * ends[-1])
    farthest = near.argpartition(-FARTHEST)[-FARTHEST:]
    return np.concatenate([farthest, drawn, random_state.randint(space.n, size=half), *central])


def _single_medoid(space: Space, random_state: np.random.RandomState) -> Array:
    rows = _candidates(space, np.zeros(space.n, np.int32), np.ones(space.n), 1, random_state)
    # A far row adds nearly the same to every sum, and would take all their digits.
    usual = np.median(space.from_all(rows[-USUAL_CANDIDATES:]), axis=0)
    sums = _sums(lambda some: space.from_all(some) - usual, rows, _slab_candidates(space))
    return rows[[sums.argmin()]]


def _list_anew(space: Space, medoids: Medoids, rows: Array) -> None:
    """Write the lists of some rows from their distances to all medoids."""
    size = slab_rows(max(len(medoids.rows), space.width))
    for some, slab in slabs(space.toward(medoids.rows), rows, size):
        list_nearest(medoids, some, slab)


def _new_medoids(space: Space, start: Array) -> Medoids:
    """Return the start, with lists that are as long as half the room allows."""
    listed = max(
        min(len(start), tuning.LISTED_MEDOIDS, space.room // 2 // (ENTRY_BYTES * space.n)), 2
    )
    medoids = Medoids(
        rows=start.astype(np.int64),
        nearest=aligned_zeros((listed, space.n), np.int32),
        distances=aligned_zeros((listed, space.n), space.dtype),
        removal=np.empty(len(start)),
        rounding=4 * float(np.finfo(space.dtype).eps),
    )
    _list_anew(space, medoids, np.arange(space.n))
    return medoids


def _try_candidates(space: Space, medoids: Medoids, candidates: Array) -> int:
    """Swap in each candidate that lowers the loss, and return how many did."""
    swaps = 0
    changes = np.empty(len(medoids.rows) + LANES)
    for rows, slab in slabs(space.from_all, candidates, _slab_candidates(space)):
        done = 0
        while done < len(rows):
            job = swap_eagerly.job(medoids, rows, slab, done, changes)
            job.run()
            done, more, _ = job.counts
            swaps += more
            if more and (medoids.nearest[1] == UNKNOWN).any():
                # Lists that would soon be used up too are written now.
                short = medoids.nearest[len(medoids.nearest) // 2] == UNKNOWN
                _list_anew(space, medoids, np.flatnonzero(short))
    return swaps


def _is_calm(before: Array, after: Array) -> bool:
    """Tell whether the rows' distances to their medoids have hardly fallen in a round."""
    usual = np.minimum(before, np.quantile(before, 1 - OUTLIERS))
    return bool((before - after).sum(dtype=np.float64) <= CALM * usual.sum(dtype=np.float64))


def swap_medoids(
    space: Space, start: Array, max_iter: int, random_state: np.random.RandomState
) -> tuple[Array, int, bool]:
    """Return the medoids' rows, the rounds that were run, and whether the search has settled."""
    if len(start) == 1:
        return _single_medoid(space, random_state), 1, True
    medoids = _new_medoids(space, start)
    calm = 0
    for rounds in range(1, max_iter + 1):
        before = medoids.distances[0].copy()
        candidates = _candidates(space, medoids.nearest[0], before, len(start), random_state)
        swaps = _try_candidates(space, medoids, candidates)
        if space.n > ALL_TRIED:
            calm = calm + 1 if _is_calm(before, medoids.distances[0]) else 0
        if (swaps == 0) if space.n <= ALL_TRIED else (calm == CALM_ROUNDS):
            return medoids.rows, rounds, True
    return medoids.rows, max_iter, False
