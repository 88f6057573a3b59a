"""What the flat scan's tiles share.

A *block* is `BLOCK_ROWS` rows, word by word, so that a vector holds one word of every row. The
rows' facts follow as further vectors. A *score* is the estimate |c|^2 - 2 x.c between two
stand-ins, which lacks only |x|^2 to be their squared distance. A *span* is up to `SPAN_CENTERS`
centers.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, generic, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import block_of, get, maximum, minimum, store

#: The scores of a block for so many centers fill a third of the L1 cache.
SPAN_CENTERS = 64
#: A row with a longer stand-in is not finite, or out of the screens' range.
LONGEST = np.float32(2.0**40)


class PackedCenters(NamedTuple):
    """The centers' stand-ins, one after another. One more, which is far from all, fills tiles."""

    origin: Array  # (d,) float64: subtracted from rows and centers, to keep them small
    scale: float
    noise: float  # how far the reference may be from a true distance
    words: Array  # (k + 1, depth)
    facts: Array  # (k + 1, FACTS) float32
    packed_at: Array  # (k,) float64: how far each had traveled when it was packed


class BlockScreen(NamedTuple):
    """Packed rows, shared by all threads, and one thread's scratch.

    Rows are packed on first use, and stay as far as there is room. If all are scanned in order, the
    first ones stay as blocks. Otherwise the first `kept` stay one after another, as the panel scan
    has them, and are made into blocks for each scan. Only integer tiles do that.
    """

    packed: Array  # (places, width) int32
    facts: Array  # (places, FACTS) float32
    kept: int
    spare: int  # where the thread's own LANES places begin
    blocks: Array  # (kept ones + own ones of all threads, depth, BLOCK_ROWS)
    ready: Array  # uint8: for each block that stays, whether it is packed
    own: int  # the thread's first block
    centered: Array  # (LANES, whole runs) float32: vectors on their way to being packed
    starts: Array  # (LANES,) int64: for `transpose`
    row: Array  # (rows,) int64: the batch in hand
    span: Array  # (SPAN_CENTERS,) int32: the centers in hand
    scores: Array  # (SPAN_CENTERS, BLOCK_ROWS) float32


class FloatBlocks(BlockScreen):
    """With the float32 tile."""


class Int8Blocks(BlockScreen):
    """With the int8 tile."""


class Int16Blocks(BlockScreen):
    """With the int16 tile, which takes twice as long and leaves next to nothing in doubt."""


@generic
def pack_flat_center(
    screen: BlockScreen, packed: PackedCenters, centers: CenterArray, j: int
) -> None:
    """Write a center's words and facts."""


@generic
def make_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int
) -> Any:
    """Make a block of the batch's rows from r on. The batch has `count` rows.

    Returns whether they are all in range.
    """


@generic
def score_tile(screen: BlockScreen, at: int, packed: PackedCenters, slot: int, coming: int) -> Any:
    """Return the scores of the block at an offset, for the four centers from `span[slot]` on.

    Memory would be idle meanwhile, so this asks for LANES of the batch's rows from `coming` on, a
    cache line with each word. Requests that came faster would be dropped.
    """


@generic
def center_limits(screen: BlockScreen, packed: PackedCenters) -> Any:
    """Return what `reach_of` needs to know of all centers."""


@generic
def reach_of(screen: BlockScreen, at: int, limits: Any, best: Any) -> Any:
    """Return for each row the score beyond which a center loses to one with the `best` score."""


@generic
def score_within(screen: BlockScreen, at: int, limits: Any, squares: Any) -> Any:
    """Return for each row a score that a center is below by as much as it is within `squares`."""


@inlined
def block_start(screen: BlockScreen, r: int) -> int:
    """Return where the block of the batch's rows from r on lies in `blocks`."""
    block = get(screen.row, r) // BLOCK_ROWS
    return (
        (block if block < screen.ready.size else screen.own + r // BLOCK_ROWS)
        * screen.blocks.shape[1]
        * BLOCK_ROWS
    )


@inlined
def fetch_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int
) -> bool:
    """Have that block there. Return whether its rows are in range."""
    block = get(screen.row, r) // BLOCK_ROWS
    if block < screen.ready.size:
        if get(screen.ready, block):
            return True
        store(screen.ready, block, 1)
    return make_block(screen, rows, packed, r, count)


@inlined
def tile_centers(screen: BlockScreen, slot: int, size: int) -> tuple[int, int, int, int]:
    """Return where a tile's centers start in an array with so many values for each."""
    span = screen.span
    return (
        get(span, slot) * size,
        get(span, slot + 1) * size,
        get(span, slot + 2) * size,
        get(span, slot + 3) * size,
    )


@inlined
def score_span(
    screen: BlockScreen, at: int, packed: PackedCenters, size: int, coming: int, end: int
) -> Any:
    """Fill `scores` for a block, and return each row's least. Ask for rows `coming` to `end`."""
    least = block_of(FAR)
    for slot in range(0, size, 4):
        a, b, c, d = score_tile(
            screen, at, packed, slot, maximum(minimum(coming + 4 * slot, end - LANES), 0)
        )
        store(screen.scores, slot * BLOCK_ROWS, a)
        store(screen.scores, (slot + 1) * BLOCK_ROWS, b)
        store(screen.scores, (slot + 2) * BLOCK_ROWS, c)
        store(screen.scores, (slot + 3) * BLOCK_ROWS, d)
        least = minimum(minimum(minimum(a, b), minimum(c, d)), least)
    return least


@kernel
def pack_flat_centers(
    queue: Array, centers: CenterArray, travel: Array, packed: PackedCenters, screen: BlockScreen
) -> None:
    """Pack the centers that have traveled since they were packed."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for j in range(first, last):
            if get(travel, j) != get(packed.packed_at, j):
                store(packed.packed_at, j, get(travel, j))
                pack_flat_center(screen, packed, centers, j)
