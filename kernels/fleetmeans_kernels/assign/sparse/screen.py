"""The screen for sparse rows: float32 dot products with a `TermTable`'s float32 or float16 values.

A *slot* is a center's number, or padding after the last center up to a whole panel. Unlike the
dense screens, this one bounds squared distances, and a panel's `error` and `noise` are squared too.
All values are in the screens' units: multiplied by the table's `scale`.

The estimate |x|^2 + |c|^2 - 2 x.c is off by at most

    slack(x) * (|x|^2 + |c|^2)  +  |x| * spread(c)  +  error(c).

The first part is float32's rounding, the second is float16's, and the third is the noise of the
reference. A row's *sizes* are the tuple (|x|^2, slack(x), |x|).

A center is the table's stored values times its `table.factor`, and `table.square` has the sum of
their squares. The table's float32 copy of the values is scaled, and its float16 one is also
multiplied by FLOAT16_UNIT. `panels` holds |c|^2 as `square`, and error(c) as `error`.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import FLOAT16_UNIT, TermTable
from fleetmeans_kernels.distance.margins import ROUNDING, SQUARE_ERROR, Panels
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The share by which rounding to float16 can move a value, with a hundredth to spare.
FLOAT16_ROUNDING = 1.01 * 2.0**-11
#: Twice the amount by which a float16 value can be off besides that share, in the screens' units.
#: Float16's least step is 2^-24. Rounding adds half a step, and the table moves each value three
#: quarters of a step away from zero.
FLOAT16_STEP = 3 * 2.0**-24 / FLOAT16_UNIT
#: Float32 roundings in an estimate, at most, besides the one for each entry of the row.
OTHER_ROUNDINGS = 32


class SparseScreen(NamedTuple):
    """What the screen knows of the centers, and one thread's scratch for its current row."""

    factor: Array  # (slots,) float32: turns a dot product with the table's screen into -2 x.c
    spread: Array  # (slots,) float32: float16's error in 2 x.c, over |x|; zero for float32
    longest: int  # the most entries in a row
    start: Array  # int64: for each term of the row, where its cells begin in the table
    value: Array  # float32: the row's scaled values, in the same order
    dots: Array  # float32: the row's dot products, with room for a multiple of four panels
    shared: Array  # (panels,) int64: masks of the centers that may share a term with the row


@inlined
def load_centers(table: TermTable, k: int, noise: float, squares: Array, factors: Array) -> float:
    """Write each center's scaled |c|^2 to `squares`, and -2 times its factor to `factors`.

    `noise` is how far a reference distance may be off. Returns what a bound on a squared distance
    must allow for that, and for the error of the stored |c|^2, which is the share SQUARE_ERROR.
    """
    greatest = 0.0
    for j in range(k):
        factor = vector.get(table.factor, j)
        square = vector.get(table.square, j) * vector.squared(factor) * vector.squared(table.scale)
        vector.store(squares, j, square)
        vector.store(factors, j, -2 * factor)
        greatest = vector.maximum(square, greatest)
    # Twice, since a bound from one reference distance is compared with a later one.
    return 2 * vector.squared(noise + vector.root(2 * SQUARE_ERROR * greatest))


@kernel
def load_table(
    screen: SparseScreen, table: TermTable, panels: Panels, k: int, noise: float
) -> None:
    """Bring `panels`, `screen.factor` and `screen.spread` up to date with a table's k centers.

    `noise` is how far a reference distance may be off, in the screens' units.
    """
    vector.store(panels.noise, 0, load_centers(table, k, noise, panels.square, screen.factor))
    for j in range(k):
        vector.store(panels.error, j, vector.get(panels.noise, 0))
        if table.float16.size:
            step = FLOAT16_STEP * vector.get(table.factor, j)
            absolute = step * vector.root(np.float64(screen.longest))
            relative = 2 * FLOAT16_ROUNDING * vector.root(vector.get(panels.square, j))
            vector.store(screen.spread, j, relative + absolute)
            vector.store(screen.factor, j, vector.get(screen.factor, j) / FLOAT16_UNIT)


@inlined
def sparse_slack(roundings: int) -> float:
    """Return slack(x) for a row whose sums take this many `roundings`, one for each entry.

    Each moves the estimate by the share ROUNDING of |x|^2 or of 2 |x| |c|, and so at most by that
    share of |x|^2 + |c|^2.
    """
    share = ROUNDING * (roundings + OTHER_ROUNDINGS)
    return share * (1 + share)


@inlined
def sparse_bounds(screen: SparseScreen, panels: Panels, slot: int, sizes: Any) -> Any:
    """Return lower bounds on a row's squared distances to the LANES centers from `slot` on.

    `sum_dots` must have filled `screen.dots` for the row, and returned its `sizes`.
    """
    square, slack, length = sizes
    squares = (vector.load(panels.square, slot) + square) * (np.float32(1) - slack)
    estimates = vector.multiply_add(
        vector.load(screen.dots, slot), vector.load(screen.factor, slot), squares
    )
    return estimates - vector.multiply_add(
        vector.load(screen.spread, slot), length, vector.load(panels.error, slot)
    )


@inlined
def upper_bound(
    screen: SparseScreen, panels: Panels, j: int, lower: np.float32, sizes: Any
) -> np.float32:
    """Return an upper bound on a row's squared distance to center j: `lower` plus twice the error.

    `lower` is the center's bound from `sparse_bounds`, and `sizes` are the row's.
    """
    square, slack, length = sizes
    error = vector.multiply_add(vector.get(screen.spread, j), length, vector.get(panels.error, j))
    with_slack = vector.multiply_add(slack + slack, vector.get(panels.square, j) + square, lower)
    return with_slack + (error + error)


@inlined
def estimate(screen: SparseScreen, panels: Panels, j: int, sizes: Any) -> float:
    """Return a row's estimated squared distance to center j, unscaled, after `sum_dots`."""
    square, _, _ = sizes
    product = vector.get_f64(screen.dots, j) * vector.get(screen.factor, j)
    return (product + vector.get(panels.square, j) + square) / (panels.scale * panels.scale)
