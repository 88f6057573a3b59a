"""The int8 and int16 tiles, and the packing of rows and centers for them.

A tile sums the exact dot products of the rows' and the centers' integer codes, and scales them into
scores. A *run* is 32 int8 codes, or `RUN_WORDS` words. A block is its rows' words, and then their
`FACTS` facts: STEP, SQUARE and ERROR. Where the CPU takes the rows' int8 codes as unsigned, they
get `OFFSET` added. The words of an int8 center are followed by *corrections*, which cancel that.
With `SHORT_SUMS` the CPU sums int8 products in 16 bits, which hold only one run.

`r` is the position of a row in the batch, `at` the flat index in `screen.blocks` at which a block
starts, and `slot` the position in the span of a tile's first center.

`screen.row` has the index of each row of the batch. A row is centered in `screen.centered`, packed
into `screen.packed`, and then transposed into its block. The first `screen.kept_rows` rows are
*kept* in `screen.packed` for later passes. `used` is how many of a tile's four results must be
right, and `ahead` the flat index in `screen.blocks` from which it prefetches.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.dense import blocks, packing
from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    Int8Blocks,
    Int16Blocks,
    PackedCenters,
)
from fleetmeans_kernels.assign.dense.packing import (
    ERROR,
    FACTS,
    RUN_WORDS,
    SQUARE,
    STEP,
    Centering,
    Upcoming,
)
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, STREAM_AHEAD
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.simd import vector

#: A row whose error is above this, or is NaN, is out of range.
_LARGEST_ERROR = float(blocks.LONGEST) * 2.0**-16


@inlined
def _load_center(screen: BlockScreen, packed: PackedCenters, centers: CenterArray, j: int) -> None:
    """Write center j, less the origin and scaled, into the first row of `screen.centered`."""
    centering = Centering(packed.origin, center_unit(centers, j), packed.scale)
    next_center = j + 1  # which is prefetched
    packing.center_vector(centers.values, j, centering, screen.centered, 0, next_center)


@implements(blocks.pack_center, Int8Blocks)
def _pack_int8_center(
    screen: Int8Blocks, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    """Pack `centers.values[center]` into entry j of `packed`: its codes, facts and corrections.

    There is a correction for each run with `SHORT_SUMS`, and otherwise one for all runs. The ERROR
    includes `packed.noise`, which is how far the reference may be from a true distance.
    """
    _load_center(screen, packed, centers, center)
    words = packed.words
    width = screen.packed.shape[1]
    centered = screen.centered
    start = j * words.shape[1]
    # The center lies at the flat index 0 of `centered`.
    step = packing.int8_step(centered, 0, packing.CENTER_LIMITS)
    nothing = Upcoming(centered, 0)  # which is in the cache already
    # The second 0 is the `offset`, which only a row's codes get.
    square, error = packing.write_int8(centered, 0, step, 0, words, start, nothing)
    packing.store_facts(packed.facts, j, step, square, error + packed.noise)
    total = 0
    for run in range(width // RUN_WORDS):
        correction = packing.offset_correction(words, start + run * RUN_WORDS)
        if packing.SHORT_SUMS:
            vector.store(words, start + width + run, correction)
        else:
            total += correction
            vector.store(words, start + width, total)


@implements(blocks.pack_center, Int16Blocks)
def _pack_int16_center(
    screen: Int16Blocks, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    """Pack `centers.values[center]` into entry j of `packed`: its codes and facts."""
    _load_center(screen, packed, centers, center)
    centered = screen.centered
    start = j * packed.words.shape[1]
    # The center lies at the flat index 0 of `centered`.
    step = packing.int16_step(centered, 0)
    nothing = Upcoming(centered, 0)  # which is in the cache already
    square, error = packing.write_int16(centered, 0, step, packed.words, start, nothing)
    packing.store_facts(packed.facts, j, step, square, error + packed.noise)


@generic
def _row_step(screen: BlockScreen, start: int) -> Any:
    """Return the step for the row that starts at the flat index `start` of `screen.centered`."""


@generic
def _write_row(
    screen: BlockScreen, start: int, step: np.float32, word: int, upcoming: Upcoming
) -> Any:
    """Pack the row at the flat index `start` of `screen.centered`. Return its square and error.

    Its codes go into `screen.packed`, from the flat index `word` on. Meanwhile the `upcoming`
    values are prefetched.
    """


@implements(_row_step, Int8Blocks)
def _int8_row_step(screen: Int8Blocks, start: int) -> np.float32:
    return packing.int8_step(screen.centered, start, packing.ROW_LIMITS)


@implements(_row_step, Int16Blocks)
def _int16_row_step(screen: Int16Blocks, start: int) -> np.float32:
    return packing.int16_step(screen.centered, start)


@implements(_write_row, Int8Blocks)
def _write_int8_row(
    screen: Int8Blocks, start: int, step: np.float32, word: int, upcoming: Upcoming
) -> Any:
    return packing.write_int8(
        screen.centered, start, step, packing.OFFSET, screen.packed, word, upcoming
    )


@implements(_write_row, Int16Blocks)
def _write_int16_row(
    screen: Int16Blocks, start: int, step: np.float32, word: int, upcoming: Upcoming
) -> Any:
    return packing.write_int16(screen.centered, start, step, screen.packed, word, upcoming)


@inlined
def _entry_of(screen: BlockScreen, r: int) -> int:
    """Return the index in `screen.packed` and `screen.facts` for the batch's row r.

    A kept row has an entry to itself. Any other row borrows the thread's entry for its lane.
    """
    i = vector.get(screen.row, r)
    return i if i < screen.kept_rows else screen.own_entry + (r & (BLOCK_ROWS - 1))


@inlined
def _source_row(screen: BlockScreen, rows: DenseRows, r: int, count: int) -> int:
    """Return the index in `rows.values` of the batch's row r, or else of its last row."""
    return source(rows, vector.get(screen.row, vector.minimum(r, count - 1)))


@inlined
def _pack_rows(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, first: int, last: int, count: int
) -> bool:
    """Pack the batch's rows from `first` up to `last` into `screen.packed` and `screen.facts`.

    They are `LANES` at most, and the batch has `count` rows. Returns whether they are in range.

    One loop finds all steps and another writes all codes, so that the CPU overlaps the rows' long
    chains of operations. Both prefetch later rows, or memory would be idle half of the time.
    """
    size = screen.centered.shape[1]
    d = packed.origin.size
    in_range = True
    for r in range(first, last):
        i = vector.get(screen.row, r)
        row = source(rows, i)
        start = (r - first) * size
        # This loop prefetches 8 rows ahead, and the next one the 8 rows from `last` on.
        later = _source_row(screen, rows, r + LANES // 2, count)
        centering = Centering(packed.origin, unit(rows, i), packed.scale)
        packing.center_vector(rows.values, row, centering, screen.centered, start, later)
        vector.store(screen.facts, _entry_of(screen, r) * FACTS + STEP, _row_step(screen, start))
    for r in range(first, last):
        entry = _entry_of(screen, r)
        later = _source_row(screen, rows, last + (r - first) // 2, count)
        step = vector.get(screen.facts, entry * FACTS + STEP)
        start = (r - first) * size
        word = entry * screen.packed.shape[1]
        square, error = _write_row(screen, start, step, word, Upcoming(rows.values, later * d))
        packing.store_facts(screen.facts, entry, -2 * step, square, error)  # the -2 of -2 x.c
        in_range &= error <= _LARGEST_ERROR
    return in_range


@inlined
def _prefetch_kept(screen: BlockScreen, first: int, count: int, word: int) -> None:
    """Prefetch the kept codes of the batch's next `LANES` rows from position `first` on.

    It takes one cache line of each, from `word` on. The batch has `count` rows.
    """
    if not screen.kept_rows:
        return
    for r in range(first, vector.minimum(first + LANES, count)):
        entry = vector.minimum(vector.get(screen.row, r), screen.kept_rows)
        vector.prefetch(screen.packed, entry * screen.packed.shape[1] + word)


@implements(blocks.make_block, Int8Blocks, Int16Blocks)
def _make_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int, at: int
) -> bool:
    """Pack `LANES` rows at a time unless all are kept, and transpose them into the block.

    The rows are those from position r on, in a batch of `count`. Lanes past its end hold stale
    values. Returns whether the rows that it packs are in range.
    """
    words = screen.blocks.shape[1] - FACTS
    in_range = True
    for first in range(r, vector.minimum(r + BLOCK_ROWS, count), LANES):
        lanes_at = at + first - r  # where these rows' lanes begin in the block's first vector
        last = vector.minimum(first + LANES, count)
        are_packed = vector.get(screen.row, last - 1) < screen.kept_rows
        later_facts = (vector.get(screen.row, first) + STREAM_AHEAD) * FACTS
        for line in range(0, FACTS * LANES, LANES):
            vector.prefetch(screen.facts, later_facts + line)
        for position in range(first, last):
            entry = _entry_of(screen, position)
            # An ERROR of zero marks a row that is not packed yet.
            are_packed &= vector.get_bits(screen.facts, entry * FACTS + ERROR) != 0
        if not are_packed:
            in_range &= _pack_rows(screen, rows, packed, first, last, count)
        for lane in range(last - first):
            entry = _entry_of(screen, first + lane)
            vector.store(screen.starts, lane, entry * screen.packed.shape[1])
            for fact in range(FACTS):
                bits = vector.get_bits(screen.facts, entry * FACTS + fact)
                vector.store(screen.blocks, lanes_at + (words + fact) * BLOCK_ROWS + lane, bits)
        for word in range(0, words, LANES):
            target = lanes_at + word * BLOCK_ROWS
            _prefetch_kept(screen, last, count, word)
            # Up to 16 words become one vector each, with a lane for each row.
            vector.transpose(
                screen.packed,
                screen.starts,
                word,
                screen.blocks,
                target,
                BLOCK_ROWS,
                words - word,
            )
    return in_range


@inlined
def fact_offset(screen: BlockScreen, at: int, fact: int) -> int:
    """Return the flat index in `screen.blocks` of the block's STEP, SQUARE or ERROR vector."""
    return at + (screen.blocks.shape[1] - FACTS + fact) * BLOCK_ROWS


@inlined
def block_fact(screen: BlockScreen, at: int, fact: int) -> Any:
    """Return the block's STEP, SQUARE or ERROR as float32, with a lane for each row."""
    bits = vector.load_block(screen.blocks, fact_offset(screen, at, fact))
    return vector.reinterpret(bits, np.float32)


# In the int8 tile, `words` is `PackedCenters.words`, and `starts` has the flat indices at which the
# tile's four centers start in it. Sums and dot products come as four vectors, one for each center.


@inlined
def _add_run(screen: Int8Blocks, at: int, words: Array, starts: Any, first: int, sums: Any) -> Any:
    """Return `sums` plus the tile's dot products over the run that starts at word `first`."""
    runs = starts[0] + first, starts[1] + first, starts[2] + first, starts[3] + first
    return vector.add_run_products(sums, screen.blocks, at + first * BLOCK_ROWS, words, runs)


@inlined
def _corrections(words: Array, starts: Any, word: int) -> Any:
    """Return the sums to start from: each center's correction at `word`, repeated in all lanes."""
    return (
        vector.block_of(np.int32(vector.get(words, starts[0] + word))),
        vector.block_of(np.int32(vector.get(words, starts[1] + word))),
        vector.block_of(np.int32(vector.get(words, starts[2] + word))),
        vector.block_of(np.int32(vector.get(words, starts[3] + word))),
    )


@inlined
def _dots_by_long_sums(
    screen: Int8Blocks, at: int, words: Array, slot: int, used: int, ahead: int
) -> Any:
    """Return the tile's dot products, on a CPU that sums int8 products in 32 bits."""
    starts = blocks.tile_centers(screen, slot, words.shape[1])
    width = screen.packed.shape[1]
    sums = _corrections(words, starts, width)
    for first in range(0, width, RUN_WORDS):
        blocks.prefetch_part(screen, ahead, used, first, RUN_WORDS)
        sums = _add_run(screen, at, words, starts, first, sums)
    return sums


@inlined
def _run_dots(screen: Int8Blocks, at: int, words: Array, starts: Any, run: int) -> Any:
    """Return the tile's dot products over one run, widened from their 16-bit sums."""
    sums = _corrections(words, starts, screen.packed.shape[1] + run)
    sum0, sum1, sum2, sum3 = _add_run(screen, at, words, starts, run * RUN_WORDS, sums)
    return vector.widen(sum0), vector.widen(sum1), vector.widen(sum2), vector.widen(sum3)


@inlined
def _plus_stored(screen: Int8Blocks, slot: int, dots: Any) -> Any:
    """Return `dots` plus the int32 sums whose bits are stored in `screen.scores[slot]`."""
    return vector.reinterpret(vector.load_block(screen.scores, slot * BLOCK_ROWS), np.int32) + dots


@inlined
def _dots_by_short_sums(
    screen: Int8Blocks, at: int, words: Array, slot: int, used: int, ahead: int
) -> Any:
    """Return the tile's dot products, on a CPU that sums int8 products in 16 bits.

    One run fills the registers, so the sums of the earlier runs wait in `screen.scores`.
    """
    starts = blocks.tile_centers(screen, slot, words.shape[1])
    # The first run is run 0, and starts at word 0.
    blocks.prefetch_part(screen, ahead, used, 0, RUN_WORDS)
    dots = _run_dots(screen, at, words, starts, 0)
    for run in range(1, screen.packed.shape[1] // RUN_WORDS):
        for center in range(used):
            waiting = vector.reinterpret(dots[center], np.float32)
            vector.store(screen.scores, (slot + center) * BLOCK_ROWS, waiting)
        blocks.prefetch_part(screen, ahead, used, run * RUN_WORDS, RUN_WORDS)
        more0, more1, more2, more3 = _run_dots(screen, at, words, starts, run)
        dots = (
            _plus_stored(screen, slot, more0),
            _plus_stored(screen, slot + 1, more1),
            _plus_stored(screen, slot + 2, more2),
            _plus_stored(screen, slot + 3, more3),
        )
    return dots


@generic
def _tile_dots(screen: BlockScreen, at: int, words: Array, slot: int, used: int, ahead: int) -> Any:
    """Return the int32 dot products of the block's codes with those of a tile's four centers."""


_int8_dots = _dots_by_short_sums if packing.SHORT_SUMS else _dots_by_long_sums
implements(_tile_dots, Int8Blocks)(_int8_dots.function)


@implements(_tile_dots, Int16Blocks)
def _int16_dots(
    screen: Int16Blocks, at: int, words: Array, slot: int, used: int, ahead: int
) -> Any:
    """Return the tile's dot products. `add_pair_products` multiplies both codes of a word."""
    start0, start1, start2, start3 = blocks.tile_centers(screen, slot, words.shape[1])
    sum0 = vector.block_of(np.int32(0))
    sum1 = vector.block_of(np.int32(0))
    sum2 = vector.block_of(np.int32(0))
    sum3 = vector.block_of(np.int32(0))
    for word in range(screen.blocks.shape[1] - FACTS):
        blocks.prefetch_part(screen, ahead, used, word, 1)
        codes = vector.load_block(screen.blocks, at + word * BLOCK_ROWS)
        sum0 = vector.add_pair_products(sum0, codes, vector.get(words, start0 + word))
        sum1 = vector.add_pair_products(sum1, codes, vector.get(words, start1 + word))
        sum2 = vector.add_pair_products(sum2, codes, vector.get(words, start2 + word))
        sum3 = vector.add_pair_products(sum3, codes, vector.get(words, start3 + word))
    return sum0, sum1, sum2, sum3


@inlined
def _scores(dots: Any, row_steps: Any, facts: Array, start: int) -> Any:
    """Return |c|^2 - 2 x.c from the dot products of a block's codes with one center's.

    The center's facts begin at the flat index `start`. `row_steps` include the factor -2.
    """
    products = vector.convert(dots, np.float32) * vector.get(facts, start + STEP)
    return vector.multiply_add(products, row_steps, vector.get(facts, start + SQUARE))


@implements(blocks.score_tile, Int8Blocks, Int16Blocks)
def _score_tile(
    screen: BlockScreen, at: int, packed: PackedCenters, slot: int, used: int, ahead: int
) -> Any:
    """Return the block's four vectors of scores for the centers `span[slot : slot + 4]`."""
    dots0, dots1, dots2, dots3 = _tile_dots(screen, at, packed.words, slot, used, ahead)
    start0, start1, start2, start3 = blocks.tile_centers(screen, slot, FACTS)
    row_steps = block_fact(screen, at, STEP)
    return (
        _scores(dots0, row_steps, packed.facts, start0),
        _scores(dots1, row_steps, packed.facts, start1),
        _scores(dots2, row_steps, packed.facts, start2),
        _scores(dots3, row_steps, packed.facts, start3),
    )


@inlined
def score_pair(screen: Int16Blocks, r: int, packed: PackedCenters, j: int) -> Any:
    """Return the score that the tile would give center j for the row in lane r of a block.

    It reads the row from `screen.packed`, so the block must be the one that was packed last.
    """
    width = screen.packed.shape[1]
    entry = _entry_of(screen, r)
    whole = width & -LANES
    sums = vector.splat(np.int32(0))
    for word in range(0, whole, LANES):
        codes = vector.load(screen.packed, entry * width + word)
        sums = vector.add_pair_products(sums, codes, vector.load(packed.words, j * width + word))
    if whole < width:
        codes = vector.first_of(vector.load(screen.packed, entry * width + whole), width - whole)
        sums = vector.add_pair_products(sums, codes, vector.load(packed.words, j * width + whole))
    product = np.float32(vector.total(sums)) * vector.get(packed.facts, j * FACTS + STEP)
    row_step = vector.get(screen.facts, entry * FACTS + STEP)
    return vector.multiply_add(product, row_step, vector.get(packed.facts, j * FACTS + SQUARE))
