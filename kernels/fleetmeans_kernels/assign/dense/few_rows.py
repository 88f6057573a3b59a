"""Assignment of fewer rows than would fill a block: the centers take the lanes instead.

The packer and the tile are the usual ones with their parts swapped. The centers are packed as rows,
into blocks that stay, and the rows are packed as centers.
"""

from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    PackedCenters,
    block_offset,
    fetch_block,
    least_distances,
    lower_terms,
    pack_center,
    score_span,
    span_in_order,
)
from fleetmeans_kernels.assign.dense.selection import list_due
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import FAR, TINY, UP
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The rows that one tile takes.
ROWS_AT_ONCE = 4


@inlined
def _write_lower_bounds(
    screen: BlockScreen, block: int, packed: PackedCenters, size: int, lower: Array
) -> None:
    """Write from the scores of a block of centers how far each is from each row, at least.

    The row's own error is still to be taken off.
    """
    terms = lower_terms(screen, block_offset(screen, block), packed)
    for slot in range(size):
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        vector.store(
            lower, slot * lower.shape[1] + block * BLOCK_ROWS, least_distances(scores, terms, 0)
        )


@inlined
def _least_place(lower: Array, slot: int) -> int:
    """Return the center with the least lower bound for the row in a slot."""
    width = lower.shape[1]
    least = vector.block_of(FAR)
    for j in range(0, width, BLOCK_ROWS):
        least = vector.minimum(vector.load_block(lower, slot * width + j), least)
    lowest = vector.smallest(least)
    first = mask = 0
    while first < width and not mask:
        mask = vector.at_most(vector.load_block(lower, slot * width + first), lowest)
        first += BLOCK_ROWS
    return first - BLOCK_ROWS + vector.lowest_bit(mask)


@inlined
def _nearest(
    rows: DenseRows, i: int, centers: CenterArray, packed: PackedCenters, lower: Array, slot: int
) -> int:
    """Return the label of row i, whose lower bounds are in a slot of `lower`."""
    width = lower.shape[1]
    for j in range(len(centers.values), width):
        vector.store(lower, slot * width + j, FAR)
    label = _least_place(lower, slot)
    vector.store(lower, slot * width + label, FAR)
    best = distance(rows, i, centers, label)
    limit = (
        vector.root(best) * packed.scale + vector.get(packed.facts, i * FACTS + ERROR)
    ) * UP + TINY
    for first in range(0, width, BLOCK_ROWS):
        mask = vector.at_most(
            vector.load_block(lower, slot * width + first), vector.minimum(limit, FAR / 2)
        )
        while mask:
            j = first + vector.lowest_bit(mask)
            mask &= mask - 1
            square = distance(rows, i, centers, j)
            if square < best or (square == best and j < label):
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
    """Give each row the label of its nearest center. Rows and centers must be in range.

    `packed` has room for the rows, and `screen` for all centers' blocks. `lower` is scratch:
    (ROWS_AT_ONCE, whole blocks of centers) float32.
    """
    k = len(centers.values)
    rows_as_centers = CenterArray(rows.values, rows.units)
    for i in range(labels.size):
        pack_center(screen, packed, rows_as_centers, source(rows, i), i)
    for first in range(0, labels.size, ROWS_AT_ONCE):
        size = span_in_order(
            screen, first, vector.minimum(first + ROWS_AT_ONCE, labels.size), packed.packed_at.size
        )
        for block in range(screen.ready.size):
            if not vector.get(screen.ready, block):
                _, count, _ = list_due(None, block * BLOCK_ROWS, k, screen.row)
                fetch_block(screen, centers_as_rows, packed, 0, count)
            score_span(screen, block_offset(screen, block), packed, size, 0)
            _write_lower_bounds(screen, block, packed, size, lower)
        for slot in range(size):
            i = first + slot
            vector.store(
                labels, i, _nearest(rows, i, centers, packed, lower, slot) if unit(rows, i) else 0
            )
