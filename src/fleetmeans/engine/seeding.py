"""Greedy k-means++, drawing from the random stream as scikit-learn does."""

import math
from collections.abc import Callable

import numpy as np

from fleetmeans.engine.assignment import Effort
from fleetmeans.engine.centers import Centers, place
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.screens import open_screen
from fleetmeans_kernels import seeding
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.seeding import BLOCK

#: The triangle inequality is tried while its distances number less than this share of the rows.
TRIANGLE_SHARE = 0.25
#: The screen has failed when it leaves this share of the rows open and nearly all of them lose.
OPEN_SHARE, WON_SHARE = 0.25, 0.1


def _new_wins(blocks: int) -> seeding.Wins:
    rows, closest = np.empty((blocks, BLOCK), np.uint16), np.empty((blocks, BLOCK))
    return seeding.Wins(rows, closest, np.zeros(blocks, np.int64), np.zeros(blocks))


class Seeding:
    """The seeds picked so far, and each row's distance to the nearest."""

    def __init__(self, data: Dataset, k: int) -> None:
        self.data, self.effort = data, Effort()
        self.picks, self._count = np.zeros(k, np.int64), 0
        self._blocks = blocks = -(-data.n // BLOCK)
        sizes = np.diff(np.minimum(np.arange(blocks + 1) * BLOCK, data.n))
        mass = (
            sizes.astype(float)
            if data.weights is None
            else np.add.reduceat(data.weights, np.arange(blocks) * BLOCK)
        )
        # Before the first seed, all rows are equally far: it is drawn by weight alone.
        self._coverage = seeding.Coverage(np.ones(data.n), np.zeros(data.n, np.int32), mass)
        rows = np.tile(np.arange(BLOCK, dtype=np.uint16), (blocks, 1))
        self._prospects = seeding.Prospects(
            rows, np.ones_like(rows), sizes, np.zeros((blocks, LANES))
        )
        self._best, self._trial = _new_wins(blocks), _new_wins(blocks)
        self._safe, self._screen = np.zeros(k), None
        self._precise = False

    def _draw(self, uniforms: Array) -> Array:
        picks = np.full(len(uniforms), self.picks[0])  # stays if every row is on a seed
        if self._coverage.mass.any():
            seeding.draw(self.data.rows, self._coverage, uniforms, picks)
        return picks

    def _screen_candidates(self, candidates: Centers) -> Array:
        """Return a cap on each candidate's gain."""
        data, count = self.data, self._count
        if self._screen is None or len(self._screen.panels.slot) != candidates.k:
            order, self._screen = np.arange(candidates.k), None
            self._screen = open_screen(
                data, order, candidates.scale, keep=True, precise=self._precise
            )
        screen = self._screen
        screen.load(candidates, np.ones(candidates.k, bool))
        if not data.sparse and count * candidates.k < TRIANGLE_SHARE * data.n:
            seeds, work = (
                data.select(self.picks[:count]).rows,
                count * candidates.k * (5 + data.d / 4),
            )
            data.team.run(
                seeding.safe_radii,
                count,
                seeds,
                candidates.form,
                candidates.k,
                self._safe,
                work=work,
            )
        else:
            self._safe[:] = 0
        args = (
            data.rows,
            candidates.form,
            screen.panels,
            self._coverage,
            self._safe,
            self._prospects,
        )
        screened = data.team.run(
            seeding.screen_candidates,
            self._blocks,
            *args,
            work=screen.scan_work / 2,
            scratch=screen.scratch,
        )
        self.effort.screened += sum(screened) * candidates.k
        return self._prospects.gain.sum(axis=0)[: candidates.k] / candidates.scale**2

    def _try(self, candidates: Centers, j: int) -> float:
        """Fill the trial's wins for a candidate, and return its gain."""
        data = self.data
        work = (
            int(self._prospects.count.sum())
            * (10 + data.width * (3 if data.sparse else 0.3))
            / candidates.k
        )
        args = data.rows, candidates.form, j, self._coverage, self._prospects, self._trial
        rechecks = sum(data.team.run(seeding.try_candidate, self._blocks, *args, work=work))
        self.effort.rechecked += rechecks
        if (
            rechecks > OPEN_SHARE * data.n
            and self._trial.count.sum() < WON_SHARE * rechecks
            and not self._precise
        ):
            self._precise, self._screen = True, None
        return float(self._trial.gain.sum())

    def _accept(self, pick: int) -> None:
        data = self.data
        data.team.run(
            seeding.accept,
            self._blocks,
            data.rows,
            self._best,
            self._count,
            self._coverage,
            work=data.n / 2,
        )
        self.picks[self._count] = pick
        self._count += 1

    def add_first(self, uniform: float) -> None:
        """Draw the first seed by weight."""
        picks = self._draw(np.array([uniform]))
        self._coverage.closest[:] = np.finfo(np.float64).max
        with np.errstate(over="ignore"):
            self._try(place(self.data, self.data.take(picks)), 0)
        self._best, self._trial = self._trial, self._best
        self._accept(picks[0])

    def add_best(self, uniforms: Array) -> None:
        """Draw candidates by weighted squared distance, and keep the first that gains the most."""
        picks, best = self._draw(uniforms), (-1.0, 0)
        for first in range(0, len(picks), LANES):
            candidates = place(self.data, self.data.take(picks[first : first + LANES]))
            caps = self._screen_candidates(candidates)
            for j in map(int, np.argsort(-caps, kind="stable")):
                if caps[j] < best[0]:
                    break
                if (
                    picks[first + j] not in picks[: first + j]
                    and (rank := (self._try(candidates, j), -first - j)) > best
                ):
                    best, self._best, self._trial = rank, self._trial, self._best
        self._accept(picks[-best[1]])


def kmeans_plusplus(
    data: Dataset,
    k: int,
    random_state: np.random.RandomState,
    trials: int | None = None,
    advance: Callable[[], object] = lambda: None,
) -> Seeding:
    """Pick k rows, calling `advance` after each."""
    state = Seeding(data, k)
    state.add_first(random_state.random_sample())
    advance()
    for _ in range(k - 1):
        state.add_best(random_state.uniform(size=trials or 2 + int(math.log(k))))
        advance()
    return state
