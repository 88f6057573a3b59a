"""Heads: short vectors whose distances are lower bounds on those of long ones.

A vector's *head* is its coordinates on a few axes, and then the length of what they leave out. If
the axes stretch no vector, two heads are never farther apart than their vectors. The nearer the
axes are to the centers' principal ones, the fewer centers come close to a row by their heads alone.

Heads are packed and scored like any rows and centers, by the int8 tile. What it cost to make them
is added to their errors, so every bound on heads holds for the vectors too. docs/exactness.md has
the proof.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    NO_PREFETCH,
    SPAN_CENTERS,
    BlockScreen,
    Int8Blocks,
    PackedCenters,
    block_offset,
    block_start,
    make_block,
    needs_packing,
    pack_center,
    score_span,
    span_in_order,
)
from fleetmeans_kernels.assign.dense.selection import list_due
from fleetmeans_kernels.assign.dense.tile_integer import block_fact, fact_place
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS, SQUARE
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import ROUNDING, TINY, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim_rows
from fleetmeans_kernels.simd import vector


class Head(NamedTuple):
    """What makes heads and scores them. The screen and what follows it are a thread's own."""

    axes: PackedCenters  # for the rows' tile, with no squares. The last of them is zero
    centers: PackedCenters  # the centers' heads, for the int8 tile
    screen: Int8Blocks  # the rows' heads. Its batch is always the rows of `block`
    block: DenseRows  # (BLOCK_ROWS, width) float32: heads on their way to being packed
    columns: Array  # (width, BLOCK_ROWS) float32: the same, with a lane for each row


@inlined
def project(screen: BlockScreen, at: int, head: Head) -> Any:
    """Write the heads of the block at an offset into `head.block`, and return their errors."""
    width = len(head.columns)
    taken = vector.block_of(np.float32(0))
    for first in range(0, width, SPAN_CENTERS):
        size = span_in_order(screen, first, vector.minimum(first + SPAN_CENTERS, width), width)
        score_span(screen, at, head.axes, size, NO_PREFETCH)
        for slot in range(size):
            coordinates = vector.load_block(screen.scores, slot * BLOCK_ROWS) * -0.5
            vector.store(head.columns, (first + slot) * BLOCK_ROWS, coordinates)
            taken = vector.multiply_add(coordinates, coordinates, taken)
    squares = block_fact(screen, at, SQUARE)
    rest = vector.root(vector.maximum(squares - taken, 0))
    vector.store(head.columns, (width - 1) * BLOCK_ROWS, rest)
    _columns_to_rows(head)
    doubt = vector.multiply_add(
        squares, (width + 20) * ROUNDING, TINY * TINY
    )  # of the rest's square
    return (block_fact(screen, at, ERROR) + doubt / vector.maximum(rest, vector.root(doubt))) * UP


@inlined
def _columns_to_rows(head: Head) -> None:
    width = len(head.columns)
    starts = head.screen.starts
    for f in range(0, width, LANES):
        for lane in range(LANES):
            vector.store(starts, lane, (f + lane) * BLOCK_ROWS)
        for r in range(0, BLOCK_ROWS, LANES):
            vector.transpose(
                head.columns, starts, 0, r, head.block.values, r * width + f, width, LANES
            )


@inlined
def fetch_heads(screen: BlockScreen, head: Head, r: int) -> None:
    """Make the heads of the batch's packed block at r, unless they stay from an earlier pass."""
    if needs_packing(head.screen, screen.row, r):
        errors = project(screen, block_start(screen, screen.row, r), head)
        at = block_start(head.screen, screen.row, r)
        make_block(head.screen, head.block, head.centers, 0, BLOCK_ROWS, at)
        errors = (errors + block_fact(head.screen, at, ERROR)) * UP
        vector.store(
            head.screen.blocks,
            fact_place(head.screen, at, ERROR),
            vector.reinterpret(errors, np.int32),
        )


@kernel
def pack_center_heads(
    queue: Array,
    centers: DenseRows,
    travel: Array,
    packed: PackedCenters,
    screen: BlockScreen,
    head: Head,
) -> None:
    """Bring `head.centers` up to date, by packing the centers as rows. The queue counts blocks."""
    heads = CenterArray(head.block.values, head.block.units)
    while True:
        first, last = claim_rows(queue, BLOCK_ROWS, travel.size)
        if first >= last:
            return
        for start in range(first, last, BLOCK_ROWS):
            _, count, _ = list_due(
                None, start, vector.minimum(start + BLOCK_ROWS, last), screen.row
            )
            has_moved = False
            for j in range(start, start + count):
                has_moved |= vector.get(travel, j) != vector.get(head.centers.packed_at, j)
                vector.store(head.centers.packed_at, j, vector.get(travel, j))
            if not has_moved:
                continue
            at = block_offset(screen, screen.own)
            make_block(screen, centers, packed, 0, count, at)
            errors = project(screen, at, head)
            for lane in range(count):
                pack_center(head.screen, head.centers, heads, lane, start + lane)
                place = (start + lane) * FACTS + ERROR
                error = vector.get(head.centers.facts, place) + vector.lane_of(errors, lane)
                vector.store(head.centers.facts, place, error * UP)
