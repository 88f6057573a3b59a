"""What the dense tiles share.

A *block* is `BLOCK_ROWS` rows, word by word, so that a vector holds one word of every row. The
rows' facts follow as further vectors. A *score* is the estimate |c|^2 - 2 x.c between two
stand-ins, which lacks only |x|^2 to be their squared distance. A *span* is up to `SPAN_CENTERS`
centers.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import DOWN, FAR, TINY, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, BLOCKS_AHEAD, LANES, QUICK_ROOT_ERROR
from fleetmeans_kernels.runtime.jit import Array, generic, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import LANE_NUMBERS

#: The scores of a block for so many centers fill a third of the L1 cache.
SPAN_CENTERS = 64
#: For `score_span`: so many centers met that no tile asks for the next block.
NO_PREFETCH = SPAN_CENTERS
#: What a tile is given if nothing is coming.
_NOTHING = -1
#: The least normal float32. The quick root of anything less is not defined.
_LEAST_SQUARE = 2.0**-126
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
    first ones stay as blocks. Otherwise the first `kept` stay one after another, and are made into
    blocks for each scan. Only integer tiles do that.
    """

    packed: Array  # (places, width) int32
    facts: Array  # (places, FACTS) float32
    kept: int
    spare: int  # where the thread's own BLOCK_ROWS places begin
    blocks: Array  # (kept ones + own ones of all threads, depth, BLOCK_ROWS)
    ready: Array  # uint8: for each block that stays, whether it is packed
    own: int  # the thread's first block
    centered: Array  # (LANES, whole runs) float32: vectors on their way to being packed
    starts: Array  # (LANES,) int64: for `transpose`
    row: Array  # (rows,) int64: the batch in hand
    span: Array  # (SPAN_CENTERS,) int32: the centers in hand
    scores: Array  # (span + 3, BLOCK_ROWS) float32


class FloatBlocks(BlockScreen):
    """With the float32 tile."""


class Float64Blocks(BlockScreen):
    """With the float64 tile, which is the last resort."""


class Int8Blocks(BlockScreen):
    """With the int8 tile."""


class Int16Blocks(BlockScreen):
    """With the int16 tile, which takes twice as long and leaves next to nothing in doubt."""


@generic
def pack_center(
    screen: BlockScreen, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    """Write the words and facts of one of some centers into place j of `packed`."""


@generic
def make_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int, at: int
) -> Any:
    """Pack the batch's rows from r on into the block at an offset. The batch has `count` rows.

    Returns whether they are all in range.
    """


@generic
def score_tile(
    screen: BlockScreen, at: int, packed: PackedCenters, slot: int, used: int, coming: int
) -> Any:
    """Return the scores of the block at an offset, for the four centers from `span[slot]` on.

    Only the first `used` need be right. Memory would be idle meanwhile, so a tile asks for what is
    `coming`, a line at a time. Requests that came faster would be dropped.
    """


@generic
def center_limits(screen: BlockScreen, packed: PackedCenters) -> Any:
    """Return what `reach_of` needs to know of all centers."""


@generic
def reach_of(screen: BlockScreen, at: int, limits: Any, best: Any) -> Any:
    """Return for each row the score beyond which a center loses to one with the `best` score."""


@generic
def score_within(screen: BlockScreen, at: int, limits: Any, squares: Any) -> Any:
    """Return each row's threshold t, such that t - score >= squares - true squared distance."""


@generic
def upper_bound(screen: BlockScreen, at: int, limits: Any, score: Any) -> Any:
    """Return for each row of the block at an offset the most that a center with `score` is away."""


@generic
def lower_terms(screen: BlockScreen, at: int, packed: PackedCenters) -> Any:
    """Return (squares, factor, error) for the rows of the block at an offset.

    A center is at least factor * sqrt(score + squares) - error away, less its own ERROR.
    """


@inlined
def least_distances(scores: Any, terms: Any, less: Any) -> Any:
    """Return how far a block's rows are at least from a center with some scores, minus `less`.

    `terms` are the block's `lower_terms`. The center's own ERROR is still to be taken off.
    """
    squares, factor, error = terms
    lengths = vector.quick_root(vector.maximum(scores + squares, _LEAST_SQUARE))
    shrunk = factor * ((1 - QUICK_ROOT_ERROR) * DOWN)
    return vector.multiply_add(lengths, shrunk, (error + less + TINY) * -UP)


@inlined
def block_offset(screen: BlockScreen, place: int) -> int:
    """Return where the block with this number starts in `blocks`."""
    return place * screen.blocks.shape[1] * BLOCK_ROWS


@inlined
def block_start(screen: BlockScreen, batch: Array, r: int) -> int:
    """Return where the block of a batch's rows from r on lies in `blocks`."""
    block = vector.get(batch, r) // BLOCK_ROWS
    place = block if block < screen.ready.size else screen.own + r // BLOCK_ROWS
    return block_offset(screen, place)


@inlined
def needs_packing(screen: BlockScreen, batch: Array, r: int) -> bool:
    """Tell whether the block of a batch's rows from r on must be packed, and note that it is."""
    block = vector.get(batch, r) // BLOCK_ROWS
    if block >= screen.ready.size:
        return True
    if vector.get(screen.ready, block):
        return False
    vector.store(screen.ready, block, 1)
    return True


@inlined
def fetch_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int
) -> bool:
    """Pack the block of the batch's rows from r on, unless it stays. Tell if they are in range."""
    if not needs_packing(screen, screen.row, r):
        return True
    return make_block(screen, rows, packed, r, count, block_start(screen, screen.row, r))


@inlined
def span_in_order(screen: BlockScreen, first: int, last: int, k: int) -> int:
    """Make the centers from `first` to `last` of k the span, and return how many they are."""
    for slot in range(0, last - first, LANES):
        vector.store(
            screen.span, slot, vector.minimum(vector.load(LANE_NUMBERS, 0) + (first + slot), k)
        )
    return last - first


@inlined
def span_from_list(screen: BlockScreen, listed: Array, first: int, last: int, k: int) -> int:
    """Make the first `SPAN_CENTERS` of `listed[first:last]` the span, and return how many.

    `listed` is read up to a vector past `last`.
    """
    size = vector.minimum(last - first, SPAN_CENTERS)
    for slot in range(0, size, LANES):
        beyond = vector.load(LANE_NUMBERS, 0) + (slot - size + 1)
        vector.store(
            screen.span,
            slot,
            vector.where_at_most(
                beyond, 0, vector.load(listed, first + slot), vector.splat(np.int32(k))
            ),
        )
    return size


@inlined
def keep_slots(screen: BlockScreen, mask: int) -> tuple[int, Any]:
    """Shorten the span and its scores to the slots of a mask. Return its size and least scores."""
    size = 0
    least = vector.block_of(FAR)
    while mask:
        slot = vector.lowest_bit(mask)
        mask &= mask - 1
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        vector.store(screen.scores, size * BLOCK_ROWS, scores)
        vector.store(screen.span, size, vector.get(screen.span, slot))
        least = vector.minimum(scores, least)
        size += 1
    for slot in range(size, size + 3):
        vector.store(screen.scores, slot * BLOCK_ROWS, vector.block_of(FAR))
    return size, least


@inlined
def tile_centers(screen: BlockScreen, slot: int, size: int) -> tuple[int, int, int, int]:
    """Return where a tile's centers start in an array with so many values for each."""
    span = screen.span
    return (
        vector.get(span, slot) * size,
        vector.get(span, slot + 1) * size,
        vector.get(span, slot + 2) * size,
        vector.get(span, slot + 3) * size,
    )


@inlined
def _coming(screen: BlockScreen, at: int, tile: int) -> int:
    """Return what the block at an offset is to ask for in its tile of this number, from zero on."""
    words = screen.blocks.shape[1] * BLOCK_ROWS
    if tile >= 2 or at >= screen.ready.size * words:
        return _NOTHING
    return at + vector.maximum(words, BLOCKS_AHEAD) + tile * (words >> 1)


@inlined
def ask_for_lines(screen: BlockScreen, coming: int, used: int, word: int, count: int) -> None:
    """Ask for the part of a block from `blocks[coming]` on that goes with some of a tile's words.

    A tile asks for half a block in all. One with two `used` centers is the last, and asks for more.
    """
    if coming == _NOTHING:
        return
    stride = BLOCK_ROWS // 2 if used > 2 else BLOCK_ROWS
    for line in range(0, count * stride, LANES):
        vector.prefetch(screen.blocks, coming + word * stride + line)


@inlined
def score_span(screen: BlockScreen, at: int, packed: PackedCenters, size: int, met: int) -> Any:
    """Fill `scores` for the block at an offset, and return each row's least.

    The block has `met` so many centers before this span. Its first tiles ask for the next block.
    """
    least = vector.block_of(FAR)
    for slot in range(0, size, 4):
        coming = _coming(screen, at, (met + slot + 3) >> 2)
        if size - slot > 2:
            a, b, c, d = score_tile(screen, at, packed, slot, 4, coming)
        else:  # LLVM drops the half of the tile that is not used
            a, b, _, _ = score_tile(screen, at, packed, slot, 2, coming)
            c = d = vector.block_of(FAR)
        vector.store(screen.scores, slot * BLOCK_ROWS, a)
        vector.store(screen.scores, (slot + 1) * BLOCK_ROWS, b)
        vector.store(screen.scores, (slot + 2) * BLOCK_ROWS, c)
        vector.store(screen.scores, (slot + 3) * BLOCK_ROWS, d)
        least = vector.minimum(vector.minimum(vector.minimum(a, b), vector.minimum(c, d)), least)
    return least


@kernel
def pack_centers(
    queue: Array, centers: CenterArray, travel: Array, packed: PackedCenters, screen: BlockScreen
) -> None:
    """Pack the centers that have traveled since they were packed."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for j in range(first, last):
            if vector.get(travel, j) != vector.get(packed.packed_at, j):
                vector.store(packed.packed_at, j, vector.get(travel, j))
                pack_center(screen, packed, centers, j, j)
