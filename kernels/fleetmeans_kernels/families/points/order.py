"""Putting points in the order of a k-d tree whose nodes hold powers of LANES points.

A point is a *record* of four float64: three features, and then the number of its row. `split`
reorders a range of records about a rank near the median of their widest feature, and returns where
the second half starts. `splitter.ends` is one thread's stack of the ends of unfinished ranges.
"""

from fleetmeans_kernels.assign.kdtree_order import AtMedian, split, split_off_leaf
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector


@kernel
def order_points(
    queue: Array, records: Array, bounds: Array, middles: Array, splitter: AtMedian
) -> None:
    """Reorder `records[bounds[part] : bounds[part + 1]]` for each part. The queue counts parts.

    If `middles` is empty, each part is split all the way into leaves of LANES records. Otherwise it
    is split once, and `middles[part]` gets the start of its second half.
    A claim must be one part.
    """
    for part, _ in claims(queue):
        first = vector.get(bounds, part)
        last = vector.get(bounds, part + 1)
        if middles.size:
            vector.store(middles, part, split(splitter, queue, records, first, last))
            continue
        depth = 0
        vector.store(splitter.ends, 0, last)
        while depth >= 0 and not stopped(queue):
            # Split until a leaf starts at `first`, and go to its end. The last leaves depth -1.
            first, depth = split_off_leaf(splitter, queue, records, first, depth, LANES)
