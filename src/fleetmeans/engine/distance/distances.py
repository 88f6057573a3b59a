"""The distances from some rows to all centers, as results."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.distance import pairwise
from fleetmeans_kernels.runtime.cpu import CACHE_LINE, LANES, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array

#: Rows that a thread takes through the tile together.
TILED_ROWS = 16 * TILE_ROWS


def _usual_scale(centers: DenseCenters) -> float:
    """Return the screen scale for a usual center, which neither the rows nor an outlier change."""
    sizes = np.sort(np.abs(centers.values[:: 1 + centers.k // 16]).max(axis=1))
    return screen_scale(centers.metric.reach(sizes[(len(sizes) - 1) // 2] or sizes[-1] or 1))


def _columns(centers: DenseCenters, dtype: np.dtype[Any]) -> tuple[Array, float]:
    """Return the centers feature by feature, times a scale; and that scale."""
    k, d = centers.values.shape
    units = centers.form.units
    scale = _usual_scale(centers)
    lanes = CACHE_LINE // dtype.itemsize
    # An odd number of lines, so that a tile's features do not compete for one set of the cache.
    columns = aligned_zeros((d, round_up(k, 4 * lanes) + lanes), dtype)
    with np.errstate(over="ignore"):  # the kernel measures such a center by the reference
        np.multiply(
            centers.values.T,
            units * scale if units.size else np.float64(scale),
            out=columns[:, :k],
            casting="same_kind",
        )
    return columns, scale


def dense_distances(data: Dataset, centers: DenseCenters) -> Array:
    """Return `Space.all_distances` for dense rows."""
    out, work = _room_and_work(data, centers)
    dtype = np.dtype(np.float64) if centers.metric.scales_rows else out.dtype  # 1 - cosine cancels
    columns = centers.packed.get("columns") or _columns(centers, dtype)
    centers.packed["columns"] = columns
    shape = round_up(min(TILED_ROWS, data.n), TILE_ROWS), round_up(data.d, LANES)

    def scratch(_: int) -> tuple[Array, Array]:
        return aligned_zeros(shape, dtype), aligned_empty(20 * LANES, dtype)

    data.team.run(
        pairwise.dense_distances,
        data.n,
        data.rows,
        centers.form,
        *columns,
        out,
        work=work,
        scratch=scratch,
    )
    data.metric.finish_distances(out, data.idle)
    return out


def sparse_distances(data: Dataset, centers: SparseCenters) -> Array:
    """Return `Space.all_distances` for sparse rows."""
    out, work = _room_and_work(data, centers)
    args = (data.rows, centers.form, out)
    stride = centers.form.stride
    data.team.run(
        pairwise.sparse_distances, data.n, *args, work=work, scratch=lambda _: (np.zeros(stride),)
    )
    data.metric.finish_distances(out, data.idle)
    return out


def check_distances_fit(n: int, k: int, itemsize: int) -> None:
    """Refuse a matrix of distances that is larger than the memory there is."""
    check_fits(n * k * itemsize, f"The distances from {n:,} rows to {k:,} centers")


def _room_and_work(data: Dataset, centers: Centers) -> tuple[Array, float]:
    """Return room for all distances, and the estimated nanoseconds to fill it."""
    dtype = centers.form.values.dtype
    check_distances_fit(data.n, centers.k, dtype.itemsize)
    out = np.empty((data.n, centers.k), dtype)
    return out, tuning.ALL_DISTANCES(out.size, data.width) + own_work(data)


def distance_slabs(data: Dataset, centers: Centers) -> Iterator[tuple[Array, Array]]:
    """Yield `all_distances` for a few rows at a time, with the rows' numbers."""
    size = max(tuning.SLAB_VALUES // centers.k, TILED_ROWS)
    for first in range(0, data.n, size):
        rows = np.arange(first, min(first + size, data.n))
        yield rows, data.select(rows).space.all_distances(centers)


def own_work(data: Dataset) -> float:
    """Return the estimated nanoseconds of one reference distance for each row."""
    return data.layout.distance_cost(data.n, data.width)
