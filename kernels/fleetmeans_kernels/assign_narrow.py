"""Assignment for few features and few centers, where a screen would cost more than it saves.

Lanes run across rows. Below `LANES` features the reference distance is a plain running sum, so
this computes it bit for bit.
"""

import numpy as np

from fleetmeans_kernels.centers import DenseCenters
from fleetmeans_kernels.compiler import Array, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.rows import DenseRows, source
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import (
    get,
    get_wide,
    load,
    minimum,
    multiply_add,
    splat,
    store,
    where_less,
)

#: Rows that are transposed at a time.
BLOCK = 8 * LANES


@kernel
def assign_narrow(
    queue: Array, rows: DenseRows, centers: DenseCenters, labels: Array, columns: Array
) -> None:
    """Give each row the label of its nearest center. `columns` is (d + 1, BLOCK) float64 scratch."""
    k, d = centers.values.shape
    first = last = 0
    while True:
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return
        count = min(BLOCK, last - first)
        for f in range(d):
            for r in range(count):
                store(
                    columns, f * BLOCK + r, get_wide(rows.values, source(rows, first + r) * d + f)
                )
        for r in range(0, count, LANES):
            best, label = splat(np.inf), splat(0.0)
            for j in range(k):
                sums = splat(0.0)
                for f in range(d):
                    gap = load(columns, f * BLOCK + r) - get_wide(centers.values, j * d + f)
                    sums = multiply_add(gap, gap, sums)
                best, label = minimum(sums, best), where_less(sums, best, j, label)
            store(columns, d * BLOCK + r, label)
        for r in range(count):
            store(labels, first + r, get(columns, d * BLOCK + r))
        first += count
