"""K-Medoids by eager swaps, with the distances of a few candidates at a time and no matrix of all.

Of up to ALL_TRIED rows, each is a candidate in each round, as in FasterPAM. Of more, the candidates
are the rows that are most central in their clusters, those that are farthest from all medoids, and
others at random, half of them in proportion to their distance from the nearest medoid.

A *medoid* is a row that serves as a center, and a *candidate* is a row that may replace one. The
*loss* is the sum of the rows' distances to their nearest medoids. `pairs` measures the n rows:
`toward(targets)` returns a *measure*, a function from some rows' numbers to their (rows, targets)
distances, and `from_all(targets)` returns the (targets, n) distances. Its `room` is the bytes that
slabs and lists may take, half each, and its `width` is the values that measuring a row reads.
"""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import members_of, slab_rows
from fleetmeans.engine.families.pairs import Measure, RowDistances, slabs
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.seed.draw import as_row_numbers, draw_rows, rows_apart
from fleetmeans_kernels.families.medoids import UNKNOWN, Medoids, list_nearest, swap_eagerly
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: The most rows of which every one is a candidate in each round.
ALL_TRIED = 5000
#: With more rows, the central candidates of a round, in all clusters together.
CENTRAL = 400
#: The fewest central candidates of each cluster.
LEAST_CENTRAL = 3
#: The random candidates of a round, unless there are more clusters than this.
RANDOM = 400
#: The candidates of a round that are the rows farthest from their medoids.
FARTHEST = 16
#: The most rows of a cluster to which distances are summed to find its central rows.
CENTRALITY_SAMPLE = 128
#: A round is *calm* if it lowers the loss by at most this share.
CALM = 2e-4
#: The calm rounds in a row that end a search in which not all rows are candidates.
CALM_ROUNDS = 2
#: The share of the rows, the farthest, whose distances are capped in the loss that CALM is of.
OUTLIERS = 0.01
#: The candidates whose median distance from a row is taken for that of a usual candidate.
USUAL_CANDIDATES = 3
#: Bytes for a distance in a slab, together with one in the slab before.
SLAB_BYTES = 16
#: Bytes for an entry of a row's list of medoids.
ENTRY_BYTES = 12
#: The roundings by which two measurements of one distance may differ.
ROUNDINGS = 4


def _sums(measure: Measure, rows: Array, size: int) -> Array:
    """Return each row's summed distances to the measure's targets, taking `size` rows at a time."""
    return np.concatenate(
        [slab.sum(axis=1, dtype=np.float64) for _, slab in slabs(measure, rows, size)]
    )


def _slab_candidates(pairs: RowDistances) -> int:
    """Return for how many candidates the distances from all rows are measured at a time."""
    wanted = max(slab_rows(pairs.n), tuning.SLAB_CANDIDATES)
    fitting = pairs.room // 2 // (SLAB_BYTES * pairs.n)
    return max(min(wanted, fitting), 1)


def central_rows(
    pairs: RowDistances, members: Array, count: int, random_state: np.random.RandomState
) -> Array:
    """Return the `count` rows of `members` with the least sum of distances to the other members.

    With many members, the sums are estimated from a sample. With too few, all are returned.
    """
    is_sampled = len(members) > CENTRALITY_SAMPLE
    sample = members
    if is_sampled:
        sample = random_state.choice(members, CENTRALITY_SAMPLE, replace=False)
    sums = _sums(pairs.toward(sample), members, slab_rows(max(CENTRALITY_SAMPLE, pairs.width)))
    if is_sampled:  # a row of the sample has one term fewer: it is at no distance from itself
        sums[np.isin(members, sample)] *= CENTRALITY_SAMPLE / (CENTRALITY_SAMPLE - 1)
    return members[sums.argsort(kind="stable")[:count]]


def plusplus_rows(pairs: RowDistances, k: int, random_state: np.random.RandomState) -> Array:
    """Return k different rows, each drawn in proportion to its distance from the rows before it.

    The first row is drawn uniformly, and so are any that are left to draw once all distances are 0.
    """

    def draw(shares: Array) -> int:
        return int(draw_rows(shares.cumsum(dtype=np.float64), random_state)[0])

    def distances_to(row: int) -> Array:
        distances = pairs.from_all(np.array([row]))[0]
        distances[row] = 0
        return distances

    rows = [random_state.randint(pairs.n)]
    to_first = distances_to(rows[0])
    # `rows_apart` draws each row by the least distances so far, and stops if those are all zero.
    rows += rows_apart(k - 1, to_first, draw, lambda row: np.minimum(to_first, distances_to(row)))
    while len(rows) < k:
        rows.append(draw(~np.isin(np.arange(pairs.n), rows)))
    return np.array(rows)


def _candidates(
    pairs: RowDistances, labels: Array, costs: Array, k: int, random_state: np.random.RandomState
) -> Array:
    """Return the rows to try in a round. `costs` has each row's distance to its own medoid."""
    if pairs.n <= ALL_TRIED:
        return as_row_numbers(random_state.permutation(pairs.n))
    per_cluster = max(CENTRAL // k, LEAST_CENTRAL)
    clusters = [rows for rows in members_of(labels, k) if len(rows)]
    central = [central_rows(pairs, rows, per_cluster, random_state) for rows in clusters]
    half = max(RANDOM, k) // 2
    ends = costs.cumsum(dtype=np.float64)
    # Not `draw_rows`: it uses 1 - u for a uniform u, which would change what a random seed gives.
    by_cost = ends.searchsorted(random_state.random_sample(half) * ends[-1])
    uniform = random_state.randint(pairs.n, size=half)
    farthest = costs.argpartition(-FARTHEST)[-FARTHEST:]
    return np.concatenate([farthest, by_cost, uniform, *central])


def _single_medoid(pairs: RowDistances, random_state: np.random.RandomState) -> Array:
    """Return, as an array of one, the candidate with the least sum of distances from all rows."""
    rows = _candidates(pairs, np.zeros(pairs.n, np.int32), np.ones(pairs.n), 1, random_state)
    # A far row adds nearly the same to every sum, and would take all their digits.
    usual = np.median(pairs.from_all(rows[-USUAL_CANDIDATES:]), axis=0)
    sums = _sums(lambda some: pairs.from_all(some) - usual, rows, _slab_candidates(pairs))
    return rows[[sums.argmin()]]


def _list_anew(pairs: RowDistances, medoids: Medoids, rows: Array) -> None:
    """Write some rows' lists of nearest medoids from their distances to all medoids."""
    size = slab_rows(max(len(medoids.rows), pairs.width))
    for some, slab in slabs(pairs.toward(medoids.rows), rows, size):
        list_nearest(medoids, some, slab)


def _new_medoids(pairs: RowDistances, start: Array) -> Medoids:
    """Return the rows of `start` as medoids, with lists as long as half of `pairs.room` allows."""
    fitting = pairs.room // 2 // (ENTRY_BYTES * pairs.n)
    listed = max(min(len(start), tuning.LISTED_MEDOIDS, fitting), 2)
    medoids = Medoids(
        rows=start.astype(np.int64),
        nearest=aligned_zeros((listed, pairs.n), np.int32),  # column i: row i's nearest medoids
        distances=aligned_zeros((listed, pairs.n), pairs.dtype),  # to those, rising
        removal=np.empty(len(start)),  # the kernel's: the loss's rise without each medoid
        rounding=ROUNDINGS * float(np.finfo(pairs.dtype).eps),
    )
    _list_anew(pairs, medoids, np.arange(pairs.n))
    return medoids


def _try_candidates(pairs: RowDistances, medoids: Medoids, candidates: Array) -> int:
    """Swap in each candidate that lowers the loss, and return how many did.

    Swaps can shorten the rows' lists, which then end in UNKNOWN. The kernel returns early once one
    has no second medoid. It counts the index of the next candidate in the slab, and its swaps.
    """
    swaps = 0
    changes = np.empty(len(medoids.rows) + LANES)  # the kernel's scratch
    for rows, slab in slabs(pairs.from_all, candidates, _slab_candidates(pairs)):
        done = 0
        while done < len(rows):
            job = swap_eagerly.job(medoids, rows, slab, done, changes)
            job.run()
            done, new_swaps, _ = job.counts
            swaps += new_swaps
            if new_swaps and (medoids.nearest[1] == UNKNOWN).any():
                # Some list has lost its second medoid. All that are half used up are written anew.
                is_short = medoids.nearest[len(medoids.nearest) // 2] == UNKNOWN
                _list_anew(pairs, medoids, np.flatnonzero(is_short))
    return swaps


def _is_calm(before: Array, after: Array) -> bool:
    """Tell whether a round was calm, from the rows' distances to their medoids before and after."""
    capped = np.minimum(before, np.quantile(before, 1 - OUTLIERS))
    return bool((before - after).sum(dtype=np.float64) <= CALM * capped.sum(dtype=np.float64))


def swap_medoids(
    pairs: RowDistances, start: Array, max_iter: int, random_state: np.random.RandomState
) -> tuple[Array, int, bool]:
    """Improve the medoids whose rows are `start`, for up to `max_iter` rounds.

    Returns the medoids' rows, the rounds that were run, and whether the search has settled.
    """
    if len(start) == 1:
        return _single_medoid(pairs, random_state), 1, True
    medoids = _new_medoids(pairs, start)
    calm_rounds = 0
    for rounds in range(1, max_iter + 1):
        before = medoids.distances[0].copy()
        candidates = _candidates(pairs, medoids.nearest[0], before, len(start), random_state)
        swaps = _try_candidates(pairs, medoids, candidates)
        if pairs.n <= ALL_TRIED:
            has_settled = swaps == 0
        else:
            calm_rounds = calm_rounds + 1 if _is_calm(before, medoids.distances[0]) else 0
            has_settled = calm_rounds == CALM_ROUNDS
        if has_settled:
            return medoids.rows, rounds, True
    return medoids.rows, max_iter, False
