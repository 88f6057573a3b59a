"""The screen for sparse rows: float32 dot products with a `TermTable`.

Centers keep their own order here, so a slot is a center's number. Unlike the dense screens, this
one bounds squared distances, and a panel's `error` and `noise` are squared too. Rounding moves its
estimate by up to slack(x) * (|x|^2 + |c|^2). A row's *facts* are its |x|^2 and its slack.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.distance.margins import ROUNDING, SQUARE_ERROR, Panels
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import (
    get,
    get_f64,
    load,
    maximum,
    multiply_add,
    root,
    squared,
    store,
)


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
    factor: Array  # (slots,) float32: turns a dot product into -2 x.c
    listed: Array  # int32: panels to scan
    dots: Array  # (slots,) float32: one row's dot products; stale outside its panels
    shared: Array  # (panels,) int64: masks of the centers that have a term of the row


@inlined
def load_centers(table: TermTable, k: int, noise: float, squares: Array, factors: Array) -> float:
    """Write the k centers' squares and -2 times their factors. Return the noise of a bound."""
    longest = 0.0
    for j in range(k):
        square = get(table.square, j) * squared(get(table.factor, j)) * squared(table.scale)
        store(squares, j, square)
        store(factors, j, -2 * get(table.factor, j))
        longest = maximum(square, longest)
    # Twice: a bound from one reference distance is held against a later one.
    return 2 * squared(noise + root(2 * SQUARE_ERROR * longest))


@kernel
def load_table(
    screen: SparseScreen, table: TermTable, panels: Panels, k: int, noise: float
) -> None:
    """Bring the panels and the screen's factors up to date with the k centers of a table."""
    store(panels.noise, 0, load_centers(table, k, noise, panels.square, screen.factor))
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
def sparse_bounds(screen: SparseScreen, panels: Panels, slot: int, facts: Any) -> Any:
    """Return a row's lower bounds for the panel at `slot`, after `sum_dots`."""
    square, slack = facts
    squares = (load(panels.square, slot) + square) * (np.float32(1) - slack)
    estimates = multiply_add(load(screen.dots, slot), load(screen.factor, slot), squares)
    return estimates - load(panels.error, slot)


@inlined
def upper_bound(panels: Panels, j: int, lower: np.float32, facts: Any) -> np.float32:
    """Return the upper bound that goes with a row's lower bound for center j."""
    square, slack = facts
    error, squares = get(panels.error, j), get(panels.square, j) + square
    return multiply_add(slack + slack, squares, lower) + (error + error)


@inlined
def estimate(screen: SparseScreen, panels: Panels, j: int, facts: Any) -> float:
    """Return a row's estimated squared distance to center j, in its own units."""
    product = get_f64(screen.dots, j) * get(screen.factor, j)
    return (product + get(panels.square, j) + facts[0]) / (panels.scale * panels.scale)
