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


class Farthest(NamedTuple):
    """Rows of positive weight, the farthest from their centers first and copies of a row last."""

    rows: Array
    values: Matrix
    distances: Array  # squared; zero if only by rounding
    labels: Array
    hashes: Array  # equal for equal rows

    def at(self, places: Array) -> "Farthest":
        """Return some of the rows."""
        return Farthest(*(field[places] for field in self))

    @property
    def distinct(self) -> Array:
        """Flags for the rows that are off their centers and no copy of an earlier one."""
        flags = np.zeros(len(self.rows), bool)
        flags[np.unique(self.hashes, return_index=True)[1]] = True
        return flags & (self.distances > 0)


def merge_farthest(count: int, *parts: Farthest) -> Farthest:
    """Return the first so many of some lists' rows.

    Of equally far rows the last comes first, as it mostly does in scikit-learn.
    """
    rows, values, *facts = zip(*parts, strict=True)
    merged = Farthest(np.concatenate(rows), stack_rows(list(values)), *map(np.concatenate, facts))
    merged = merged.at(np.lexsort((merged.rows, merged.distances))[::-1])
    return merged.at(np.argsort(~merged.distinct, kind="stable")[:count])


def _farthest_places(data: Dataset, distances: Array, wanted: int) -> Array:
    """Return where some rows are, among which are the farthest ones and the farthest distinct ones.

    A negative distance leaves a row out.
    """
    count = min(wanted, data.n)
    while True:  # more of the farthest, for as long as too many are copies
        least = max(np.partition(distances, -count)[-count], 0)
        far = np.flatnonzero(distances > least)
        far = np.append(far, np.flatnonzero(distances == least)[::-1][: count - len(far)])
        far = far[np.lexsort((far, distances[far]))[::-1]]
        if not len(far):
            return far
        distinct = np.sort(np.unique(data.select(far).hashes(), return_index=True)[1])
        if least == 0 or len(distinct) >= wanted or count == data.n:
            return np.union1d(far[:wanted], far[distinct[:wanted]])
        count = min(8 * count, data.n)


def farthest_rows(data: Dataset, centers: Centers, labels: Array, wanted: int) -> Farthest:
    """Return up to so many of the farthest rows."""
    rounding = centers.mean_rounding()
    found = list[Farthest]()
    for first in range(0, data.n, SEARCHED_ROWS):
        last = min(first + SEARCHED_ROWS, data.n)
        some = data if last - first == data.n else data.part(np.arange(first, last))
        own = labels[first:last]
        distances = some.space.own_distances(centers, own)
        distances[distances <= (rounding[own] if rounding.any() else 0) + data.noise**2] = 0
        if some.weights is not None:
            distances[some.weights == 0] = -1
        far = _farthest_places(some, distances, wanted)
        values = some.take(far)
        more = Farthest(first + far, values, distances[far], own[far], row_hashes(values))
        found = [merge_farthest(wanted, *found, more)]
    return found[0]


class Lender(Protocol):
    """What `refill` needs of some rows that have been labeled and summed."""

    @property
    def sizes(self) -> Array:
        """The rows of positive weight in each cluster."""

    def farthest(self, count: int) -> Farthest:
        """Return so many of the farthest rows."""

    def lend(self, rows: Farthest, clusters: Array) -> None:
        """Sum some rows in other clusters until the next assignment."""


#: No cluster was empty; the empty ones were lent rows; or every row is on its center already.
Refilled = Literal["full", "lent", "futile"]


def refill(shard: Lender) -> Refilled:
    """Lend each empty cluster a row, the farthest first, emptying no other."""
    if np.count_nonzero(sizes := shard.sizes) == len(sizes):
        return "full"
    empty = np.flatnonzero(sizes == 0)
    lent = list[int]()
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
        count *= 4
    shard.lend(far.at(np.array(lent[: len(empty)], int)), empty)
    return "lent"


class Labeling(NamedTuple):
    """Centers, and what the rows make of them."""

    centers: Matrix
    labels: Array | None  # None if they lie elsewhere
    inertias: Array  # of each cluster
    sizes: Array  # the rows of positive weight in each cluster


def fill_idle_centers(
    result: Labeling,
    label: Callable[[Matrix], Labeling],
    farthest: Callable[[Labeling, int], Farthest],
) -> Labeling:
    """Move centers without rows onto the farthest ones, for as long as distinct rows remain."""
    for _ in range(len(result.sizes)):
        if not len(empty := np.flatnonzero(result.sizes == 0)):
            break
        far = farthest(result, len(empty))
        if not len(places := np.flatnonzero(far.distinct)):
            break
        result = label(replace_rows(result.centers, empty[: len(places)], far.values[places]))
    return result
