"""Mini-batch K-Means: its random batches, its start, and its loop with the rules for stopping."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.minibatch_step import Step, Stepper, Tally
from fleetmeans.engine.fit.relocation import relocate
from fleetmeans.engine.fit.shard import label_rows
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.seed.random import every_row
from fleetmeans.engine.seed.start import Starts
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.draw import search_ends

# Batches are drawn for many steps at a time, so that sparse centers are laid out for exactly the
# terms to come. These numbers shape the random stream.
#: Steps in the first draw, within which many fits end. A later one is twice as long as all before.
FIRST_STEPS = 96
#: The most passes over the rows in a later draw.
DRAWN_PASSES = 3
#: The most rows in any draw, unless one batch has more.
DRAWN_ROWS = 1 << 22
#: A start is primed if a batch has fewer rows than this for each center,
PRIMED_BELOW = 4
#: on a sample with so many rows for each center, by so many iterations.
PRIMING_ROWS, PRIMING_ITERATIONS = 48, 3
#: A plateau ends no fit before so many rows for each center, or so many passes over the rows.
SETTLING_ROWS, SETTLING_PASSES = 128, 3


class BatchSettings(NamedTuple):
    """The parameters that only mini-batch has."""

    size: int
    init_size: int
    reassignment_ratio: float
    max_no_improvement: int | None
    measures_shift: bool


class Sampler:
    """Draws rows in proportion to their weights, at a cost that follows the draw's size."""

    def __init__(self, data: Dataset, random_state: np.random.RandomState) -> None:
        self.data, self._random_state, self._ends = data, random_state, None
        if data.weights is not None:
            self._ends = data.weights / data.weights.max()
            np.cumsum(self._ends, out=self._ends)

    def draw(self, size: int) -> Array:
        """Return the numbers of that many rows, with repeats."""
        if self._ends is None:
            return self._random_state.randint(0, self.data.n, size)
        targets, rows = self._random_state.random_sample(size), np.empty(size, np.int64)
        np.multiply(np.subtract(1, targets, out=targets), self._ends[-1], out=targets)
        self.data.team.run(
            search_ends, size, self._ends, targets, rows, work=tuning.DRAW_ROWS(size)
        )
        return rows

    def sample(self, size: int, least: int) -> Dataset:
        """Return a weighted sample that stands for the rows, with at `least` that many rows."""
        if size < self.data.members:
            rows, counts = np.unique(self.draw(size), return_counts=True)
            if len(rows) >= least:
                return self.data.select(rows, counts.astype(np.float64))
        return self.data.positive()


def best_start(sampler: Sampler, settings: Settings, size: int, observer: Observer) -> Matrix:
    """Return the best of some starts, each seeded from one sample and judged on another."""
    data, k, restarts = sampler.data, settings.k, settings.restarts
    if data.members < k:
        return every_row(data, k)
    judged, best, lowest = sampler.sample(size, 1), None, math.inf
    for index in range(1, restarts + 1):
        method = settings.init if isinstance(settings.init, str) else "given"
        observer.say(f"Init {index}/{restarts} with method {method}")
        rows, score = sampler.sample(size, k).gathered(), 0.0
        start = Starts(rows, k, settings.init).choose(settings.random_state, observer)
        if restarts > 1 or observer.watches:
            score = data.metric.reported(
                label_rows(judged, start).inertias.sum() + judged.idle_inertia
            )
            observer.say(f"Inertia for init {index}/{restarts}: {score}")
        if score < lowest:
            best, lowest = start, score
    return best


def _primed(sampler: Sampler, start: Matrix, settings: Settings, size: int) -> tuple[Matrix, Tally]:
    """Return the start after some iterations on a sample, if a batch has few rows for each center.

    Otherwise the centers that get rows first would become short means, and draw all other rows.
    """
    k, data = settings.k, sampler.data
    if size >= min(PRIMED_BELOW * k, data.members) or not isinstance(settings.init, str):
        return start, Tally.empty(k)
    sample = sampler.sample(PRIMING_ROWS * k, k).gathered()
    run = fit_kmeans(
        sample,
        settings._replace(init=lambda *_: start, restarts=1, max_iter=PRIMING_ITERATIONS, tol=0),
    )
    assert run.labels is not None
    # The steps count each drawn row as one.
    unit = min(PRIMING_ROWS * k, data.members) / sample.total_weight
    counts = unit * np.bincount(run.labels, sample.weights, k)
    masses = counts - unit * run.inertias / 2 if data.metric.scales_rows else counts.copy()
    return run.centers, Tally(counts, np.maximum(masses, 0), 0)


def _batches(sampler: Sampler, stepper: Stepper, size: int, count: int) -> Iterator[None]:
    """Put one random batch after another in the stepper, `count` in all."""
    done, data = 0, sampler.data
    while done < count:
        steps = max(FIRST_STEPS, min(2 * done, DRAWN_PASSES * data.n // size))
        steps = min(steps, max(DRAWN_ROWS // size, 1), count - done)
        coming = data.select(sampler.draw(steps * size))
        if not done or data.layout.name == "csr":  # dense centers have room for any rows
            stepper.make_room(
                coming.select(np.arange(size)), coming, min(count, tuning.USUAL_STEPS)
            )
        for rows in coming.rows.subset.reshape(steps, size):
            stepper.batch.rows.subset[:] = rows
            yield
        done += steps


class _Plateau:
    """A smoothed inertia of the batches, and how long it has not reached a new low."""

    def __init__(self, rate: float) -> None:
        self._rate, self._best = min(rate, 1), math.inf
        self.value, self.length = math.nan, 0

    def add(self, inertia: float) -> None:
        old = inertia if math.isnan(self.value) else self.value
        self.value = old * (1 - self._rate) + inertia * self._rate
        self.length = 0 if self.value < self._best else self.length + 1
        self._best = min(self._best, self.value)


class BatchFit(NamedTuple):
    """The result of a mini-batch fit."""

    centers: Matrix
    tally: Tally
    steps: list[Step]  # with the batches' mean inertia
    inertia: float  # of all rows, as estimated from the batches


def fit_minibatch(
    data: Dataset, settings: Settings, batches: BatchSettings, observer: Observer = SILENT
) -> BatchFit:
    """Step through random batches until the inertia or the centers settle."""
    sampler, size, reported = (
        Sampler(data, settings.random_state),
        batches.size,
        data.metric.reported,
    )
    start, steps = best_start(sampler, settings, batches.init_size, observer), []
    count, tolerance = settings.max_iter * data.n // size, Tolerance.of(settings.tol, data)
    start, tally = _primed(sampler, start, settings, size)
    stepper = Stepper(start, tally, batches.reassignment_ratio, settings.random_state)
    plateau = _Plateau(2 * size / (data.n + 1))
    patience = math.inf if batches.max_no_improvement is None else batches.max_no_improvement
    earliest = max(min(SETTLING_ROWS * settings.k, SETTLING_PASSES * data.n) // size, 1)
    observer.steps_started(count)
    for index, _ in enumerate(_batches(sampler, stepper, size, count)):
        observer.step_begins()
        step = stepper.step(measure_shift=batches.measures_shift)
        steps.append(step := step._replace(inertia=step.inertia / size))
        if index:  # the first batch has met only the start
            plateau.add(step.inertia)
        position = f"step {index + 1}/{count}"
        if observer.watches:
            if step.reassigned:
                observer.say(f"[MiniBatchKMeans] Reassigning {step.reassigned} cluster centers.")
            smoothed = f", ewa inertia: {reported(plateau.value)}" if index else ""
            observer.say(
                f"Minibatch {position}: mean batch inertia: {reported(step.inertia)}{smoothed}"
            )
            observer.stepped(
                index, step.inertia, step.shift, lambda: stepper.export().astype(data.dtype)
            )
        if observer.stopped:
            break
        if index and settings.tol > 0:
            counts = stepper.tally.counts
            inertias = math.inf, step.inertia * counts.sum()
            if tolerance.covers(step.shift, inertias, counts, stepper.export):
                observer.say(f"Converged (small centers change) at {position}")
                break
        if index >= earliest and plateau.length >= patience:
            observer.say(f"Converged (lack of improvement in inertia) at {position}")
            break
    centers = start if data.members < settings.k else stepper.export()  # or each row is a center
    mean = plateau.value if len(steps) > 1 else steps[0].inertia
    total = mean * data.total_weight + data.idle_inertia
    return BatchFit(centers.astype(data.dtype), stepper.tally, steps, total)


def partial_step(
    data: Dataset,
    centers: Any,
    tally: Tally,
    ratio: float,
    random_state: np.random.RandomState,
    kept: list[Stepper],
    relocates: bool,
) -> Stepper:
    """Take one step with all rows of positive weight, in the buffers of a `kept` stepper if it can.

    If it `relocates`, a batch that is out of order makes centers move to it first. If the step's
    own buffers are worth keeping, they are in `kept` afterwards.
    """
    small = (
        data.layout.name == "dense"
        and data.weights is None
        and data.n * data.d <= tuning.KEPT_BATCH_VALUES
    )
    stepper = kept.pop() if kept else None
    if not (small and stepper and stepper.take_over(data, centers, tally, ratio, random_state)):
        # A copy, lest the user's rows be kept alive or written to.
        batch = data.select(np.arange(data.n)).gathered(always=True) if small else data.positive()
        stepper = Stepper(centers, tally, ratio, random_state)
        stepper.make_room(batch, batch)
    stepper.step(measure_shift=relocates)
    if stepper.strain:
        batch, matrix = stepper.batch, centers.export() if isinstance(centers, Centers) else centers
        if moved := relocate(batch, matrix, tally, stepper.strain, random_state):
            stepper = Stepper(*moved, ratio, random_state)
            stepper.make_room(batch, batch)
            stepper.step()
    kept += [stepper] * small
    return stepper
