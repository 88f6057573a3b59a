"""Silhouettes (Rousseeuw, 1987) from each row's summed distance to each cluster."""

import itertools
from collections.abc import Iterator

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import replace_rows, row_squares
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import all_distances, distance_slabs
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array

#: Some rows' numbers, and their summed distances to the other rows of each cluster.
Sums = Iterator[tuple[Array, Array]]


def sums_by_pairs(data: Dataset, labels: Array, k: int) -> Sums:
    """Yield the sums of Euclidean distances, a square of pairs at a time."""
    parts = np.array_split(labels.argsort(kind="stable"), -(-data.n // tuning.SILHOUETTE_SIDE))
    runs = [np.unique(labels[rows], return_index=True) for rows in parts]
    mirrored = data.n * k <= tuning.SILHOUETTE_SUMS
    pending: dict[int, Array] = {}
    for a, rows in enumerate(parts):
        centers, sums = place(data, data.take(rows)), pending.pop(a, np.zeros((len(rows), k)))
        for b in range(a if mirrored else 0, len(parts)):
            square = all_distances(data.select(parts[b]), centers)
            for cluster, (first, last) in zip(
                runs[b][0], itertools.pairwise([*runs[b][1], None]), strict=True
            ):
                sums[:, cluster] += square[first:last].sum(axis=0, dtype=np.float64)
            if mirrored and b > a:
                theirs = pending.setdefault(b, np.zeros((len(parts[b]), k)))
                theirs[:, runs[a][0]] += np.add.reduceat(
                    square, runs[a][1], axis=1, dtype=np.float64
                )
        yield rows, sums


def sums_by_means(data: Dataset, labels: Array, k: int) -> Sums:
    """Yield the sums of squared Euclidean or of cosine distances, which follow from the means."""
    sizes, plain = np.bincount(labels, minlength=k), PlainMeans(data, k)
    means, scatters = plain.of(labels)
    if data.metric.scales_rows:
        lengths = np.sqrt(row_squares(means)) * np.bincount(labels, data.weights, k)
        if len(lost := np.flatnonzero(lengths == 0)):  # any direction will do for a sum of zero
            some = np.full(len(lost), 0 if data.weights is None else data.weights.argmax())
            means = replace_rows(means, lost, data.take(some))
    for rows, slab in distance_slabs(data, place(data, means)):
        if not data.metric.scales_rows:
            yield rows, sizes * slab**2 + scatters
            continue
        sums = sizes - lengths * (1 - slab)
        sums[np.arange(len(rows)), labels[rows]] -= data.select(
            rows
        ).idle()  # none is far from itself
        yield rows, np.where(sums > sizes * data.noise**2, sums, 0)


def silhouettes(sums: Sums, labels: Array, k: int) -> Array:
    """Return each row's silhouette: zero if it is alone in its cluster, or all is one point."""
    sizes, result = np.bincount(labels, minlength=k), np.zeros(len(labels))
    for rows, some in sums:
        own = np.arange(len(rows)), labels[rows]
        inside = some[own] / np.maximum(sizes[own[1]] - 1, 1)
        some /= sizes
        some[own] = np.inf
        outside = some.min(axis=1)
        larger = np.maximum(inside, outside)
        result[rows] = (outside - inside) / np.where(larger > 0, larger, 1) * (sizes[own[1]] > 1)
    return result
