"""k-means|| (Bahmani and others, 2012): seeding in a handful of passes instead of k.

Each pass draws many candidates at once, by weighted squared distance to those before. The
candidates, weighted by the rows that they are nearest to, then go through k-means++ in memory.
"""

from typing import Protocol

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.seed.random import every_row
from fleetmeans_kernels.runtime.jit import Array

#: The rounds after the first candidate. More follow while fewer than k candidates have rows.
ROUNDS = 5
#: Candidates in a round, as a share of k.
ROUND_SHARE = 0.4
#: Further candidates in a round, which cost less than the pass itself.
ROUND_EXTRA = 64
#: The seed of a round's draw is below this.
SEED_LIMIT = 2**31 - 1


class CandidateRows(Protocol):
    """What k-means|| needs of the rows, wherever they are. `NearestCandidates` below has both."""

    def draw(self, count: int, seed: int) -> tuple[Matrix, Array]: ...
    def add(self, candidates: Matrix) -> Array: ...


class NearestCandidates:
    """Each row's nearest candidate so far."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        #: The candidates so far.
        self.count = 0
        #: Each row's squared distance from its nearest candidate. Ones let the first go by weight.
        self._closest = np.ones(data.n)
        self._nearest = np.zeros(data.n, np.int32)

    def draw(self, count: int, seed: int) -> tuple[Matrix, Array]:
        """Draw up to `count` different rows by weighted squared distance. Return copies and keys.

        A row's key is an exponential random number over its weighted squared distance. The rows
        with the least keys are such a draw (Efraimidis and Spirakis, 2006), so draws from several
        blocks merge by their keys. A row that lies on a candidate is never drawn.
        """
        return self.draw_by(np.random.default_rng(seed).standard_exponential(self.data.n), count)

    def draw_by(self, keys: Array, count: int) -> tuple[Matrix, Array]:
        """Do what `draw` does, given each row's exponential random number. It overwrites those."""
        with np.errstate(divide="ignore", over="ignore"):
            keys /= self.data.weighted(self._closest.copy())
        last = min(count, len(keys)) - 1
        limit = np.partition(keys, last)[last]
        rows = np.flatnonzero(keys <= min(limit, np.finfo(np.float64).max))
        rows = rows[keys[rows].argsort(kind="stable")]
        return self.data.take(rows), keys[rows]

    def add(self, candidates: Matrix) -> Array:
        """Add candidates. Return for each one so far the weight of the rows nearest to it."""
        centers = self.data.space.place(candidates)
        labels = self.data.space.nearest_centers(centers)
        distances = self.data.space.own_distances(centers, labels)
        distances[distances <= self.data.noise**2] = 0  # only rounding sets these apart
        nearer = distances < self._closest if self.count else True
        labels += self.count
        np.copyto(self._closest, distances, where=nearer)
        np.copyto(self._nearest, labels, where=nearer)
        del distances, labels
        self.count += centers.k
        return np.bincount(self._nearest, self.data.weights, self.count).astype(np.float64)


def kmeans_parallel(
    rows: CandidateRows,
    k: int,
    random_state: np.random.RandomState,
    like: Dataset,
    observer: Observer = SILENT,
) -> Matrix:
    """Return k starting centers. `like` is any dataset with the layout and metric of `rows`."""
    rounds: list[Matrix] = []
    weights = np.empty(0)
    observer.stage("Seeding", ROUNDS + 1)
    while len(rounds) <= ROUNDS or np.count_nonzero(weights) < k:
        count = int(ROUND_SHARE * k) + ROUND_EXTRA if rounds else 1
        candidates, _ = rows.draw(count, random_state.randint(SEED_LIMIT))
        if not candidates.shape[0]:  # every row is on a candidate
            break
        rounds.append(candidates)
        weights = rows.add(candidates)
        observer.advance()
    data = like.alike(stack_rows(rounds), weights)
    # `data` is the candidates, weighted. If at most k have weight, all serve, repeated as needed.
    if data.members <= k:
        return every_row(data, k)
    return data.take(data.space.seeding(k).pick(random_state))
