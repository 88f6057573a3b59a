"""Mini-batch K-Means: its random batches, its start, and its loop with the rules for stopping."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.minibatch_step import Draws, Rules, Step, Stepper, Tally
from fleetmeans.engine.fit.sampler import Sampler
from fleetmeans.engine.fit.shard import label_rows
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.seed.random import every_row
from fleetmeans.engine.seed.start import Starts
from fleetmeans_kernels.runtime.jit import Array

#: Rows that are drawn at a time, unless one batch has more. This shapes the random stream.
DRAWN_ROWS = 1 << 14
#: A lack of improvement ends no fit before there have been this many rows for each center, or
#: ENOUGH_PASSES passes over the rows if that is less.
SETTLING_ROWS = 256
#: With fewer rows than this for each center, they come in shuffled passes. A row that is drawn
#: twice would add to its center's noise.
SHUFFLED_ROWS = 1024
#: A fit ends after this many passes over the rows, since further ones gain less than they cost,
ENOUGH_PASSES = 2
#: but not before it has taken this many times `max_no_improvement` steps.
PASSES_PATIENCE = 3
#: The inertia is smoothed over half a pass, or over this many rows for each center if that is less.
SMOOTHED_ROWS = 50
#: The second of those two spans is at least this many steps.
SMOOTHED_STEPS = 5
#: `_Forgetting` counts the start as this many rows for each center, which slows its first steps.
START_ROWS = 32


class BatchSettings(NamedTuple):
    """The parameters that only mini-batch has."""

    size: int  # the rows in a batch
    init_size: int  # the rows in a sample that a start is seeded from
    reassignment_ratio: float  # a center with less than this share of the top count may start anew
    max_no_improvement: int | None  # the steps without a new least inertia that end a fit, if any
    measures_shift: bool  # whether each step is to find out how far the centers move


class _ScoredStart(NamedTuple):
    centers: Matrix
    inertia: float  # of the validation sample, or zero if it was not measured


def best_start(sampler: Sampler, settings: Settings, size: int, observer: Observer) -> Matrix:
    """Return the first of the starts that give a validation sample the least inertia.

    Each of `settings.restarts` starts is seeded from a sample of its own. A sample is `size` draws,
    or all rows if that gives too few. With fewer than k rows of positive weight (`members`), the
    start is those rows, repeated.
    """
    data = sampler.data
    k = settings.k
    restarts = settings.restarts
    if data.members < k:
        return every_row(data, k)
    validation = sampler.sample(size, 1)
    method = settings.init if isinstance(settings.init, str) else "given"

    def scored_start(number: int) -> _ScoredStart:
        observer.say(f"Init {number}/{restarts} with method {method}")
        rows = sampler.sample(size, k).gathered()
        start = Starts(rows, k, settings.init).choose(settings.random_state, observer)
        if restarts == 1 and not observer.watches:
            return _ScoredStart(start, 0.0)
        total = label_rows(validation, start).inertias.sum() + validation.idle_inertia
        inertia = data.metric.reported(total)  # as users see it: halved under the cosine metric
        observer.say(f"Inertia for init {number}/{restarts}: {inertia}")
        return _ScoredStart(start, inertia)

    starts = map(scored_start, range(1, restarts + 1))
    return min(starts, key=lambda start: start.inertia).centers


def _batches(sampler: Sampler, size: int, count: int, k: int) -> Iterator[Array]:
    """Yield `count` random batches for k centers, each as `size` row numbers of the matrix."""
    data = sampler.data
    shuffles = data.weights is None and data.n < SHUFFLED_ROWS * k
    drawn = np.empty(0, np.int64)
    for done in range(count):
        if len(drawn) < size:
            batches = min(max(DRAWN_ROWS // size, 1), count - done)
            more = sampler.shuffled() if shuffles else sampler.draw(batches * size)
            # `subset` has their numbers in the whole matrix, of which `data` may be a part.
            drawn = np.concatenate([drawn, data.select(more).rows.subset])
        yield drawn[:size]
        drawn = drawn[size:]


class _Forgetting:
    """Shrinks the masses before each step, so that a batch at time t weighs in proportion to t^2.

    Time is counted in rows. The first batches were labeled by poor centers, and a plain running
    mean takes very long to outgrow them.
    """

    def __init__(self, k: int, size: int) -> None:
        self._size = size
        self._time = START_ROWS * k
        self._rows = 0
        #: What `_rows` has become by the shrinking.
        self._remembered = 0.0

    def next_factor(self, is_noisy: bool) -> float:
        """Return what the masses are to be multiplied by before the next batch.

        Centers that are noisy forget nothing, since that would add to their noise.
        """
        factor = 1.0 if is_noisy else (self._time / (self._time + self._size)) ** 2
        self._time += self._size
        self._rows += self._size
        self._remembered = self._remembered * factor + self._size
        return factor

    @property
    def restoring_factor(self) -> float:
        """The factor that brings the masses back to those of all rows so far, without shrinking."""
        return self._rows / self._remembered


class _Progress:
    """A smoothed inertia of the batches, and whether further steps promise too little."""

    def __init__(self, n: int, k: int, batches: BatchSettings) -> None:
        size = batches.size
        half_pass = (n + 1) / (2 * size)
        smoothed_steps = min(half_pass, max(SMOOTHED_ROWS * k / size, SMOOTHED_STEPS))
        #: The share that a new step has in the smoothed inertia.
        self._rate = min(1 / smoothed_steps, 1)
        patience = batches.max_no_improvement
        self._patience = math.inf if patience is None else patience
        #: The first step at which a lack of improvement may end the fit.
        self._earliest = min(SETTLING_ROWS * k, ENOUGH_PASSES * n) / size
        #: The step at which the fit ends even if it improves. Infinite without a patience.
        self._latest = max(ENOUGH_PASSES * n / size, PASSES_PATIENCE * self._patience)
        self._steps = 0
        self._best = math.inf
        self._steps_since_best = 0
        self.inertia = math.nan

    def add(self, inertia: float) -> None:
        """Take note of a step's mean inertia."""
        self._steps += 1
        if self._steps <= 2:  # the first inertia is that of the start, so the second replaces it
            self.inertia = inertia
            self._best = inertia
            return
        self.inertia += (inertia - self.inertia) * self._rate
        if self.inertia < self._best:
            self._best = self.inertia
            self._steps_since_best = 0
        else:
            self._steps_since_best += 1

    @property
    def reason_to_stop(self) -> str | None:
        """Why the fit should end now, or None."""
        if self._steps <= 1:
            return None
        if self._steps >= self._earliest and self._steps_since_best >= self._patience:
            return "lack of improvement in inertia"
        if self._steps >= self._latest:
            return "enough passes over the rows"
        return None


class BatchFit(NamedTuple):
    """The result of a mini-batch fit."""

    centers: Matrix
    tally: Tally  # each center's count and mass, from which `partial_fit` can go on
    steps: list[Step]  # each batch's mean inertia, the centers' shift, and how many started anew
    inertia: float  # of all rows, as estimated from the batches


def _say_step(
    observer: Observer, step: Step, step_name: str, smoothed: float | None, metric: Metric
) -> None:
    """Print scikit-learn's lines for a step. The first step has no `smoothed` inertia."""
    if step.reassigned:
        observer.say(f"[MiniBatchKMeans] Reassigning {step.reassigned} cluster centers.")
    line = f"Minibatch {step_name}: mean batch inertia: {metric.reported(step.inertia)}"
    if smoothed is not None:
        line += f", ewa inertia: {metric.reported(smoothed)}"
    observer.say(line)


def fit_minibatch(
    data: Dataset, settings: Settings, batches: BatchSettings, observer: Observer = SILENT
) -> BatchFit:
    """Step through random batches until the inertia or the centers settle."""
    k = settings.k
    size = batches.size
    count = settings.max_iter * data.n // size
    sampler = Sampler(data, settings.random_state)
    start = best_start(sampler, settings, batches.init_size, observer)
    drawn = _batches(sampler, size, count, k)
    first = next(drawn)
    # A batch has no weights, since its rows are drawn by weight.
    batch = data.select(np.zeros(size, int))  # each step writes its own row numbers into this
    batch.rows.subset[:] = first
    ratio = batches.reassignment_ratio
    # `balances` turns on the rule for light centers.
    rules = Rules(ratio, balances=ratio > 0, draws=Draws(settings.random_state))
    # The last argument is the number of steps that its assigner is planned for.
    stepper = Stepper(batch, start, Tally.empty(k), rules, min(count, tuning.USUAL_STEPS))
    means = stepper.means  # the centers and their masses
    forgetting = _Forgetting(k, size)
    progress = _Progress(data.n, k, batches)
    tolerance = Tolerance.of(settings.tol, data)
    steps = []
    observer.steps_started(count)
    for index, rows in enumerate(itertools.chain([first], drawn)):
        observer.step_begins()
        batch.rows.subset[:] = rows
        # The centers are noisy if many rows of the last batch were better off at light ones.
        means.masses *= forgetting.next_factor(stepper.is_noisy)
        total, shift, reassigned = stepper.step(measures_shift=batches.measures_shift)
        step = Step(total / size, shift, reassigned)
        steps.append(step)
        progress.add(step.inertia)
        step_name = f"step {index + 1}/{count}"
        if observer.watches:
            smoothed = progress.inertia if index else None
            _say_step(observer, step, step_name, smoothed, data.metric)
            observer.stepped(index, step.inertia, shift, lambda: means.export().astype(data.dtype))
        if observer.stopped:
            break
        if index and settings.tol > 0:
            counts = stepper.tally.counts  # the weight that each center has been given
            # Forgetting lengthens the steps, which must not change what `tol` means.
            plain_shift = shift / forgetting.restoring_factor**2
            inertia = step.inertia * counts.sum()  # as if of all rows so far
            # `covers` compares the shift with `tol` times the mean variance of a feature, which it
            # takes from `data`. The other arguments only tell whether far clusters inflate that
            # variance: `inertia` over the sum of `counts` is the spread within the clusters, and
            # the centers, weighted by `counts`, give that between them. A slowly falling inertia
            # would skip this check, but batches differ by chance, so the earlier inertia is given
            # as infinite.
            if tolerance.covers(plain_shift, (math.inf, inertia), counts, means.export):
                observer.say(f"Converged (small centers change) at {step_name}")
                break
        reason = progress.reason_to_stop
        if reason:
            observer.say(f"Converged ({reason}) at {step_name}")
            break
    # With fewer rows than centers, the start has a center on every row and cannot be improved.
    centers = start if data.members < k else means.export()
    means.masses *= forgetting.restoring_factor
    total = progress.inertia * data.total_weight + data.idle_inertia
    return BatchFit(centers.astype(data.dtype), stepper.tally, steps, total)
