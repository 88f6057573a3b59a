"""The candidates of k-means++ among dense rows, and the jobs that load and screen them."""

from typing import Any

import numpy as np

from fleetmeans.engine.assign.dense.screen import DenseScreen, new_packed_centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import ALL_ONES
from fleetmeans.engine.plan.seeding import SeedingPlan, plan_dense_seeding
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.seed.plusplus import Candidates, Seeding
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.distance.margins import UP
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.seed.dense import load_dense_candidates, screen_dense_candidates
from fleetmeans_kernels.seed.plusplus import BLOCK

_NO_SHARES = np.empty(0, np.float32)


def _screen(data: Dataset, plan: SeedingPlan, scale: float) -> tuple[Job, tuple[Any, ...]]:
    """Return the job that screens the candidates, and its last arguments.

    Rows stay packed as far as they fit.
    """
    k = min(plan.shape.k, LANES)
    shares = _NO_SHARES
    heaviest = 1.0
    screen = DenseScreen(data, k, plan.screen, plan.packed_bytes, most_rows=1)
    if data.weights is not None:  # rounded up, and large enough that no product underflows
        heaviest = data.weights.max()
        shares = aligned_zeros(round_up(data.n, cpu.BLOCK_ROWS), np.float32)
        np.multiply(data.weights, float(UP) / heaviest, out=shares[: data.n], casting="same_kind")
        np.maximum(shares[: data.n], 2.0**-24, out=shares[: data.n], where=data.weights > 0)

    def scratch(thread: int) -> tuple[Any, ...]:
        gains = aligned_empty((LANES, cpu.BLOCK_ROWS), np.float32)
        return screen.own(thread), new_packed_centers(data, k, scale, plan.screen), gains

    job = Job(
        data.team, screen_dense_candidates, -(-data.n // BLOCK), work=screen.work, scratch=scratch
    )
    return job, (shares, float(heaviest))


class DenseSeeding(Seeding):
    """k-means++ on dense rows."""

    def _first_plan(self, k: int, trials: int) -> SeedingPlan:
        return plan_dense_seeding(self._data.shape(trials), self._data.budget)

    def _new_candidates(self, count: int, scale: float) -> Candidates:
        data = self._data
        units = np.ones(count) if data.metric.scales_rows else ALL_ONES
        form = CenterArray(np.zeros((count, data.d), data.dtype), units)
        return Candidates(form, load_dense_candidates.job(data.rows, self._seeds, form))

    def _new_screen(self, scale: float) -> tuple[Job, tuple[Any, ...]]:
        return _screen(self._data, self._plan, scale)
