"""What happens to empty clusters, in local, mini-batch and distributed fits alike.

During a run, an empty cluster is *lent* one of the rows that are farthest from their centers: the
row is summed in it for one update, though its label stays. At the end, a center without rows moves
onto such a row.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows, row_hashes, stack_rows
from fleetmeans_kernels.runtime.jit import Array

#: Rows that a refill first takes beyond one for each empty cluster.
SPARE_ROWS = 256
#: Rows among which the farthest are sought at a time. Each takes up to 100 bytes.
SEARCHED_ROWS = 1 << 19
#: How many times more rows are searched when too many of the farthest are copies.
MORE_FOR_COPIES = 8
#: How many times more rows a refill takes when too many of them are their clusters' last.
MORE_FOR_LAST_ROWS = 4


class Farthest(NamedTuple):
    """Rows of positive weight, the farthest from their centers first and copies of a row last."""

    rows: Array  # their numbers
    values: Matrix  # the rows themselves
    distances: Array  # squared, to their centers; zero where that is only rounding
    labels: Array
    hashes: Array  # equal for equal rows

    def at(self, positions: Array) -> "Farthest":
        """Return the rows at some positions in this list."""
        return Farthest(*(field[positions] for field in self))

    @property
    def distinct(self) -> Array:
        """Flags for the rows that are off their centers and no copy of an earlier one."""
        flags = np.zeros(len(self.rows), bool)
        _, firsts = np.unique(self.hashes, return_index=True)
        flags[firsts] = True
        return flags & (self.distances > 0)


def merge_farthest(count: int, *parts: Farthest) -> Farthest:
    """Merge some lists of farthest rows into one, and return its first `count` rows.

    Of equally far rows the last comes first, as it mostly does in scikit-learn.
    """
    merged = Farthest(
        rows=np.concatenate([part.rows for part in parts]),
        values=stack_rows([part.values for part in parts]),
        distances=np.concatenate([part.distances for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        hashes=np.concatenate([part.hashes for part in parts]),
    )
    merged = merged.at(np.lexsort((merged.rows, merged.distances))[::-1])
    return merged.at(np.argsort(~merged.distinct, kind="stable")[:count])


def _candidate_rows(data: Dataset, distances: Array, wanted: int) -> Array:
    """Return the numbers of the `wanted` farthest rows and of the `wanted` farthest distinct ones.

    A negative distance leaves a row out.
    """
    count = min(wanted, data.n)
    while True:  # more of the farthest, for as long as too many are copies
        least = max(np.partition(distances, -count)[-count], 0)
        far = np.flatnonzero(distances > least)
        tied = np.flatnonzero(distances == least)[::-1]
        far = np.append(far, tied[: count - len(far)])
        far = far[np.lexsort((far, distances[far]))[::-1]]
        if not len(far):
            return far
        _, firsts = np.unique(data.select(far).hashes(), return_index=True)
        distinct = np.sort(firsts)
        if least == 0 or len(distinct) >= wanted or count == data.n:
            return np.union1d(far[:wanted], far[distinct[:wanted]])
        count = min(MORE_FOR_COPIES * count, data.n)


def farthest_rows(data: Dataset, centers: Centers, labels: Array, wanted: int) -> Farthest:
    """Return up to `wanted` rows that are farthest from the centers that `labels` gives them."""
    rounding = centers.mean_rounding()
    found = list[Farthest]()  # empty at first, and then the one merged list
    for first in range(0, data.n, SEARCHED_ROWS):
        last = min(first + SEARCHED_ROWS, data.n)
        some = data if last - first == data.n else data.part(np.arange(first, last))
        own = labels[first:last]
        distances = some.space.own_distances(centers, own)
        own_rounding = rounding[own] if rounding.any() else 0
        # A squared distance within the rounding of a mean, and of the reference, counts as zero.
        distances[distances <= own_rounding + data.noise**2] = 0
        if some.weights is not None:
            distances[some.weights == 0] = -1
        far = _candidate_rows(some, distances, wanted)
        values = some.take(far)
        more = Farthest(first + far, values, distances[far], own[far], row_hashes(values))
        found = [merge_farthest(wanted, *found, more)]
    return found[0]


class Lender(Protocol):
    """What `refill` needs of some rows that have been labeled and summed."""

    @property
    def sizes(self) -> Array:
        """The number of rows of positive weight in each cluster."""

    def farthest(self, count: int) -> Farthest:
        """Return up to `count` of the rows that are farthest from their centers."""

    def lend(self, rows: Farthest, clusters: Array) -> None:
        """Sum each of the `rows` in the matching one of the `clusters`, until the next pass."""


#: No cluster was empty; the empty ones were lent rows; or every row is on its center already.
Refilled = Literal["full", "lent", "futile"]


def refill(shard: Lender) -> Refilled:
    """Lend each empty cluster a row, the farthest first, emptying no other."""
    sizes = shard.sizes
    if np.count_nonzero(sizes) == len(sizes):
        return "full"
    empty = np.flatnonzero(sizes == 0)
    lent = list[int]()  # positions among the farthest rows
    count = len(empty) + SPARE_ROWS
    while len(lent) < len(empty):
        far = shard.farthest(min(count, len(sizes)))
        left = sizes.copy()
        lent = []
        if not far.distances.any():
            return "futile"
        for at, label in enumerate(far.labels):
            if left[label] > 1:
                left[label] -= 1
                lent.append(at)
        if count >= len(sizes):  # a cluster's last row is passed over once, so k rows are enough
            break
        count *= MORE_FOR_LAST_ROWS
    shard.lend(far.at(np.array(lent[: len(empty)], int)), empty)
    return "lent"


class Labeling(NamedTuple):
    """Centers, and the result of labeling the rows with them."""

    centers: Matrix
    labels: Array | None  # None if they stay with the workers or the chunks
    inertias: Array  # of each cluster
    sizes: Array  # the number of rows of positive weight in each cluster


def fill_empty_centers(
    result: Labeling,
    label: Callable[[Matrix], Labeling],
    farthest: Callable[[Labeling, int], Farthest],
) -> Labeling:
    """Move centers without rows onto the farthest rows, for as long as distinct ones remain.

    `label` labels the rows with some centers. `farthest` returns up to a given number of the
    farthest rows. The result is the last labeling, which is `result` itself if no center moves.
    """
    for _ in range(len(result.sizes)):
        empty = np.flatnonzero(result.sizes == 0)
        if not len(empty):
            break
        far = farthest(result, len(empty))
        distinct = np.flatnonzero(far.distinct)
        if not len(distinct):
            break
        result = label(replace_rows(result.centers, empty[: len(distinct)], far.values[distinct]))
    return result
