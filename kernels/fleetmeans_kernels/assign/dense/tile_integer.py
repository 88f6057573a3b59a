"""The int8 and int16 tiles.

After an int8 center's words come those that cancel the rows' offset.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    LONGEST,
    BlockScreen,
    Int8Blocks,
    Int16Blocks,
    PackedCenters,
    ask_for_lines,
    make_block,
    pack_center,
    score_tile,
    tile_centers,
)
from fleetmeans_kernels.assign.stand_ins import (
    CENTER_LIMITS,
    ERROR,
    FACTS,
    OFFSET,
    ROW_LIMITS,
    SHORT_SUMS,
    SQUARE,
    STEP,
    WORDS,
    cancellation,
    center_vector,
    int8_step,
    int16_step,
    store_row_facts,
    write_int8,
    write_int16,
)
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, STREAM_AHEAD
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.simd import vector


@inlined
def _center_in_hand(
    screen: BlockScreen, packed: PackedCenters, centers: CenterArray, j: int
) -> None:
    unit = center_unit(centers, j)
    center_vector(packed.origin, centers.values, j, unit, packed.scale, screen.centered, 0)


@inlined
def _store_center_facts(
    packed: PackedCenters, j: int, step: np.float32, square: float, error: float
) -> None:
    vector.store(packed.facts, j * FACTS + STEP, step)
    vector.store(packed.facts, j * FACTS + SQUARE, square)
    vector.store(packed.facts, j * FACTS + ERROR, error + packed.noise)


@implements(pack_center, Int8Blocks)
def _pack_int8_center(
    screen: Int8Blocks, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    _center_in_hand(screen, packed, centers, center)
    words = packed.words
    width = screen.packed.shape[1]
    centered = screen.centered
    at = j * words.shape[1]
    step = int8_step(centered, 0, CENTER_LIMITS)
    cancel = 0
    square, error = write_int8(centered, 0, step, 0, words, at, centered, 0)
    _store_center_facts(packed, j, step, square, error)
    for run in range(width // WORDS):  # long sums need only the total, in the first of them
        cancel = cancellation(words, at + run * WORDS) + (0 if SHORT_SUMS else cancel)
        vector.store(words, at + width + run * SHORT_SUMS, cancel)


@implements(pack_center, Int16Blocks)
def _pack_int16_center(
    screen: Int16Blocks, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    _center_in_hand(screen, packed, centers, center)
    centered = screen.centered
    step = int16_step(screen.centered, 0)
    square, error = write_int16(
        centered, 0, step, packed.words, j * packed.words.shape[1], centered, 0
    )
    _store_center_facts(packed, j, step, square, error)


@generic
def _row_step(screen: BlockScreen, at: int) -> Any:
    """Return the step for the row at an offset of `centered`."""


@generic
def _write_row(
    screen: BlockScreen, at: int, step: np.float32, word: int, later: Array, coming: int
) -> Any:
    """Write its codes from `packed[word]` on, and return its square and its error."""


@implements(_row_step, Int8Blocks)
def _int8_row_step(screen: Int8Blocks, at: int) -> np.float32:
    return int8_step(screen.centered, at, ROW_LIMITS)


@implements(_row_step, Int16Blocks)
def _int16_row_step(screen: Int16Blocks, at: int) -> np.float32:
    return int16_step(screen.centered, at)


@implements(_write_row, Int8Blocks)
def _write_int8_row(
    screen: Int8Blocks, at: int, step: np.float32, word: int, later: Array, coming: int
) -> Any:
    return write_int8(screen.centered, at, step, OFFSET, screen.packed, word, later, coming)


@implements(_write_row, Int16Blocks)
def _write_int16_row(
    screen: Int16Blocks, at: int, step: np.float32, word: int, later: Array, coming: int
) -> Any:
    return write_int16(screen.centered, at, step, screen.packed, word, later, coming)


@inlined
def _place(screen: BlockScreen, r: int) -> int:
    i = vector.get(screen.row, r)
    return i if i < screen.kept else screen.spare + (r & (BLOCK_ROWS - 1))


@inlined
def _pack_rows(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, first: int, last: int, count: int
) -> bool:
    """Pack up to LANES of the batch's rows, and tell whether they are in range.

    Each step is a loop of its own, so that the CPU overlaps the rows' long chains of operations.
    Both loops ask for coming rows, or memory would be idle half of the time.
    """
    size = screen.centered.shape[1]
    d = packed.origin.size
    fine = True
    for r in range(first, last):
        i = vector.get(screen.row, r)
        at = (r - first) * size
        center_vector(
            packed.origin,
            rows.values,
            source(rows, i),
            unit(rows, i),
            packed.scale,
            screen.centered,
            at,
        )
        coming = source(rows, vector.get(screen.row, vector.minimum(r + LANES // 2, count - 1))) * d
        for f in range(0, d, vector.per_line(rows.values)):
            vector.prefetch(rows.values, coming + f)
        vector.store(screen.facts, _place(screen, r) * FACTS + STEP, _row_step(screen, at))
    for r in range(first, last):
        place = _place(screen, r)
        coming = source(
            rows, vector.get(screen.row, vector.minimum(last + (r - first) // 2, count - 1))
        )
        step = vector.get(screen.facts, place * FACTS + STEP)
        word = place * screen.packed.shape[1]
        square, error = _write_row(screen, (r - first) * size, step, word, rows.values, coming * d)
        store_row_facts(screen.facts, place, step, square, error)
        fine &= error <= LONGEST * 2.0**-16
    return fine


@inlined
def _ask_for_kept(screen: BlockScreen, first: int, count: int, word: int) -> None:
    """Ask for one line of up to LANES rows from `first` on, as far as they stay packed."""
    for r in range(first, vector.minimum(first + LANES, count) if screen.kept else 0):
        place = vector.minimum(vector.get(screen.row, r), screen.kept)
        vector.prefetch(screen.packed, place * screen.packed.shape[1] + word)


@implements(make_block, Int8Blocks, Int16Blocks)
def _make_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int, start: int
) -> bool:
    words = screen.blocks.shape[1] - FACTS
    fine = True
    for first in range(r, vector.minimum(r + BLOCK_ROWS, count), LANES):
        at = start + first - r
        last = vector.minimum(first + LANES, count)
        ready = vector.get(screen.row, last - 1) < screen.kept
        for ahead in range(0, FACTS * LANES, LANES):
            vector.prefetch(
                screen.facts, (vector.get(screen.row, first) + STREAM_AHEAD) * FACTS + ahead
            )
        for row in range(first, last):
            ready &= vector.get_bits(screen.facts, _place(screen, row) * FACTS + ERROR) != 0
        if not ready:
            fine &= _pack_rows(screen, rows, packed, first, last, count)
        for lane in range(last - first):
            place = _place(screen, first + lane)
            vector.store(screen.starts, lane, place * screen.packed.shape[1])
            for fact in range(FACTS):
                bits = vector.get_bits(screen.facts, place * FACTS + fact)
                vector.store(screen.blocks, at + (words + fact) * BLOCK_ROWS + lane, bits)
        for word in range(0, words, LANES):
            place = at + word * BLOCK_ROWS
            _ask_for_kept(screen, last, count, word)
            vector.transpose(
                screen.packed,
                screen.starts,
                0,
                word,
                screen.blocks,
                place,
                BLOCK_ROWS,
                words - word,
            )
    return fine


@inlined
def fact_place(screen: BlockScreen, at: int, fact: int) -> int:
    """Return where one of the facts of the block at an offset lies in `blocks`."""
    return at + (screen.blocks.shape[1] - FACTS + fact) * BLOCK_ROWS


@inlined
def block_fact(screen: BlockScreen, at: int, fact: int) -> Any:
    """Return one of the facts of the block at an offset, with a lane for each row."""
    place = fact_place(screen, at, fact)
    return vector.reinterpret(vector.load_block(screen.blocks, place), np.float32)


@inlined
def _add_run(screen: Int8Blocks, at: int, words: Array, starts: Any, first: int, sums: Any) -> Any:
    """Add to four centers' sums their products with a block, over the run from word `first` on."""
    runs = starts[0] + first, starts[1] + first, starts[2] + first, starts[3] + first
    return vector.add_run_products(sums, screen.blocks, at + first * BLOCK_ROWS, words, runs)


@inlined
def _cancellations(words: Array, starts: Any, word: int) -> Any:
    """Return the sums that four centers start from: a word of each, in all lanes."""
    return (
        vector.block_of(np.int32(vector.get(words, starts[0] + word))),
        vector.block_of(np.int32(vector.get(words, starts[1] + word))),
        vector.block_of(np.int32(vector.get(words, starts[2] + word))),
        vector.block_of(np.int32(vector.get(words, starts[3] + word))),
    )


@inlined
def _in_one_go(screen: Int8Blocks, at: int, words: Array, slot: int, used: int, coming: int) -> Any:
    starts = tile_centers(screen, slot, words.shape[1])
    width = screen.packed.shape[1]
    sums = _cancellations(words, starts, width)
    for first in range(0, width, WORDS):
        ask_for_lines(screen, coming, used, first, WORDS)
        sums = _add_run(screen, at, words, starts, first, sums)
    return sums


@inlined
def _run_dots(screen: Int8Blocks, at: int, words: Array, starts: Any, run: int) -> Any:
    """Return the dot products over one run, widened from their 16-bit sums."""
    sums = _cancellations(words, starts, screen.packed.shape[1] + run)
    sums = _add_run(screen, at, words, starts, run * WORDS, sums)
    return (
        vector.widen(sums[0]),
        vector.widen(sums[1]),
        vector.widen(sums[2]),
        vector.widen(sums[3]),
    )


@inlined
def _with_stored(screen: Int8Blocks, slot: int, dots: Any) -> Any:
    return vector.reinterpret(vector.load_block(screen.scores, slot * BLOCK_ROWS), np.int32) + dots


@inlined
def _run_by_run(
    screen: Int8Blocks, at: int, words: Array, slot: int, used: int, coming: int
) -> Any:
    """The sums so far wait in `scores`, since a run fills the registers."""
    starts = tile_centers(screen, slot, words.shape[1])
    ask_for_lines(screen, coming, used, 0, WORDS)
    dots = _run_dots(screen, at, words, starts, 0)
    for run in range(1, screen.packed.shape[1] // WORDS):
        for center in range(used):
            waiting = vector.reinterpret(dots[center], np.float32)
            vector.store(screen.scores, (slot + center) * BLOCK_ROWS, waiting)
        ask_for_lines(screen, coming, used, run * WORDS, WORDS)
        more = _run_dots(screen, at, words, starts, run)
        dots = (
            _with_stored(screen, slot, more[0]),
            _with_stored(screen, slot + 1, more[1]),
            _with_stored(screen, slot + 2, more[2]),
            _with_stored(screen, slot + 3, more[3]),
        )
    return dots


@generic
def _whole_dots(
    screen: BlockScreen, at: int, words: Array, slot: int, used: int, coming: int
) -> Any:
    """Return the dot products of the block at an offset with a tile's four centers."""


implements(_whole_dots, Int8Blocks)((_run_by_run if SHORT_SUMS else _in_one_go).function)


@implements(_whole_dots, Int16Blocks)
def _int16_dots(
    screen: Int16Blocks, at: int, words: Array, slot: int, used: int, coming: int
) -> Any:
    starts = tile_centers(screen, slot, words.shape[1])
    sum0 = sum1 = sum2 = sum3 = vector.block_of(np.int32(0))
    for word in range(screen.blocks.shape[1] - FACTS):
        ask_for_lines(screen, coming, used, word, 1)
        codes = vector.load_block(screen.blocks, at + word * BLOCK_ROWS)
        sum0 = vector.add_pair_products(sum0, codes, vector.get(words, starts[0] + word))
        sum1 = vector.add_pair_products(sum1, codes, vector.get(words, starts[1] + word))
        sum2 = vector.add_pair_products(sum2, codes, vector.get(words, starts[2] + word))
        sum3 = vector.add_pair_products(sum3, codes, vector.get(words, starts[3] + word))
    return sum0, sum1, sum2, sum3


@inlined
def _scores(dots: Any, steps: Any, facts: Array, at: int) -> Any:
    products = vector.convert(dots, np.float32) * vector.get(facts, at + STEP)
    return vector.multiply_add(products, steps, vector.get(facts, at + SQUARE))


@implements(score_tile, Int8Blocks, Int16Blocks)
def _score_tile(
    screen: BlockScreen, at: int, packed: PackedCenters, slot: int, used: int, coming: int
) -> Any:
    dots = _whole_dots(screen, at, packed.words, slot, used, coming)
    known = tile_centers(screen, slot, FACTS)
    steps = block_fact(screen, at, STEP)
    facts = packed.facts
    a = _scores(dots[0], steps, facts, known[0])
    b = _scores(dots[1], steps, facts, known[1])
    return a, b, _scores(dots[2], steps, facts, known[2]), _scores(dots[3], steps, facts, known[3])


@inlined
def score_pair(screen: Int16Blocks, r: int, packed: PackedCenters, j: int) -> Any:
    """Return the tile's score for one center and row r of the block that was packed last."""
    width = screen.packed.shape[1]
    place = _place(screen, r)
    whole = width & -LANES
    sums = vector.splat(np.int32(0))
    for word in range(0, whole, LANES):
        codes = vector.load(screen.packed, place * width + word)
        sums = vector.add_pair_products(sums, codes, vector.load(packed.words, j * width + word))
    if whole < width:
        codes = vector.first_of(vector.load(screen.packed, place * width + whole), width - whole)
        sums = vector.add_pair_products(sums, codes, vector.load(packed.words, j * width + whole))
    product = np.float32(vector.total(sums)) * vector.get(packed.facts, j * FACTS + STEP)
    step = vector.get(screen.facts, place * FACTS + STEP)
    return vector.multiply_add(product, step, vector.get(packed.facts, j * FACTS + SQUARE))
