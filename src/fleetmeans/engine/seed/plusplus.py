"""Greedy k-means++ and random starts, drawing from the random stream as scikit-learn does."""

import math
from collections.abc import Callable

import numpy as np

from fleetmeans.engine.assign.assigner import is_direct
from fleetmeans.engine.assign.scan import WorkCounts
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.distance.distances import own_distances
from fleetmeans.engine.runtime.memory import aligned_zeros
from fleetmeans.engine.seed.candidates import open_candidates
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.plusplus import (
    BLOCK,
    BLOCK_PANELS,
    OpenRows,
    SeedDistances,
    Wins,
    accept,
    draw,
    try_candidate,
)

#: The screen has failed when it leaves this share of the rows open and nearly all of them lose.
OPEN_SHARE, WON_SHARE = 0.25, 0.1


def _new_wins(blocks: int) -> Wins:
    rows, closest = np.empty((blocks, BLOCK), np.uint16), np.empty((blocks, BLOCK))
    return Wins(rows, closest, np.zeros(blocks, np.int64), np.zeros(blocks))


class Seeding:
    """The seeds picked so far, and each row's distance to the nearest."""

    def __init__(self, data: Dataset, trials: int) -> None:
        self.data, self.effort, self._trials = data, WorkCounts(), trials
        self.picks: list[int] = []
        self._direct = is_direct(data, trials)
        self._blocks = blocks = -(-data.n // BLOCK)
        closest, weights = (aligned_zeros(n, np.float64) for n in (data.n, data.rows.weights.size))
        # Before the first seed, all rows are equally far: it is drawn by weight alone.
        closest[:], weights[:] = 1, data.rows.weights
        mass = np.add.reduceat(
            closest if data.weights is None else weights, np.arange(0, data.n, BLOCK)
        )
        self._seeds = SeedDistances(closest, weights, mass)
        self._open_rows = OpenRows(
            np.zeros((blocks, LANES, BLOCK_PANELS), np.uint16), np.zeros((blocks, LANES))
        )
        if self._direct:  # every row stays open to every candidate
            present = np.packbits(np.arange(blocks * BLOCK) < data.n, bitorder="little")
            self._open_rows.mask[:] = present.view(np.uint16).reshape(blocks, 1, -1)
        self._best, self._trial = _new_wins(blocks), _new_wins(blocks)
        self._candidates = open_candidates(data, trials, screened=not self._direct)

    def _draw(self, uniforms: Array) -> list[int]:
        picks = np.empty(len(uniforms), np.int64)
        if not draw(self.data.rows, self._seeds, uniforms, picks):
            return self.picks[:1]  # every row is on a seed
        return list(dict.fromkeys(picks.tolist()))

    def _caps(self, picks: list[int]) -> list[float]:
        """Make some rows the candidates, and return a cap on each one's gain."""
        self._candidates.load(np.array(picks))
        if self._direct:
            return [math.inf] * len(picks)
        self._candidates.screen(self._seeds, self._open_rows)
        self.effort.screened += self.data.n * len(picks)
        return list(self._open_rows.gain.sum(axis=0)[: len(picks)] / self._candidates.scale**2)

    def _try(self, j: int) -> float:
        """Fill the trial's wins for a candidate, and return its gain."""
        data = self.data
        share = min(1, 4 / (1 + len(self.picks)))
        work = data.n * (0.2 + share * (20 + data.width * (3 if data.sparse else 0.5)))
        args = data.rows, self._candidates.form, j, self._seeds, self._open_rows, self._trial
        rechecks = sum(data.team.run(try_candidate, self._blocks, *args, work=work))
        self.effort.rechecked += rechecks
        if (
            not self._direct
            and rechecks > OPEN_SHARE * data.n
            and self._trial.size.sum() < WON_SHARE * rechecks
        ):
            self._candidates.sharpen()
        return sum(self._trial.gain.tolist())

    def add_first(self, uniform: float) -> None:
        """Draw the first seed by weight."""
        self.picks += self._draw(np.array([uniform]))
        self._candidates.load(np.array(self.picks))
        data, (closest, _, mass) = self.data, self._seeds
        closest[:] = own_distances(data, self._candidates.form, np.zeros(data.n, np.int32))
        mass[:] = np.add.reduceat(data.weighted(closest.copy()), np.arange(0, data.n, BLOCK))

    def add_best(self, uniforms: Array) -> None:
        """Draw candidates by weighted squared distance, and keep the first that gains the most."""
        picks, best = self._draw(uniforms), (-1.0, 0)
        for first in range(0, len(picks), LANES):
            caps = self._caps(picks[first : first + LANES])
            for j in sorted(range(len(caps)), key=caps.__getitem__, reverse=True):
                if caps[j] >= best[0] and (rank := (self._try(j), -first - j)) > best:
                    best, self._best, self._trial = rank, self._trial, self._best
        data = self.data
        data.team.run(accept, self._blocks, self._best, self._seeds, work=data.n / 2)
        self.picks.append(picks[-best[1]])


def kmeans_plusplus(
    data: Dataset,
    k: int,
    random_state: np.random.RandomState,
    trials: int | None = None,
    advance: Callable[[], object] = lambda: None,
) -> Seeding:
    """Pick k rows, calling `advance` after each."""
    trials = trials or 2 + int(math.log(k))
    state = Seeding(data, trials)
    state.add_first(random_state.random_sample())
    advance()
    for _ in range(k - 1):
        state.add_best(random_state.uniform(size=trials))
        advance()
    return state
