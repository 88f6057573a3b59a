"""k-means|| (Bahmani and others, 2012): seeding in a handful of passes instead of k.

Each pass draws many candidates at once, by weighted squared distance to those before. The
candidates, weighted by the rows that they are nearest to, then go through k-means++ in memory.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import own_distances
from fleetmeans.engine.fit.lloyd import trivial_run
from fleetmeans.engine.seed.plusplus import kmeans_plusplus
from fleetmeans_kernels.runtime.jit import Array

ROUNDS = 5
#: Candidates in a round: this share of k, plus a number that costs less than the pass itself.
ROUND_SHARE, ROUND_EXTRA = 0.4, 64


class Covers(Protocol):
    """What k-means|| needs of the rows, wherever they are. See `NearestCandidates`."""

    def draw(self, count: int, seed: int) -> tuple[Matrix, Array]: ...
    def add(self, candidates: Matrix) -> Array: ...


class NearestCandidates:
    """Each row's nearest candidate so far."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.count = data, 0
        self._closest, self._nearest = np.ones(data.n), np.zeros(data.n, np.int32)

    def draw(self, count: int, seed: int) -> tuple[Matrix, Array]:
        """Draw up to `count` different rows by weighted squared distance. Return their keys too.

        The rows with the least keys are such a draw (Efraimidis and Spirakis, 2006), so draws from
        several blocks merge by their keys.
        """
        keys = np.random.default_rng(seed).standard_exponential(self.data.n)
        with np.errstate(divide="ignore", over="ignore"):
            keys /= self.data.weighted(self._closest.copy())
        rows = np.flatnonzero(keys <= np.partition(keys, last := min(count, len(keys)) - 1)[last])
        rows = rows[np.isfinite(keys[rows])]
        rows = rows[keys[rows].argsort(kind="stable")]
        return self.data.take(rows), keys[rows]

    def add(self, candidates: Matrix) -> Array:
        """Take more candidates into account, and return the weight that each one is nearest to."""
        centers = place(self.data, candidates)
        labels = Assigner(self.data).assign(centers)
        distances = own_distances(self.data, centers.form, labels)
        distances[distances <= self.data.noise**2] = 0
        nearer = distances < self._closest if self.count else slice(None)
        self._closest[nearer], self._nearest[nearer] = (
            distances[nearer],
            labels[nearer] + self.count,
        )
        self.count += centers.k
        return np.bincount(self._nearest, self.data.weights, self.count).astype(np.float64)


def kmeans_parallel(
    cover: Covers,
    k: int,
    random_state: np.random.RandomState,
    as_data: Callable[[Matrix, Array], Dataset],
    advance: Callable[[], object],
) -> Matrix:
    """Return k centers. `as_data` makes a dataset of candidates; `advance` follows a pass."""
    rounds: list[Matrix] = []
    weights = np.empty(0)
    while len(rounds) <= ROUNDS or np.count_nonzero(weights) < k:
        count = int(ROUND_SHARE * k) + ROUND_EXTRA if rounds else 1
        candidates = cover.draw(count, random_state.randint(2**31 - 1))[0]
        if not candidates.shape[0]:  # every row is on a candidate
            break
        rounds.append(candidates)
        weights = cover.add(candidates)
        advance()
    data = as_data(stack_rows(rounds), weights)
    if data.members <= k:
        return trivial_run(data, k).centers
    return data.take(np.array(kmeans_plusplus(data, k, random_state).picks))
