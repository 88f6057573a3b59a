"""Assignment of fewer rows than would fill a block: the centers take the lanes instead.

The packers and the tiles are the usual ones, with the roles swapped. The centers are packed as if
they were rows, into blocks that are kept, and the rows are packed as if they were centers. So a
`slot` of the span holds a row here, and `lower[slot, j]` is a lower bound on that row's distance
to center j, in the screen's units, before the row's own ERROR is taken off.

That ERROR is how far packing may have moved the row. `FAR` is a finite stand-in for infinity. `UP`
is a factor just above one, which keeps an upper bound true through rounding. `TINY` is a small
length that covers underflow.
"""

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.packing import ERROR, FACTS
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import FAR, TINY, UP
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.distance.ties import is_nearer
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The rows that are scored at a time: one tile of them.
ROWS_AT_ONCE = blocks.TILE_CENTERS


@inlined
def _write_lower_bounds(
    screen: BlockScreen, block: int, packed: PackedCenters, size: int, lower: Array
) -> None:
    """Fill the columns of `lower` for one block of centers, from its scores for `size` rows."""
    # These terms turn a score into a lower bound.
    terms = blocks.lower_terms(screen, blocks.block_offset(screen, block), packed)
    for slot in range(size):
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        # The 0 is `less`: no further length is taken off the bounds.
        bounds = blocks.least_distances(scores, terms, 0)
        vector.store(lower, slot * lower.shape[1] + block * BLOCK_ROWS, bounds)


@inlined
def _center_of_least_bound(lower: Array, slot: int) -> int:
    """Return the argmin of `lower[slot]`."""
    width = lower.shape[1]
    least = vector.block_of(FAR)
    for j in range(0, width, BLOCK_ROWS):
        least = vector.minimum(vector.load_block(lower, slot * width + j), least)
    lowest = vector.smallest(least)
    first = 0
    mask = 0
    while first < width and not mask:
        mask = vector.at_most(vector.load_block(lower, slot * width + first), lowest)
        first += BLOCK_ROWS
    return first - BLOCK_ROWS + vector.lowest_bit(mask)


@inlined
def _nearest(
    rows: DenseRows, i: int, centers: CenterArray, packed: PackedCenters, lower: Array, slot: int
) -> int:
    """Return the nearest center of row i, whose bounds are `lower[slot]`. They are overwritten.

    It measures the center with the least bound, and then each center whose bound is within that
    distance.
    """
    width = lower.shape[1]
    for j in range(len(centers.values), width):  # the lanes that no center fills
        vector.store(lower, slot * width + j, FAR)
    label = _center_of_least_bound(lower, slot)
    vector.store(lower, slot * width + label, FAR)
    best = distance(rows, i, centers, label)
    row_error = vector.get(packed.facts, i * FACTS + ERROR)
    limit = (vector.root(best) * packed.scale + row_error) * UP + TINY
    limit = vector.minimum(limit, FAR / 2)  # so that a bound of FAR is never within it
    for first in range(0, width, BLOCK_ROWS):
        mask = vector.at_most(vector.load_block(lower, slot * width + first), limit)
        while mask:
            j = first + vector.lowest_bit(mask)
            mask &= mask - 1
            square = distance(rows, i, centers, j)
            if is_nearer(square, j, best, label):
                label = j
                best = square
    return label


@kernel
def assign_few_rows(
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    centers_as_rows: DenseRows,
    packed: PackedCenters,
    screen: BlockScreen,
    lower: Array,
) -> None:
    """Write the index of each row's nearest center into the (n,) int32 `labels`.

    Rows and centers must be in the screen's range. `packed` is room for the packed rows. `screen`
    keeps the blocks of all centers, which the first call packs, so the centers must not change.
    `lower` is float32 scratch, of shape (ROWS_AT_ONCE, k rounded up to whole blocks).

    `centers_as_rows` is `centers` in the type that the packer of rows takes. An idle row gets label
    0.
    """
    k = len(centers.values)
    rows_as_centers = CenterArray(rows.values, rows.units)
    for i in range(labels.size):
        # `source` is the row's index in `rows.values`, of which `rows` may be a subset.
        blocks.pack_center(screen, packed, rows_as_centers, source(rows, i), i)
    for first in range(0, labels.size, ROWS_AT_ONCE):
        last = vector.minimum(first + ROWS_AT_ONCE, labels.size)
        # The last argument is the index of the filler in `packed`, which completes the tile.
        size = blocks.span_in_order(screen, first, last, packed.packed_at.size)
        for block in range(screen.ready.size):
            if not vector.get(screen.ready, block):  # it has not been packed yet
                count = blocks.fill_batch(screen.row, block * BLOCK_ROWS, k)
                # The batch is this one block, so it starts at position 0. `fetch_block` tells
                # which block it is from the first index in `screen.row`, and marks it as ready.
                blocks.fetch_block(screen, centers_as_rows, packed, 0, count)
            # The 0 is `scored`, which only steers prefetching. Scores are written from slot 0.
            blocks.score_span(screen, blocks.block_offset(screen, block), packed, size, 0)
            _write_lower_bounds(screen, block, packed, size, lower)
        for slot in range(size):
            i = first + slot
            label = _nearest(rows, i, centers, packed, lower, slot) if unit(rows, i) else 0
            vector.store(labels, i, label)
