"""Greedy k-means++, drawing from the random stream as scikit-learn does."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.distance.distances import own_work
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.parts.space import Uniforms
from fleetmeans.engine.plan.seeding import SeedingPlan
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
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


_NO_JOB = np.empty(0, np.int64)


class Candidates(NamedTuple):
    """Room for up to `LANES` of the rows as centers, and the job that copies them there."""

    form: CenterForm
    load: BoundJob


class Seeding(ABC):
    """The buffers and the jobs that pick k seeds from some rows, by so many trials at a step."""

    def __init__(self, data: Dataset, k: int, trials: int | None = None) -> None:
        trials = trials or 2 + int(math.log(k))
        self._k = k
        self._trials = trials
        self._data = data
        blocks = -(-data.n // BLOCK)
        self._plan = self._first_plan(k, trials)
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

    @abstractmethod
    def _first_plan(self, k: int, trials: int) -> SeedingPlan:
        """Return how the candidates are screened, unless that fails."""

    @abstractmethod
    def _new_candidates(self, count: int, scale: float) -> Candidates:
        """Return room for so many candidates, at a scale of the screens."""

    @abstractmethod
    def _new_screen(self, scale: float) -> tuple[Job, tuple[Any, ...]]:
        """Return the plan's job that screens the candidates, and its last arguments."""

    def _open(self) -> None:
        """Make the candidates' buffers and the jobs of a step, for the present plan."""
        rows = self._data.rows
        seeds = self._seeds
        scale = screen_scale(self._data.reach)
        form, load = self._new_candidates(min(self._trials, LANES), scale)
        screen: Array = _NO_JOB
        if self._plan.screen != "none":
            job, arguments = self._new_screen(scale)
            screen = job.bind(rows, form, seeds, self._open_rows, *arguments)
        trying = self._trying.bind(rows, form, seeds, self._open_rows, self._wins)
        self._jobs = SeedingJobs(load, screen, trying, self._accepting.bind(self._wins, seeds))

    def pick(self, random_state: Uniforms, observer: Observer = SILENT) -> Array:
        """Return the numbers of k rows."""
        k = self._k
        trials = self._trials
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
