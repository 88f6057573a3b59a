"""What all dense screens share: their buffers, their interface, and the loop over their tiles.

A *batch* is the rows that a thread scans together, and a *block* is `BLOCK_ROWS` of them. A block
is stored transposed, so that one vector holds the same word of every row, each row in a lane. A
*span* is up to `SPAN_CENTERS` centers, and a *tile* scores one block against four of them. A
*score* is |c|^2 - 2 x.c for a packed row x and a packed center c. It lacks only |x|^2 to be their
squared distance. Only the float64 tile includes |x|^2 in its scores. A vector's *facts* are its
STEP between codes, its SQUARE |v|^2, and its ERROR: how far packing may have moved it.

Three kinds of index recur. `r` is the position of a row in the batch, often a block's first row.
`at` is the flat index in `BlockScreen.blocks` at which a block starts. `slot` is the position of a
center in the span. All lengths are in the screen's units: true lengths times `scale`.

`FAR` is a finite stand-in for infinity. `UP` and `DOWN` are factors just above and below one, which
keep a bound true through rounding. `TINY` is a small length that covers underflow.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, unit
from fleetmeans_kernels.distance.margins import DOWN, FAR, TINY, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, BLOCK_WORDS_AHEAD, LANES, QUICK_ROOT_ERROR
from fleetmeans_kernels.runtime.jit import Array, generic, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import LANE_NUMBERS, first_bits, write_range

#: The most centers in a span. A block's scores for them fill a third of the L1 cache.
SPAN_CENTERS = 64
#: Centers in a tile.
TILE_CENTERS = 4
#: A value for the argument `scored` of `score_span` at which no tile prefetches the next block.
NO_PREFETCH = SPAN_CENTERS
#: A value for the argument `ahead` of `score_tile`: there is nothing to prefetch.
_NOTHING = -1
#: The least normal float32. The quick root of anything less is not defined.
_LEAST_SQUARE = 2.0**-126
#: A row is *in range* if it is finite and, once packed, no longer than this.
LONGEST = np.float32(2.0**40)


class PackedCenters(NamedTuple):
    """The packed centers. Entry k is a filler, which scores FAR and completes the last tile."""

    origin: Array  # (d,) float64: subtracted from rows and centers, to keep them small
    scale: float  # the power of two by which they are then multiplied
    noise: float  # how far the reference may be from a true distance
    words: Array  # (k + 1, depth): the codes, or for a float screen the values
    facts: Array  # (k + 1, FACTS) float32
    packed_at: Array  # (k,) float64: how far each center had traveled when it was packed


class BlockScreen(NamedTuple):
    """The packed rows, which all threads share, and one thread's scratch.

    Rows are packed on first use, and the first ones are *kept* for later passes, as far as there is
    room. If every pass scans all rows in order, they are kept as blocks. Otherwise they are kept
    row by row in `packed`, and each pass transposes them into blocks; only integer screens do that.
    In `packed` and in `blocks`, the kept entries are followed by each thread's own entries, which
    it uses again and again for the rows that are not kept.
    """

    packed: Array  # (entries, words) int32: the codes of rows, before they are transposed
    facts: Array  # (entries, FACTS) float32: their facts, with the STEP times -2
    kept_rows: int  # how many rows are kept in `packed`
    own_entry: int  # the first of the thread's own BLOCK_ROWS entries in `packed`
    blocks: Array  # (blocks, depth, BLOCK_ROWS): the words of each block, and then its facts
    ready: Array  # (kept blocks,) uint8: whether each has been packed
    own_block: int  # the first of the thread's own blocks
    centered: Array  # (LANES, padded features) floats: vectors on their way to being packed
    starts: Array  # (LANES,) int64: scratch for `vector.transpose`
    row: Array  # (batch,) int64: the index of each row of the batch
    span: Array  # (span,) int32: the index of each center of the span, and then fillers
    scores: Array  # (span + 3, BLOCK_ROWS) float32: one block's scores for the span


class FloatBlocks(BlockScreen):
    """A screen with the float32 tile."""


class Float64Blocks(BlockScreen):
    """A screen with the float64 tile, which is the last resort."""


class Int8Blocks(BlockScreen):
    """A screen with the int8 tile."""


class Int16Blocks(BlockScreen):
    """A screen with the int16 tile, which takes twice as long as int8 and leaves few rechecks."""


# The bodies of these generic helpers are in tile_float.py, tile_integer.py and integer_bounds.py.
# Scores, bounds and thresholds are vectors with a lane for each row of the block at `at`.


@generic
def pack_center(
    screen: BlockScreen, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    """Pack `centers.values[center]`, and write its words and facts into entry j of `packed`."""


@generic
def make_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int, at: int
) -> Any:
    """Pack the batch's rows from position r on into the block at `at`.

    The batch has `count` rows. Returns whether all rows of the block are in range.
    """


@generic
def score_tile(
    screen: BlockScreen, at: int, packed: PackedCenters, slot: int, used: int, ahead: int
) -> Any:
    """Return the block's four vectors of scores for the centers `span[slot : slot + 4]`.

    Only the first `used` vectors need be right. Memory would be idle meanwhile, so the tile
    prefetches `blocks` from the flat index `ahead` on. It does so a cache line at a time, since the
    CPU would drop requests that came faster.
    """


@generic
def center_limits(screen: BlockScreen, packed: PackedCenters) -> Any:
    """Return the `limits` that the helpers below take: error bounds that hold for all centers."""


@generic
def reach_of(screen: BlockScreen, at: int, limits: Any, best: Any) -> Any:
    """Return each row's reach: a center that scores more is farther than one that scores `best`."""


@generic
def score_within(screen: BlockScreen, at: int, limits: Any, squares: Any) -> Any:
    """Return each row's threshold t, such that t - score >= squares - true squared distance.

    So a center whose squared distance is at most `squares` scores at most t.
    """


@generic
def upper_bound(screen: BlockScreen, at: int, limits: Any, score: Any) -> Any:
    """Return for each row an upper bound on its true distance to a center with this `score`."""


@generic
def lower_terms(screen: BlockScreen, at: int, packed: PackedCenters) -> Any:
    """Return the terms (squares, factor, error) of the lower bounds for the block's rows.

    A true distance is at least factor * sqrt(score + squares) - error - the center's ERROR.
    """


@inlined
def least_distances(scores: Any, terms: Any, less: Any) -> Any:
    """Return factor * sqrt(scores + squares) - error - less, rounded down, for a block's rows.

    `terms` are the block's `lower_terms`, and `scores` are for one center. `less` is any length
    to take off. The result bounds (true distance - less) from below once that center's own ERROR is
    taken off too. `quick_root` is an estimate, off by a share of `QUICK_ROOT_ERROR` at most.
    """
    squares, factor, error = terms
    lengths = vector.quick_root(vector.maximum(scores + squares, _LEAST_SQUARE))
    shrunk = factor * ((1 - QUICK_ROOT_ERROR) * DOWN)
    return vector.multiply_add(lengths, shrunk, (error + less + TINY) * -UP)


@inlined
def fill_batch(batch: Array, first: int, last: int) -> int:
    """Write the row indices from `first` up to `last` into `batch`, as many as fit.

    Returns how many those are. Further indices follow them, up to a whole vector.
    """
    count = vector.minimum(last - first, batch.size)
    write_range(batch, 0, first, count)
    return count


@inlined
def present_rows(rows: DenseRows, batch: Array, r: int, count: int) -> int:
    """Return a mask of the lanes that take part in the scan, for the block from position r on.

    Left out are the lanes past the batch's `count` rows and, under the cosine metric, zero rows.
    """
    size = vector.minimum(count - r, BLOCK_ROWS)
    present = first_bits(size)
    if rows.units.size:  # the cosine metric
        for lane in range(size):
            is_zero = unit(rows, vector.get(batch, r + lane)) == 0
            present ^= np.int64(is_zero) << lane  # clears the lane's bit without a branch
    return present


@inlined
def block_offset(screen: BlockScreen, block: int) -> int:
    """Return the flat index at which `screen.blocks[block]` starts."""
    return block * screen.blocks.shape[1] * BLOCK_ROWS


@inlined
def block_start(screen: BlockScreen, batch: Array, r: int) -> int:
    """Return the flat index in `screen.blocks` of the block for the batch's rows from r on.

    It is the rows' kept block if they have one, and otherwise one of the thread's own.
    """
    number = vector.get(batch, r) // BLOCK_ROWS
    block = number if number < screen.ready.size else screen.own_block + r // BLOCK_ROWS
    return block_offset(screen, block)


@inlined
def needs_packing(screen: BlockScreen, batch: Array, r: int) -> bool:
    """Tell whether the block for the batch's rows from r on has yet to be packed.

    A kept block is marked as ready here, so the caller must pack it if the answer is yes.
    """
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
    """Pack the block for the batch's rows from r on, unless it is kept from an earlier pass.

    The batch is the `count` row indices in `screen.row`. The index at position r tells which block
    this is, and a kept block is marked in `screen.ready`. Returns False if packing finds a row that
    is out of range.
    """
    if not needs_packing(screen, screen.row, r):
        return True
    return make_block(screen, rows, packed, r, count, block_start(screen, screen.row, r))


@inlined
def span_in_order(screen: BlockScreen, first: int, last: int, k: int) -> int:
    """Write the centers from `first` up to `last` into `screen.span`, and return how many.

    The numbers run on to a whole vector, but stop rising at k, which is the filler.
    """
    for slot in range(0, last - first, LANES):
        numbers = vector.load(LANE_NUMBERS, 0) + (first + slot)
        vector.store(screen.span, slot, vector.minimum(numbers, k))
    return last - first


@inlined
def span_from_list(screen: BlockScreen, listed: Array, first: int, last: int, k: int) -> int:
    """Copy `listed[first:last]` into `screen.span`, `SPAN_CENTERS` at most, and return how many.

    The filler, k, follows up to a whole vector. `listed` is read up to a vector past `last`.
    """
    size = vector.minimum(last - first, SPAN_CENTERS)
    for slot in range(0, size, LANES):
        past_end = vector.load(LANE_NUMBERS, 0) + (slot - size + 1)  # positive past the last center
        numbers = vector.load(listed, first + slot)
        fillers = vector.splat(np.int32(k))
        vector.store(screen.span, slot, vector.where_at_most(past_end, 0, numbers, fillers))
    return size


@inlined
def keep_slots(screen: BlockScreen, mask: int) -> tuple[int, Any]:
    """Shorten `screen.span` and `screen.scores` to the slots whose bits are set in `mask`.

    Returns the new size of the span, and each row's least score in it.
    """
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
    for slot in range(size, size + TILE_CENTERS - 1):  # as if fillers completed the last tile
        vector.store(screen.scores, slot * BLOCK_ROWS, vector.block_of(FAR))
    return size, least


@inlined
def tile_centers(screen: BlockScreen, slot: int, size: int) -> tuple[int, int, int, int]:
    """Return the flat indices at which the centers `span[slot : slot + 4]` start in an array.

    That array has `size` values for each center.
    """
    span = screen.span
    return (
        vector.get(span, slot) * size,
        vector.get(span, slot + 1) * size,
        vector.get(span, slot + 2) * size,
        vector.get(span, slot + 3) * size,
    )


@inlined
def _prefetch_start(screen: BlockScreen, at: int, tile: int) -> int:
    """Return the flat index in `blocks` from which a tile should prefetch, or `_NOTHING`.

    `tile` counts the tiles of the block at `at`, from zero. The first two tiles of a kept block
    each prefetch half a block, from one block or `BLOCK_WORDS_AHEAD` words on, whichever is
    farther.
    """
    words = screen.blocks.shape[1] * BLOCK_ROWS
    if tile >= 2 or at >= screen.ready.size * words:
        return _NOTHING
    return at + vector.maximum(words, BLOCK_WORDS_AHEAD) + tile * (words >> 1)


@inlined
def prefetch_part(screen: BlockScreen, ahead: int, used: int, word: int, count: int) -> None:
    """Do the share of a tile's prefetching that goes with its `count` words from `word` on.

    Over all its words, a tile prefetches half a block from `blocks[ahead]` on. A tile with only two
    `used` centers is its block's last, and prefetches a whole block.
    """
    if ahead == _NOTHING:
        return
    stride = BLOCK_ROWS // 2 if used > 2 else BLOCK_ROWS
    for line in range(0, count * stride, LANES):
        vector.prefetch(screen.blocks, ahead + word * stride + line)


@inlined
def score_span(screen: BlockScreen, at: int, packed: PackedCenters, size: int, scored: int) -> Any:
    """Write the block's scores for the span's `size` centers into `screen.scores`.

    Returns each row's least score. `scored` is the number of centers that the block was scored
    against before this span. It only steers prefetching, which is left to a block's first tiles.
    """
    least = vector.block_of(FAR)
    for slot in range(0, size, TILE_CENTERS):
        tile = (scored + slot + 3) >> 2  # the centers so far over TILE_CENTERS, rounded up
        ahead = _prefetch_start(screen, at, tile)
        if size - slot > 2:
            a, b, c, d = score_tile(screen, at, packed, slot, TILE_CENTERS, ahead)
        else:  # LLVM drops the half of the tile that is not used
            a, b, _, _ = score_tile(screen, at, packed, slot, 2, ahead)
            c = vector.block_of(FAR)
            d = vector.block_of(FAR)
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
    """Bring `packed` up to date, by packing the centers that have moved since they were packed.

    `travel` is (k,) float64: the sum of each center's steps so far. The queue counts centers.
    """
    for first, last in claims(queue):
        for j in range(first, last):
            if vector.get(travel, j) != vector.get(packed.packed_at, j):
                vector.store(packed.packed_at, j, vector.get(travel, j))
                pack_center(screen, packed, centers, j, j)
