"""One block of rows that are on a worker or in a file. Every call is safe to repeat, anywhere.

What a block remembers between calls only saves time: any answer follows from its rows and the
arguments alone, up to the rounding of sums. The exceptions are `step` and `finish_replica`, which
return None unless the block has the replica that made the last step.
"""

import contextlib
import uuid
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, squared_gaps
from fleetmeans.engine.distributed.replica import (
    MANY_PASSES,
    BlockReplica,
    PassName,
    Step,
    Vocabulary,
)
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.seed.parallel import NearestCandidates
from fleetmeans.engine.update.means import PlainMeans, mean_and_scatter
from fleetmeans.engine.update.refill import Farthest, farthest_rows
from fleetmeans_kernels.runtime.jit import Array

#: A row's number among all rows is (its piece's index << ROW_BITS) + its number in the piece.
ROW_BITS = 40
#: A piece is drawn from by the seed (its index << SEED_BITS) + the seed that all are given.
SEED_BITS = 31


class RowNumbers:
    """Numbers a block's rows by the pieces of X that it was joined from.

    `sizes` has the rows of each piece, by rising index. Random draws go by the pieces too, so
    neither depends on how those are joined.
    """

    def __init__(self, sizes: dict[int, int]) -> None:
        self._sizes = sizes
        self._firsts = np.cumsum([0, *sizes.values()])[:-1]  # in the block
        self._offsets = (np.array(list(sizes), np.int64) << ROW_BITS) - self._firsts

    def among_all(self, rows: Array) -> Array:
        """Return the numbers among all rows, given those in the block."""
        return rows + self._offsets[self._firsts.searchsorted(rows, "right") - 1]

    def find(self, numbers: Array) -> tuple[Array, Array]:
        """Return flags for those `numbers` among all rows that are here, and their rows here."""
        indices = np.array(list(self._sizes))
        is_here = np.isin(numbers >> ROW_BITS, indices)
        own = numbers[is_here]
        return is_here, own - self._offsets[indices.searchsorted(own >> ROW_BITS)]

    def exponentials(self, seed: int) -> Array:
        """Return an exponential random number for each row."""
        numbers = np.empty(sum(self._sizes.values()))
        for index, own in zip(self._sizes, np.split(numbers, self._firsts[1:]), strict=True):
            np.random.default_rng(seed + (index << SEED_BITS)).standard_exponential(out=own)
        return numbers


class Report(NamedTuple):
    """One assignment's result for some blocks."""

    means: Matrix  # (k, d) float64: the weighted mean of each cluster's rows, if it has any
    weights: Array  # (k,): the weight of those rows
    counts: Array  # (k,): how many of them have a positive weight
    #: Of the rows to the centers of the clusters that they are summed in. A lent row is so measured
    #: to the empty cluster's center, and not to its nearest one. Idle rows are left out.
    inertia: float
    #: The rows whose label changed: all if there was no pass before, and NaN if it is not known.
    moved: float
    screened: float  # the distances that were looked at, divided by k


class Summary(NamedTuple):
    """What must be known of a block before a fit."""

    members: int  # the rows of positive weight
    mean: Matrix  # (1, d): the unweighted mean of those rows
    scatter: float  # the sum of their squared distances from `mean`
    largest: float  # the largest absolute value
    heaviest: float  # at least the largest weight
    idle_inertia: float  # of the zero rows under the cosine metric: twice their summed weight
    vocabulary: Vocabulary | None  # None unless the block can keep a replica


class Pass(NamedTuple):
    """The centers of one pass over all blocks, and what tells that pass from any other."""

    name: uuid.UUID
    matrix: Matrix | None  # may be None for an earlier pass, which saves sending it again


class _Seeding(NamedTuple):
    """A block's state in k-means||."""

    nearest: NearestCandidates  # has each row's nearest candidate, and the candidates' `count`
    weights: Array  # of the block's rows that each candidate so far is nearest to


class _Labeled(NamedTuple):
    """A block's last pass."""

    matrix: Matrix  # the centers as they were sent
    centers: Centers  # the same, laid out for the assigner
    assigner: Assigner  # has the labels, and the bounds for the next pass


class Block:
    """A block's rows with their packed copy, bounds, labels and sums.

    `algorithm` is the estimator's parameter, and `replica_bytes` is what a replica may take. The
    methods take centers as a plain `matrix`. k-means|| draws its candidates in `rounds`, which are
    given as a list with a matrix of rows for each round so far.
    """

    def __init__(
        self, data: Dataset, numbers: RowNumbers, algorithm: str, replica_bytes: float = 0
    ) -> None:
        self.data = data
        self._numbers = numbers
        self._replica_bytes = replica_bytes
        self._replica: BlockReplica | None = None
        self._algorithm = algorithm
        self._seeding: _Seeding | None = None
        self._labeled: _Labeled | None = None
        self._means: PlainMeans | None = None
        #: The rows' labels in the last `assign` or `finish`.
        self.labels = np.empty(0, np.int32)
        #: The centers that those labels are for.
        self._labels_for = None
        #: The name of their pass, if `assign` has made them.
        self._pass_name: uuid.UUID | None = None

    @contextlib.contextmanager
    def holding(self, data: Dataset) -> Iterator[Self]:
        """Give the block its rows for a `with`. Only labels and nearest candidates outlast it.

        If the body raises, nothing is released: the block keeps the rows and its buffers.
        """
        self.data = data
        if self._seeding:
            self._seeding.nearest.data = data
        yield self
        del self.data
        self._labeled = None
        self._means = None
        if self._seeding:
            del self._seeding.nearest.data

    def has_labels(self, matrix: Matrix) -> bool:
        """Tell whether `labels` is for the centers in `matrix`."""
        own = self._labels_for
        return own is matrix or (own is not None and not (own != matrix).sum())

    def summary(self) -> Summary:
        """Return the summary of this block's rows."""
        data = self.data
        mean, scatter = mean_and_scatter(data.unweighted())
        # Under the cosine metric, zero rows have lost their weights. Each costs 2, so half their
        # inertia is the sum of those weights, which is at least the largest.
        heaviest = 1.0 if data.weights is None else max(data.weights.max(), data.idle_inertia / 2)
        layout = data.layout
        vocabulary = None
        if self._replica_bytes:
            term_counts = data.space.shared_sums.term_counts_of(data)
            vocabulary = Vocabulary(term_counts, layout.largest, layout.signed, self._replica_bytes)
        return Summary(
            data.members, mean, scatter, layout.largest, heaviest, data.idle_inertia, vocabulary
        )

    def _seeding_after(self, rounds: list[Matrix]) -> _Seeding:
        """Return the state of k-means|| after some rounds of candidates, adding any new ones."""
        totals = np.cumsum([candidates.shape[0] for candidates in rounds])
        # A state with more candidates than the rounds have is from another start.
        if self._seeding is None or not rounds or self._seeding.nearest.count > totals[-1]:
            self._seeding = _Seeding(NearestCandidates(self.data), np.empty(0))
        nearest = self._seeding.nearest
        for total, candidates in zip(totals, rounds, strict=True):
            if nearest.count < total:
                self._seeding = _Seeding(nearest, nearest.add(candidates))
        return self._seeding

    def draw(self, rounds: list[Matrix], count: int, seed: int) -> tuple[Matrix, Array]:
        """Return copies of up to `count` different random rows, and their keys, in rising order.

        A key is a random number over the row's weight times its squared distance from the nearest
        candidate, or over its weight alone without `rounds`. So the least keys of all blocks are a
        draw in proportion to those. A row that lies on a candidate is never drawn.
        """
        nearest = self._seeding_after(rounds).nearest
        return nearest.draw_by(self._numbers.exponentials(seed), count)

    def candidate_weights(self, rounds: list[Matrix]) -> Array:
        """Return for each candidate of the rounds the weight of the rows nearest to it."""
        return self._seeding_after(rounds).weights

    def _label(self, matrix: Matrix) -> _Labeled:
        """Label the rows, with the last pass's assigner and bounds if its screen still suits.

        It also drops any replica and the state of k-means||, and does not set `labels`.
        """
        self._replica = None
        space = self.data.space
        # `place_for_labeling` may give sparse centers a float16 screen, and `place` never does. For
        # few centers "elkan" would turn that into float32, and so get a new assigner in each pass.
        if self._algorithm == "elkan":
            centers = space.place(matrix)
        else:
            centers = space.place_for_labeling(matrix)
        self._seeding = None
        last = self._labeled
        if last and last.centers.scale == centers.scale and last.centers.float16 == centers.float16:
            # The new centers continue the old ones' record of moves, by which bounds are loosened.
            centers.travel = last.centers.travel
            centers.clock = last.centers.clock
            # The packed copies serve as buffers. A center is packed again once it has traveled.
            centers.packed = last.centers.packed
            centers.record_move(squared_gaps(matrix, last.matrix))
            assigner = last.assigner
        else:
            plan = space.plan_pass(centers, algorithm=self._algorithm, passes=MANY_PASSES)
            assigner = space.assigner(plan)
        del last  # frees an assigner that has been replaced
        self._labeled = _Labeled(matrix, centers, assigner)
        assigner.assign(centers)
        return self._labeled

    def _keep_labels(self, labels: Array, matrix: Matrix, name: uuid.UUID | None = None) -> None:
        """Set `labels` to a copy of those for the centers in `matrix`, from the named pass."""
        self.labels = labels.copy()
        self._labels_for = matrix
        self._pass_name = name

    def _labels_in(self, earlier: Pass) -> Array | None:
        """Return the labels of an earlier pass, or None if that needs its centers and has none."""
        if earlier.name == self._pass_name:
            return self.labels
        if earlier.matrix is None:
            return None
        return self._label(earlier.matrix).assigner.labels.copy()

    def assign(
        self, now: Pass, before: Pass | None, loan: tuple[Array, Array] | None = None
    ) -> Report:
        """Label the rows by the centers of the pass `now`, and sum them.

        Moves are counted against the pass `before`. That need not have been the last one here,
        since tasks are repeated and move between workers. A `loan` has some rows' numbers among
        all blocks, and the empty clusters in which they are to be summed instead.
        """
        matrix = now.matrix
        old = self._labels_in(before) if before else None
        _, centers, assigner = self._label(matrix)
        self._keep_labels(assigner.labels, matrix, now.name)
        labels = self.labels
        moved = self.data.n if old is None else int(np.count_nonzero(labels != old))
        self._means = self._means or PlainMeans(self.data, centers.k)
        if loan:
            numbers, clusters = loan
            is_here, rows = self._numbers.find(numbers)
            labels = labels.copy()
            labels[rows] = clusters[is_here]
        assigner.note_moves(moved)
        # A scatter is a cluster's inertia about its own mean. Its weight times the mean's squared
        # distance from the center makes up the rest of its inertia.
        means, scatters = self._means.of(labels)
        counts = self._means.sums.sizes.copy()
        weights = np.where(counts > 0, self._means.sums.weights, 0)
        inertia = scatters[counts > 0].sum() + weights @ squared_gaps(means, matrix)
        # `share` is the part of all n * k distances that the pass has looked at.
        screened = assigner.share * self.data.n
        is_unknown = before is not None and old is None
        return Report(means, weights, counts, inertia, np.nan if is_unknown else moved, screened)

    def open_replica(
        self, name: PassName, matrix: Matrix, before: Pass | None, vocabulary: Vocabulary
    ) -> Step | None:
        """Make a replica of the centers in `matrix`, and label the rows.

        `before` is as in `assign`, and has its centers. The step's changes are the block's sums.
        Returns None if the block may keep no replica.
        """
        if not self._replica_bytes:
            return None
        old = self._labels_in(before) if before else None
        self._seeding = None
        self._labeled = None
        self._means = None
        self._replica = None  # frees an earlier one first
        self._replica = BlockReplica(self.data, matrix, vocabulary, self._algorithm)
        step = self._replica.assign(name)
        if old is None:
            return step
        return step._replace(moved=int(np.count_nonzero(self._replica.labels != old)))

    def step(self, last: Step | None) -> Step | None:
        """Return the replica's step after the `last` one of all blocks, or None if it has none."""
        return self._replica.step(last) if self._replica and last else None

    def finish_replica(self, last: Step | None) -> Array | None:
        """Return what `finish` does for the replica's centers, or None if it has none."""
        return self._replica.finish(last) if self._replica and last else None

    def farthest(self, matrix: Matrix, count: int) -> Farthest:
        """Return up to `count` rows farthest from their centers, numbered among all blocks."""
        _, centers, assigner = self._label(matrix)
        far = farthest_rows(self.data, centers, assigner.labels, count)
        return far._replace(rows=self._numbers.among_all(far.rows))

    def finish(self, matrix: Matrix) -> Array:
        """Set `labels`. Return (2, k): each cluster's inertia, and its rows of positive weight."""
        _, centers, assigner = self._label(matrix)
        self._keep_labels(assigner.labels, matrix)
        return np.array(self.data.space.cluster_inertias(centers, assigner.labels))
