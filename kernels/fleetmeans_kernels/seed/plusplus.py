"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with the picks of a plain float64 run.

A step screens all its candidates in one pass, which caps what each can gain. Only a candidate that
may be the best has its gain computed by the reference distance, on the rows that it may win.

Rows come in fixed blocks of `BLOCK`, and every sum is by block, so no thread count changes a bit.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.data.rows import AHEAD, Rows, prefetch_row, weight
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined, kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import (
    get,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    total,
)

BLOCK_PANELS = 32
BLOCK = BLOCK_PANELS * LANES


class SeedDistances(NamedTuple):
    """How well the seeds so far serve each row. Zeros follow the rows, up to a whole vector."""

    closest: Array  # (n,) float64: the squared distance to the nearest seed
    weights: Array  # (n,) float64, or empty if all are one
    mass: Array  # (blocks,) float64: the weighted sum of `closest`


class OpenRows(NamedTuple):
    """What the screen left open for up to `LANES` candidates."""

    mask: Array  # (blocks, LANES, BLOCK_PANELS) uint16: a bit for each row that a candidate may win
    gain: Array  # (blocks, LANES) float64: at least each candidate's gain, in scaled units


class Wins(NamedTuple):
    """The rows that one candidate would win."""

    row: Array  # (blocks, BLOCK) uint16
    closest: Array  # (blocks, BLOCK) float64
    size: Array  # (blocks,) int64
    gain: Array  # (blocks,) float64


@inlined
def weights_at(seeds: SeedDistances, i: int) -> Any:
    """Return the weights of a vector of rows."""
    return load(seeds.weights, i) if seeds.weights.size else splat(1.0)


@kernel
def try_candidate(
    queue: Array,
    rows: Rows,
    candidates: CenterForm,
    j: int,
    seeds: SeedDistances,
    open_rows: OpenRows,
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
            for panel in range((minimum(seeds.closest.size - base, BLOCK) + LANES - 1) // LANES):
                mask = get(open_rows.mask, (block * LANES + j) * BLOCK_PANELS + panel)
                while mask:
                    store(wins.row, listed, panel * LANES + lowest_bit(mask))
                    mask &= mask - 1
                    listed += 1
            for at in range(base, listed):
                prefetch_row(rows, base + get(wins.row, minimum(at + AHEAD, listed - 1)))
                i = base + get(wins.row, at)
                exact, closest = distance(rows, i, candidates, j), get(seeds.closest, i)
                gain += weight(rows, i) * maximum(closest - exact, 0)
                store(wins.row, won, i - base)
                store(wins.closest, won, exact)
                won += exact < closest
            rechecks += listed - base
            store(wins.size, block, won - base)
            store(wins.gain, block, gain)


@kernel
def accept(queue: Array, wins: Wins, seeds: SeedDistances) -> None:
    """Hand the rows in `wins` to a new seed, and sum the mass of the blocks that changed anew."""
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            base, count = block * BLOCK, get(wins.size, block)
            for at in range(base, base + count):
                store(seeds.closest, base + get(wins.row, at), get(wins.closest, at))
            if count:
                masses = splat(0.0)
                for i in range(base, minimum(base + BLOCK, seeds.closest.size), LANES):
                    masses += load(seeds.closest, i) * weights_at(seeds, i)
                store(seeds.mass, block, total(masses))


@kernel
def draw(rows: Rows, seeds: SeedDistances, uniforms: Array, out: Array) -> bool:
    """Write for each uniform number the row at that share of the total mass, if there is any."""
    whole = 0.0
    for mass in seeds.mass:
        whole += mass
    for at in range(uniforms.size):
        # Rounding can carry a target past the end: the last row with any mass then takes it.
        target, chosen, left = uniforms[at] * whole, 0, 0.0
        for block in range(seeds.mass.size):
            if seeds.mass[block] > 0:
                chosen, left = block, target
                target -= seeds.mass[block]
                if target < 0:
                    break
        for i in range(chosen * BLOCK, min((chosen + 1) * BLOCK, seeds.closest.size)):
            mass = get(seeds.closest, i) * weight(rows, i)
            if mass > 0:
                out[at] = i
                left -= mass
                if left < 0:
                    break
    return whole > 0
