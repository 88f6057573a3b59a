"""A whole fit of K-Means to rows in this process: its starts, its runs and its refinement."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.lloyd import Iteration, Run, best_run, iterate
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
    init: Init
    restarts: int
    max_iter: int
    tol: float
    algorithm: str
    random_state: np.random.RandomState


def _trivial_run(data: Dataset, k: int) -> Run:
    """Return the result for fewer rows of positive weight than clusters."""
    centers, labels, _, sizes = label_rows(data, every_row(data, k))
    history = [Iteration(data.idle_inertia, data.n, 0, 0)]
    return Run(centers, labels, np.zeros(k), sizes, history, "labels")


def fit_kmeans(
    data: Dataset, settings: Settings, observer: Observer = SILENT, refines: bool = False
) -> Run:
    """Return the best run."""
    k = settings.k
    random_state = settings.random_state
    if data.members < k:
        return _trivial_run(data, k)
    parts = Parts(Placer(settings.algorithm, settings.max_iter + 1, has_tolerance=settings.tol > 0))
    tolerance = Tolerance.of(settings.tol, data)

    def restarts() -> Iterator[Run]:
        # Of few rows, the buffers cost more to make than the run itself, and little to keep.
        reused = settings.restarts > 1 and data.n * data.width <= tuning.SLAB_VALUES
        reused = reused and "reused_shard" not in left_out()
        starts = Starts(data, k, settings.init, reused)
        shard = None
        for _ in range(settings.restarts):
            start = starts.choose(random_state, observer)
            if shard and reused:
                shard.start_over(start)
            else:
                shard = Shard(data, start, parts._replace(reused=reused))
            del start
            observer.run_started()
            yield iterate(shard, settings.max_iter, tolerance, observer)
            shard = shard if reused else None

    def run_from(start: Matrix) -> Run:
        return iterate(Shard(data, start, parts), settings.max_iter, tolerance, observer)

    best = best_run(restarts())
    if refines and not observer.stopped:
        observer.say("Refining")
        best = refine(data, best, run_from, random_state)
    return best
