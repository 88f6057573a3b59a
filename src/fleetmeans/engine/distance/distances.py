"""Distances as results: from each row to its own center, or to all."""

from collections.abc import Callable, Iterator

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.runtime.buffers import as_panels
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.distance import pairwise, reference
from fleetmeans_kernels.runtime.cpu import CACHE_LINE, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array

#: Rows that a thread takes through the tile together.
BLOCK_ROWS = 4 * TILE_ROWS
#: The most chunks of rows with sums of inertia of their own. They fix the order of those sums.
INERTIA_CHUNKS = 256
#: The fewest rows in such a chunk, and the fewest for each center.
CHUNK_ROWS, CHUNK_CENTER_ROWS = 1024, 8


def _usual_scale(centers: DenseCenters) -> float:
    """Return the screen scale for a usual center, which neither the rows nor an outlier change."""
    sizes = np.sort(np.abs(centers.values[:: 1 + centers.k // 16]).max(axis=1))
    return screen_scale(centers.metric.reach(sizes[(len(sizes) - 1) // 2] or sizes[-1] or 1))


def _dense_distances(data: Dataset, centers: DenseCenters, out: Array, work: float) -> None:
    units, scale = centers.form.units, _usual_scale(centers)
    dtype = np.dtype(np.float64) if units.size else out.dtype  # 1 - cosine cancels
    lanes = CACHE_LINE // dtype.itemsize
    with np.errstate(over="ignore"):  # the kernel measures such a center by the reference
        factors = units[:, None] * scale if units.size else np.float64(scale)
        panels = as_panels(centers.values * factors, lanes, 0, dtype)

    def scratch(_: int) -> tuple[Array, Array]:
        return np.zeros((BLOCK_ROWS, data.d), dtype), np.empty(
            (BLOCK_ROWS, len(panels) * lanes), dtype
        )

    args = data.rows, centers.form, panels, scale, out
    data.team.run(pairwise.dense_distances, data.n, *args, work=work, scratch=scratch)


def _sparse_distances(data: Dataset, centers: SparseCenters, out: Array, work: float) -> None:
    args, stride = (data.rows, centers.form, out), centers.form.stride
    data.team.run(
        pairwise.sparse_distances, data.n, *args, work=work, scratch=lambda _: (np.zeros(stride),)
    )


_DISTANCES: dict[str, Callable[..., None]] = {"dense": _dense_distances, "csr": _sparse_distances}


def check_distances_fit(n: int, k: int, itemsize: int) -> None:
    """Refuse a matrix of distances that is larger than the memory there is."""
    check_fits(n * k * itemsize, f"The distances from {n:,} rows to {k:,} centers")


def all_distances(data: Dataset, centers: Centers) -> Array:
    """Return the (n, k) Euclidean distances, or 1 - cosine, in the centers' type."""
    dtype = centers.form.values.dtype
    check_distances_fit(data.n, centers.k, dtype.itemsize)
    out = np.empty((data.n, centers.k), dtype)
    _DISTANCES[data.layout.name](data, centers, out, tuning.ALL_DISTANCES(out.size, data.width))
    data.metric.finish_distances(out, data.idle)
    return out


def distance_slabs(data: Dataset, centers: Centers) -> Iterator[tuple[Array, Array]]:
    """Yield `all_distances` for a few rows at a time, with the rows' numbers."""
    size = max(tuning.SLAB_VALUES // centers.k, 4 * BLOCK_ROWS)
    for first in range(0, data.n, size):
        rows = np.arange(first, min(first + size, data.n))
        yield rows, all_distances(data.select(rows), centers)


def own_work(data: Dataset) -> float:
    """Return the estimated nanoseconds of one reference distance for each row."""
    return tuning.OWN_DISTANCE[data.layout.name](data.n, data.width)


def own_distances(data: Dataset, centers: CenterForm, labels: Array) -> Array:
    """Return each row's squared reference distance to the center that its label names."""
    out = np.empty(data.n)
    args = data.rows, centers, labels, out
    data.team.run(reference.fill_own_distances, data.n, *args, work=own_work(data))
    return out


def cluster_inertias(data: Dataset, centers: Centers, labels: Array) -> tuple[Array, Array]:
    """Return each cluster's weighted sum of squared distances, and its rows of positive weight."""
    chunks = min(1 + data.n // max(CHUNK_ROWS, CHUNK_CENTER_ROWS * centers.k), INERTIA_CHUNKS)
    out = np.zeros((chunks, centers.k, 2))
    args = data.rows, centers.form, labels, out
    data.team.run(reference.sum_inertias, chunks, *args, work=own_work(data), step=1)
    inertias, sizes = (out[0] if chunks == 1 else out.sum(axis=0)).T
    return inertias, sizes


def inertia(data: Dataset, centers: Centers, labels: Array) -> float:
    """Return the weighted sum of the squared distances from the rows to their centers."""
    return float(cluster_inertias(data, centers, labels)[0].sum()) + data.idle_inertia
