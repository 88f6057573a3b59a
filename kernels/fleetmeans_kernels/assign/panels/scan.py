"""Assignment of dense rows: prune by the bounds, screen what is left, and resolve the close calls.

A *batch* is the unsettled rows of a few words. Each panel has a list of the rows that need it, and
the tiles run down that list.
"""

from typing import NamedTuple

from fleetmeans_kernels.assign.panels.bounds import (
    WORD,
    Bounds,
    is_known,
    mark_open,
    remember_lower,
    remember_upper,
)
from fleetmeans_kernels.assign.panels.pack import DenseScreen, lower_bounds, pack_row_at, run_tiles
from fleetmeans_kernels.assign.panels.resolve import (
    BatchResults,
    center_at,
    enter,
    find_least,
    resolve,
)
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import PATIENCE, Panels
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim, stopped
from fleetmeans_kernels.simd.vector import count_bits, get, lowest_bit, minimum, store

#: The most words in a batch.
MAX_WORDS = 64


class Batch(NamedTuple):
    """One thread's lists."""

    masks: Array  # (MAX_WORDS, groups) int64: the rows of each word that need each group
    upper: Array  # (WORD,) float32
    number: Array  # (MAX_WORDS, WORD) int32: which row of the batch a bit of a mask is
    place: Array  # (rows,) int64: where each row is packed
    start: Array  # (panels + 1,) int64: the first pair of each list


@inlined
def _gather(
    bounds: Bounds, labels: Array, batch: Batch, results: BatchResults, first: int, last: int
) -> tuple[int, int]:
    """Take in words from `first` on while there is room. Return how many, and the rows in them."""
    groups, words, count, pairs = len(bounds.drift), 0, 0, 0
    while (
        words < minimum(last - first, MAX_WORDS)
        and count + WORD <= results.row.size
        and pairs + WORD * (batch.start.size - 1) <= results.owner.size
    ):
        word, masks = first + words, words * groups
        unsettled = mark_open(bounds, labels, word, batch.upper, batch.masks, masks)
        while unsettled:
            bit = lowest_bit(unsettled)
            unsettled &= unsettled - 1
            if is_known(bounds):  # a row's own center has to run too
                home = masks + get(bounds.home, get(labels, word * WORD + bit))
                store(batch.masks, home, get(batch.masks, home) | 1 << bit)
            store(batch.number, words * WORD + bit, count)
            store(results.row, count, word * WORD + bit)
            store(results.upper, count, get(batch.upper, bit))
            count += 1
        for group in range(groups):
            pairs += count_bits(get(batch.masks, masks + group)) * bounds.span
        words += 1
    return words, count


@inlined
def _pack(
    screen: DenseScreen,
    rows: DenseRows,
    scale: float,
    batch: Batch,
    results: BatchResults,
    count: int,
) -> None:
    for r in range(count):
        i = get(results.row, r)
        place = i if i < screen.kept else screen.spare + r
        store(batch.place, r, place)
        if i >= screen.kept or get(screen.facts, place * FACTS + ERROR) == 0:
            pack_row_at(screen, rows, i, get(results.row, minimum(r + 2, count - 1)), scale, place)
        store(results.error, r, get(screen.facts, place * FACTS + ERROR))


@inlined
def _list_rows(
    screen: DenseScreen, bounds: Bounds, batch: Batch, results: BatchResults, words: int
) -> int:
    """List the rows that need each panel, and count those pairs."""
    groups, pairs = len(bounds.drift), 0
    for panel in range(len(screen.panels)):
        group = panel if bounds.span == 1 else panel // bounds.span
        for word in range(words):
            mask = get(batch.masks, word * groups + group)
            while mask:
                r = get(batch.number, word * WORD + lowest_bit(mask))
                store(screen.listed, pairs, get(batch.place, r))
                store(results.owner, pairs, r)
                pairs, mask = pairs + 1, mask & (mask - 1)
        store(batch.start, panel + 1, pairs)
    return pairs


@inlined
def _screen(
    screen: DenseScreen, panels: Panels, k: int, batch: Batch, results: BatchResults
) -> int:
    """Run the tiles down the lists, and count the distances."""
    screened = 0
    for panel in range(len(screen.panels)):
        first, last = get(batch.start, panel), get(batch.start, panel + 1)
        facts = run_tiles(screen, panels, panel, first, last)
        for pair in range(first, last):
            enter(results, pair, panel, lower_bounds(screen, panels, facts, pair))
        screened += (last - first) * minimum(k - panel * LANES, LANES)
    return screened


@inlined
def _remember(bounds: Bounds, batch: Batch, results: BatchResults, count: int, pairs: int) -> None:
    for r in range(count):
        remember_upper(bounds, get(results.row, r), get(results.upper, r))
    find_least(results, pairs)
    for group in range(len(bounds.drift)):
        panel = group * bounds.span
        first, last = get(batch.start, panel), get(batch.start, panel + 1)
        for other in range(panel + 1, minimum(panel + bounds.span, batch.start.size - 1)):
            for pair in range(first, last):  # a group's panels have the same list
                least = get(results.least, get(batch.start, other) + pair - first)
                store(results.least, pair, minimum(least, get(results.least, pair)))
        for pair in range(first, last):
            i = get(results.row, get(results.owner, pair))
            remember_lower(bounds, i, group, get(results.least, pair))


@kernel
def assign_panels(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    panels: Panels,
    bounds: Bounds,
    tolerated: float,
    screen: DenseScreen,
    batch: Batch,
    results: BatchResults,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center, and keep its bounds true.

    The queue counts words. Returns the distances screened and rechecked, and whether this thread
    gave up. It does so, and stops the others, when more than the share `tolerated` is rechecked.
    """
    screened = rechecks = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            break
        words, count = _gather(bounds, labels, batch, results, first, last)
        first += words
        _pack(screen, rows, panels.scale, batch, results, count)
        pairs = _list_rows(screen, bounds, batch, results, words)
        screened += _screen(screen, panels, len(centers.values), batch, results)
        rechecks += resolve(rows, centers, panels, results, count, pairs)
        for r in range(count):
            store(labels, get(results.row, r), center_at(results, panels, get(results.winner, r)))
        if bounds.upper.size:
            _remember(bounds, batch, results, count, pairs)
        if rechecks > tolerated * screened + PATIENCE:
            queue[END] = 0
            return screened, rechecks, True
    return screened, rechecks, False
