"""Distances as results: from each row to its own center, or to all."""

from collections.abc import Iterator

import numpy as np

from fleetmeans.engine.data.centers import Centers, DenseCenters, SparseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.memory import CACHE_LINE, as_panels, check_fits
from fleetmeans_kernels.data.centers import CenterForm
from fleetmeans_kernels.distance import pairwise
from fleetmeans_kernels.distance.reference import own_distances as own_distances_kernel
from fleetmeans_kernels.runtime.cpu import TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array

BLOCK_ROWS = 4 * TILE_ROWS
#: Distances in one slab.
SLAB = 1 << 21


def all_distances(data: Dataset, centers: Centers) -> Array:
    """Return the (n, k) Euclidean distances, or 1 - cosine, in the centers' type."""
    k, dtype = centers.k, centers.form.values.dtype
    check_fits(data.n * k * dtype.itemsize, f"The distances from {data.n:,} rows to {k:,} centers")
    out, work = np.empty((data.n, k), dtype), data.n * k * (2 + data.width / 8)
    if isinstance(centers, SparseCenters):
        stride = centers.form.stride
        data.team.run(
            pairwise.sparse_distances,
            data.n,
            data.rows,
            centers.form,
            out,
            work=work,
            scratch=lambda _: (np.zeros(stride),),
        )
    else:
        assert isinstance(centers, DenseCenters)
        wide = np.dtype(np.float64) if data.cosine else dtype  # 1 - cosine cancels
        lanes = CACHE_LINE // wide.itemsize
        units = centers.form.units[:, None] if data.cosine else np.ones(1)
        panels = as_panels(centers.values * units * centers.scale, lanes, 0, wide)
        data.team.run(
            pairwise.dense_distances,
            data.n,
            data.rows,
            panels,
            centers.scale,
            out,
            work=work,
            scratch=lambda _: (
                np.zeros((BLOCK_ROWS, data.d), wide),
                np.empty((BLOCK_ROWS, len(panels) * lanes), wide),
            ),
        )
    if data.cosine:
        out *= out
        out /= 2
        out[data.idle()] = 1
    return out


def own_distances(data: Dataset, centers: CenterForm, labels: Array) -> Array:
    """Return each row's squared reference distance to the center that its label names."""
    out = np.empty(data.n)
    work = data.n * (5 + data.width * (5 if data.sparse else 0.4))
    data.team.run(own_distances_kernel, data.n, data.rows, centers, labels, out, work=work)
    return out


def cluster_inertias(data: Dataset, centers: Centers, labels: Array) -> Array:
    """Return each cluster's weighted sum of squared distances to its center."""
    return np.bincount(labels, data.weighted(own_distances(data, centers.form, labels)), centers.k)


def inertia(data: Dataset, centers: Centers, labels: Array) -> float:
    """Return the weighted sum of the squared distances from the rows to their centers."""
    return float(data.weighted(own_distances(data, centers.form, labels)).sum()) + data.idle_inertia


def distance_slabs(data: Dataset, centers: Centers) -> Iterator[tuple[Array, Array]]:
    """Yield `all_distances` for a few rows at a time, with the rows' numbers."""
    size = max(SLAB // centers.k, 4 * BLOCK_ROWS)
    for first in range(0, data.n, size):
        rows = np.arange(first, min(first + size, data.n))
        yield rows, all_distances(data.select(rows), centers)
