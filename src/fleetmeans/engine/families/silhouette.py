"""Silhouettes (Rousseeuw, 1987) from each row's summed distance to each cluster."""

from collections.abc import Iterator

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import replace_rows, row_squares
from fleetmeans.engine.distance.distances import distance_slabs
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.families.silhouette import sum_square
from fleetmeans_kernels.runtime.jit import Array

#: Some rows' numbers, and their summed distances to the other rows of each cluster.
Sums = Iterator[tuple[Array, Array]]


class _Part:
    """Some rows that are sorted by their labels, as one side of a square of distances."""

    def __init__(self, rows: Array, labels: Array) -> None:
        self.rows = rows
        self.clusters, starts = np.unique(labels[rows], return_index=True)
        #: Where the rows of each cluster start, and then their end.
        self.cuts = np.append(starts, len(rows))
        #: The same with cuts within the clusters too, so that threads can share a large one.
        self.fine_cuts = np.union1d(self.cuts, np.arange(0, len(rows), tuning.SILHOUETTE_RUN))
        #: The index in `fine_cuts` at which each cluster starts.
        self.first_runs = self.fine_cuts.searchsorted(starts)


def _summed_square(
    data: Dataset, centers: Centers, these: _Part, those: _Part, is_mirrored: bool
) -> tuple[Array, Array]:
    """Return the summed distances from `these` rows, the `centers`, to the clusters of `those`.

    The second result is the same the other way round, or empty unless the square `is_mirrored`.
    """
    square = data.select(those.rows).space.all_distances(centers)
    down = np.zeros((len(those.fine_cuts) - 1, len(these.rows)))
    across = np.empty((len(those.rows) if is_mirrored else 0, len(these.clusters)))
    arguments = square, those.fine_cuts, these.cuts, down, across
    data.team.run(sum_square, len(down), *arguments, work=tuning.SUM_DISTANCES(square.size))
    if len(down) > len(those.clusters):
        down = np.add.reduceat(down, those.first_runs)
    return down.T, across


def sums_by_pairs(data: Dataset, labels: Array, k: int) -> Sums:
    """Yield the sums of Euclidean distances, a square of pairs at a time."""
    count = -(-data.n // tuning.SILHOUETTE_SIDE)
    parts = [_Part(rows, labels) for rows in np.array_split(labels.argsort(kind="stable"), count)]
    mirrors = data.n * k <= tuning.SILHOUETTE_SUMS
    pending: dict[int, Array] = {}
    for a, these in enumerate(parts):
        centers = data.space.place(data.take(these.rows))
        sums = pending.pop(a, np.zeros((len(these.rows), k)))
        for b in range(a if mirrors else 0, count):
            those = parts[b]
            is_mirrored = mirrors and b > a
            ours, theirs = _summed_square(data, centers, these, those, is_mirrored)
            sums[:, those.clusters] += ours
            if is_mirrored:
                if b not in pending:
                    pending[b] = np.zeros((len(those.rows), k))
                pending[b][:, these.clusters] += theirs
        yield these.rows, sums


def sums_by_means(data: Dataset, labels: Array, k: int) -> Sums:
    """Yield the sums of squared Euclidean or of cosine distances, which follow from the means."""
    sizes = np.bincount(labels, minlength=k)
    plain = PlainMeans(data, k)
    means, scatters = plain.of(labels)
    if data.metric.scales_rows:
        lengths = np.sqrt(row_squares(means)) * np.bincount(labels, data.weights, k)
        if len(lost := np.flatnonzero(lengths == 0)):  # any direction will do for a sum of zero
            some = np.full(len(lost), 0 if data.weights is None else data.weights.argmax())
            means = replace_rows(means, lost, data.take(some))
    for rows, slab in distance_slabs(data, data.space.place(means)):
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
    sizes = np.bincount(labels, minlength=k)
    result = np.zeros(len(labels))
    for rows, some in sums:
        own = np.arange(len(rows)), labels[rows]
        inside = some[own] / np.maximum(sizes[own[1]] - 1, 1)
        some /= sizes
        some[own] = np.inf
        outside = some.min(axis=1)
        larger = np.maximum(inside, outside)
        result[rows] = (outside - inside) / np.where(larger > 0, larger, 1) * (sizes[own[1]] > 1)
    return result
