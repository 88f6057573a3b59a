"""A good codebook for dense rows in few passes over them.

It starts on growing samples, and each center is pushed past its mean before the next assignment
(successive over-relaxation). That about halves the iterations to a given inertia.
"""

import numpy as np

from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import row_squares
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.lloyd import (
    NOTHING_AHEAD,
    Ahead,
    Run,
    are_even,
    best_run,
    iterate,
)
from fleetmeans.engine.fit.sampler import Sampler
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.seed.start import Starts
from fleetmeans_kernels.runtime.jit import Array

#: The share of its last step that a center goes on by. From one on, the inertia need not fall.
OVERSHOOT = 0.95
#: For each sample: its rows for each center, and the iterations on it.
SAMPLES = (24, 2), (64, 3)


class _OvershootingShard(Shard):
    """It overshoots only on its way to an assignment, so a run ends at the means."""

    centers: DenseCenters
    _before: Array | None = None

    def run_ahead(self, most: int, ceiling: float) -> Ahead:
        return NOTHING_AHEAD

    def assign(self) -> tuple[int, float]:
        values = self.centers.values
        reach = self.data.reach
        if self._before is not None and not self._loan:
            means = values.astype(np.float64)
            values[:] = (means + OVERSHOOT * (means - self._before)).clip(-reach, reach)
            self.centers.record_move(row_squares(values - means))
        self._before = values.copy()
        return super().assign()


def fit_codebook(data: Dataset, settings: Settings, observer: Observer) -> Run:
    """Return one run under the Euclidean metric. If samples miss far rows, it seeds from all."""
    k = settings.k
    sampler = Sampler(data, settings.random_state)
    if data.members < k or settings.init == "optimal":
        return fit_kmeans(data, settings, observer)
    stages = [(sampler.sample(rows * k, k).gathered(), steps, 0.0) for rows, steps in SAMPLES]
    centers = Starts(stages[0][0], k, settings.init).choose(settings.random_state)
    for rows, steps, tol in *stages, (data, settings.max_iter, settings.tol):
        shard = _OvershootingShard(rows, centers, Parts(Placer(passes=steps + 1)))
        centers = (run := iterate(shard, steps, Tolerance.of(tol, rows), observer)).centers
    if are_even(run.inertias) or settings.init == "random":
        return run
    return best_run([run, fit_kmeans(data, settings, observer)])
