"""Heads: short vectors whose distances are lower bounds on those of long ones.

A vector's *head* is its coordinates on a few axes, and then the length of what they leave out. If
the axes stretch no vector, two heads are never farther apart than their vectors. The nearer the
axes are to the centers' principal ones, the fewer centers come close to a row by their heads alone.

Heads are packed and scored like any rows and centers, by the int8 tile. The rounding in making
them is added to their errors, so a lower bound on heads holds for the vectors too.
docs/exactness.md has the proof.

Of a packed vector's facts, SQUARE is its squared length, and ERROR how far it may be from the true
vector. `UP` is a factor just above one, which keeps an upper bound true through rounding. `TINY` is
a small length that covers underflow. `ROUNDING` is the relative error of one float32 operation.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.packing import ERROR, FACTS, SQUARE
from fleetmeans_kernels.assign.dense.tile_integer import block_fact, fact_offset
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import ROUNDING, TINY, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import row_claims
from fleetmeans_kernels.simd import vector

#: Roundings of |x|^2 in the squared length that the axes leave out, besides one for each axis.
_REST_ROUNDINGS = 20


class Head(NamedTuple):
    """What makes and scores heads of `width` values. The last three fields are a thread's own."""

    axes: PackedCenters  # `width` axes, the last of them zero, packed as centers with a SQUARE of 0
    centers: PackedCenters  # the centers' heads, packed in int8
    screen: blocks.Int8Blocks  # the rows' heads. Its batch is always the rows of `block`
    block: DenseRows  # (BLOCK_ROWS, width) float32: one block's heads, before they are packed
    columns: Array  # (width, BLOCK_ROWS) float32: the transpose of `block`


@inlined
def project(screen: BlockScreen, at: int, head: Head) -> Any:
    """Write into `head.block` the heads of the packed block at `screen.blocks[at]`, a flat index.

    Returns for each row how far its computed head may be from the exact head of the true row.
    """
    width = len(head.columns)
    on_axes = vector.block_of(np.float32(0))  # the sum of the squared coordinates
    for first in range(0, width, SPAN_CENTERS):
        last = vector.minimum(first + SPAN_CENTERS, width)
        size = blocks.span_in_order(screen, first, last, width)
        blocks.score_span(screen, at, head.axes, size, blocks.NO_PREFETCH)
        for slot in range(size):  # the score for an axis a is -2 x.a
            coordinates = vector.load_block(screen.scores, slot * BLOCK_ROWS) * -0.5
            vector.store(head.columns, (first + slot) * BLOCK_ROWS, coordinates)
            on_axes = vector.multiply_add(coordinates, coordinates, on_axes)
    squares = block_fact(screen, at, SQUARE)
    rest = vector.root(vector.maximum(squares - on_axes, 0))
    vector.store(head.columns, (width - 1) * BLOCK_ROWS, rest)
    _columns_to_rows(head)
    square_error = vector.multiply_add(squares, (width + _REST_ROUNDINGS) * ROUNDING, TINY * TINY)
    # A square that is off by e has a root that is off by at most e / root, and at most sqrt(e).
    rest_error = square_error / vector.maximum(rest, vector.root(square_error))
    return (block_fact(screen, at, ERROR) + rest_error) * UP


@inlined
def _columns_to_rows(head: Head) -> None:
    """Write the transpose of `head.columns` into `head.block`."""
    width = len(head.columns)
    starts = head.screen.starts
    for f in range(0, width, LANES):
        for lane in range(LANES):
            vector.store(starts, lane, (f + lane) * BLOCK_ROWS)
        for r in range(0, BLOCK_ROWS, LANES):
            vector.transpose(
                head.columns, starts, r, head.block.values, r * width + f, width, LANES
            )


@inlined
def fetch_heads(screen: BlockScreen, head: Head, r: int) -> None:
    """Make and pack the heads of a block in `head.screen`, unless they are kept from earlier.

    The block starts at position r of `screen`'s batch, and must be packed there already. The
    ERROR of each packed head includes that of making it.
    """
    if blocks.needs_packing(head.screen, screen.row, r):
        errors = project(screen, blocks.block_start(screen, screen.row, r), head)
        at = blocks.block_start(head.screen, screen.row, r)
        # The heads' batch is one whole block, so it starts at position 0.
        blocks.make_block(head.screen, head.block, head.centers, 0, BLOCK_ROWS, at)
        errors = (errors + block_fact(head.screen, at, ERROR)) * UP
        error_bits = vector.reinterpret(errors, np.int32)
        vector.store(head.screen.blocks, fact_offset(head.screen, at, ERROR), error_bits)


@kernel
def pack_center_heads(
    queue: Array,
    centers: DenseRows,
    travel: Array,
    packed: PackedCenters,
    screen: BlockScreen,
    head: Head,
) -> None:
    """Bring `head.centers` up to date, for each block of centers in which one has moved.

    The centers are packed as rows in `screen`, so that `project` can take them. `travel` is (k,)
    float64: the sum of each center's steps so far. Of `packed`, only the origin and the scale are
    read. The queue counts blocks of centers.
    """
    heads = CenterArray(head.block.values, head.block.units)
    for first, last in row_claims(queue, BLOCK_ROWS, travel.size):
        for start in range(first, last, BLOCK_ROWS):
            count = blocks.fill_batch(screen.row, start, vector.minimum(start + BLOCK_ROWS, last))
            has_moved = False
            for j in range(start, start + count):
                # `packed_at` is the center's travel when its head was last packed.
                has_moved |= vector.get(travel, j) != vector.get(head.centers.packed_at, j)
                vector.store(head.centers.packed_at, j, vector.get(travel, j))
            if not has_moved:
                continue
            at = blocks.block_offset(screen, screen.own_block)
            # The batch is these `count` centers, so their block starts at position 0.
            blocks.make_block(screen, centers, packed, 0, count, at)
            errors = project(screen, at, head)
            for lane in range(count):
                blocks.pack_center(head.screen, head.centers, heads, lane, start + lane)
                index = (start + lane) * FACTS + ERROR
                error = vector.get(head.centers.facts, index) + vector.lane_of(errors, lane)
                vector.store(head.centers.facts, index, error * UP)
