"""Greedy k-means++, drawing from the random stream as scikit-learn does.

Each step draws a few candidates, and keeps the one with the most gain. A candidate *wins* the rows
that are nearer to it than to every seed so far. A screen leaves it some *open* rows, which it may
win, and gives it a cap. Only a candidate whose cap may be the best is *tried*: its gain is computed
by the reference distance, on its open rows. The best is *accepted*: the rows that it wins get their
new distances.
"""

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
from fleetmeans_kernels.seed import plusplus
from fleetmeans_kernels.seed.plusplus import CHUNK_ROWS
from fleetmeans_kernels.seed.steps import SeedingJobs, Steps, add_seeds

#: The most reports of progress in one seeding.
REPORTS = 100

_NO_JOB = np.empty(0, np.int64)


class Candidates(NamedTuple):
    """Room for up to `LANES` of the rows as centers, and the job that copies them there."""

    form: CenterForm
    load: BoundJob


class Screening(NamedTuple):
    """The job that screens the candidates."""

    job: Job
    #: The argument of its kernel after the rows, the candidates, `SeedDistances` and `OpenRows`.
    argument: Any


def chunk_count(n: int) -> int:
    """Return how many chunks of `CHUNK_ROWS` rows, rounded up, n rows make."""
    return -(-n // CHUNK_ROWS)


class Seeding(ABC):
    """The buffers and the jobs that pick k seeds, each the best of `trials` candidates.

    A subclass says how the candidates are stored and screened.
    """

    def __init__(self, data: Dataset, k: int, trials: int | None = None) -> None:
        trials = trials or 2 + int(math.log(k))  # scikit-learn's default
        self._k = k
        self._trials = trials
        self._data = data
        chunks = chunk_count(data.n)
        self._plan = self._first_plan(k, trials)
        #: Each row's squared distance to its nearest seed, and each chunk's weighted sum of those;
        #: the rows that are candidates; the kernels' counters; and two factors by which the
        #: kernel that measures a candidate tells early that it cannot beat the best one so far.
        self._seeds = plusplus.SeedDistances(
            closest=aligned_zeros(round_up(data.n, cpu.BLOCK_ROWS), np.float64)[: data.n],
            weights=data.rows.weights,
            mass=np.empty(chunks),
            loaded=np.empty(LANES, np.int64),
            state=np.zeros(plusplus.STATE, np.int64),
            rates=np.zeros(plusplus.RATES),
        )
        screened = 0 if self._plan.screen == "none" else chunks
        #: For each chunk and candidate, a bit for each open row, and the cap. Empty if unscreened.
        self._open_rows = plusplus.OpenRows(
            mask=np.zeros((screened, LANES, plusplus.CHUNK_MASKS), np.uint16),
            cap=np.zeros((screened, LANES)),
        )
        #: For each chunk, the rows that a candidate wins, their squared distances, count and gain.
        self._wins = plusplus.Wins(
            row=np.empty((chunks, CHUNK_ROWS), np.uint16),
            closest=np.empty((chunks, CHUNK_ROWS)),
            size=np.zeros(chunks, np.int64),
            gain=np.zeros(chunks),
        )
        # Its scratch lists the open rows that are to be measured.
        self._trying = Job(
            data.team,
            plusplus.try_candidate,
            chunks,
            work=own_work(data),
            scratch=lambda _: (np.empty(CHUNK_ROWS + plusplus.LISTED_ROWS, np.int64),),
        )
        self._accepting = Job(data.team, plusplus.accept, chunks, work=tuning.SEED_ACCEPT(data.n))
        self._jobs = self._new_jobs()

    @abstractmethod
    def _first_plan(self, k: int, trials: int) -> SeedingPlan:
        """Return how the candidates are screened, until that screen fails."""

    @abstractmethod
    def _new_candidates(self, count: int, scale: float) -> Candidates:
        """Return room for `count` candidates. The screens multiply all values by `scale`."""

    @abstractmethod
    def _new_screening(self, scale: float) -> Screening:
        """Return the job that screens the candidates as the present plan says."""

    def _new_jobs(self) -> SeedingJobs:
        """Return the jobs of a step for the present plan, with new buffers for the candidates."""
        rows = self._data.rows
        seeds = self._seeds
        scale = screen_scale(self._data.reach)
        form, load = self._new_candidates(min(self._trials, LANES), scale)
        screen: Array = _NO_JOB
        if self._plan.screen != "none":
            job, argument = self._new_screening(scale)
            screen = job.bind(rows, form, seeds, self._open_rows, argument)
        trying = self._trying.bind(rows, form, seeds, self._open_rows, self._wins)
        return SeedingJobs(load, screen, trying, self._accepting.bind(self._wins, seeds))

    def pick(self, random_state: Uniforms, observer: Observer = SILENT) -> Array:
        """Return the numbers of the k rows that are the seeds. If fewer differ, one is repeated."""
        k = self._k
        steps = Steps(
            uniforms=draw_uniforms(k, self._trials, random_state),
            picks=np.zeros(k, np.int64),
            drawn=np.empty(self._trials, np.int64),  # the rows that are a step's candidates
            caps=np.empty(LANES),
            chunk_caps=self._open_rows.cap,
            chunk_gains=self._wins.gain,
            to_scaled=screen_scale(self._data.reach) ** 2,  # squared distances to the screen's
        )
        observer.stage("Seeding", k)
        self._seeds.state[plusplus.SEEDS] = 0  # the number of seeds so far
        done = 0
        while done < k:
            until = min(done + 1 + k // REPORTS, k) if observer.watches else k
            has_finer_screen = self._plan.screen in ("int8", "int16")
            before = done
            # It returns the number of seeds. With a finer screen to go to, it stops if this one
            # leaves too many rows open.
            done = add_seeds(self._jobs, self._seeds, steps, until, has_finer_screen)
            observer.advance(done - before)
            if done < until:  # the screen has failed
                self._plan = self._plan.after_failure()
                del self._jobs  # makes room for the new ones
                self._jobs = self._new_jobs()
        return steps.picks


def draw_uniforms(k: int, trials: int, random_state: Uniforms) -> Array:
    """Return (k, trials) random numbers: one for each candidate of each step.

    The first step has one candidate, so only the first number of its row has a meaning.
    """
    uniforms = np.empty((k, trials))
    uniforms.flat[trials - 1 :] = random_state.random_sample(1 + (k - 1) * trials)
    uniforms[0, 0] = uniforms[0, -1]
    return uniforms
