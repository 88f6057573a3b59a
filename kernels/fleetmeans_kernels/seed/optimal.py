"""The best partition of sorted numbers into runs, by dynamic programming (Wang and Song, 2011).

A *layer* holds, for each count of numbers, the least inertia of that many in one more run than the
layer before, and where the last run then starts. That start never falls with the count, nor from
one layer to the next. So each is searched for only between those of counts that are done (Groenlund
and others, 2017).

A run's inertia is a difference of running sums. Where float64 has too few digits for that, the sums
have three more rows, with what rounding has dropped from each.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.masks import LANE_NUMBERS

#: The running sums.
SUMS = 3


@kernel
def sum_outwards(values: Array, weights: Array, sums: Array) -> None:
    """Write the running sums of w, w x and w x^2 to `sums`, (3 or 6, n + 1).

    They are about the middle number and run outwards, so far numbers cost the others no digits.
    """
    middle = values.size // 2
    size = values.size + 1
    for step in (1, -1):
        weight = first = second = 0.0, 0.0
        for at in range(middle + vector.minimum(step, 0), values.size if step > 0 else -1, step):
            w = step * vector.get(weights, at)
            gap = vector.get(values, at) - vector.get(values, middle)
            moment, dropped = add_product(0.0, 0.0, w, gap)
            weight = add_product(weight[0], weight[1], w, 1.0)
            first = add_product(first[0], first[1], w, gap)
            second = add_product(second[0], second[1] + dropped * gap, moment, gap)
            for row, (high, low) in enumerate((weight, first, second)):
                place = row * size + at + vector.maximum(step, 0)
                vector.store(sums, place, high + low)
                if len(sums) > SUMS:
                    vector.store(sums, SUMS * size + place, low - (high + low - high))


@inlined
def _long_difference(sums: Array, row: int, start: int, end: int, zeros: Any) -> tuple[Any, Any]:
    high = row * sums.shape[1]
    low = (SUMS + row) * sums.shape[1]
    lows = vector.get(sums, low + end) - vector.load_like(sums, low + start, zeros)
    return add_product(
        zeros + vector.get(sums, high + end),
        lows,
        vector.load_like(sums, high + start, zeros),
        zeros - 1,
    )


@inlined
def _long_inertia(sums: Array, start: int, end: int, zeros: Any) -> Any:
    """Return s2 - m s1 - m (s1 - m w), which an error in the mean m changes only by its square."""
    w = _long_difference(sums, 0, start, end, zeros)
    s1 = _long_difference(sums, 1, start, end, zeros)
    s2 = _long_difference(sums, 2, start, end, zeros)
    less = (s1[0] + s1[1]) / vector.minimum(zeros - w[0] - w[1], -1e-300)
    rest = add_product(s1[0], s1[1] + less * w[1], less, w[0])
    high, low = add_product(s2[0], s2[1] + less * (s1[1] + (rest[0] + rest[1])), less, s1[0])
    return high + low


@inlined
def _totals(sums: Array, before: Array, start: int, end: int, zeros: Any) -> Any:
    """Return the inertia with a last run up to `end`, for one start or for a vector of them."""
    size = sums.shape[1]
    if len(sums) > SUMS:
        inertia = _long_inertia(sums, start, end, zeros)
    else:
        weight = vector.maximum(
            vector.get(sums, end) - vector.load_like(sums, start, zeros), 1e-300
        )
        first = vector.get(sums, size + end) - vector.load_like(sums, size + start, zeros)
        inertia = vector.get(sums, 2 * size + end) - vector.load_like(sums, 2 * size + start, zeros)
        inertia -= first * (first / weight)
    return vector.load_like(before, start, zeros) + vector.maximum(inertia, 0)


@inlined
def _best_start(sums: Array, before: Array, low: int, high: int, end: int) -> tuple[int, float]:
    best = low
    least = np.inf
    zeros = vector.zeros_like(vector.load_half(before, 0))
    for start in range(low, high + 1, vector.lanes_in(zeros)):
        totals = _totals(sums, before, start, end, zeros)
        totals = vector.where_at_most(
            vector.convert(vector.load_half(LANE_NUMBERS, 0), np.float64),
            high - start,
            totals,
            zeros + np.inf,
        )
        own = vector.smallest(totals)
        best = start + vector.lowest_bit(vector.at_most(totals, own)) if own < least else best
        least = vector.minimum(own, least)
    return best, least


@kernel
def add_layers(
    queue: Array,
    sums: Array,
    first: int,
    last: int,
    inertias: Array,
    starts: Array,
    done: int,
    until: int,
) -> None:
    """Work out the layers from `done` up to `until`, for the numbers from `first` to `last`.

    Layer t has t + 1 runs. It goes to row t of `inertias` and of `starts`, modulo their rows; a
    column is an end. `sums` and `inertias` can be read a vector past their ends.
    """
    for layer in range(done, until):
        now = inertias[layer & 1]
        before = inertias[1 - (layer & 1)]
        own = starts[layer % len(starts)]
        earlier = starts[(layer + len(starts) - 1) % len(starts)]
        if layer == 0:
            vector.store(before, first, 0.0)
            for end in range(first + 1, last + 1):
                vector.store(now, end, _totals(sums, before, first, end, 0.0))
                vector.store(own, end, first)
            continue
        # the ends are base + 1 to last
        base = first + layer
        gap = 1
        while 2 * gap <= last - base:
            gap *= 2
        while gap and not stopped(queue):
            for end in range(base + gap, last + 1, 2 * gap):
                low = vector.maximum(
                    vector.get(own, end - gap) if end - gap > base else base,
                    vector.get(earlier, end),
                )
                high = vector.minimum(
                    vector.get(own, end + gap) if end + gap <= last else last, end - 1
                )
                start, least = _best_start(sums, before, vector.minimum(low, high), high, end)
                vector.store(own, end, start)
                vector.store(now, end, least)
            gap >>= 1
