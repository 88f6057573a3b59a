"""Rows that have categories, and perhaps numbers too: their nearest prototypes, and new ones.

A *code* is the number of a category within its column. A *prototype* is a cluster's center: the
commonest code, or *mode*, of each categorical column, and the mean of each numeric one.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: In `Tally.best_codes`, the old mode. It is below all codes, and so wins a tie.
OLD_MODE = -1
#: Keeps a column without any weight from dividing zero by zero.
_LEAST_WEIGHT = 1e-300


class Records(NamedTuple):
    """Rows of a table."""

    codes: Array  # (n, categorical columns) uint8 or int32
    numbers: Array  # (n, any width) float32 or float64, with NaN for a missing value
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
    best_weights: Array  # (categorical columns,) float64: of each column's heaviest code so far
    best_codes: Array  # (categorical columns,) int64: that code


@inlined
def _code(records: Records, i: int, f: int) -> Any:
    """Return row i's code in the categorical column f, as an int32."""
    return np.int32(vector.get(records.codes, i * records.codes.shape[1] + f))


@inlined
def _number(records: Records, i: int, f: int) -> float:
    """Return row i's value in the numeric column f, which is `numbers[i, numeric[f]]`."""
    return vector.get_f64(
        records.numbers, i * records.numbers.shape[1] + vector.get(records.numeric, f)
    )


@inlined
def _weight(members: Members, i: int) -> float:
    """Return the weight of row i."""
    return vector.get(members.weights, i) if members.weights.size else 1.0


@inlined
def _panel_costs(
    records: Records, i: int, modes: Array, means: Array, panel: int, gamma: float
) -> Any:
    """Return the vector of row i's costs at the LANES prototypes of a panel.

    `match_prototypes` defines the cost and the arrays. Codes are whole numbers, so the lesser of
    one and their absolute difference counts a mismatch.
    """
    coded = records.codes.shape[1]
    numeric = records.numeric.size
    mismatches = vector.zeros_like(vector.convert(vector.splat(0.0), np.float32))
    for f in range(coded):
        code_gaps = vector.load(modes, (panel * coded + f) * LANES) - _code(records, i, f)
        sizes = vector.magnitude(vector.convert(code_gaps, np.float32))
        mismatches = mismatches + vector.minimum(sizes, 1.0)
    squares = vector.splat(0.0)
    for f in range(numeric):
        gaps = vector.load(means, (panel * numeric + f) * LANES) - _number(records, i, f)
        squares = squares + vector.maximum(gaps * gaps, 0.0)  # which turns a NaN into zero
    return squares + vector.convert(mismatches, np.float64) * gamma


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
    """Write each row's cheapest prototype, the lowest of equal ones, to `labels`, and its cost.

    The cost is the sum of the squared differences of the numbers that are not missing, plus `gamma`
    for each code that differs. `modes` and `means` are (panels, columns, LANES), with a lane for
    each prototype, and are padded with copies of the last. The queue counts rows.
    """
    for first, last in claims(queue):
        for i in range(first, last):
            label = 0
            least = np.inf
            for panel in range(len(modes)):
                sums = _panel_costs(records, i, modes, means, panel, gamma)
                if vector.smallest(sums) < least:
                    least = vector.smallest(sums)
                    label = panel * LANES + vector.lowest_bit(vector.at_most(sums, least))
            vector.store(labels, i, label)
            vector.store(costs, i, least)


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
    """Write into `modes` each column's heaviest code among the rows `members.order[begin:end]`.

    Of equally heavy codes, the one that `modes` holds already wins, and otherwise the lowest.
    Code c of column f is tallied in `tally.weights[offsets[f] + c]`.
    """
    coded = modes.size
    for at in range(begin, end):
        i = vector.get(members.order, at)
        for f in range(coded):
            slot = vector.get(offsets, f) + _code(records, i, f)
            vector.store(tally.weights, slot, vector.get(tally.weights, slot) + _weight(members, i))
    for f in range(coded):
        slot = vector.get(offsets, f) + vector.get(modes, f)
        # A given start may have a code that no row has.
        is_known = slot < vector.get(offsets, f + 1)
        vector.store(tally.best_weights, f, vector.get(tally.weights, slot) if is_known else 0.0)
        vector.store(tally.best_codes, f, OLD_MODE)
    for at in range(begin, end):
        i = vector.get(members.order, at)
        for f in range(coded):
            code = _code(records, i, f)
            weight = vector.get(tally.weights, vector.get(offsets, f) + code)
            if weight > 0:
                vector.store(tally.weights, vector.get(offsets, f) + code, 0.0)
                best = vector.get(tally.best_weights, f)
                if weight > best or (weight == best and code < vector.get(tally.best_codes, f)):
                    vector.store(tally.best_weights, f, weight)
                    vector.store(tally.best_codes, f, code)
                    vector.store(modes, f, code)


@inlined
def _find_means(
    records: Records, members: Members, begin: int, end: int, means: Array, sums: Array
) -> None:
    """Write into `means` each numeric column's mean over the rows `members.order[begin:end]`.

    A column without a number of positive weight keeps its mean. `sums[0]` gets each column's sum,
    and `sums[1]` its weight. The sum is about the column's first number, so that it loses no digits
    to an offset, or to far clusters.
    """
    numeric = means.size
    for f in range(2 * numeric):
        vector.store(sums, f, 0.0)
    for at in range(begin, end):
        i = vector.get(members.order, at)
        weight = _weight(members, i)
        if weight <= 0:
            continue
        for f in range(numeric):
            value = _number(records, i, f)
            weight_so_far = vector.get(sums, numeric + f)
            if value == value:  # so it is not NaN
                if weight_so_far == 0:
                    vector.store(means, f, value)
                vector.store(sums, f, vector.get(sums, f) + (value - vector.get(means, f)) * weight)
                vector.store(sums, numeric + f, weight_so_far + weight)
    for f in range(numeric):
        column_weight = vector.maximum(vector.get(sums, numeric + f), _LEAST_WEIGHT)
        vector.store(means, f, vector.get(means, f) + vector.get(sums, f) / column_weight)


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
    for first, last in claims(queue):
        for j in range(first, last):
            begin = vector.get(members.ends, j - 1) if j else 0
            end = vector.get(members.ends, j)
            _find_modes(records, members, begin, end, prototypes.modes[j], offsets, tally)
            _find_means(records, members, begin, end, prototypes.means[j], sums)
