"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with the picks of a plain float64 run.

A step screens all its candidates in one pass, which caps what each can gain. Only a candidate that
may be the best has its gain computed by the reference distance, on the rows that it may win.

Rows come in fixed blocks of `BLOCK`, and every sum is by block, so no thread count changes a bit.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.data.rows import Rows, prefetch_row, weight
from fleetmeans_kernels.distance.reference import distance_in_turn
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.runtime.raw import fetch_add
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

BLOCK_PANELS = 32
BLOCK = BLOCK_PANELS * LANES
BLOCK_BITS = BLOCK.bit_length() - 1
#: Blocks by which the masks are asked for ahead of their use.
MASKS_AHEAD = 8


#: The words of `SeedDistances.state`: the seeds so far, the candidates that are loaded, the one to
#: try, whether its wins are wanted or only its gain, and how far it has fallen short of its cap.
SEEDS, LOADED, TRIED, KEEPS_WINS, SHORTFALL, STATE = range(6)
#: The SHORTFALL at which a candidate cannot reach the best gain so far.
LOST = 1 << 40
#: Open rows from which they are measured. Their list spans blocks, to ask for them in time.
LISTED_ROWS = 128


class SeedDistances(NamedTuple):
    """How well the seeds so far serve each row, and the candidates for the next."""

    closest: Array  # (n,) float64: the squared distance to the nearest seed; then a vector of zeros
    weights: Array  # (n,) float64, or empty if all are one
    mass: Array  # (blocks,) float64: the weighted sum of `closest`
    loaded: Array  # (LANES,) int64: the rows that are candidates
    state: Array  # (STATE,) int64
    #: (2,) float64: what a cap and a gain count for in SHORTFALL. Zeros for one that cannot lose
    rates: Array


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
    weights = vector.splat(1.0)
    if i + LANES <= seeds.weights.size:
        weights = vector.load(seeds.weights, i)
    else:
        for lane in range(seeds.weights.size - i):
            weights = vector.with_lane(weights, lane, vector.get(seeds.weights, i + lane))
    return weights


@inlined
def _list_open(seeds: SeedDistances, open_rows: OpenRows, block: int, out: Array, end: int) -> int:
    """Append to `out[:end]` a block's rows that the tried candidate may win. Return its end."""
    first = block * BLOCK
    last = vector.minimum(first + BLOCK, seeds.closest.size)
    if open_rows.mask.size == 0 or vector.get(seeds.state, SEEDS) == 0:
        for i in range(first, last):
            vector.store(out, end + i - first, i)
        return end + last - first
    masks = (block * LANES + vector.get(seeds.state, TRIED)) * BLOCK_PANELS
    vector.prefetch(open_rows.mask, masks + MASKS_AHEAD * LANES * BLOCK_PANELS)
    open_panels = vector.differs(vector.load(open_rows.mask, masks), 0)
    open_panels |= vector.differs(vector.load(open_rows.mask, masks + LANES), 0) << LANES
    while open_panels:
        panel = vector.lowest_bit(open_panels)
        open_panels &= open_panels - 1
        mask = vector.get(open_rows.mask, masks + panel)
        end = append_bits(mask, first + panel * LANES, out, end)
    return end


@inlined
def _measure_open(
    rows: Rows, candidates: CenterForm, seeds: SeedDistances, wins: Wins, listed: Array, count: int
) -> int:
    """Enter the first `count` listed rows into `wins`, and return how many the candidate wins."""
    j = seeds.state[TRIED]
    is_first = seeds.state[SEEDS] == 0
    keeps_wins = seeds.state[KEEPS_WINS]
    for at in range(vector.minimum(ROWS_AHEAD, count)):
        prefetch_row(rows, vector.get(listed, at))
    at = won = 0
    while at < count:
        block = vector.get(listed, at) >> BLOCK_BITS
        gain = 0.0  # summed here, since neighbors in `wins` belong to other threads
        size = 0
        while at < count and vector.get(listed, at) >> BLOCK_BITS == block:
            coming = vector.get(listed, vector.minimum(at + ROWS_AHEAD, count - 1))
            vector.prefetch(seeds.closest, coming)
            i = vector.get(listed, at)
            exact = distance_in_turn(rows, i, candidates, j, coming)
            closest = vector.get(seeds.closest, i)
            gain += weight(rows, i) * vector.maximum(closest - exact, 0)
            if keeps_wins:
                vector.store(wins.row, block * BLOCK + size, i & (BLOCK - 1))
                vector.store(wins.closest, block * BLOCK + size, exact)
            size += (exact < closest) | is_first  # a branch on this would be hard to foresee
            at += 1
        vector.store(wins.gain, block, gain)
        if keeps_wins:
            vector.store(wins.size, block, size)
        won += size
    return won


@inlined
def _has_lost(seeds: SeedDistances, open_rows: OpenRows, wins: Wins, first: int, last: int) -> bool:
    """Add some measured blocks to the tried candidate's SHORTFALL, and tell whether it has LOST."""
    if vector.get(seeds.rates, 0) == 0:
        return False
    shortfall = 0.0
    for block in range(first, last):
        cap = vector.get(open_rows.gain, block * LANES + seeds.state[TRIED])
        shortfall += cap * vector.get(seeds.rates, 0) - vector.get(wins.gain, block) * vector.get(
            seeds.rates, 1
        )
    added = np.int64(vector.minimum(vector.maximum(shortfall, 0), LOST))
    return fetch_add(seeds.state, SHORTFALL, added) + added >= LOST


@kernel
def try_candidate(
    queue: Array,
    rows: Rows,
    candidates: CenterForm,
    seeds: SeedDistances,
    open_rows: OpenRows,
    wins: Wins,
    listed: Array,
) -> tuple[int, int]:
    """Fill the gain of the tried candidate, and its other `wins` if they are to be kept.

    The first seed wins every row. It stops early once the candidate has LOST. Returns how many rows
    were measured, and how many won. `listed` is a thread's (BLOCK + LISTED_ROWS,) scratch.
    """
    measured = won = 0
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return measured, won
        count = 0
        for block in range(begin, end):
            vector.store(wins.gain, block, 0.0)
            if seeds.state[KEEPS_WINS]:
                vector.store(wins.size, block, 0)
            count = _list_open(seeds, open_rows, block, listed, count)
            if count >= LISTED_ROWS or block == end - 1:
                won += _measure_open(rows, candidates, seeds, wins, listed, count)
                measured += count
                if _has_lost(seeds, open_rows, wins, begin, block + 1):
                    return measured, won
                count = 0
                begin = block + 1


@inlined
def sum_mass(seeds: SeedDistances, block: int) -> None:
    """Bring a block's mass up to date."""
    masses = vector.splat(0.0)
    for i in range(block * BLOCK, vector.minimum((block + 1) * BLOCK, seeds.closest.size), LANES):
        masses += vector.load(seeds.closest, i) * weights_at(seeds, i)
    vector.store(seeds.mass, block, vector.total(masses))


@kernel
def accept(queue: Array, wins: Wins, seeds: SeedDistances) -> None:
    """Hand the rows in `wins` to a new seed, and sum the mass of the blocks that changed anew."""
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            base = block * BLOCK
            count = vector.get(wins.size, block)
            for at in range(base, base + count):
                vector.store(
                    seeds.closest, base + vector.get(wins.row, at), vector.get(wins.closest, at)
                )
            if count:
                sum_mass(seeds, block)
