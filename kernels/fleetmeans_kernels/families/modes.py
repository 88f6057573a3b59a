"""Rows that have categories, and perhaps numbers too: their nearest prototypes, and new ones."""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    get,
    get_f64,
    load,
    lowest_bit,
    magnitude,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    zeros_like,
)

#: Stands for the old mode among the best codes. It is below all, and so wins a tie.
OLD_MODE = -1


class Records(NamedTuple):
    """Rows of a table."""

    codes: Array  # (n, categorical columns) uint8 or int32
    numbers: Array  # (n, any width) float32 or float64, with NaN for a gap
    numeric: Array  # int64: the columns of `numbers` that count


class Prototypes(NamedTuple):
    """The centers of k clusters."""

    modes: Array  # (k, categorical columns) int32 codes
    means: Array  # (k, numeric columns) float64


class Members(NamedTuple):
    """The rows of each cluster."""

    order: Array  # (n,) int64: all rows, cluster by cluster
    ends: Array  # (k,) int64: where each cluster's rows end in `order`
    weights: Array  # (n,) float64, or empty if all are one


class Tally(NamedTuple):
    """One thread's scratch for the modes of a cluster."""

    weights: Array  # float64: of each code of each column. They are zero before and after
    best_weights: Array  # (categorical columns,) float64
    best_codes: Array  # (categorical columns,) int64


@inlined
def _code(records: Records, i: int, f: int) -> Any:
    return np.int32(get(records.codes, i * records.codes.shape[1] + f))


@inlined
def _number(records: Records, i: int, f: int) -> float:
    return get_f64(records.numbers, i * records.numbers.shape[1] + get(records.numeric, f))


@inlined
def _weight(members: Members, i: int) -> float:
    return get(members.weights, i) if members.weights.size else 1.0


@kernel
def match_prototypes(
    queue: Array,
    records: Records,
    modes: Array,
    means: Array,
    gamma: float,
    labels: Array,
    costs: Array,
) -> None:
    """Write each row's cheapest prototype, the lowest of equal ones, and its cost.

    That is the sum of the numbers' squared gaps, plus gamma for each category that differs. The
    `modes` and the `means` lie in panels of LANES prototypes, padded with copies of the last.
    """
    coded, numeric = records.codes.shape[1], records.numeric.size
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            label, least = 0, np.inf
            for panel in range(len(modes)):
                misses, sums = zeros_like(convert(splat(0.0), np.float32)), splat(0.0)
                for f in range(coded):
                    gaps = load(modes, (panel * coded + f) * LANES) - _code(records, i, f)
                    misses = misses + minimum(magnitude(convert(gaps, np.float32)), 1.0)
                for f in range(numeric):
                    gaps64 = load(means, (panel * numeric + f) * LANES) - _number(records, i, f)
                    sums = sums + maximum(gaps64 * gaps64, 0.0)  # which is zero for a gap
                sums = sums + convert(misses, np.float64) * gamma
                if smallest(sums) < least:
                    least = smallest(sums)
                    label = panel * LANES + lowest_bit(at_most(sums, least))
            store(labels, i, label)
            store(costs, i, least)


@inlined
def _find_modes(
    records: Records,
    members: Members,
    begin: int,
    end: int,
    modes: Array,
    offsets: Array,
    tally: Tally,
) -> None:
    """Give `modes` each column's heaviest code. Of equal ones, the old one or else the lowest."""
    coded = modes.size
    for at in range(begin, end):
        i = get(members.order, at)
        for f in range(coded):
            slot = get(offsets, f) + _code(records, i, f)
            store(tally.weights, slot, get(tally.weights, slot) + _weight(members, i))
    for f in range(coded):
        slot = get(offsets, f) + get(modes, f)
        is_known = slot < get(offsets, f + 1)
        store(tally.best_weights, f, get(tally.weights, slot) if is_known else 0.0)
        store(tally.best_codes, f, OLD_MODE)
    for at in range(begin, end):
        i = get(members.order, at)
        for f in range(coded):
            code = _code(records, i, f)
            weight = get(tally.weights, get(offsets, f) + code)
            if weight > 0:
                store(tally.weights, get(offsets, f) + code, 0.0)
                best = get(tally.best_weights, f)
                if weight > best or (weight == best and code < get(tally.best_codes, f)):
                    store(tally.best_weights, f, weight)
                    store(tally.best_codes, f, code)
                    store(modes, f, code)


@inlined
def _find_means(
    records: Records, members: Members, begin: int, end: int, means: Array, sums: Array
) -> None:
    """Give `means` the mean of each column that has a number of positive weight.

    A sum about the column's first number loses no digits to an offset, or to far clusters.
    """
    numeric = means.size
    for f in range(2 * numeric):
        store(sums, f, 0.0)
    for at in range(begin, end):
        i = get(members.order, at)
        weight = _weight(members, i)
        for f in range(numeric if weight > 0 else 0):
            value, known = _number(records, i, f), get(sums, numeric + f)
            if value == value:
                if known == 0:
                    store(means, f, value)
                store(sums, f, get(sums, f) + (value - get(means, f)) * weight)
                store(sums, numeric + f, known + weight)
    for f in range(numeric):
        store(means, f, get(means, f) + get(sums, f) / maximum(get(sums, numeric + f), 1e-300))


@kernel
def move_prototypes(
    queue: Array,
    records: Records,
    members: Members,
    prototypes: Prototypes,
    offsets: Array,
    tally: Tally,
    sums: Array,
) -> None:
    """Move each prototype to the modes and the means of its rows. The queue counts clusters.

    Column f has the tally's weights from `offsets[f]` to `offsets[f + 1]`, one for each code.
    `sums` is (2, numeric columns) scratch.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for j in range(first, last):
            begin, end = get(members.ends, j - 1) if j else 0, get(members.ends, j)
            _find_modes(records, members, begin, end, prototypes.modes[j], offsets, tally)
            _find_means(records, members, begin, end, prototypes.means[j], sums)
