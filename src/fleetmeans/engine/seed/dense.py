"""The candidates of k-means++ among dense rows, and the jobs that load and screen them."""

import numpy as np

from fleetmeans.engine.assign.dense.screen import DenseScreen, new_packed_centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import ALL_ONES
from fleetmeans.engine.plan.seeding import SeedingPlan, plan_dense_seeding
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.seed.plusplus import Candidates, Screening, Seeding, chunk_count
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.distance.margins import UP
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.seed.dense import (
    DenseScratch,
    WeightBounds,
    load_dense_candidates,
    screen_dense_candidates,
)

#: A positive weight counts as at least this share of the heaviest, so that no product underflows.
LEAST_SHARE = 2.0**-24

_UNWEIGHTED = WeightBounds(shares=np.empty(0, np.float32), heaviest=1.0)


def _weight_bounds(data: Dataset) -> WeightBounds:
    """Return the rows' weights as float32 shares of the heaviest, rounded up, and that heaviest.

    The shares are padded with zeros to whole blocks, and are empty if the rows have no weights.
    """
    if data.weights is None:
        return _UNWEIGHTED
    heaviest = data.weights.max()
    padded = aligned_zeros(round_up(data.n, cpu.BLOCK_ROWS), np.float32)
    shares = padded[: data.n]
    # UP is a little more than one, which outweighs the rounding to float32.
    np.multiply(data.weights, float(UP) / heaviest, out=shares, casting="same_kind")
    np.maximum(shares, LEAST_SHARE, out=shares, where=data.weights > 0)
    return WeightBounds(padded, float(heaviest))


class DenseSeeding(Seeding):
    """k-means++ on dense rows.

    The base class has the rows in `_data`, the `_plan`, and the number of candidates for each seed
    in `_trials`. `_seeds` has each row's distance to the seeds, and which rows are the candidates.
    """

    def _first_plan(self, k: int, trials: int) -> SeedingPlan:
        """Return which screen to begin with, for `trials` candidates at a time."""
        return plan_dense_seeding(self._data.shape(trials), self._data.budget)

    def _new_candidates(self, count: int, scale: float) -> Candidates:
        """Return room for `count` candidates as centers, and the job that copies them there."""
        data = self._data
        # Only the cosine metric has units. ALL_ONES is an empty array, which stands for ones.
        units = np.ones(count) if data.metric.scales_rows else ALL_ONES
        form = CenterArray(np.zeros((count, data.d), data.dtype), units)
        return Candidates(form, load_dense_candidates.job(data.rows, self._seeds, form))

    def _new_screening(self, scale: float) -> Screening:
        """Return the job that screens the candidates, and the bounds on weights that it takes.

        For each candidate, it finds the cap and flags the rows that may be nearer to it than to any
        seed. `scale` is the screen's.
        """
        data = self._data
        plan = self._plan
        count = min(self._trials, LANES)
        # The rows stay packed from step to step, as far as they fit. `most_rows` is rounded up to
        # one block.
        screen = DenseScreen(data, count, plan.screen, plan.packed_bytes, most_rows=1)

        def scratch(thread: int) -> tuple[DenseScratch]:
            """Return a thread's buffers for packed rows, packed candidates and their caps."""
            packed = new_packed_centers(data, count, scale, plan.screen)
            caps = aligned_empty((LANES, cpu.BLOCK_ROWS), np.float32)
            return (DenseScratch(screen.own(thread), packed, caps),)

        chunks = chunk_count(data.n)
        job = Job(data.team, screen_dense_candidates, chunks, work=screen.work, scratch=scratch)
        return Screening(job, _weight_bounds(data))
