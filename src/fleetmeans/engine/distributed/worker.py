"""One block of rows that are on a worker or in a file. Every call is safe to repeat, anywhere.

What a block remembers between calls only saves time: any answer follows from its rows and the
arguments alone, up to the rounding of sums.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, squared_gaps
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.seed.parallel import NearestCandidates
from fleetmeans.engine.update.means import PlainMeans, mean_and_scatter
from fleetmeans.engine.update.refill import Farthest, farthest_rows
from fleetmeans_kernels.runtime.jit import Array

#: A row's number among all blocks is its block's, shifted by this, plus its own.
ROW_BITS = 40


class Report(NamedTuple):
    """One assignment's result for some blocks."""

    means: Matrix  # float64
    weights: Array
    counts: Array
    inertia: float
    moved: int
    screened: float  # the distances that were looked at, over k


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
        self.data = data
        self._index = index
        self._algorithm = algorithm
        self._nearest: tuple[NearestCandidates, Array] | None = None
        self._labeled: tuple[Matrix, Centers, Assigner] | None = None
        self._means: PlainMeans | None = None
        #: The rows' labels in the last `assign` or `finish`, and the centers that they are for.
        self.labels = np.empty(0, np.int32)
        self._labels_for = None

    @contextlib.contextmanager
    def holding(self, data: Dataset) -> Iterator[Self]:
        """Have the rows for a while. Afterwards only their labels and nearest candidates stay."""
        self.data = data
        if self._nearest:
            self._nearest[0].data = data
        yield self
        del self.data
        self._labeled = self._means = None
        if self._nearest:
            del self._nearest[0].data

    def has_labels(self, matrix: Matrix) -> bool:
        """Tell whether `labels` is for these centers."""
        own = self._labels_for
        return own is matrix or (own is not None and not (own != matrix).sum())

    def summary(self) -> Summary:
        """Describe the rows."""
        data = self.data
        mean, scatter = mean_and_scatter(data.unweighted())
        # Under the cosine metric, the zero rows' weight has gone into `idle_inertia`.
        heaviest = 1.0 if data.weights is None else max(data.weights.max(), data.idle_inertia / 2)
        return Summary(
            data.members, mean, scatter, data.layout.largest, heaviest, data.idle_inertia
        )

    def _after(self, rounds: list[Matrix]) -> tuple[NearestCandidates, Array]:
        """Return the nearest of some rounds' candidates, and the weight that each is nearest to."""
        ends = np.cumsum([candidates.shape[0] for candidates in rounds])
        if self._nearest is None or not rounds or self._nearest[0].count > ends[-1]:
            self._nearest = NearestCandidates(self.data), np.empty(0)
        for end, candidates in zip(ends, rounds, strict=True):
            if (nearest := self._nearest[0]).count < end:
                self._nearest = nearest, nearest.add(candidates)
        return self._nearest

    def draw(self, rounds: list[Matrix], count: int, seed: int) -> tuple[Matrix, Array]:
        """Return `NearestCandidates.draw` after these rounds of candidates."""
        return self._after(rounds)[0].draw(count, seed + (self._index << 31))

    def candidate_weights(self, rounds: list[Matrix]) -> Array:
        """Return the weight that each candidate is nearest to."""
        return self._after(rounds)[1]

    def _label(self, matrix: Matrix) -> tuple[Centers, Assigner]:
        space = self.data.space
        place = space.place if self._algorithm == "elkan" else space.place_for_labeling
        centers = place(matrix)
        self._nearest = None
        if self._labeled is None or (self._labeled[1].scale, self._labeled[1].float16) != (
            centers.scale,
            centers.float16,
        ):
            plan = self.data.space.plan_pass(centers, algorithm=self._algorithm, passes=1 << 30)
            assigner = space.assigner(plan)
        else:
            before, earlier, assigner = self._labeled
            centers.travel = earlier.travel
            centers.clock = earlier.clock
            centers.packed = earlier.packed
            centers.record_move(squared_gaps(matrix, before))
        self._labeled = matrix, centers, assigner
        assigner.assign(centers)
        return centers, assigner

    def assign(
        self, matrix: Matrix, before: Matrix | None, loan: tuple[Array, Array] | None = None
    ) -> Report:
        """Label the rows by these centers and sum them. Count the moves since the centers `before`.

        The last call here need not have had those: tasks are repeated, and move between workers. A
        `loan` names rows, as `farthest` does, and the clusters to sum them in instead.
        """
        if before is not None and not self.has_labels(before):
            self.labels = self._label(before)[1].labels.copy()
        centers, assigner = self._label(matrix)
        labels = assigner.labels.copy()
        moved = self.data.n if before is None else int(np.count_nonzero(labels != self.labels))
        self.labels = labels
        self._labels_for = matrix
        self._means = self._means or PlainMeans(self.data, centers.k)
        if loan:
            own = loan[0] >> ROW_BITS == self._index
            labels = labels.copy()
            labels[loan[0][own] - (self._index << ROW_BITS)] = loan[1][own]
        assigner.note_moves(moved)
        means, scatters = self._means.of(labels)
        counts = self._means.sums.sizes.copy()
        weights = np.where(counts > 0, self._means.sums.weights, 0)
        return Report(
            means,
            weights,
            counts,
            scatters[counts > 0].sum() + weights @ squared_gaps(means, matrix),
            moved,
            assigner.share * self.data.n,
        )

    def farthest(self, matrix: Matrix, count: int) -> Farthest:
        """Return the rows farthest from these centers, with numbers that name their block too."""
        centers, assigner = self._label(matrix)
        far = farthest_rows(self.data, centers, assigner.labels, count)
        return far._replace(rows=far.rows + (self._index << ROW_BITS))

    def finish(self, matrix: Matrix) -> Array:
        """Return each cluster's inertia, and below that its rows of positive weight."""
        centers, assigner = self._label(matrix)
        self.labels = assigner.labels.copy()
        self._labels_for = matrix
        return np.array(self.data.space.cluster_inertias(centers, assigner.labels))
