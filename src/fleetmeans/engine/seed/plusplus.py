"""Greedy k-means++, drawing from the random stream as scikit-learn does."""

import math

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.distance.distances import own_work
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.plan import plan_seeding
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.seed.candidates import open_candidates, term_spread
from fleetmeans.engine.seed.random import Uniforms
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.plusplus import (
    BLOCK,
    BLOCK_PANELS,
    LISTED_ROWS,
    SEEDS,
    STATE,
    OpenRows,
    SeedDistances,
    Wins,
    accept,
    try_candidate,
)
from fleetmeans_kernels.seed.steps import SeedingJobs, Steps, add_seeds

#: Reports of progress in one seeding, at most.
REPORTS = 100


class Seeding:
    """The buffers and the jobs that pick k seeds from some rows, by so many trials at a step."""

    def __init__(self, data: Dataset, k: int, trials: int | None = None) -> None:
        self._shape = k, trials = k, trials or 2 + int(math.log(k))
        self._data = data
        blocks = -(-data.n // BLOCK)
        self._plan = plan_seeding(data.shape(trials), k, data.budget, lambda: term_spread(data, k))
        self._seeds = SeedDistances(
            closest=aligned_zeros(round_up(data.n, cpu.BLOCK_ROWS), np.float64)[: data.n],
            weights=data.rows.weights,
            mass=np.empty(blocks),
            loaded=np.empty(LANES, np.int64),
            state=np.zeros(STATE, np.int64),
            rates=np.zeros(2),
        )
        screened = 0 if self._plan.screen == "none" else blocks
        self._open_rows = OpenRows(
            np.zeros((screened, LANES, BLOCK_PANELS), np.uint16), np.zeros((screened, LANES))
        )
        self._wins = Wins(
            row=np.empty((blocks, BLOCK), np.uint16),
            closest=np.empty((blocks, BLOCK)),
            size=np.zeros(blocks, np.int64),
            gain=np.zeros(blocks),
        )
        self._trying = Job(
            data.team,
            try_candidate,
            blocks,
            work=own_work(data),
            scratch=lambda _: (np.empty(BLOCK + LISTED_ROWS, np.int64),),
        )
        self._accepting = Job(data.team, accept, blocks, work=tuning.SEED_ACCEPT(data.n))
        self._open()

    def _open(self) -> None:
        data = self._data
        seeds = self._seeds
        candidates = open_candidates(data, self._plan, seeds, self._open_rows)
        self._jobs = SeedingJobs(
            candidates.load,
            candidates.screen,
            self._trying.bind(data.rows, candidates.form, seeds, self._open_rows, self._wins),
            self._accepting.bind(self._wins, seeds),
        )

    def pick(self, random_state: Uniforms, observer: Observer = SILENT) -> Array:
        """Return the numbers of k rows."""
        k, trials = self._shape
        done = 0
        uniforms = draw_uniforms(k, trials, random_state)
        observer.stage("Seeding", k)
        scale = screen_scale(self._data.reach)
        self._seeds.state[SEEDS] = 0
        steps = Steps(
            uniforms, np.zeros(k, np.int64), np.empty(trials, np.int64), np.empty(LANES), scale**2
        )
        while done < k:
            until = min(done + 1 + k // REPORTS, k) if observer.watches else k
            args = self._jobs, self._seeds, self._open_rows.gain, self._wins, steps
            before = done
            done = add_seeds(*args, until, self._plan.screen in ("int8", "int16"))
            observer.advance(done - before)
            if done < until:
                self._plan = self._plan.after_failure()
                del self._jobs, args  # makes room for the new ones
                self._open()
        return steps.picks


def draw_uniforms(k: int, trials: int, random_state: Uniforms) -> Array:
    """Return one number for the first seed, and one for each candidate of the others."""
    uniforms = np.empty((k, trials))
    uniforms.flat[trials - 1 :] = random_state.random_sample(1 + (k - 1) * trials)
    uniforms[0, 0] = uniforms[0, -1]
    return uniforms
