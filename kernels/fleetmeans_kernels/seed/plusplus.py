"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with the picks of a plain float64 run.

A step screens all its candidates in one pass, which caps what each can gain. Only a candidate that
may be the best has its gain computed by the reference distance, on the rows that it may win.

Rows come in fixed blocks of `BLOCK`, and every sum is by block, so no thread count changes a bit.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.data.rows import Rows, prefetch_row, weight
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.masks import append_bits, first_lanes
from fleetmeans_kernels.simd.vector import (
    get,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
    with_lane,
)

BLOCK_PANELS = 32
BLOCK = BLOCK_PANELS * LANES


#: The words of `SeedDistances.state`: the seeds so far, the candidates that are loaded, the one to
#: try, and whether its wins are wanted or only its gain.
SEEDS, LOADED, TRIED, KEEPS_WINS, STATE = range(5)


class SeedDistances(NamedTuple):
    """How well the seeds so far serve each row, and the candidates for the next."""

    closest: Array  # (n,) float64: the squared distance to the nearest seed; then a vector of zeros
    weights: Array  # (n,) float64, or empty if all are one
    mass: Array  # (blocks,) float64: the weighted sum of `closest`
    loaded: Array  # (LANES,) int64: the rows that are candidates
    state: Array  # (STATE,) int64


class OpenRows(NamedTuple):
    """What the screen left open for up to `LANES` candidates. Without a screen, both are empty."""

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
    """Return the weights of a vector of rows. Past the last row they mean nothing."""
    weights = splat(1.0)
    if i + LANES <= seeds.weights.size:
        weights = load(seeds.weights, i)
    else:
        for lane in range(seeds.weights.size - i):
            weights = with_lane(weights, lane, get(seeds.weights, i + lane))
    return weights


@inlined
def _list_open(seeds: SeedDistances, open_rows: OpenRows, block: int, out: Array) -> int:
    """List the rows of a block that the tried candidate may win, and count them."""
    size, count = minimum(seeds.closest.size - block * BLOCK, BLOCK), 0
    screened = open_rows.mask.size > 0 and get(seeds.state, SEEDS) > 0
    for first in range(0, size, LANES):
        at = (block * LANES + get(seeds.state, TRIED)) * BLOCK_PANELS + (first >> LANE_BITS)
        mask = get(open_rows.mask, at) if screened else first_lanes(size - first)
        count = append_bits(mask, first, out, count)
    return count


@kernel
def try_candidate(
    queue: Array,
    rows: Rows,
    candidates: CenterForm,
    seeds: SeedDistances,
    open_rows: OpenRows,
    wins: Wins,
    listed: Array,
    exacts: Array,
) -> tuple[int, int]:
    """Fill the gain of the tried candidate, and its other `wins` if they are to be kept.

    The first seed wins every row. Returns how many rows were measured, and how many won. `listed`
    and `exacts` are a thread's (BLOCK,) scratch.
    """
    j, is_first, measured, won_in_all = seeds.state[TRIED], seeds.state[SEEDS] == 0, 0, 0
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return measured, won_in_all
        for block in range(begin, end):
            base, gain, won = block * BLOCK, 0.0, 0
            count = _list_open(seeds, open_rows, block, listed)
            for at in range(count):
                prefetch_row(rows, base + get(listed, minimum(at + ROWS_AHEAD, count - 1)))
                i = base + get(listed, at)
                exact, closest = distance(rows, i, candidates, j), get(seeds.closest, i)
                gain += weight(rows, i) * maximum(closest - exact, 0)
                store(listed, won, i - base)
                store(exacts, won, exact)
                won += (exact < closest) | is_first
            store(wins.gain, block, gain)
            measured, won_in_all = measured + count, won_in_all + won
            if seeds.state[KEEPS_WINS]:
                store(wins.size, block, won)
                for at in range(won):
                    store(wins.row, base + at, get(listed, at))
                    store(wins.closest, base + at, get(exacts, at))


@inlined
def sum_mass(seeds: SeedDistances, block: int) -> None:
    """Bring a block's mass up to date."""
    masses = splat(0.0)
    for i in range(block * BLOCK, minimum((block + 1) * BLOCK, seeds.closest.size), LANES):
        masses += load(seeds.closest, i) * weights_at(seeds, i)
    store(seeds.mass, block, total(masses))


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
                sum_mass(seeds, block)
