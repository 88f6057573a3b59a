"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with the picks of a plain float64 run.

A step screens all its candidates in one pass, which caps what each can gain. Only a candidate that
may be the best has its gain computed by the reference distance, on the rows that it may win.

Rows come in fixed blocks of `BLOCK`, and every sum is by block, so no thread count changes a bit.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import Centers
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import distance
from fleetmeans_kernels.rows import Rows, prefetch_row, weight
from fleetmeans_kernels.screen import UP, Batch, Panels, screen_batch
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import at_most, convert, get, load, maximum, splat, store, total

BLOCK = 512


class Coverage(NamedTuple):
    """How well the seeds so far serve each row."""

    closest: Array  # (n,) float64: the squared distance to the nearest seed
    seed: Array  # (n,) int32: which seed that is
    mass: Array  # (blocks,) float64: the weighted sum of `closest`


class Prospects(NamedTuple):
    """What the screen left open for up to `LANES` candidates."""

    row: Array  # (blocks, BLOCK) uint16: rows that some candidate may win, counted in the block
    mask: Array  # (blocks, BLOCK) uint16: which candidates
    count: Array  # (blocks,) int64
    gain: Array  # (blocks, LANES) float64: at least each candidate's gain, in scaled units


class Wins(NamedTuple):
    """The rows that one candidate would win."""

    row: Array  # (blocks, BLOCK) uint16
    closest: Array  # (blocks, BLOCK) float64
    count: Array  # (blocks,) int64
    gain: Array  # (blocks,) float64


@kernel
def safe_radii(queue: Array, seeds: Rows, candidates: Centers, count: int, out: Array) -> None:
    """Write for each seed the squared radius within which no candidate can win a row from it."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for seed in range(first, last):
            nearest = np.inf
            for j in range(count):
                nearest = min(nearest, distance(seeds, seed, candidates, j))
            out[seed] = nearest * (0.25 - 1e-6)


@inlined
def _fill_batch(
    coverage: Coverage, safe: Array, batch: Batch, first: int, last: int
) -> tuple[int, int]:
    count = 0
    while first < last and count < batch.row.size:
        store(batch.row, count, first)
        count += get(coverage.closest, first) > get(safe, get(coverage.seed, first))
        first += 1
    return first, count


@kernel
def screen_candidates(
    queue: Array,
    rows: Rows,
    candidates: Centers,
    panels: Panels,
    coverage: Coverage,
    safe: Array,
    prospects: Prospects,
    screen: Any,
    batch: Batch,
) -> int:
    """Fill `prospects` for one panel of candidates. Return how many rows were screened."""
    for r in range(batch.row.size):
        store(batch.panel, r, 0)
        store(batch.start, r + 1, r + 1)
    screened, units = 0, panels.scale * panels.scale * UP
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return screened
        for block in range(begin, end):
            first, last = block * BLOCK, min((block + 1) * BLOCK, coverage.closest.size)
            at, gains = block * BLOCK, splat(0.0)
            while first < last:
                first, count = _fill_batch(coverage, safe, batch, first, last)
                screen_batch(screen, rows, candidates, panels, batch, count)
                screened += count
                for r in range(count):
                    i, lower = get(batch.row, r), maximum(load(batch.lower, r * LANES), 0)
                    closest = np.float32(get(coverage.closest, i) * units)
                    mask = at_most(lower * lower, closest)
                    if mask:
                        savings = convert(maximum(closest - lower * lower, 0), np.float64)
                        gains += savings * weight(rows, i)
                        store(prospects.row, at, i - block * BLOCK)
                        store(prospects.mask, at, mask)
                        at += 1
            store(prospects.count, block, at - block * BLOCK)
            store(prospects.gain, block * LANES, gains)


@kernel
def try_candidate(
    queue: Array,
    rows: Rows,
    candidates: Centers,
    j: int,
    coverage: Coverage,
    prospects: Prospects,
    wins: Wins,
) -> int:
    """Fill `wins` for candidate j. Return how many distances that took."""
    rechecks = 0
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return rechecks
        for block in range(begin, end):
            base, gain = block * BLOCK, 0.0
            listed = won = base
            for at in range(base, base + get(prospects.count, block)):
                store(wins.row, listed, get(prospects.row, at))
                listed += get(prospects.mask, at) >> j & 1
            for at in range(base, listed):
                prefetch_row(rows, base + get(wins.row, min(at + 2, listed - 1)))
                i = base + get(wins.row, at)
                exact, closest = distance(rows, i, candidates, j), get(coverage.closest, i)
                gain += weight(rows, i) * maximum(closest - exact, 0)
                store(wins.row, won, i - base)
                store(wins.closest, won, exact)
                won += exact < closest
            rechecks += listed - base
            store(wins.count, block, won - base)
            store(wins.gain, block, gain)


@kernel
def accept(queue: Array, rows: Rows, wins: Wins, seed: int, coverage: Coverage) -> None:
    """Hand the rows in `wins` to a new seed, and sum the mass of the blocks that changed anew."""
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            base, count = block * BLOCK, get(wins.count, block)
            for at in range(base, base + count):
                store(coverage.closest, base + get(wins.row, at), get(wins.closest, at))
                store(coverage.seed, base + get(wins.row, at), seed)
            if count:
                store(coverage.mass, block, _mass(rows, coverage.closest, base))


@inlined
def _mass(rows: Rows, closest: Array, first: int) -> float:
    last, masses = min(first + BLOCK, closest.size), splat(0.0)
    while first + LANES <= last:
        masses += load(closest, first) * (
            load(rows.weights, first) if rows.weights.size else splat(1.0)
        )
        first += LANES
    mass: float = total(masses)
    for i in range(first, last):
        mass += get(closest, i) * weight(rows, i)
    return mass


@kernel
def draw(rows: Rows, coverage: Coverage, uniforms: Array, out: Array) -> None:
    """Write for each uniform number the row at that share of the total mass, which is positive."""
    whole = 0.0
    for mass in coverage.mass:
        whole += mass
    for at in range(uniforms.size):
        # Rounding can carry a target past the end: the last row with any mass then takes it.
        target, chosen, left = uniforms[at] * whole, 0, 0.0
        for block in range(coverage.mass.size):
            if coverage.mass[block] > 0:
                chosen, left = block, target
                target -= coverage.mass[block]
                if target < 0:
                    break
        for i in range(chosen * BLOCK, min((chosen + 1) * BLOCK, coverage.closest.size)):
            mass = get(coverage.closest, i) * weight(rows, i)
            if mass > 0:
                out[at] = i
                left -= mass
                if left < 0:
                    break
