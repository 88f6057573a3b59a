"""The one loop of K-Means, with scikit-learn's stopping rules."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Protocol

import numpy as np

from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.assign.scan import WorkCounts
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import adopt
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans.engine.update.label_means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array

#: Two runs on a cluster whose inertias differ by less than this share count as one partition.
MERGED_ROUNDING = 1e-10


class Tolerance:
    """The summed squared shift at which a run stops: `tol` times the mean variance of a feature."""

    def __init__(self, tol: float, data: Dataset | None = None) -> None:
        """Without data, `tol` is the shift itself."""
        self._tol, self._data = tol, data

    @lazy
    def value(self) -> float:
        """The limit. The variance is unweighted, and of the rows with positive weight."""
        if self._data is None or self._tol == 0:
            return self._tol
        data = self._data.unweighted()
        return self._tol * mean_and_scatter(data)[1] / (data.members * data.d)

    def covers(self, shift: float) -> bool:
        """Tell whether a shift is within the limit, measuring the variance only if it may be."""
        data = self._data
        if data and data.weights is None and shift > self._tol * self._mean_square / data.d:
            return False
        return shift <= self.value

    @lazy
    def _mean_square(self) -> float:
        """At least the rows' mean squared length, and so their mean squared spread."""
        data = self._data
        assert data is not None
        if data.sparse and not data.cosine and not data.rows.subset.size:
            return 1.001 * float(data.squares.mean())
        return 1.001 if data.cosine else data.reach**2 * data.width


def mean_and_scatter(data: Dataset) -> tuple[Matrix, float]:
    """Return the rows' mean, as one row, and their inertia about it."""
    mean, scatter = PlainMeans(data, 1).of(np.zeros(data.n, np.int32))
    return mean, float(scatter[0])


Reason = Literal["labels", "tolerance", "max_iter", "observer"]


class Iteration(NamedTuple):
    """What one iteration did."""

    inertia: float  # with the new labels and the old centers
    moved: int
    shift: float
    skipped: float  # the share of the n * k distances that was never looked at


class Run(NamedTuple):
    """The result of iterating from one start."""

    centers: Matrix
    labels: Array
    inertias: Array  # of each cluster
    history: list[Iteration]
    reason: Reason
    effort: WorkCounts


#: Sees each iteration and a getter for its centers, and returns True to stop the run.
Observer = Callable[[int, Iteration, Callable[[], Matrix]], bool]


class Shards(Protocol):
    """What the driver needs of the rows, wherever they are. `Shard` describes the methods."""

    effort: WorkCounts
    pairs: int  # rows times centers
    idle_inertia: float

    def assign(self) -> int: ...
    def refill(self) -> bool: ...
    def update_centers(self) -> tuple[float, float]: ...
    def export(self) -> Matrix: ...
    def finish(self, relabel: bool) -> tuple[Matrix, Array, Array]: ...


def iterate(
    shard: Shards, max_iter: int, tolerance: Tolerance, observe: Observer | None = None
) -> Run:
    """Alternate assignment and update until the labels or the centers settle."""
    history: list[Iteration] = []
    reason: Reason = "max_iter"
    for index in range(max_iter):
        screened = shard.effort.screened
        moved = shard.assign()
        shift, inertia = shard.update_centers() if shard.refill() else (0.0, shard.idle_inertia)
        skipped = 1 - (shard.effort.screened - screened) / shard.pairs
        history.append(Iteration(inertia, moved, shift, max(skipped, 0.0)))
        stop = observe is not None and observe(index, history[-1], shard.export)
        if stop or moved == 0 or tolerance.covers(shift):
            reason = "observer" if stop else "labels" if moved == 0 else "tolerance"
            break
    return Run(*shard.finish(relabel=history[-1].shift > 0), history, reason, shard.effort)


def same_partition(labels: Array, others: Array, k: int) -> bool:
    """Tell whether two labelings differ at most in the clusters' numbers."""
    renamed = np.zeros(k, others.dtype)
    renamed[labels] = others
    return bool((renamed[labels] == others).all())


def _improves(run: Run, best: Run, k: int) -> bool:
    inertia, least = run.inertias.sum(), best.inertias.sum()
    if not len(run.labels):  # they are on a cluster, where rounding must not tell twins apart
        return bool(inertia < least * (1 - MERGED_ROUNDING))
    return bool(inertia < least) and not same_partition(run.labels, best.labels, k)


def best_run(runs: Iterable[Run], k: int) -> Run:
    """Return the best of some restarts. A later one needs less inertia and a new partition."""
    best = None
    for run in runs:
        if best is None or _improves(run, best, k):
            best = run
        if run.reason == "observer":
            break
    assert best is not None
    return best


def trivial_run(data: Dataset, k: int) -> Run:
    """Return the result for at most k rows of positive weight: each is a center, some twice."""
    centers = data.positive().take(np.arange(k) % data.members)
    labels = Assigner(data).assign(adopt(data, centers))
    return Run(
        centers,
        labels,
        np.zeros(k),
        [Iteration(data.idle_inertia, data.n, 0, 0)],
        "labels",
        WorkCounts(),
    )
