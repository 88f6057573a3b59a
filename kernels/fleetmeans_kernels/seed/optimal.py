"""The best partition of sorted numbers into runs, by dynamic programming (Wang and Song, 2011).

A *layer* holds, for each count of numbers, the least inertia of that many in one more run than the
layer before, and where the last run then starts. That start never falls with the count, nor from
one layer to the next. So each is searched for only between those of counts that are done (Groenlund
and others, 2017).
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import stopped
from fleetmeans_kernels.simd.masks import LANE_NUMBERS
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    get,
    lanes_in,
    load_half,
    load_like,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    store,
    where_at_most,
    zeros_like,
)


@kernel
def sum_outwards(values: Array, weights: Array, sums: Array) -> None:
    """Write the running sums of w, w x and w x^2 to `sums`, (3, n + 1), about the middle number.

    They run outwards from there, so that far numbers cost the others no digits.
    """
    middle, size = values.size // 2, values.size + 1
    for step in (1, -1):
        weight = first = second = 0.0
        for at in range(middle + minimum(step, 0), values.size if step > 0 else -1, step):
            w, gap = step * get(weights, at), get(values, at) - get(values, middle)
            weight, first, second = weight + w, first + w * gap, second + w * gap * gap
            place = at + maximum(step, 0)
            store(sums, place, weight)
            store(sums, size + place, first)
            store(sums, 2 * size + place, second)


@inlined
def _totals(sums: Array, before: Array, start: int, end: int, like: Any) -> Any:
    """Return the inertia with a last run up to `end`, for one start or for a vector of them."""
    size = sums.shape[1]
    weight = maximum(get(sums, end) - load_like(sums, start, like), 1e-300)
    first = get(sums, size + end) - load_like(sums, size + start, like)
    second = get(sums, 2 * size + end) - load_like(sums, 2 * size + start, like)
    return load_like(before, start, like) + maximum(second - first * (first / weight), 0)


@inlined
def _best_start(sums: Array, before: Array, low: int, high: int, end: int) -> tuple[int, float]:
    best, least, zeros = low, np.inf, zeros_like(load_half(before, 0))
    for start in range(low, high + 1, lanes_in(zeros)):
        totals = _totals(sums, before, start, end, zeros)
        totals = where_at_most(
            convert(load_half(LANE_NUMBERS, 0), np.float64), high - start, totals, zeros + np.inf
        )
        own = smallest(totals)
        best, least = (
            start + lowest_bit(at_most(totals, own)) if own < least else best,
            minimum(own, least),
        )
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
        now, before = inertias[layer & 1], inertias[1 - (layer & 1)]
        own, earlier = starts[layer % len(starts)], starts[(layer + len(starts) - 1) % len(starts)]
        if layer == 0:
            store(before, first, 0.0)
            for end in range(first + 1, last + 1):
                store(now, end, _totals(sums, before, first, end, 0.0))
                store(own, end, first)
            continue
        base, gap = first + layer, 1  # the ends are base + 1 to last
        while 2 * gap <= last - base:
            gap *= 2
        while gap and not stopped(queue):
            for end in range(base + gap, last + 1, 2 * gap):
                low = maximum(get(own, end - gap) if end - gap > base else base, get(earlier, end))
                high = minimum(get(own, end + gap) if end + gap <= last else last, end - 1)
                start, least = _best_start(sums, before, minimum(low, high), high, end)
                store(own, end, start)
                store(now, end, least)
            gap >>= 1
