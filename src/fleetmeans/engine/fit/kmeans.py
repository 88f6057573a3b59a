"""A whole fit of K-Means to rows in this process: its starts, its runs and its refinement."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.lloyd import Iteration, Run, iterate, run_restarts
from fleetmeans.engine.fit.refine import refine
from fleetmeans.engine.fit.shard import Parts, Shard, label_rows
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.seed.random import every_row
from fleetmeans.engine.seed.start import Init, Starts


class Settings(NamedTuple):
    """The parameters that every kind of fit has."""

    k: int
    init: Init  # the name of a method, or a function that returns the start
    restarts: int  # how many starts are tried, which users give as `n_init`
    max_iter: int
    tol: float  # the tolerance on the centers' summed squared shift, as users give it
    algorithm: str  # "lloyd" keeps no bounds, "elkan" asks for them, and "auto" decides
    random_state: np.random.RandomState


def _trivial_run(data: Dataset, k: int) -> Run:
    """Return the result for fewer than k rows of positive weight: each of them is a center."""
    centers, labels, _, sizes = label_rows(data, every_row(data, k))
    history = [Iteration(data.idle_inertia, moved=data.n, shift=0, skipped=0)]
    return Run(centers, labels, np.zeros(k), sizes, history, "labels")  # as if no label had changed


class _ShardMaker:
    """Gives each restart a shard at a new start.

    For few rows the buffers cost more to make than a run does, and little to keep. All restarts
    then use one shard and one seeding.
    """

    def __init__(self, data: Dataset, settings: Settings, placer: Placer, observer: Observer):
        # `width` is the values in an average row. `left_out` has the paths that a test forbids.
        is_small = data.n * data.width <= tuning.SLAB_VALUES
        reused = settings.restarts > 1 and is_small and "reused_shard" not in left_out()
        self._data = data
        self._random_state = settings.random_state
        self._observer = observer
        self._parts = Parts(placer, reused=reused)
        self._starts = Starts(data, settings.k, settings.init, keeps=reused)
        self._kept: Shard | None = None

    def next_shard(self) -> Shard:
        """Choose a start, and return a shard whose centers are there."""
        start = self._starts.choose(self._random_state, self._observer)
        if self._kept is not None:
            self._kept.start_over(start)
            return self._kept
        shard = Shard(self._data, start, self._parts)
        if self._parts.reused:
            self._kept = shard
        return shard


def fit_kmeans(
    data: Dataset, settings: Settings, observer: Observer = SILENT, refines: bool = False
) -> Run:
    """Return the best of the restarts.

    With `refines`, `refine` then tries to improve on it, by adding and removing centers.
    """
    if data.members < settings.k:  # the rows of positive weight
        return _trivial_run(data, settings.k)
    max_iter = settings.max_iter
    # It lays out a run's centers and plans its passes, of which one more gives the final labels.
    placer = Placer(settings.algorithm, max_iter + 1, has_tolerance=settings.tol > 0)
    tolerance = Tolerance.of(settings.tol, data)
    maker = _ShardMaker(data, settings, placer, observer)
    best = run_restarts(maker.next_shard, settings.restarts, max_iter, tolerance, observer)
    if not refines or observer.stopped:
        return best
    del maker  # frees any buffers that it has kept

    def run_from(start: Matrix) -> Run:
        return iterate(Shard(data, start, Parts(placer)), max_iter, tolerance, observer)

    observer.say("Refining")
    return refine(data, best, run_from, settings.random_state)
