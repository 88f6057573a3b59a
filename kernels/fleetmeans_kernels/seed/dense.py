"""The candidates of k-means++ for dense rows, and the screen of which rows each may win.

A candidate *wins* the rows that are nearer to it than `seeds.closest`, their squared distance to
the nearest seed so far. The rows that it may win are *open*. `seeds.state[SEEDS]` counts the seeds,
and `seeds.state[LOADED]` the candidates, whose row numbers are in `seeds.loaded`.

A *chunk* is CHUNK_ROWS rows, in whole blocks. `open_rows.cap[chunk, j]` is candidate j's cap within
it, in the screen's units. `open_rows.mask[chunk, j]` is CHUNK_MASKS masks of LANES open rows each.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import BlockScreen, PackedCenters
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import ROUNDING, TINY, UP
from fleetmeans_kernels.distance.reference import measure_center
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import STEP, THREADS, claims
from fleetmeans_kernels.seed.plusplus import (
    CHUNK_MASKS,
    CHUNK_ROWS,
    LOADED,
    SEEDS,
    OpenRows,
    SeedDistances,
)
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits

#: A factor on a cap that covers the roundings of a float32 sum over a chunk of rows.
_SUM_ROUNDING = 1 + 64 * ROUNDING


class WeightBounds(NamedTuple):
    """Upper bounds on the rows' weights: row i weighs at most `shares[i] * heaviest`."""

    shares: Array  # float32, for whole blocks of rows; or empty if all are one
    heaviest: float


class DenseScratch(NamedTuple):
    """What one thread screens with."""

    screen: BlockScreen  # the blocks of packed rows, and one block's `scores`
    packed: PackedCenters  # the candidates, which each thread packs for itself
    caps: Array  # (LANES, BLOCK_ROWS) float32: for each candidate, a chunk's cap lane by lane


@kernel
def load_dense_candidates(rows: DenseRows, seeds: SeedDistances, candidates: CenterArray) -> None:
    """Copy the rows that `seeds.loaded` names into `candidates`, as centers.

    Under the cosine metric they are scaled to length one, and `measure_center` sets their units.
    """
    d = candidates.values.shape[1]
    for j in range(seeds.state[LOADED]):
        i = vector.get(seeds.loaded, j)
        offset = source(rows, i) * d
        factor = unit(rows, i)
        for f in range(d):
            value = vector.get_f64(rows.values, offset + f) * factor
            vector.store(candidates.values, j * d + f, value)
        measure_center(candidates, j)


@inlined
def _packed_block(rows: DenseRows, own: DenseScratch, first: int, size: int) -> int:
    """Return the offset in `screen.blocks` of the packed block of `size` rows from `first` on.

    The first blocks are kept once packed, as `screen.ready` flags. Any other is packed anew.
    `screen.row` lists the rows to pack, and its first entry alone tells where their block lies.
    """
    screen = own.screen
    block = first // BLOCK_ROWS
    vector.store(screen.row, 0, first)
    if block >= screen.ready.size or not vector.get(screen.ready, block):
        blocks.fill_batch(screen.row, first, first + size)
        # The batch is this one block, so it starts at position 0, here and in `block_start`.
        blocks.fetch_block(screen, rows, own.packed, 0, size)
    return blocks.block_start(screen, screen.row, 0)


@inlined
def _block_shares(weights: WeightBounds, first: int, size: int) -> Any:
    """Return the shares of the block of `size` rows from `first` on, and zeros in unused lanes."""
    shares = vector.block_of(np.float32(1))
    if weights.shares.size:
        shares = vector.load_block(weights.shares, first)
    return vector.first_of(shares, size)


@kernel
def screen_dense_candidates(
    queue: Array,
    rows: DenseRows,
    candidates: CenterArray,
    seeds: SeedDistances,
    open_rows: OpenRows,
    weights: WeightBounds,
    own: DenseScratch,
) -> None:
    """Fill `open_rows` for the loaded candidates, by a dense tile. The queue counts chunks.

    A row's *saving* at a candidate is at least `seeds.closest` minus its true squared distance from
    the candidate. The row is open if that is positive. A cap is the weighted sum of those savings.
    """
    screen, packed, caps = own
    n = seeds.closest.size
    chunks = len(open_rows.cap)
    count = seeds.state[LOADED]
    # Turns a squared distance into the screen's units. UP makes up for the rounding.
    to_scaled = packed.scale * packed.scale * UP
    cap_factor = weights.heaviest * _SUM_ROUNDING
    for j in range(count):
        blocks.pack_center(screen, packed, candidates, j, j)
    # The span is all the candidates, and `limits` are error bounds that hold for each of them.
    # The candidates are entries 0 to `count` - 1 of `packed`, and entry `count` pads the last tile
    # of four. That is the *filler*, a dummy center that scores FAR, or a spare entry if `packed`
    # has room for more candidates. Either will do, since the scores of the padding are never read.
    blocks.span_in_order(screen, 0, count, count)
    limits = blocks.center_limits(screen, packed)
    # Every other step goes backwards, to begin with the rows that are still in the cache. With one
    # claim for each thread, all of its rows are. A claim has STEP chunks.
    has_many_claims = queue[STEP] * queue[THREADS] < chunks
    goes_backwards = has_many_claims and seeds.state[SEEDS] % 2 == 1
    for begin, end in claims(queue):
        first_chunk = chunks - end if goes_backwards else begin
        for chunk in range(first_chunk, first_chunk + end - begin):
            for j in range(count):
                vector.store(caps, j * BLOCK_ROWS, vector.block_of(np.float32(0)))
            chunk_start = chunk * CHUNK_ROWS
            chunk_end = vector.minimum(chunk_start + CHUNK_ROWS, n)
            for first in range(chunk_start, chunk_end, BLOCK_ROWS):
                size = vector.minimum(n - first, BLOCK_ROWS)
                at = _packed_block(rows, own, first, size)
                # The 0 is `scored`, which only steers prefetching: no span came before this one.
                blocks.score_span(screen, at, packed, count, 0)
                closest = vector.load_block(seeds.closest, first)
                # TINY^2 covers underflow. `within` minus a score is the row's saving.
                scaled = vector.multiply_add(closest, to_scaled, TINY * TINY)
                within = blocks.score_within(screen, at, limits, vector.convert(scaled, np.float32))
                shares = _block_shares(weights, first, size)
                first_mask = (first - chunk_start) >> LANE_BITS
                for j in range(count):
                    scores = vector.load_block(screen.scores, j * BLOCK_ROWS)
                    savings = vector.maximum(within - scores, 0)
                    is_open = vector.differs(savings, 0) & first_bits(size)
                    offset = (chunk * LANES + j) * CHUNK_MASKS + first_mask
                    for part in range(BLOCK_ROWS // LANES):  # each store keeps the low LANES bits
                        vector.store(open_rows.mask, offset + part, is_open >> (part * LANES))
                    so_far = vector.load_block(caps, j * BLOCK_ROWS)
                    vector.store(caps, j * BLOCK_ROWS, vector.multiply_add(savings, shares, so_far))
            for j in range(count):
                cap = vector.total(vector.load_block(caps, j * BLOCK_ROWS))
                vector.store(open_rows.cap, chunk * LANES + j, cap * cap_factor)
