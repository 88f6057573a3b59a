"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with the picks of a plain float64 run.

Each step draws a few rows as *candidates*, and keeps one as the next seed. A candidate *wins* the
rows that are nearer to it than to every seed so far. Its *gain* is the inertia that this saves.

A step screens all its candidates in one pass. That leaves each one some *open* rows, which it may
win, and gives it a *cap*, which is at least its gain. Only a candidate whose cap may be the best is
*tried*: its gain is computed by the reference distance, on its open rows.

Rows come in fixed *chunks*, and every sum is by chunk, so no thread count changes a bit.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.data.rows import Rows, prefetch_row, weight
from fleetmeans_kernels.distance.reference import distance_in_turn
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.runtime.raw import fetch_add
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: The masks that a candidate has for a chunk. Each has a bit for each of LANES rows.
CHUNK_MASKS = 2 * LANES
#: The rows in a chunk.
CHUNK_ROWS = CHUNK_MASKS * LANES
#: A row's chunk is its number shifted right by this.
CHUNK_BITS = CHUNK_ROWS.bit_length() - 1
#: The chunks by which masks are prefetched ahead of their use.
MASKS_AHEAD = 8
#: Open rows are measured once this many are listed. A list spans chunks, for prefetching.
LISTED_ROWS = 128

# The words of `SeedDistances.state`.
SEEDS = 0  # how many seeds there are so far
LOADED = 1  # how many candidates are loaded
TRIED = 2  # which of those `try_candidate` tries
KEEPS_WINS = 3  # whether it is to store the rows that the candidate wins, or only its gain
SHORTFALL = 4  # the candidate's cap minus its gain, in the chunks measured so far, times a rate
STATE = 5  # the number of words

#: The SHORTFALL at which the tried candidate can no longer reach the best gain so far. The
#: shortfall is an integer, so that threads can add to it atomically.
LOST = 1 << 40

# The entries of `SeedDistances.rates`. Both are zero for a candidate that is to be tried in full.
CAP_RATE = 0  # turns a cap, which is in the screen's units, into units of SHORTFALL
GAIN_RATE = 1  # turns a gain into units of SHORTFALL
RATES = 2  # the number of entries


class SeedDistances(NamedTuple):
    """How well the seeds so far serve each row, and the candidates for the next."""

    #: (n,) float64: the squared distance to the nearest seed. Zeros follow, to the end of a block.
    closest: Array
    weights: Array  # (n,) float64, or empty if all are one
    mass: Array  # (chunks,) float64: each chunk's weighted sum of `closest`
    loaded: Array  # (LANES,) int64: the numbers of the rows that are candidates
    state: Array  # (STATE,) int64
    rates: Array  # (RATES,) float64


class OpenRows(NamedTuple):
    """What the screen left open for up to `LANES` candidates. Without a screen, both are empty."""

    mask: Array  # (chunks, LANES, CHUNK_MASKS) uint16: a bit for each row that a candidate may win
    cap: Array  # (chunks, LANES) float64: at least its gain in the chunk, in the screen's units


class Wins(NamedTuple):
    """The rows that one candidate would win, listed for each chunk."""

    row: Array  # (chunks, CHUNK_ROWS) uint16: their offsets within the chunk
    closest: Array  # (chunks, CHUNK_ROWS) float64: their squared distances to the candidate
    size: Array  # (chunks,) int64: how many are listed
    gain: Array  # (chunks,) float64: of the candidate that was tried last, stored or not


@inlined
def weights_at(seeds: SeedDistances, i: int) -> Any:
    """Return the weights of the LANES rows from row i on. Past the last row they mean nothing."""
    weights = vector.splat(1.0)
    if i + LANES <= seeds.weights.size:
        weights = vector.load(seeds.weights, i)
    else:
        for lane in range(seeds.weights.size - i):
            weights = vector.with_lane(weights, lane, vector.get(seeds.weights, i + lane))
    return weights


@inlined
def _list_open(seeds: SeedDistances, open_rows: OpenRows, chunk: int, out: Array, end: int) -> int:
    """Append to `out[:end]` a chunk's rows that the tried candidate may win. Return the new end."""
    first = chunk * CHUNK_ROWS
    last = vector.minimum(first + CHUNK_ROWS, seeds.closest.size)
    if open_rows.mask.size == 0 or vector.get(seeds.state, SEEDS) == 0:  # nothing was screened
        for i in range(first, last):
            vector.store(out, end + i - first, i)
        return end + last - first
    offset = (chunk * LANES + vector.get(seeds.state, TRIED)) * CHUNK_MASKS
    vector.prefetch(open_rows.mask, offset + MASKS_AHEAD * LANES * CHUNK_MASKS)
    # A bit for each of the chunk's masks that is not zero.
    nonzero = vector.differs(vector.load(open_rows.mask, offset), 0)
    nonzero |= vector.differs(vector.load(open_rows.mask, offset + LANES), 0) << LANES
    while nonzero:
        index = vector.lowest_bit(nonzero)
        nonzero &= nonzero - 1  # clears that bit
        mask = vector.get(open_rows.mask, offset + index)
        end = append_bits(mask, first + index * LANES, out, end)  # a row number for each set bit
    return end


@inlined
def _measure_open(
    rows: Rows, candidates: CenterForm, seeds: SeedDistances, wins: Wins, listed: Array, count: int
) -> int:
    """Measure the rows `listed[:count]` against the tried candidate, and return how many it wins.

    The list is in rising order and has whole chunks' open rows. It fills `wins` for those chunks.
    """
    j = seeds.state[TRIED]
    is_first_seed = seeds.state[SEEDS] == 0
    keeps_wins = seeds.state[KEEPS_WINS]
    for at in range(vector.minimum(ROWS_AHEAD, count)):
        prefetch_row(rows, vector.get(listed, at))
    at = 0
    won = 0
    while at < count:
        chunk = vector.get(listed, at) >> CHUNK_BITS
        gain = 0.0  # summed here, since neighbors in `wins` belong to other threads
        size = 0
        while at < count and vector.get(listed, at) >> CHUNK_BITS == chunk:
            coming = vector.get(listed, vector.minimum(at + ROWS_AHEAD, count - 1))
            vector.prefetch(seeds.closest, coming)
            i = vector.get(listed, at)
            # The squared reference distance. The row `coming` is prefetched meanwhile.
            exact = distance_in_turn(rows, i, candidates, j, coming)
            closest = vector.get(seeds.closest, i)
            gain += weight(rows, i) * vector.maximum(closest - exact, 0)
            # Every row is stored, and the next one writes over it unless it is won. That saves a
            # branch which the CPU could not predict.
            if keeps_wins:
                vector.store(wins.row, chunk * CHUNK_ROWS + size, i & (CHUNK_ROWS - 1))
                vector.store(wins.closest, chunk * CHUNK_ROWS + size, exact)
            size += (exact < closest) | is_first_seed
            at += 1
        vector.store(wins.gain, chunk, gain)
        if keeps_wins:
            vector.store(wins.size, chunk, size)
        won += size
    return won


@inlined
def _has_lost(seeds: SeedDistances, open_rows: OpenRows, wins: Wins, first: int, last: int) -> bool:
    """Add the measured chunks from `first` up to `last` to SHORTFALL. Tell if it reaches LOST."""
    cap_rate = vector.get(seeds.rates, CAP_RATE)
    gain_rate = vector.get(seeds.rates, GAIN_RATE)
    if cap_rate == 0:
        return False
    shortfall = 0.0
    for chunk in range(first, last):
        cap = vector.get(open_rows.cap, chunk * LANES + seeds.state[TRIED])
        shortfall += cap * cap_rate - vector.get(wins.gain, chunk) * gain_rate
    added = np.int64(vector.minimum(vector.maximum(shortfall, 0), LOST))
    return fetch_add(seeds.state, SHORTFALL, added) + added >= LOST  # it returns the old value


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
    """Fill `wins.gain` for the tried candidate, and with KEEPS_WINS the rest of `wins` too.

    The queue counts chunks. The first seed wins every row. Once SHORTFALL reaches LOST the kernel
    stops, and `wins.gain` is incomplete. `listed` is a thread's (CHUNK_ROWS + LISTED_ROWS,) int64
    scratch. `candidates` holds the loaded rows as centers. Returns how many rows were measured, and
    how many of them were won.
    """
    measured = 0
    won = 0
    for begin, end in claims(queue):
        count = 0
        first_listed = begin
        for chunk in range(begin, end):
            vector.store(wins.gain, chunk, 0.0)
            if seeds.state[KEEPS_WINS]:
                vector.store(wins.size, chunk, 0)
            count = _list_open(seeds, open_rows, chunk, listed, count)
            if count >= LISTED_ROWS or chunk == end - 1:
                won += _measure_open(rows, candidates, seeds, wins, listed, count)
                measured += count
                if _has_lost(seeds, open_rows, wins, first_listed, chunk + 1):
                    return measured, won
                count = 0
                first_listed = chunk + 1
    return measured, won


@inlined
def sum_mass(seeds: SeedDistances, chunk: int) -> None:
    """Set a chunk's `mass` to the weighted sum of its rows' `closest`."""
    first = chunk * CHUNK_ROWS
    last = vector.minimum(first + CHUNK_ROWS, seeds.closest.size)
    masses = vector.splat(0.0)
    for i in range(first, last, LANES):
        masses += vector.load(seeds.closest, i) * weights_at(seeds, i)
    vector.store(seeds.mass, chunk, vector.total(masses))


@kernel
def accept(queue: Array, wins: Wins, seeds: SeedDistances) -> None:
    """Make a candidate a seed: copy its `wins` into `seeds.closest`, and update `seeds.mass`.

    The queue counts chunks.
    """
    for begin, end in claims(queue):
        for chunk in range(begin, end):
            first = chunk * CHUNK_ROWS
            count = vector.get(wins.size, chunk)
            for at in range(first, first + count):
                i = first + vector.get(wins.row, at)
                vector.store(seeds.closest, i, vector.get(wins.closest, at))
            if count:
                sum_mass(seeds, chunk)
