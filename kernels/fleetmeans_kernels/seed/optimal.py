"""The best partition of sorted numbers into runs, by dynamic programming (Wang and Song, 2011).

A *run* is a cluster of successive numbers, from a *start* up to but without an *end*. *Layer* t
holds, for each end, the least inertia of the numbers before it in t + 1 runs, and the start of the
last of those runs. That start never falls as the end rises, nor from one layer to the next. So each
is searched for only between the starts of ends that are done (Groenlund and others, 2017).

A run's inertia is s2 - s1^2 / w, where w, s1 and s2 are differences of the running sums of the
weights, of w x and of w x^2. Where float64 has too few digits for that, the sums are *long*: each
is a high part plus a low part, which holds what rounding has dropped.
`add_product(high, low, a, b)` returns such a pair with a * b added.

An argument `zeros` sets how many starts a function works on. It is 0.0 for `start` alone, or a
vector of zeros for as many successive starts as that has lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.flexible import Indices
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.masks import LANE_NUMBERS

# The rows of the running sums. Long sums have their low parts SUMS rows further down.
_WEIGHT = 0
_FIRST_MOMENT = 1
_SECOND_MOMENT = 2
SUMS = 3
#: Keeps a weight that has been rounded to zero from being divided by.
_LEAST_WEIGHT = 1e-300


class Layers(NamedTuple):
    """The tables for n numbers. Layer t is in row t of `inertias` and `starts`, modulo their rows.

    A column is an end, from 0 to n. `sums` and `inertias` can be read a vector past their ends.
    """

    sums: Array  # (SUMS or 2 * SUMS, n + 1) float64, from `sum_outwards`
    inertias: Array  # (2, n + 1 + LANES) float64
    starts: Indices  # (2 or more, n + 1) integers; or one row if there is only layer 0


@inlined
def _store_sum(sums: Array, row: int, column: int, high: float, low: float) -> None:
    """Write high + low to a cell of `sums`. Long sums also get what that addition rounds away."""
    size = sums.shape[1]
    rounded = high + low
    vector.store(sums, row * size + column, rounded)
    if len(sums) > SUMS:
        vector.store(sums, (SUMS + row) * size + column, low - (rounded - high))


@kernel
def sum_outwards(values: Array, weights: Array, sums: Array) -> None:
    """Write the running sums of w, w x and w x^2 to `sums`, which is (3 or 6, n + 1) zeros.

    `values` and `weights` are (n,) float64, and x is a value minus the middle one. The sums are
    zero in the middle column and run outwards from it, negated towards the left. So column b minus
    column a is the sum over `values[a:b]`, and far numbers cost the others no digits.
    """
    middle = values.size // 2
    for step in (1, -1):
        begin = middle if step > 0 else middle - 1
        end = values.size if step > 0 else -1
        w_high = 0.0
        w_low = 0.0
        s1_high = 0.0
        s1_low = 0.0
        s2_high = 0.0
        s2_low = 0.0
        for at in range(begin, end, step):
            w = step * vector.get(weights, at)
            x = vector.get(values, at) - vector.get(values, middle)
            wx_high, wx_low = add_product(0.0, 0.0, w, x)
            w_high, w_low = add_product(w_high, w_low, w, 1.0)
            s1_high, s1_low = add_product(s1_high, s1_low, w, x)
            s2_high, s2_low = add_product(s2_high, s2_low + wx_low * x, wx_high, x)
            column = at + 1 if step > 0 else at
            _store_sum(sums, _WEIGHT, column, w_high, w_low)
            _store_sum(sums, _FIRST_MOMENT, column, s1_high, s1_low)
            _store_sum(sums, _SECOND_MOMENT, column, s2_high, s2_low)


@inlined
def _difference(sums: Array, row: int, start: int, end: int, zeros: Any) -> Any:
    """Return `sums[row, end] - sums[row, start]`, for one start or a vector of them."""
    offset = row * sums.shape[1]
    return vector.get(sums, offset + end) - vector.load_like(sums, offset + start, zeros)


@inlined
def _long_difference(sums: Array, row: int, start: int, end: int, zeros: Any) -> tuple[Any, Any]:
    """Return the `_difference` of long sums, as a high and a low part."""
    offset = row * sums.shape[1]
    low = _difference(sums, SUMS + row, start, end, zeros)
    high_at_end = zeros + vector.get(sums, offset + end)
    high_at_start = vector.load_like(sums, offset + start, zeros)
    return add_product(high_at_end, low, high_at_start, zeros - 1)


@inlined
def _long_inertia(sums: Array, start: int, end: int, zeros: Any) -> Any:
    """Return a run's inertia from long sums, as s2 - m s1 - m (s1 - m w), where m is its mean.

    In that form, a rounding error in m changes the result only by its square.
    """
    w_high, w_low = _long_difference(sums, _WEIGHT, start, end, zeros)
    s1_high, s1_low = _long_difference(sums, _FIRST_MOMENT, start, end, zeros)
    s2_high, s2_low = _long_difference(sums, _SECOND_MOMENT, start, end, zeros)
    minus_m = (s1_high + s1_low) / vector.minimum(zeros - w_high - w_low, -_LEAST_WEIGHT)
    rest_high, rest_low = add_product(s1_high, s1_low + minus_m * w_low, minus_m, w_high)
    rest = rest_high + rest_low  # s1 - m w
    high, low = add_product(s2_high, s2_low + minus_m * (s1_low + rest), minus_m, s1_high)
    return high + low


@inlined
def _totals(sums: Array, before: Array, start: int, end: int, zeros: Any) -> Any:
    """Return `before[start]`, of the layer before, plus the inertia of the run up to `end`."""
    if len(sums) > SUMS:
        inertia = _long_inertia(sums, start, end, zeros)
    else:
        w = vector.maximum(_difference(sums, _WEIGHT, start, end, zeros), _LEAST_WEIGHT)
        s1 = _difference(sums, _FIRST_MOMENT, start, end, zeros)
        s2 = _difference(sums, _SECOND_MOMENT, start, end, zeros)
        inertia = s2 - s1 * (s1 / w)
    return vector.load_like(before, start, zeros) + vector.maximum(inertia, 0)


@inlined
def _best_start(sums: Array, before: Array, low: int, high: int, end: int) -> tuple[int, float]:
    """Return the first best start from `low` to `high` inclusive, and its value of `_totals`."""
    best = low
    least = np.inf
    zeros = vector.zeros_like(vector.load_half(before, 0))
    for start in range(low, high + 1, vector.lanes_in(zeros)):
        totals = _totals(sums, before, start, end, zeros)
        # 0, 1, 2 and so on. `load_half` reads eight values, so eight starts are tried at once.
        lanes = vector.convert(vector.load_half(LANE_NUMBERS, 0), np.float64)
        totals = vector.where_at_most(lanes, high - start, totals, zeros + np.inf)  # up to `high`
        own = vector.smallest(totals)
        best = start + vector.lowest_bit(vector.at_most(totals, own)) if own < least else best
        least = vector.minimum(own, least)
    return best, least


@kernel
def add_layers(queue: Array, layers: Layers, first: int, last: int, done: int, until: int) -> None:
    """Fill the layers from `done` up to `until`, for the numbers from `first` up to `last`.

    The layer before `done` must be in the tables. Within a layer, the ends are visited with a gap
    that halves each time, so the starts of the ends a gap away on both sides are known. One thread
    does it all, and `queue` only tells whether the job has been stopped.
    """
    sums, inertias, starts = layers
    for layer in range(done, until):
        now = inertias[layer & 1]
        before = inertias[1 - (layer & 1)]
        # The offsets in `starts` of this layer's row, and of the row of the layer before.
        own = layer % len(starts) * starts.shape[1]
        earlier = (layer + len(starts) - 1) % len(starts) * starts.shape[1]
        if layer == 0:
            vector.store(before, first, 0.0)
            for end in range(first + 1, last + 1):
                # The 0.0 is `zeros`. As a scalar, it asks for one total and not for a vector.
                vector.store(now, end, _totals(sums, before, first, end, 0.0))
                vector.store(starts, own + end, first)
            continue
        least_start = first + layer  # each earlier run needs a number
        gap = 1
        while 2 * gap <= last - least_start:
            gap *= 2
        while gap and not stopped(queue):
            for end in range(least_start + gap, last + 1, 2 * gap):
                left = (
                    vector.get(starts, own + end - gap) if end - gap > least_start else least_start
                )
                right = vector.get(starts, own + end + gap) if end + gap <= last else last
                low = vector.maximum(left, vector.get(starts, earlier + end))
                high = vector.minimum(right, end - 1)
                start, least = _best_start(sums, before, vector.minimum(low, high), high, end)
                vector.store(starts, own + end, start)
                vector.store(now, end, least)
            gap >>= 1
