"""A good codebook for dense rows in few passes over them.

It starts on growing samples, and each center is pushed past its mean before the next assignment
(successive over-relaxation). That about halves the iterations to a given inertia.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import row_squares
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.lloyd import NOTHING_AHEAD, Ahead, Run, are_even, best_run, iterate
from fleetmeans.engine.fit.sampler import Sampler
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.seed.start import Starts
from fleetmeans_kernels.runtime.jit import Array

#: The share of its last step by which a center goes past its mean. At 1 the inertia need not fall.
OVERSHOOT = 0.95


class _Sample(NamedTuple):
    rows_per_center: int
    iterations: int


#: The samples that are iterated on, in turn, before all rows.
SAMPLES = (_Sample(rows_per_center=24, iterations=2), _Sample(rows_per_center=64, iterations=3))


class _OvershootingShard(Shard):
    """Pushes the centers past their means before each assignment. A run still ends at the means.

    It does not push before the first, nor while rows are lent (`_loan`).
    """

    centers: DenseCenters
    #: The centers of the last assignment.
    _before: Array | None = None

    def run_ahead(self, most: int, ceiling: float) -> Ahead:
        """Do no iterations in compiled code, since that would not push the centers."""
        return NOTHING_AHEAD

    def assign(self) -> tuple[int, float]:
        """Push the centers, no farther than the rows' largest value, and label and sum the rows.

        Returns how many rows moved, and the share of distances skipped.
        """
        values = self.centers.values
        reach = self.data.reach
        if self._before is not None and not self._loan:
            means = values.astype(np.float64)
            values[:] = (means + OVERSHOOT * (means - self._before)).clip(-reach, reach)
            self.centers.record_move(row_squares(values - means))  # so that bounds stay true
        self._before = values.copy()
        return super().assign()


def _overshooting_run(
    data: Dataset, start: Array, max_iter: int, tol: float, observer: Observer
) -> Run:
    """Run the driver from `start`, with overshooting. One more pass gives the final labels."""
    shard = _OvershootingShard(data, start, Parts(Placer(passes=max_iter + 1)))
    return iterate(shard, max_iter, Tolerance.of(tol, data), observer)


def fit_codebook(data: Dataset, settings: Settings, observer: Observer) -> Run:
    """Return a run under the Euclidean metric that was started on samples.

    Uneven inertias show that the samples have missed far rows. Unless `init` is "random", a plain
    fit of all rows is then made too, and the better run is returned. With fewer than k rows of
    positive weight (`members`), or with `init="optimal"`, there is only the plain fit.
    """
    k = settings.k
    sampler = Sampler(data, settings.random_state)
    if data.members < k or settings.init == "optimal":
        return fit_kmeans(data, settings, observer)
    # A sample has at least k rows. `gathered` copies them together, if they are then read faster.
    samples = [sampler.sample(size.rows_per_center * k, k).gathered() for size in SAMPLES]
    centers = Starts(samples[0], k, settings.init).choose(settings.random_state)
    for sample, size in zip(samples, SAMPLES, strict=True):
        centers = _overshooting_run(sample, centers, size.iterations, 0.0, observer).centers
    run = _overshooting_run(data, centers, settings.max_iter, settings.tol, observer)
    if are_even(run.inertias) or settings.init == "random":
        return run
    return best_run([run, fit_kmeans(data, settings, observer)])
