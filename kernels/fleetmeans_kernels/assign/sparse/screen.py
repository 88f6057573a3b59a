"""The screen for sparse rows: float32 dot products with a `TermTable`.

Centers keep their own order here, so a slot is a center's number. Unlike the dense screens, this
one bounds squared distances, and a panel's `error` and `noise` are squared too. Rounding moves its
estimate by up to slack(x) * (|x|^2 + |c|^2). A row's *facts* are its |x|^2 and its slack.

A table's float16 screen is half as long to fetch. It is used only where no value is negative, so
its rounding moves x.c by a share of x.c itself, which in text is far less than |x| |c|.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import FLOAT16_UNIT, TermTable
from fleetmeans_kernels.distance.margins import ROUNDING, SQUARE_ERROR, TINY, Panels
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import (
    get,
    get_f64,
    load,
    maximum,
    minimum,
    multiply_add,
    root,
    squared,
    store,
)

#: Float16 rounds by this share, and below its normal range by half of this much, in scaled units.
FLOAT16_ROUNDING, FLOAT16_STEP = 1.01 * 2.0**-11, 2.0**-24 / FLOAT16_UNIT


class SparseScreen(NamedTuple):
    """Packed rows, shared by all threads, and one thread's scratch.

    A packed entry holds its term's place in the table and its scaled value. A row's common terms
    come first. The first `kept` rows are packed on first use, where their entries are in the
    matrix or, for a subset, would be; a later row is packed for each scan. A thread has room for
    two rows at `spare`.
    """

    starts: Array  # (kept + 1,) int64
    place: Array  # like `TermTable.start`
    value: Array  # float32
    common: Array  # (kept,) int32: how many of a row's terms are common, plus one once it is packed
    square: Array  # (kept,) float32: |x|^2
    spare: int
    factor: Array  # (slots,) float32: turns a dot product into at most -2 x.c
    relative_error: np.float32  # the share by which that may be too low
    absolute_error: Array  # (1,) float32: how far a center's value may be off besides
    listed: Array  # int32: panels to scan
    dots: Array  # (slots,) float32: one row's dot products; stale outside its panels
    shared: Array  # (panels,) int64: masks of the centers that have a term of the row


@kernel
def load_table(
    screen: SparseScreen, table: TermTable, panels: Panels, k: int, noise: float
) -> None:
    """Bring the panels and the screen's factors up to date with the k centers of a table."""
    float16, longest, widest = table.float16.size > 0, 0.0, 0.0
    unit = (1 + FLOAT16_ROUNDING) / FLOAT16_UNIT if float16 else 1.0
    for j in range(k):
        factor = get(table.factor, j)
        square = get(table.square, j) * squared(factor) * squared(table.scale)
        store(panels.square, j, square)
        store(screen.factor, j, -2 * factor * unit)
        longest, widest = maximum(square, longest), maximum(factor, widest)
    store(screen.absolute_error, 0, FLOAT16_STEP * widest * float16)
    # Twice: a bound from one reference distance is held against a later one.
    store(panels.noise, 0, 2 * squared(noise + root(2 * SQUARE_ERROR * longest)))
    for j in range(k):
        store(panels.error, j, get(panels.noise, 0))


@inlined
def sparse_slack(roundings: int) -> float:
    """Return the slack for so many roundings in the sums, and for those of the steps around them.

    Each moves the estimate by a share of |x|^2 or of 2 |x| |c|, and so of |x|^2 + |c|^2.
    """
    share = ROUNDING * (roundings + 32)
    return share * (1 + share)


@inlined
def underflow_slack(screen: SparseScreen, square: np.float32, entries: int) -> np.float32:
    """Return the slack for 2 x.c moving by 2 absolute_error sqrt(entries) |x|, or by 2 |x| |c|."""
    spread = root(np.float32(entries) / maximum(square, TINY))
    return minimum(spread * np.float32(2) * get(screen.absolute_error, 0), 1)


@inlined
def sparse_bounds(screen: SparseScreen, panels: Panels, slot: int, facts: Any) -> Any:
    """Return a row's lower bounds for the panel at `slot`, after `sum_dots`."""
    square, slack = facts
    squares = (load(panels.square, slot) + square) * (np.float32(1) - slack)
    estimates = multiply_add(load(screen.dots, slot), load(screen.factor, slot), squares)
    return estimates - load(panels.error, slot)


@inlined
def upper_bound(
    screen: SparseScreen, panels: Panels, j: int, lower: np.float32, facts: Any
) -> np.float32:
    """Return the upper bound that goes with a row's lower bound for center j."""
    square, slack = facts
    error, squares = get(panels.error, j), get(panels.square, j) + square
    upper = multiply_add(slack + slack, squares, lower) + (error + error)
    return multiply_add(
        squares - lower, screen.relative_error, upper
    )  # 2 x.c is at most that difference


@inlined
def estimate(screen: SparseScreen, panels: Panels, j: int, facts: Any) -> float:
    """Return a row's estimated squared distance to center j, in its own units."""
    product = get_f64(screen.dots, j) * get(screen.factor, j)
    return (product + get(panels.square, j) + facts[0]) / (panels.scale * panels.scale)
