"""A fit over blocks that lie elsewhere: how the driver and k-means|| see them as one."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.matrices import (
    Matrix,
    joined_means,
    squared_gaps,
    stack_rows,
)
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.distributed.worker import Report, Summary
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run, Shards, best_run, iterate
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.seed.parallel import kmeans_parallel
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans.engine.update.means import centers_from_means
from fleetmeans.engine.update.refill import (
    Farthest,
    Labeling,
    Refilled,
    fill_idle_centers,
    merge_farthest,
    refill,
)
from fleetmeans_kernels.runtime.jit import Array


class Blocks(Protocol):
    """Calls a method of every `Block`."""

    def merged(self, merge: Callable[..., Any], method: str, *args: Any) -> Any:
        """Return the results as one. `merge` gets some at a time, in one fixed order."""


def add(*results: Array) -> Array:
    """Add arrays."""
    return sum(results[1:], results[0])


def _join_reports(a: Report, b: Report) -> Report:
    means = joined_means(a.means, a.weights, b.means, b.weights)
    return Report(means, *map(operator.add, a[1:], b[1:]))


def merge_reports(*reports: Report) -> Report:
    """Return the report of some blocks together."""
    return functools.reduce(_join_reports, reports)


def _least_keys(count: int, *draws: tuple[Matrix, Array]) -> tuple[Matrix, Array]:
    rows, keys = zip(*draws, strict=True)
    least = (merged := np.concatenate(keys)).argsort(kind="stable")[:count]
    return stack_rows(list(rows))[least], merged[least]


def _join_summaries(a: Summary, b: Summary) -> Summary:
    if sparse.issparse(a.mean) != sparse.issparse(b.mean):
        raise ValueError("The blocks of X must be all dense or all sparse.")
    members = a.members + b.members
    between = squared_gaps(a.mean, b.mean)[0] * a.members * (b.members / max(members, 1))
    return Summary(
        members,
        joined_means(a.mean, np.array([a.members]), b.mean, np.array([b.members])),
        a.scatter + b.scatter + between,
        max(a.largest, b.largest),
        max(a.heaviest, b.heaviest),
        a.idle_inertia + b.idle_inertia,
    )


def merge_summaries(*parts: Summary) -> Summary:
    """Return the summary of some blocks together."""
    return functools.reduce(_join_summaries, parts)


class Whole(NamedTuple):
    """What is known of all blocks together."""

    n: int
    metric: Metric
    team: Team
    mean: Matrix  # one row, in the type of the centers
    spread: float  # the mean squared distance from it, over the rows of positive weight
    idle_inertia: float


class MergedCandidates:
    """The `NearestCandidates` of all blocks."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._rounds: list[Matrix] = []

    def draw(self, count: int, seed: int) -> tuple[Matrix, Array]:
        merge = functools.partial(_least_keys, count)
        return self._blocks.merged(merge, "draw", self._rounds, count, seed)

    def add(self, candidates: Matrix) -> Array:
        self._rounds = [*self._rounds, candidates]
        return self._blocks.merged(add, "candidate_weights", self._rounds)


class MergedShards(Shards):
    """One run's centers, and the latest sums of all blocks. See `Shards` and `Lender`."""

    def __init__(self, blocks: Blocks, start: Matrix, whole: Whole) -> None:
        self._blocks = blocks
        self._centers = start
        self._whole = whole
        self.idle_inertia = whole.idle_inertia
        k = start.shape[0]
        self._before: Matrix | None = None
        self._report = Report(start, np.zeros(k), np.zeros(k), 0, 0, 0)

    @property
    def sizes(self) -> Array:
        return self._report.counts

    @property
    def weights(self) -> Array:
        return self._report.weights

    def spread(self) -> float:
        return self._whole.spread

    def assign(self) -> tuple[int, float]:
        self._report = self._blocks.merged(merge_reports, "assign", self._centers, self._before)
        self._before = self._centers
        return int(self._report.moved), max(1 - self._report.screened / self._whole.n, 0)

    def _farthest(self, centers: Matrix, count: int) -> Farthest:
        return self._blocks.merged(
            functools.partial(merge_farthest, count), "farthest", centers, count
        )

    def farthest(self, count: int) -> Farthest:
        return self._farthest(self._centers, count)

    def lend(self, rows: Farthest, clusters: Array) -> None:
        lent = self._blocks.merged(
            merge_reports, "assign", self._centers, None, (rows.rows, clusters)
        )
        self._report = lent._replace(inertia=self._report.inertia)

    def refill(self) -> Refilled:
        return refill(self)

    def update_centers(self) -> tuple[float, float]:
        old = self._centers
        report = self._report
        means = read_dataset(report.means, None, self._whole.team)
        self._centers = centers_from_means(means, old, self._whole.metric)
        return float(squared_gaps(self._centers, old).sum()), report.inertia

    def export(self) -> Matrix:
        return self._centers.copy()

    def _label(self, centers: Matrix) -> Labeling:
        inertias, sizes = self._blocks.merged(add, "finish", centers)
        return Labeling(centers, None, inertias, sizes)

    def finish(self, relabel: bool) -> Labeling:
        result = self._label(self._centers)
        return fill_idle_centers(
            result, self._label, lambda some, count: self._farthest(some.centers, count)
        )


def summarize(summary: Summary, n: int, dtype: Any, metric: Metric, team: Team) -> Whole:
    """Return that from the summary of all blocks."""
    spread = summary.scatter / summary.members
    return Whole(n, metric, team, summary.mean.astype(dtype), spread, summary.idle_inertia)


def _start(blocks: Blocks, whole: Whole, settings: Settings, observer: Observer) -> Matrix:
    k = settings.k
    random_state = settings.random_state
    rows = MergedCandidates(blocks)
    like = read_dataset(whole.mean, None, whole.team, whole.metric)
    if callable(settings.init):  # it stands for given centers, and needs only the rows' form
        return check_centers(like, settings.init(like, k, random_state), whole.metric).matrix
    if settings.init == "random":
        return rows.draw(k, random_state.randint(2**31 - 1))[0]
    return kmeans_parallel(rows, k, random_state, like, observer)


def fit_blocks(blocks: Blocks, whole: Whole, settings: Settings, observer: Observer) -> Run:
    """Return the best run."""
    tolerance = Tolerance(settings.tol, lambda: whole.spread, whole.mean.shape[1])

    def restart() -> Run:
        shards = MergedShards(blocks, _start(blocks, whole, settings, observer), whole)
        observer.run_started()
        return iterate(shards, settings.max_iter, tolerance, observer)

    return best_run(restart() for _ in range(settings.restarts))
