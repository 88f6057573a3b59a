"""The screen of k-means++ for text: a candidate reads only the rows that share a term with it.

The rows are indexed in *slabs*. For each slab, a rare term has a list of *postings*: the rows that
have it, with their values. A frequent term has a whole *column* instead, in which each value is a
16-bit multiple of its row's *step*. The screens' units are values times the scale, and under the
cosine metric times the row's `unit` too.

A row is *open* to a candidate that may be nearer than `seeds.closest`, the row's squared distance
to the nearest seed so far. There are `seeds.state[LOADED]` candidates, at most LANES. Candidate j
is the row `seeds.loaded[j]`, and also center j of `table`, which has only lines and no posting
lists. That center is its stored values times `table.factor[j]`. `table.screen` has the stored
values times the scale, without the factor. `table.square[HIGH, j]` is the sum of the stored values'
squares, with neither the factor nor the scale. The other row, LOW, has what rounding left over.

A *chunk* is CHUNK_ROWS rows. `open_rows.cap[chunk, j]` is candidate j's cap within it, in the
screens' units. `open_rows.mask[chunk, j]` is CHUNK_MASKS masks of LANES open rows each.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import sparse_slack
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, source, unit
from fleetmeans_kernels.distance.margins import TINY, UP
from fleetmeans_kernels.runtime.cpu import LANES, LISTS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.runtime.raw import fetch_add
from fleetmeans_kernels.seed.plusplus import (
    CHUNK_MASKS,
    CHUNK_ROWS,
    LOADED,
    OpenRows,
    SeedDistances,
    weights_at,
)
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes

#: A row's step is its length over this, so that each of its values fits an int16.
STEPS = 32_000
#: The most by which a value in a column is off, in steps: a half, and room for float32's rounding.
_STEP_ERROR = 0.51
#: The rows by which a column is prefetched ahead of its use.
_COLUMN_AHEAD = CHUNK_ROWS // 2


class Index(NamedTuple):
    """For each slab of rows, which of them have each term. Values are in the screens' units."""

    slab_rows: int  # whole chunks, and at most 2^16
    #: (slabs, d + 2) int32, zeros at first. Term t has the postings from `starts[slab, t]` up to
    #: `starts[slab, t + 1]`.
    starts: Array
    taken: Array  # (1,) int64: how many postings the slabs have reserved so far
    row: Array  # (postings,) uint16: each posting's row, counted within its slab
    value: Array  # (postings,) float32: each posting's value
    column: Array  # (d,) int16: each term's column, or -1 if it has postings
    columns: Array  # (slabs, columns, slab_rows) int16: values, in steps
    #: (n,) float32: |x|^2. The screen reads whole vectors, so up to LANES - 1 values past its end.
    #: The engine makes it with `aligned_zeros`, whose buffer has spare zeros there.
    square: Array
    step: Array  # (slabs * slab_rows,) float32: each row's step


@kernel
def build_index(queue: Array, rows: SparseRows, squares: Array, scale: float, index: Index) -> None:
    """Fill `index` with the rows times `scale`. The queue counts slabs, and a claim is one slab.

    `rows` may be a subset of a matrix, and `source(rows, i)` is the number in that matrix of row i.
    `squares` has the row's |x|^2 at that number, while `index` numbers the rows by i.

    The postings are ordered by a counting sort: term t is counted in `starts[t + 2]`, so that
    running sums put its start in `starts[t + 1]`. Writing its postings then advances that to its
    end, which is the start of term t + 1.
    """
    for slab, _ in claims(queue):
        first = slab * index.slab_rows
        last = vector.minimum(first + index.slab_rows, index.square.size)
        starts = index.starts[slab]
        columns = index.columns[slab]
        postings = 0
        for i in range(first, last):
            if stopped(queue):
                return
            begin, stop = entries(rows, i)
            for entry in range(begin, stop):
                term = vector.get(rows.terms, entry)
                is_rare = vector.get(index.column, term) < 0  # added as 0 or 1, to save a branch
                vector.store(starts, term + 2, vector.get(starts, term + 2) + is_rare)
                postings += is_rare
        # Reserve the slab's postings atomically, since other threads are reserving theirs.
        first_posting = fetch_add(index.taken, 0, postings)
        starts[0] = first_posting
        starts[1] = first_posting
        for at in range(2, starts.size):
            vector.store(starts, at, vector.get(starts, at) + vector.get(starts, at - 1))
        for i in range(first, last):
            if stopped(queue):
                return
            begin, stop = entries(rows, i)
            factor = unit(rows, i) * scale
            vector.store(index.square, i, vector.get(squares, source(rows, i)) * factor * factor)
            length = vector.root(vector.get_f64(index.square, i))
            # TINY keeps the step of a zero row above zero.
            vector.store(index.step, i, (length + TINY) / STEPS)
            per_step = 1 / vector.get_f64(index.step, i)
            for entry in range(begin, stop):
                term = vector.get(rows.terms, entry)
                value = np.float32(vector.get_f64(rows.values, entry) * factor)
                column = vector.get(index.column, term)
                posting = vector.get(starts, term + 1)
                if column >= 0:
                    in_steps = vector.nearest_integer(value * per_step)
                    vector.store(columns, column * index.slab_rows + i - first, in_steps)
                else:
                    vector.store(starts, term + 1, posting + 1)
                    vector.store(index.row, posting, i - first)
                    vector.store(index.value, posting, value)


class IndexScratch(NamedTuple):
    """A thread's work on one slab and one candidate."""

    dots: Array  # (slab_rows,) float32: the rows' dot products with it. Zeros between candidates
    offsets: Array  # (columns,) int64: where its frequent terms' columns begin in `Index.columns`
    values: Array  # (columns,) float32: its values in those terms


@inlined
def _add_postings(
    rows: SparseRows, i: int, table: TermTable, j: int, index: Index, slab: int, own: IndexScratch
) -> tuple[int, float]:
    """Add to `own.dots` the rare terms' part of a slab's dot products with candidate j.

    That candidate is row i. Its frequent terms are written to `own.offsets` and `own.values`.
    Returns how many those are, and the sum of their absolute values.
    """
    begin, stop = entries(rows, i)
    starts = index.starts[slab]
    count = 0
    absolute_sum = 0.0
    for entry in range(begin, stop):
        vector.prefetch(starts, vector.get(rows.terms, entry))
    for entry in range(begin, stop):
        coming_term = vector.get(rows.terms, vector.minimum(entry + LISTS_AHEAD, stop - 1))
        coming = vector.get(starts, coming_term)
        vector.prefetch(index.row, coming)
        vector.prefetch(index.value, coming)
        term = vector.get(rows.terms, entry)
        # Each term of a candidate has a line in `table`, with a cell for every candidate.
        value = vector.get(table.screen, vector.get(table.start, term) + j)
        column = vector.get(index.column, term)
        if column >= 0:
            offset = (slab * index.columns.shape[1] + column) * index.slab_rows
            vector.store(own.offsets, count, offset)
            vector.store(own.values, count, value)
            count += 1
            absolute_sum += abs(value)
        for posting in range(vector.get(starts, term), vector.get(starts, term + 1)):
            r = vector.get(index.row, posting)
            row_value = vector.get(index.value, posting)
            dot = vector.multiply_add(value, row_value, vector.get(own.dots, r))
            vector.store(own.dots, r, dot)
    return count, absolute_sum


@inlined
def _add_columns(index: Index, own: IndexScratch, count: int, first: int, chunk: int) -> None:
    """Add to `own.dots` the part of a chunk's dot products that the `count` listed columns have.

    The chunk's slab starts at row `first`.
    """
    zeros = vector.wider(vector.wider(vector.splat(np.float32(0))))  # for 4 * LANES rows at a time
    begin = chunk * CHUNK_ROWS - first
    for r in range(begin, begin + CHUNK_ROWS, vector.lanes_in(zeros)):
        in_steps = zeros
        for at in range(count):
            offset = vector.get(own.offsets, at) + r
            # 4 * LANES int16 values fill two lines of the cache.
            vector.prefetch(index.columns, offset + _COLUMN_AHEAD)
            vector.prefetch(index.columns, offset + _COLUMN_AHEAD + 2 * LANES)
            row_values = vector.load_like(index.columns, offset, zeros)
            in_steps = vector.multiply_add(row_values, vector.get(own.values, at), in_steps)
        steps = vector.load_like(index.step, first + r, zeros)
        dots = vector.multiply_add(in_steps, steps, vector.load_like(own.dots, r, zeros))
        vector.store(own.dots, r, dots)


@kernel
def screen_by_index(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    seeds: SeedDistances,
    open_rows: OpenRows,
    index: Index,
    own: IndexScratch,
) -> None:
    """Fill `open_rows` for the candidates in `table`. The queue counts slabs, one to a claim.

    A row's squared distance is at least (|x|^2 + |c|^2) kept - 2 x.c, where `kept` is one less the
    relative errors. The row is open to a candidate unless that reaches `seeds.closest`, and the
    weighted difference adds to the cap.
    """
    to_scaled = table.scale * table.scale * UP  # for squared distances; UP makes up for rounding
    dots = own.dots
    for slab, _ in claims(queue):
        first = slab * index.slab_rows
        last = vector.minimum(first + index.slab_rows, index.square.size)
        for j in range(seeds.state[LOADED]):
            if stopped(queue):
                return
            candidate = vector.get(seeds.loaded, j)
            factor = vector.get(table.factor, j)
            count, absolute_sum = _add_postings(rows, candidate, table, j, index, slab, own)
            # The flat index j is `table.square[HIGH, j]`, since HIGH is the first row.
            square = vector.get(table.square, j) * vector.squared(factor * table.scale)
            begin, stop = entries(rows, candidate)
            # Half a step in each column changes 2 x.c by |x| absolute_sum / STEPS. That is a share
            # of |x|^2 + |c|^2, since 2 |x| |c| <= |x|^2 + |c|^2.
            length = vector.root(square + TINY * TINY)
            column_error = _STEP_ERROR / STEPS * factor * absolute_sum / length
            # `sparse_slack` is the relative error of so many roundings in float32, here two for
            # each entry of the candidate. TINY^2, below, covers underflow.
            kept = 1 - sparse_slack(2 * (stop - begin)) - column_error
            for chunk in range(first // CHUNK_ROWS, (last + CHUNK_ROWS - 1) // CHUNK_ROWS):
                _add_columns(index, own, count, first, chunk)
                caps = vector.splat(0.0)
                # Each chunk has room for LANES candidates, however many are loaded.
                at = (chunk * LANES + j) * CHUNK_MASKS
                chunk_end = vector.minimum((chunk + 1) * CHUNK_ROWS, last)
                for i in range(chunk * CHUNK_ROWS, chunk_end, LANES):
                    both_squares = vector.load(index.square, i) + square
                    squares = vector.multiply_add(both_squares, kept, -TINY * TINY)
                    lower = vector.multiply_add(vector.load(dots, i - first), -2 * factor, squares)
                    vector.store(dots, i - first, vector.splat(np.float32(0)))
                    closest = vector.load(seeds.closest, i) * to_scaled
                    savings = vector.convert(closest, np.float32) - lower
                    # Lanes past row n have read the spare zeros that follow `index.square` and
                    # `seeds.closest`, and are never open.
                    is_open = first_lanes(last - i) & ~vector.at_most(savings, 0)
                    vector.store(open_rows.mask, at, is_open)
                    if is_open:
                        positive = vector.convert(vector.maximum(savings, 0), np.float64)
                        caps += positive * weights_at(seeds, i)
                    at += 1
                vector.store(open_rows.cap, chunk * LANES + j, vector.total(caps))
