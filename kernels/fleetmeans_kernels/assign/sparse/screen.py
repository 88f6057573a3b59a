"""The screen for sparse rows: float32 dot products with a `TermTable`'s float32 or float16 values.

Centers keep their own order here, so a slot is a center's number. Unlike the dense screens, this
one bounds squared distances, and a panel's `error` and `noise` are squared too. Rounding moves its
estimate by up to slack(x) * (|x|^2 + |c|^2), and float16 by |x| * spread(c) more. A row's *facts*
are its |x|^2, its slack and its |x|.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import FLOAT16_UNIT, TermTable
from fleetmeans_kernels.distance.margins import ROUNDING, SQUARE_ERROR, Panels
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: Float16 rounds by this share, and a value is off by half of this much besides, in scaled units.
FLOAT16_ROUNDING = 1.01 * 2.0**-11
FLOAT16_STEP = 3 * 2.0**-24 / FLOAT16_UNIT


class SparseScreen(NamedTuple):
    """What the screen knows of the centers, and one thread's scratch."""

    factor: Array  # (slots,) float32: turns a dot product into -2 x.c
    spread: Array  # (slots,) float32
    longest: int  # the most entries in a row
    place: Array  # int64: where the terms of the row in hand are in the table
    value: Array  # float32: its scaled values
    dots: Array  # float32: its dot products, with room for a multiple of four panels
    shared: Array  # (panels,) int64: masks of the centers that have one of its terms


@inlined
def load_centers(table: TermTable, k: int, noise: float, squares: Array, factors: Array) -> float:
    """Write the k centers' squares and -2 times their factors. Return the noise of a bound."""
    longest = 0.0
    for j in range(k):
        square = (
            vector.get(table.square, j)
            * vector.squared(vector.get(table.factor, j))
            * vector.squared(table.scale)
        )
        vector.store(squares, j, square)
        vector.store(factors, j, -2 * vector.get(table.factor, j))
        longest = vector.maximum(square, longest)
    # Twice: a bound from one reference distance is held against a later one.
    return 2 * vector.squared(noise + vector.root(2 * SQUARE_ERROR * longest))


@kernel
def load_table(
    screen: SparseScreen, table: TermTable, panels: Panels, k: int, noise: float
) -> None:
    """Bring the panels and the screen's factors up to date with the k centers of a table."""
    vector.store(panels.noise, 0, load_centers(table, k, noise, panels.square, screen.factor))
    for j in range(k):
        vector.store(panels.error, j, vector.get(panels.noise, 0))
        if table.float16.size:
            steps = (
                FLOAT16_STEP * vector.get(table.factor, j) * vector.root(np.float64(screen.longest))
            )
            vector.store(
                screen.spread,
                j,
                2 * FLOAT16_ROUNDING * vector.root(vector.get(panels.square, j)) + steps,
            )
            vector.store(screen.factor, j, vector.get(screen.factor, j) / FLOAT16_UNIT)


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
    square, slack, length = facts
    squares = (vector.load(panels.square, slot) + square) * (np.float32(1) - slack)
    estimates = vector.multiply_add(
        vector.load(screen.dots, slot), vector.load(screen.factor, slot), squares
    )
    return estimates - vector.multiply_add(
        vector.load(screen.spread, slot), length, vector.load(panels.error, slot)
    )


@inlined
def upper_bound(
    screen: SparseScreen, panels: Panels, j: int, lower: np.float32, facts: Any
) -> np.float32:
    """Return the upper bound that goes with a row's lower bound for center j."""
    square, slack, length = facts
    error = vector.multiply_add(vector.get(screen.spread, j), length, vector.get(panels.error, j))
    return vector.multiply_add(slack + slack, vector.get(panels.square, j) + square, lower) + (
        error + error
    )


@inlined
def estimate(screen: SparseScreen, panels: Panels, j: int, facts: Any) -> float:
    """Return a row's estimated squared distance to center j, in its own units."""
    product = vector.get_f64(screen.dots, j) * vector.get(screen.factor, j)
    return (product + vector.get(panels.square, j) + facts[0]) / (panels.scale * panels.scale)
