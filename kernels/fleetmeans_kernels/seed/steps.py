"""The steps of greedy k-means++, as one loop over jobs that stays in compiled code.

`seeds.closest` has each row's squared distance to the nearest seed so far, and `seeds.mass` its
weighted sum over each *chunk* of CHUNK_ROWS rows. A candidate *wins* the rows that are nearer to it
than that. The screen leaves *open* those that it may win, and to *try* it is to measure them.

The jobs are steered by `seeds.state`. SEEDS counts the seeds, and LOADED the candidates in
`seeds.loaded`. TRIED is the one to try, and KEEPS_WINS says whether to store the rows that it wins.
A try adds cap * CAP_RATE - gain * GAIN_RATE, by `seeds.rates`, to SHORTFALL for each chunk, and
stops when that reaches LOST. `run_job` runs a job, and returns False after Ctrl-C or a halt.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.runtime.queue import COUNTS
from fleetmeans_kernels.seed.plusplus import (
    CAP_RATE,
    CHUNK_ROWS,
    GAIN_RATE,
    KEEPS_WINS,
    LOADED,
    LOST,
    SEEDS,
    SHORTFALL,
    TRIED,
    SeedDistances,
    sum_mass,
)
from fleetmeans_kernels.simd import vector

#: A screen has failed when it leaves more than this share of the rows open to a candidate,
OPEN_SHARE = 0.25
#: and the candidate wins less than this share of those.
WON_SHARE = 0.1
#: A factor on a cap that is far more than the rounding of the sums of caps and gains.
_CAP_MARGIN = 1 + 2.0**-20
#: Stands for a gain that is not known. Every true gain is greater.
_NO_GAIN = -1.0


class SeedingJobs(NamedTuple):
    """The bound jobs of a step."""

    load: Array  # makes the rows in `SeedDistances.loaded` the candidates
    screen: Array  # finds their open rows and `Steps.chunk_caps`; empty if there is no screen
    attempt: Array  # tries one; its two counts are the rows measured and the rows won
    accept: Array  # makes one a seed: its stored wins go into `closest` and `mass`


class Steps(NamedTuple):
    """What the loop draws from, works in and writes."""

    uniforms: Array  # (k, trials) random float64 in [0, 1); the first seed takes only one
    picks: Array  # (k,) int64: the numbers of the rows that are the seeds
    drawn: Array  # (trials,) int64: the numbers of a step's different candidates
    caps: Array  # (LANES,) float64: the most that each loaded candidate can gain
    chunk_caps: Array  # (chunks, LANES) float64: each candidate's cap, in the screen's units
    chunk_gains: Array  # (chunks,) float64: the gain of the candidate that was tried last
    to_scaled: float  # turns a squared distance into the screen's units


@inlined
def _row_at(seeds: SeedDistances, target: float) -> int:
    """Return the row at which the running sum of weight * `closest` passes `target`.

    If rounding keeps the sum from passing it, that is the last row that adds anything.
    """
    found_chunk = 0
    target_in_chunk = 0.0
    for chunk in range(seeds.mass.size):
        if vector.get(seeds.mass, chunk) > 0:
            found_chunk = chunk
            target_in_chunk = target
            target -= vector.get(seeds.mass, chunk)
            if target < 0:
                break
    row = 0
    first = found_chunk * CHUNK_ROWS
    for i in range(first, vector.minimum(first + CHUNK_ROWS, seeds.closest.size)):
        weight = vector.get(seeds.weights, i) if seeds.weights.size else 1.0
        mass = vector.get(seeds.closest, i) * weight
        if mass > 0:
            row = i
            target_in_chunk -= mass
            if target_in_chunk < 0:
                break
    return row


@inlined
def _sum(values: Array) -> float:
    """Return the sum of the values, taken in order."""
    result = 0.0
    for at in range(values.size):
        result += vector.get(values, at)
    return result


@inlined
def _draw(seeds: SeedDistances, steps: Steps, step: int) -> int:
    """List in `drawn` the different rows that a step's uniform numbers hit, and count them."""
    total_mass = _sum(seeds.mass)
    count = 0
    trials = steps.drawn.size
    for trial in range(trials if step else 1):
        row = vector.get(steps.picks, 0)  # serves if every row is on a seed already
        if total_mass > 0:
            row = _row_at(seeds, vector.get(steps.uniforms, step * trials + trial) * total_mass)
        at = 0
        while at < count and vector.get(steps.drawn, at) != row:
            at += 1
        if at == count:
            vector.store(steps.drawn, count, row)
            count += 1
    return count


@inlined
def _load(
    queue: Array, jobs: SeedingJobs, seeds: SeedDistances, steps: Steps, first: int, last: int
) -> bool:
    """Load up to LANES of `drawn[first:last]` as the candidates, screen them and fill `caps`.

    Without a screen, and for the first seed, the caps are infinite. Returns False after Ctrl-C.
    """
    count = vector.minimum(last - first, LANES)
    seeds.state[LOADED] = count
    for j in range(count):
        vector.store(seeds.loaded, j, vector.get(steps.drawn, first + j))
    if not run_job(queue, jobs.load):
        return False
    caps = vector.splat(np.inf)
    if jobs.screen.size > 0 and seeds.state[SEEDS] > 0:
        if not run_job(queue, jobs.screen):
            return False
        caps = vector.splat(0.0)
        for chunk in range(len(steps.chunk_caps)):
            caps += vector.load(steps.chunk_caps, chunk * LANES)
    vector.store(steps.caps, 0, caps / steps.to_scaled)
    return True


@inlined
def _try(queue: Array, jobs: SeedingJobs, seeds: SeedDistances, j: int, keeps_wins: bool) -> bool:
    """Try loaded candidate j, which fills `Steps.chunk_gains`. Return False after Ctrl-C."""
    seeds.state[TRIED] = j
    seeds.state[KEEPS_WINS] = keeps_wins
    seeds.state[SHORTFALL] = 0
    return run_job(queue, jobs.attempt)


@inlined
def _screen_has_failed(jobs: SeedingJobs, n: int) -> bool:
    """Tell whether the candidate just tried had many of the n rows open, and won few of those."""
    measured = jobs.attempt[COUNTS]
    won = jobs.attempt[COUNTS + 1]
    return measured > OPEN_SHARE * n and won < WON_SHARE * measured


@inlined
def _set_rates(seeds: SeedDistances, steps: Steps, cap: float, best_gain: float) -> None:
    """Set `rates` so that SHORTFALL reaches LOST once a candidate must stay below `best_gain`.

    That is when it has fallen short of its `cap` by cap - best_gain. An infinite cap sets zeros.
    """
    rate = 0.0
    if best_gain > 0 and cap < np.inf:
        rate = LOST / (cap * _CAP_MARGIN - best_gain)
    if not rate / steps.to_scaled < np.inf:
        rate = 0.0
    vector.store(seeds.rates, CAP_RATE, rate / steps.to_scaled)
    vector.store(seeds.rates, GAIN_RATE, rate)


@inlined
def _highest_cap(caps: Array, count: int) -> int:
    """Return the index of the first greatest of `caps[:count]`."""
    best = 0
    for j in range(1, count):
        if vector.get(caps, j) > vector.get(caps, best):
            best = j
    return best


@inlined
def _add_seed(
    queue: Array, jobs: SeedingJobs, seeds: SeedDistances, steps: Steps
) -> tuple[bool, bool]:
    """Draw a step's candidates, and make the first of those with the most gain the next seed.

    They are loaded LANES at a time, and tried from the highest cap down. Returns False after Ctrl-C
    and else True; and whether the screen has failed.
    """
    step = seeds.state[SEEDS]
    count = _draw(seeds, steps, step)
    best = 0  # an index into `drawn`
    best_gain = _NO_GAIN
    failed = False
    for first in range(0, count, LANES):
        if not _load(queue, jobs, seeds, steps, first, count):
            return False, failed
        stored = -1  # the index into `drawn` of the loaded candidate whose wins are stored
        for _ in range(seeds.state[LOADED]):
            j = _highest_cap(steps.caps, seeds.state[LOADED])
            cap = vector.get(steps.caps, j)
            if cap < best_gain:
                break
            vector.store(steps.caps, j, -np.inf)  # marks it as tried
            _set_rates(seeds, steps, cap, best_gain)
            keeps_wins = best_gain == _NO_GAIN  # the first one tried is the likeliest to be best
            if keeps_wins:
                stored = first + j
            if not _try(queue, jobs, seeds, j, keeps_wins):
                return False, failed
            failed |= _screen_has_failed(jobs, seeds.closest.size)
            gain = _sum(steps.chunk_gains) if seeds.state[SHORTFALL] < LOST else _NO_GAIN
            if gain > best_gain or (gain == best_gain and first + j < best):
                best = first + j
                best_gain = gain
        is_loaded = best >= first
        if is_loaded and best != stored:  # so it is tried again, in full, to store its wins
            _set_rates(seeds, steps, np.inf, best_gain)
            # True is `keeps_wins`.
            if not _try(queue, jobs, seeds, best - first, True):
                return False, failed
    steps.picks[step] = vector.get(steps.drawn, best)
    seeds.state[SEEDS] = step + 1
    return run_job(queue, jobs.accept), failed


@kernel
def add_seeds(
    queue: Array,
    jobs: SeedingJobs,
    seeds: SeedDistances,
    steps: Steps,
    until: int,
    stops_on_failure: bool,
) -> int:
    """Add seeds to `steps.picks` until there are `until` of them, and return how many there are.

    It returns early after Ctrl-C and, with `stops_on_failure`, once the screen has failed. The
    seeds so far are right in any case, since a screen only saves time.
    """
    if seeds.state[SEEDS] == 0:  # all rows are equally far, so the first is drawn by weight alone
        for i in range(seeds.closest.size):
            vector.store(seeds.closest, i, 1.0)
        for chunk in range(seeds.mass.size):
            sum_mass(seeds, chunk)
    while seeds.state[SEEDS] < until:
        goes_on, failed = _add_seed(queue, jobs, seeds, steps)
        if not goes_on or (failed and stops_on_failure):
            break
    return seeds.state[SEEDS]
