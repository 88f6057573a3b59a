"""Assignment by the reference distance alone, for so little work that no screen pays.

`distance` is the squared reference distance. `unit(rows, i)` is zero only for an idle row.
"""

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, unit
from fleetmeans_kernels.distance.heap import Nearest, empty_heap, offer, sort_heap
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: Under the cosine metric, the squared distance 2 (1 - cosine) from a zero row to every center.
_ZERO_ROW_SQUARE = 2.0


@kernel
def assign_direct(queue: Array, rows: DenseRows, centers: CenterArray, labels: Array) -> int:
    """Write the index of each row's nearest center into the (n,) int32 `labels`.

    The queue counts rows. Returns the number of distances that this thread has measured.
    """
    k = len(centers.values)
    scanned = 0
    for first, last in claims(queue):
        for i in range(first, last):
            label = 0
            best = np.inf
            for j in range(k):
                exact = distance(rows, i, centers, j)
                label = j if exact < best else label  # j ascends, so a tie keeps the lower
                best = vector.minimum(exact, best)
            vector.store(labels, i, label)
        scanned += last - first
    return scanned * k


@inlined
def begin_heap(out: Nearest, rows: DenseRows, i: int) -> None:
    """Prepare row i's heap in `out`, so that any center that is offered enters it.

    Under the cosine metric a zero row is equally far from all centers. Its heap gets its final
    content here, the first m centers, and nothing may be offered to it.

    `out` has (n, m) centers and squared distances. Row i of them is a heap, whose farthest center
    gives way to a nearer one that is offered.
    """
    empty_heap(out, i, np.inf if unit(rows, i) else _ZERO_ROW_SQUARE)


@kernel
def nearest_direct(queue: Array, rows: DenseRows, centers: CenterArray, out: Nearest) -> None:
    """Fill `out` with each row's m nearest centers, the nearest first. The queue counts rows."""
    for first, last in claims(queue):
        for i in range(first, last):
            begin_heap(out, rows, i)
            if unit(rows, i):
                for j in range(len(centers.values)):
                    offer(out, i, distance(rows, i, centers, j), j)
            sort_heap(out, i)
