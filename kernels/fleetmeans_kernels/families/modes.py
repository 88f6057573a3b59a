"""The nearest prototype of rows that have categories, and perhaps numbers too."""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    get,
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


class Records(NamedTuple):
    """Rows of a table."""

    codes: Array  # (n, categorical columns) int32
    numbers: Array  # (n, numeric columns) float64, with NaN for a gap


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
    coded, numeric = records.codes.shape[1], records.numbers.shape[1]
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            label, least = 0, np.inf
            for panel in range(len(modes)):
                misses, sums = zeros_like(convert(splat(0.0), np.float32)), splat(0.0)
                for f in range(coded):
                    gaps = load(modes, (panel * coded + f) * LANES) - get(
                        records.codes, i * coded + f
                    )
                    misses = misses + minimum(magnitude(convert(gaps, np.float32)), 1.0)
                for f in range(numeric):
                    gaps64 = load(means, (panel * numeric + f) * LANES) - get(
                        records.numbers, i * numeric + f
                    )
                    sums = sums + maximum(gaps64 * gaps64, 0.0)  # which is zero for a gap
                sums = sums + convert(misses, np.float64) * gamma
                if smallest(sums) < least:
                    least = smallest(sums)
                    label = panel * LANES + lowest_bit(at_most(sums, least))
            store(labels, i, label)
            store(costs, i, least)
