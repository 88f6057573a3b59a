"""A fit over blocks that lie elsewhere: how the driver and k-means|| see them as one.

For some blocks, a `Summary` has the count of their rows of positive weight (`members`), those rows'
unweighted `mean`, and the sum of their squared distances from it (`scatter`). A `Report` has each
cluster's mean, weight and count of rows after one pass.
"""

import functools
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import (
    Matrix,
    joined_groups,
    joined_means,
    squared_gaps,
    stack_rows,
)
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.data.term_table import with_exact_fills
from fleetmeans.engine.distributed.replica import Vocabulary
from fleetmeans.engine.distributed.worker import Pass, Report, Summary
from fleetmeans.engine.fit.lloyd import Shards
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans.engine.update.refill import (
    Farthest,
    Labeling,
    Refilled,
    fill_empty_centers,
    merge_farthest,
    refill,
)
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import NO_DIRECTION

MIXED_BLOCKS = "The blocks of X must be all dense or all sparse."


class Blocks(Protocol):
    """All blocks of a fit, on Dask's workers or in chunks."""

    def merged(self, merge: Callable[..., Any], method: str, *args: Any) -> Any:
        """Call the named method of every `Block` with `args`, and return the results merged.

        `merge` takes some results and returns one. It gets them in one fixed order.
        """


def add(*results: Array) -> Array:
    """Return the sum of some arrays."""
    return np.sum(results, axis=0)  # a new array, since one from the network may be unaligned


def _join_reports(a: Report, b: Report) -> Report:
    """Return two reports as one, whose means are the weighted means of theirs."""
    return Report(
        means=joined_means(a.means, a.weights, b.means, b.weights),
        weights=a.weights + b.weights,
        counts=a.counts + b.counts,
        inertia=a.inertia + b.inertia,
        moved=a.moved + b.moved,
        screened=a.screened + b.screened,
    )


def merge_reports(*reports: Report) -> Report:
    """Return the report of some blocks together."""
    return functools.reduce(_join_reports, reports)


def _least_keys(count: int, *draws: tuple[Matrix, Array]) -> tuple[Matrix, Array]:
    """Merge draws, each some rows and their random keys. Keep the `count` with the least keys."""
    rows, keys = zip(*draws, strict=True)
    all_keys = np.concatenate(keys)
    least = all_keys.argsort(kind="stable")[:count]
    return stack_rows(list(rows))[least], all_keys[least]


def _join_summaries(a: Summary, b: Summary) -> Summary:
    """Return two summaries as one."""
    if sparse.issparse(a.mean) != sparse.issparse(b.mean):
        raise ValueError(MIXED_BLOCKS)
    mean, between = joined_groups(a.mean, a.members, b.mean, b.members)
    vocabulary = a.vocabulary.joined(b.vocabulary) if a.vocabulary and b.vocabulary else None
    return Summary(
        members=a.members + b.members,
        mean=mean,
        scatter=a.scatter + b.scatter + between,
        largest=max(a.largest, b.largest),
        heaviest=max(a.heaviest, b.heaviest),
        idle_inertia=a.idle_inertia + b.idle_inertia,
        vocabulary=vocabulary,
    )


def merge_summaries(*parts: Summary) -> Summary:
    """Return the summary of some blocks together."""
    return functools.reduce(_join_summaries, parts)


class Whole(NamedTuple):
    """What is known of all blocks together."""

    n: int
    metric: Metric
    team: Team  # the threads of the coordinating process
    mean: Matrix  # one row, in the type of the centers
    spread: float  # the mean squared distance from `mean`, over the rows of positive weight
    largest: float  # the largest absolute value
    idle_inertia: float  # of the zero rows, under the cosine metric
    vocabulary: Vocabulary | None  # None unless every block can keep a replica

    def stand_in(self) -> Dataset:
        """Return one row, which has the layout and the metric of all."""
        return read_dataset(self.mean, None, self.team, self.metric)


class MergedCandidates:
    """The rows of all blocks as k-means|| sees them, each with its nearest candidate so far.

    Each call sends all rounds of candidates so far, since a block need not remember any.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._rounds: list[Matrix] = []

    def draw(self, count: int, seed: int) -> tuple[Matrix, Array]:
        """Return up to `count` different rows, and the random keys that have chosen them.

        They are drawn by weight times squared distance from the nearest candidate, if there is any.
        """
        merge = functools.partial(_least_keys, count)
        return self._blocks.merged(merge, "draw", self._rounds, count, seed)

    def add(self, candidates: Matrix) -> Array:
        """Add candidates. Return for each one so far the weight of the rows nearest to it."""
        self._rounds = [*self._rounds, candidates]
        return self._blocks.merged(add, "candidate_weights", self._rounds)


class MergedShards(Shards):
    """One run's centers, and the latest sums of all blocks. The driver uses it as a shard."""

    def __init__(self, blocks: Blocks, start: Matrix, whole: Whole) -> None:
        self._blocks = blocks
        self._centers = start
        self._whole = whole
        self.idle_inertia = whole.idle_inertia
        k = start.shape[0]
        #: The last pass, against whose labels the next one counts its moves.
        self._before: Pass | None = None
        #: Whether a block has once forgotten the last pass, whose centers are then always sent.
        self._sends_before = False
        self._report = Report(start, np.zeros(k), np.zeros(k), inertia=0, moved=0, screened=0)

    @property
    def sizes(self) -> Array:
        """The rows of positive weight in each cluster's sum."""
        return self._report.counts

    @property
    def weights(self) -> Array:
        """The weight in each cluster's sum."""
        return self._report.weights

    def spread(self) -> float:
        """Return the rows' mean squared distance from their mean."""
        return self._whole.spread

    def assign(self) -> tuple[int, float]:
        """Label and sum the rows. Return how many moved, and the share of distances skipped."""
        now = Pass(uuid.uuid4(), self._centers)
        before = self._before
        if before and not self._sends_before:
            before = before._replace(matrix=None)
        self._report = self._blocks.merged(merge_reports, "assign", now, before)
        if np.isnan(self._report.moved):
            self._sends_before = True
            return MergedShards.assign(self)
        self._before = now
        return int(self._report.moved), self._skipped(self._report.screened)

    def _skipped(self, screened: float) -> float:
        """Return the share of distances skipped, given those that were looked at divided by k."""
        return max(1 - screened / self._whole.n, 0)

    def _farthest(self, centers: Matrix, count: int) -> Farthest:
        """Return up to `count` rows that are farthest from their nearest ones of `centers`."""
        merge = functools.partial(merge_farthest, count)
        return self._blocks.merged(merge, "farthest", centers, count)

    def farthest(self, count: int) -> Farthest:
        """Return up to `count` rows that are farthest from their present centers."""
        return self._farthest(self._centers, count)

    def lend(self, rows: Farthest, clusters: Array) -> None:
        """Sum the rows anew, with each of `rows` in the matching one of the empty `clusters`."""
        loan = (rows.rows, clusters)  # `rows.rows` has their numbers among all blocks
        report = self._blocks.merged(merge_reports, "assign", self._before, None, loan)
        # The inertia is to stay that of the rows' own labels.
        self._report = report._replace(inertia=self._report.inertia)

    def refill(self) -> Refilled:
        """Lend far rows to the empty clusters, and return "lent".

        Returns "full" if none is empty, and "futile" if every row is on its center already.
        """
        return refill(self)

    def update_centers(self) -> tuple[float, float]:
        """Move the centers to the means. Return their summed squared shift, and the inertia before.

        Under the cosine metric the means are scaled to length one, as in a local fit.
        """
        old = self._centers
        report = self._report
        new, _ = self._whole.metric.from_means(report.means, report.weights, old, NO_DIRECTION)
        if sparse.issparse(new):
            new = with_exact_fills(new, self._whole.metric.reach(self._whole.largest))
        self._centers = new.astype(old.dtype, copy=False)
        return float(squared_gaps(self._centers, old).sum()), report.inertia

    def export(self) -> Matrix:
        """Return a copy of the centers."""
        return self._centers.copy()

    def _label(self, centers: Matrix) -> Labeling:
        """Return `centers` with each cluster's inertia and size. The blocks keep the labels."""
        inertias, sizes = self._blocks.merged(add, "finish", centers)
        return Labeling(centers, None, inertias, sizes)

    def _labeling(self) -> Labeling:
        """Return the final centers, with each cluster's inertia and size."""
        return self._label(self._centers)

    def finish(self, relabel: bool) -> Labeling:
        """Label the rows, whatever `relabel` says, and move centers without rows onto far rows."""

        def farthest(result: Labeling, count: int) -> Farthest:
            return self._farthest(result.centers, count)

        return fill_empty_centers(self._labeling(), self._label, farthest)


def summarize(summary: Summary, n: int, dtype: Any, metric: Metric, team: Team) -> Whole:
    """Return the `Whole` of n rows from their merged summary. `dtype` is that of the centers."""
    spread = summary.scatter / summary.members
    mean = summary.mean.astype(dtype)
    return Whole(
        n, metric, team, mean, spread, summary.largest, summary.idle_inertia, summary.vocabulary
    )
