"""The candidates of k-means++ for dense rows, and the screen of which rows each may win."""

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    PackedCenters,
    block_start,
    center_limits,
    fetch_block,
    pack_center,
    score_span,
    score_within,
    span_in_order,
)
from fleetmeans_kernels.assign.dense.selection import list_due
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import ROUNDING, TINY, UP
from fleetmeans_kernels.distance.reference import measure_center
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import STEP, THREADS, claim
from fleetmeans_kernels.seed.plusplus import (
    BLOCK,
    BLOCK_PANELS,
    LOADED,
    SEEDS,
    OpenRows,
    SeedDistances,
)
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits

#: Covers the roundings of a float32 sum over a block of rows.
_SUM_ROUNDING = 1 + 64 * ROUNDING


@kernel
def load_dense_candidates(rows: DenseRows, seeds: SeedDistances, candidates: CenterArray) -> None:
    """Copy the rows that are to be loaded, as centers."""
    d = candidates.values.shape[1]
    for j in range(seeds.state[LOADED]):
        i = vector.get(seeds.loaded, j)
        row = source(rows, i) * d
        factor = unit(rows, i)
        for f in range(d):
            vector.store(
                candidates.values, j * d + f, vector.get_f64(rows.values, row + f) * factor
            )
        measure_center(candidates, j)


@kernel
def screen_dense_candidates(
    queue: Array,
    rows: DenseRows,
    candidates: CenterArray,
    seeds: SeedDistances,
    open_rows: OpenRows,
    shares: Array,
    heaviest: float,
    screen: BlockScreen,
    packed: PackedCenters,
    gains: Array,
) -> None:
    """Fill `open_rows` with a dense tile. The queue counts the seeding's blocks.

    Each row's weight is at most its float32 share of the `heaviest`, or one without shares. Each
    thread packs the candidates for itself. `gains` is (LANES, BLOCK_ROWS) float32 scratch.
    """
    count = seeds.state[LOADED]
    units = packed.scale * packed.scale * UP
    for j in range(count):
        pack_center(screen, packed, candidates, j, j)
    span_in_order(screen, 0, count, count)
    limits = center_limits(screen, packed)
    # What the last step has read last is still in the cache. With one claim each, all of it is.
    has_many_claims = queue[STEP] * queue[THREADS] < len(open_rows.gain)
    goes_backwards = has_many_claims and seeds.state[SEEDS] % 2 == 1
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        if goes_backwards:
            begin, end = len(open_rows.gain) - end, len(open_rows.gain) - begin
        for block in range(begin, end):
            for j in range(count):
                vector.store(gains, j * BLOCK_ROWS, vector.block_of(np.float32(0)))
            for first in range(
                block * BLOCK, vector.minimum((block + 1) * BLOCK, seeds.closest.size), BLOCK_ROWS
            ):
                size = vector.minimum(seeds.closest.size - first, BLOCK_ROWS)
                vector.store(screen.row, 0, first)
                if first // BLOCK_ROWS >= screen.ready.size or not vector.get(
                    screen.ready, first // BLOCK_ROWS
                ):
                    list_due(None, first, first + size, screen.row)
                    fetch_block(screen, rows, packed, 0, size)
                at = block_start(screen, screen.row, 0)
                weights = vector.block_of(np.float32(1))
                score_span(screen, at, packed, count, 0)
                closest = vector.convert(
                    vector.multiply_add(
                        vector.load_block(seeds.closest, first), units, TINY * TINY
                    ),
                    np.float32,
                )
                within = score_within(screen, at, limits, closest)
                weights = vector.first_of(
                    vector.load_block(shares, first) if shares.size else weights, size
                )
                for j in range(count):
                    savings = vector.maximum(
                        within - vector.load_block(screen.scores, j * BLOCK_ROWS), 0
                    )
                    place = (block * LANES + j) * BLOCK_PANELS + (
                        first - block * BLOCK >> LANE_BITS
                    )
                    mask = vector.differs(savings, 0) & first_bits(size)
                    for panel in range(BLOCK_ROWS // LANES):
                        vector.store(open_rows.mask, place + panel, mask >> panel * LANES)
                    vector.store(
                        gains,
                        j * BLOCK_ROWS,
                        vector.multiply_add(
                            savings, weights, vector.load_block(gains, j * BLOCK_ROWS)
                        ),
                    )
            for j in range(count):
                vector.store(
                    open_rows.gain,
                    block * LANES + j,
                    vector.total(vector.load_block(gains, j * BLOCK_ROWS))
                    * (heaviest * _SUM_ROUNDING),
                )
