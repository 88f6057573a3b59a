"""The distances from some rows to all centers, as results.

The kernels give Euclidean distances, under the cosine metric those between directions. A metric's
`finish_distances` turns the latter into 1 - cosine, in place. Only that metric `scales_rows`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.distance import pairwise
from fleetmeans_kernels.runtime.cpu import CACHE_LINE, LANES, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array

#: Rows that a thread takes through the tile together.
TILED_ROWS = 16 * TILE_ROWS
#: About the number of centers from which a usual one's size is taken.
_SCALE_SAMPLE = 16
#: The cache lines of centers that the widest tile reads at once.
_TILE_LINES = 4


def _usual_scale(centers: DenseCenters) -> float:
    """Return the power of two that brings a usual center's largest value to about 2^20.

    Neither the rows nor an outlier among the centers change it.
    """
    sample = centers.values[:: 1 + centers.k // _SCALE_SAMPLE]
    sizes = np.sort(np.abs(sample).max(axis=1))
    median = sizes[(len(sizes) - 1) // 2]
    return screen_scale(centers.metric.reach(median or sizes[-1] or 1))


def _columns(centers: DenseCenters, dtype: np.dtype[Any]) -> pairwise.Columns:
    """Return the centers as a (d, padded k) array of `dtype`, times their units and a scale.

    The result also holds that scale.
    """
    k, d = centers.values.shape
    units = centers.form.units
    scale = _usual_scale(centers)
    per_line = CACHE_LINE // dtype.itemsize
    # An odd number of lines, so that a tile's features do not compete for one set of the cache.
    columns = aligned_zeros((d, round_up(k, _TILE_LINES * per_line) + per_line), dtype)
    factors = units * scale if units.size else np.float64(scale)
    with np.errstate(over="ignore"):  # the kernel measures a center that overflows by the reference
        np.multiply(centers.values.T, factors, out=columns[:, :k], casting="same_kind")
    return pairwise.Columns(columns, scale)


def dense_distances(data: Dataset, centers: DenseCenters) -> Array:
    """Return the (n, k) distances from dense rows to the centers, in the metric's own terms.

    The centers' columns are kept in `centers.packed`. Whoever moves the centers must call
    `forget_columns` before the next call.
    """
    out, work = _output_and_work(data, centers)
    dtype = np.dtype(np.float64) if centers.metric.scales_rows else out.dtype  # 1 - cosine cancels
    columns = centers.packed.get("columns") or _columns(centers, dtype)
    centers.packed["columns"] = columns
    batch_shape = round_up(min(TILED_ROWS, data.n), TILE_ROWS), round_up(data.d, LANES)

    def scratch(_: int) -> tuple[Array, Array]:
        """Return a thread's room for a batch of scaled rows, and for one tile's sums."""
        return aligned_zeros(batch_shape, dtype), aligned_empty(pairwise.SPARE_VALUES, dtype)

    job = Job(data.team, pairwise.dense_distances, data.n, work=work, scratch=scratch)
    job.run(data.rows, centers.form, columns, out)
    data.metric.finish_distances(out, data.idle)
    return out


def forget_columns(centers: Centers) -> None:
    """Drop the copy of the centers that `dense_distances` has kept, since they have moved."""
    centers.packed.pop("columns", None)


def sparse_distances(data: Dataset, centers: SparseCenters) -> Array:
    """Return the (n, k) distances from sparse rows to the centers, in the metric's own terms."""
    out, work = _output_and_work(data, centers)

    def scratch(_: int) -> tuple[Array]:
        """Return a thread's room for one row's dot products, with k padded as in a line."""
        return (aligned_zeros(centers.form.stride, np.float64),)

    job = Job(data.team, pairwise.sparse_distances, data.n, work=work, scratch=scratch)
    job.run(data.rows, centers.form, out)
    data.metric.finish_distances(out, data.idle)
    return out


def check_distances_fit(n: int, k: int, itemsize: int) -> None:
    """Refuse a matrix of distances that is larger than the memory there is."""
    check_fits(n * k * itemsize, f"The distances from {n:,} rows to {k:,} centers")


def _output_and_work(data: Dataset, centers: Centers) -> tuple[Array, float]:
    """Return an empty (n, k) array for all distances, and the estimated nanoseconds to fill it."""
    dtype = centers.form.values.dtype
    check_distances_fit(data.n, centers.k, dtype.itemsize)
    out = np.empty((data.n, centers.k), dtype)
    return out, tuning.ALL_DISTANCES(out.size, data.width) + own_work(data)


def distance_slabs(data: Dataset, centers: Centers) -> Iterator[tuple[Array, Array]]:
    """Yield the numbers of a few rows at a time, and their *slab* of distances to all centers."""
    size = max(tuning.SLAB_VALUES // centers.k, TILED_ROWS)
    for first in range(0, data.n, size):
        rows = np.arange(first, min(first + size, data.n))
        yield rows, data.select(rows).space.all_distances(centers)


def own_work(data: Dataset) -> float:
    """Return the estimated nanoseconds of one reference distance for each row."""
    return data.layout.distance_cost(data.n, data.width)
