"""One block of distributed rows, on its worker. Every call is safe to repeat, here or elsewhere.

What a block remembers between calls only saves time: any answer follows from its rows and the
arguments alone, up to the rounding of sums.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.assign.scan import WorkCounts
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, scale_rows, squared_gaps
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import cluster_inertias
from fleetmeans.engine.fit.lloyd import mean_and_scatter
from fleetmeans.engine.fit.shard import farthest_rows
from fleetmeans.engine.seed.parallel import NearestCandidates
from fleetmeans.engine.update.label_means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import COUNT, WEIGHT


class Report(NamedTuple):
    """One assignment's result for some blocks. Reports merge by adding their fields."""

    sums: Matrix  # float64
    weights: Array
    counts: Array
    inertia: float
    moved: int
    screened: int


class Summary(NamedTuple):
    """What must be known of a block before a fit."""

    members: int
    mean: Matrix  # unweighted, of the members
    scatter: float
    largest: float
    heaviest: float
    idle_inertia: float


class Block:
    """A block's rows with their packed copy, bounds, labels and sums."""

    def __init__(self, data: Dataset, index: int, algorithm: str) -> None:
        self.data, self._index, self._algorithm = data, index, algorithm
        self._cover: NearestCandidates | None = None
        self._seen: tuple[Matrix, Centers] | None = None
        self._means: PlainMeans | None = None
        self._summed: Matrix | None = None  # the centers whose labels the sums follow

    def summary(self) -> Summary:
        """Describe the rows."""
        data = self.data
        mean, scatter = mean_and_scatter(data.unweighted())
        # Under the cosine metric, the zero rows' weight has gone into `idle_inertia`.
        heaviest = 1.0 if data.weights is None else max(data.weights.max(), data.idle_inertia / 2)
        return Summary(data.members, mean, scatter, data.largest, heaviest, data.idle_inertia)

    def _covered(self, rounds: list[Matrix]) -> tuple[NearestCandidates, Array]:
        total = sum(candidates.shape[0] for candidates in rounds)
        if self._cover is None or self._cover.count > total or not rounds:
            self._cover, self._weights = NearestCandidates(self.data), np.empty(0)
        for end, candidates in zip(
            np.cumsum([some.shape[0] for some in rounds]), rounds, strict=True
        ):
            if self._cover.count < end:
                self._weights = self._cover.add(candidates)
        return self._cover, self._weights

    def draw(self, rounds: list[Matrix], count: int, seed: int) -> tuple[Matrix, Array]:
        """Return `NearestCandidates.draw` after these rounds of candidates."""
        return self._covered(rounds)[0].draw(count, seed + (self._index << 31))

    def candidate_weights(self, rounds: list[Matrix]) -> Array:
        """Return the weight that each candidate is nearest to."""
        return self._covered(rounds)[1]

    def _label(self, matrix: Matrix) -> tuple[Centers, Array]:
        centers, self._cover = place(self.data, matrix), None
        if self._seen is None or self._seen[1].scale != centers.scale:
            self._assigner = Assigner(self.data, self._algorithm, passes=1 << 30)
        else:
            centers.travel, centers.clock = self._seen[1].travel, self._seen[1].clock
            centers.record_move(squared_gaps(matrix, self._seen[0]))
        self._seen, self._assigner.effort = (matrix, centers), WorkCounts()
        return centers, self._assigner.assign(centers)

    def assign(self, matrix: Matrix, before: Matrix | None) -> Report:
        """Label the rows by these centers and sum them. Count the moves since the centers `before`.

        The last call here need not have had those: tasks are repeated, and move between workers.
        """
        if before is not None and (self._summed is None or (before != self._summed).sum()):
            self.assign(before, None)
        centers, labels = self._label(matrix)
        self._means, self._summed = self._means or PlainMeans(self.data, centers.k), matrix
        means, scatters = self._means.of(labels)
        weights, counts = self._means.sums.ledger[:, [WEIGHT, COUNT]].T
        weights = np.where(counts > 0, weights, 0)
        return Report(
            scale_rows(means, weights),
            weights,
            counts,
            scatters[counts > 0].sum() + weights @ squared_gaps(means, matrix),
            self.data.n if before is None else self._means.moved,
            self._assigner.effort.screened,
        )

    def farthest(self, matrix: Matrix) -> tuple[Matrix, Array, Array, Array]:
        """Return the rows farthest from these centers, with distances, labels and weights."""
        centers, labels = self._label(matrix)
        rows, distances = farthest_rows(self.data, centers, labels, merged=True)
        weights = np.ones(len(rows)) if self.data.weights is None else self.data.weights[rows]
        return self.data.take(rows).astype(np.float64), distances, labels[rows], weights

    def finish(self, matrix: Matrix) -> Array:
        """Return each cluster's inertia, and below that its rows."""
        centers, labels = self._label(matrix)
        sizes = np.bincount(labels, minlength=centers.k)
        return np.array([cluster_inertias(self.data, centers, labels), sizes])
