"""The steps of greedy k-means++, as one loop over jobs that stays in compiled code."""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.runtime.queue import COUNTS
from fleetmeans_kernels.seed.plusplus import (
    BLOCK,
    KEEPS_WINS,
    LOADED,
    LOST,
    SEEDS,
    SHORTFALL,
    TRIED,
    SeedDistances,
    Wins,
    sum_mass,
)
from fleetmeans_kernels.simd import vector

#: A screen has failed when it leaves this share of the rows open to a candidate,
OPEN_SHARE = 0.25
#: and the candidate wins less than this share of those.
WON_SHARE = 0.1
#: Far more than the rounding of the sums of caps and gains.
_CAP_MARGIN = 1 + 2.0**-20


class SeedingJobs(NamedTuple):
    """The bound jobs of a step."""

    load: Array  # makes the rows in `SeedDistances.loaded` the candidates
    screen: Array  # fills `OpenRows`; empty if there is no screen
    attempt: Array  # `try_candidate`
    accept: Array  # `accept`


class Steps(NamedTuple):
    """What the loop draws from, works in and writes."""

    uniforms: Array  # (k, trials) float64; the first seed takes only the first of its row
    picks: Array  # (k,) int64: the seeds
    drawn: Array  # (trials,) int64: a step's different candidates
    caps: Array  # (LANES,) float64: the most that each loaded candidate can gain
    to_scaled: float  # turns a squared distance into the screen's units


@inlined
def _row_at(seeds: SeedDistances, target: float) -> int:
    """Return the row at which the running mass passes a target, or else the last with any mass."""
    chosen = 0
    left = 0.0
    row = 0
    for block in range(seeds.mass.size):
        if vector.get(seeds.mass, block) > 0:
            chosen = block
            left = target
            target -= vector.get(seeds.mass, block)
            if target < 0:
                break
    for i in range(chosen * BLOCK, vector.minimum((chosen + 1) * BLOCK, seeds.closest.size)):
        mass = vector.get(seeds.closest, i) * (
            vector.get(seeds.weights, i) if seeds.weights.size else 1.0
        )
        if mass > 0:
            row = i
            left -= mass
            if left < 0:
                break
    return row


@inlined
def _sum(values: Array) -> float:
    result = 0.0
    for at in range(values.size):
        result += vector.get(values, at)
    return result


@inlined
def _draw(seeds: SeedDistances, steps: Steps, step: int) -> int:
    """List in `drawn` the different rows that a step's uniform numbers hit, and count them."""
    whole = _sum(seeds.mass)
    count = 0
    trials = steps.drawn.size
    for trial in range(trials if step else 1):
        target = vector.get(steps.uniforms, step * trials + trial) * whole
        row = (
            _row_at(seeds, target) if whole > 0 else vector.get(steps.picks, 0)
        )  # all are on a seed
        at = 0
        while at < count and vector.get(steps.drawn, at) != row:
            at += 1
        vector.store(steps.drawn, at, row)
        count += at == count
    return count


@inlined
def _load(
    queue: Array,
    jobs: SeedingJobs,
    seeds: SeedDistances,
    gains: Array,
    steps: Steps,
    first: int,
    last: int,
) -> bool:
    """Make up to LANES of `drawn[first:last]` the candidates, screen them and fill `caps`."""
    count = seeds.state[LOADED] = vector.minimum(last - first, LANES)
    for j in range(count):
        vector.store(seeds.loaded, j, vector.get(steps.drawn, first + j))
    screens = jobs.screen.size > 0 and seeds.state[SEEDS] > 0
    going = run_job(queue, jobs.load) and (not screens or run_job(queue, jobs.screen))
    caps = vector.splat(0.0 if screens else np.inf)
    for block in range(len(gains) if screens else 0):
        caps += vector.load(gains, block * LANES)
    vector.store(steps.caps, 0, caps / steps.to_scaled)
    return going


@inlined
def _try(queue: Array, jobs: SeedingJobs, seeds: SeedDistances, j: int, keeps_wins: bool) -> bool:
    seeds.state[TRIED] = j
    seeds.state[KEEPS_WINS] = keeps_wins
    seeds.state[SHORTFALL] = 0
    return run_job(queue, jobs.attempt)


@inlined
def _set_rates(seeds: SeedDistances, steps: Steps, cap: float, best_gain: float) -> None:
    """Set `rates` so that SHORTFALL reaches LOST once a candidate must stay below `best_gain`."""
    rate = 0.0
    if best_gain > 0 and cap < np.inf:
        rate = LOST / (cap * _CAP_MARGIN - best_gain)
    if not rate / steps.to_scaled < np.inf:
        rate = 0.0
    vector.store(seeds.rates, 0, rate / steps.to_scaled)
    vector.store(seeds.rates, 1, rate)


@inlined
def _most_promising(caps: Array, count: int) -> int:
    best = 0
    for j in range(1, count):
        best = j if vector.get(caps, j) > vector.get(caps, best) else best
    return best


@inlined
def _add_seed(
    queue: Array, jobs: SeedingJobs, seeds: SeedDistances, gains: Array, wins: Wins, steps: Steps
) -> tuple[bool, bool]:
    """Keep the first of a step's candidates that gains the most.

    Returns whether to go on, and whether the screen has failed.
    """
    step = seeds.state[SEEDS]
    count = _draw(seeds, steps, step)
    best = 0
    most = -1.0
    failed = False
    for first in range(0, count, LANES):
        if not _load(queue, jobs, seeds, gains, steps, first, count):
            return False, failed
        kept = -1  # the candidate whose wins are stored, which is the likeliest winner
        for _ in range(seeds.state[LOADED]):
            j = _most_promising(steps.caps, seeds.state[LOADED])
            if vector.get(steps.caps, j) < most:
                break
            _set_rates(seeds, steps, vector.get(steps.caps, j), most)
            vector.store(steps.caps, j, -np.inf)
            kept = j if most < 0 else kept
            if not _try(queue, jobs, seeds, j, most < 0):
                return False, failed
            measured = jobs.attempt[COUNTS]
            won = jobs.attempt[COUNTS + 1]
            failed |= measured > OPEN_SHARE * seeds.closest.size and won < WON_SHARE * measured
            gain = _sum(wins.gain) if seeds.state[SHORTFALL] < LOST else -1.0
            if gain > most or (gain == most and first + j < best):
                best = first + j
                most = gain
        _set_rates(seeds, steps, np.inf, most)
        if (
            best >= first
            and best != first + kept
            and not _try(queue, jobs, seeds, best - first, True)
        ):
            return False, failed
    steps.picks[step] = vector.get(steps.drawn, best)
    seeds.state[SEEDS] = step + 1
    return run_job(queue, jobs.accept), failed


@kernel
def add_seeds(
    queue: Array,
    jobs: SeedingJobs,
    seeds: SeedDistances,
    gains: Array,
    wins: Wins,
    steps: Steps,
    until: int,
    fragile: bool,
) -> int:
    """Add seeds until there are so many, and return how many there are.

    It returns early after Ctrl-C and, if the screen is `fragile`, once that has failed.
    """
    if seeds.state[SEEDS] == 0:  # all rows are equally far, so the first is drawn by weight alone
        for i in range(seeds.closest.size):
            vector.store(seeds.closest, i, 1.0)
        for block in range(seeds.mass.size):
            sum_mass(seeds, block)
    while seeds.state[SEEDS] < until:
        going, failed = _add_seed(queue, jobs, seeds, gains, wins, steps)
        if not going or (failed and fragile):
            break
    return seeds.state[SEEDS]
