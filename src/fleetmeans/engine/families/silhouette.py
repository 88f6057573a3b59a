"""Silhouettes (Rousseeuw, 1987) from each row's summed distance to each cluster."""

from collections.abc import Iterator

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows, row_squares
from fleetmeans.engine.distance.distances import distance_slabs
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.families.silhouette import sum_square
from fleetmeans_kernels.runtime.jit import Array

#: Yields some rows' numbers, and their (rows, k) summed distances to each cluster's other rows.
Sums = Iterator[tuple[Array, Array]]


class _Part:
    """Some rows that are sorted by their labels, as one side of a square of distances."""

    def __init__(self, rows: Array, labels: Array) -> None:
        self.rows = rows
        clusters, starts = np.unique(labels[rows], return_index=True)
        #: The clusters that have rows here, rising.
        self.clusters = clusters
        #: Where the rows of each of these clusters start, and then the end of all rows.
        self.cuts = np.append(starts, len(rows))
        #: `cuts` and further cuts within the clusters, so that threads can share a large one.
        self.fine_cuts = np.union1d(self.cuts, np.arange(0, len(rows), tuning.SILHOUETTE_RUN))
        #: The index in `fine_cuts` at which each cluster starts.
        self.first_runs = self.fine_cuts.searchsorted(starts)


def _summed_square(
    data: Dataset, centers: Centers, these: _Part, those: _Part, is_mirrored: bool
) -> tuple[Array, Array]:
    """Return the summed distances from each row of `these` to each cluster's rows in `those`.

    `centers` holds the rows of `these`. The second result has the sums from each row of `those` to
    each cluster's rows in `these`. It is empty unless the square `is_mirrored`.
    """
    square = data.select(those.rows).space.all_distances(centers)
    down = np.zeros((len(those.fine_cuts) - 1, len(these.rows)))
    across = np.empty((len(those.rows) if is_mirrored else 0, len(these.clusters)))
    job = Job(data.team, sum_square, len(down), work=tuning.SUM_DISTANCES(square.size))
    # `down` gets the sum of the square's rows between each two `fine_cuts`. `across` gets each
    # row's sums between each two `these.cuts`.
    job.run(square, those.fine_cuts, these.cuts, down, across)
    if len(down) > len(those.clusters):
        down = np.add.reduceat(down, those.first_runs)
    return down.T, across


def sums_by_pairs(data: Dataset, labels: Array, k: int) -> Sums:
    """Yield the sums of Euclidean distances, a square of pairs at a time.

    If the sums of all rows fit in memory, a square is *mirrored*: it is measured once, and serves
    the rows of both its sides. The later side's sums are `pending` until its turn comes.
    """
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


def _cosine_sums(data: Dataset, labels: Array, sizes: Array, means: Matrix) -> Sums:
    """Yield the sums of cosine distances, given each cluster's size and its mean direction.

    With s the sum of a cluster's directions, a row's sum is size - |s| cosine(row, s). A slab holds
    1 - cosine. `data.weights` is None, or else zero for the zero rows and one for the others.
    """
    lengths = np.sqrt(row_squares(means)) * np.bincount(labels, data.weights, len(sizes))
    canceled = np.flatnonzero(lengths == 0)
    if len(canceled):  # any direction will do for a sum of zero
        nonzero_row = 0 if data.weights is None else data.weights.argmax()
        means = replace_rows(means, canceled, data.take(np.full(len(canceled), nonzero_row)))
    for rows, slab in distance_slabs(data, data.space.place(means)):
        sums = sizes - lengths * (1 - slab)
        # A zero row has been counted at a distance of one from itself.
        zero_rows = np.flatnonzero(data.select(rows).idle())
        sums[zero_rows, labels[rows[zero_rows]]] -= 1
        # `noise` squared bounds the rounding of one distance, so a smaller sum is only rounding.
        yield rows, np.where(sums > sizes * data.noise**2, sums, 0)


def sums_by_means(data: Dataset, labels: Array, k: int) -> Sums:
    """Yield the sums of squared Euclidean or of cosine distances, which follow from the means.

    They are cosine distances if the metric of `data` `scales_rows`. A cluster's *scatter* is the
    sum of its rows' squared distances to their mean.
    """
    sizes = np.bincount(labels, minlength=k)
    means, scatters = PlainMeans(data, k).of(labels)
    if data.metric.scales_rows:
        yield from _cosine_sums(data, labels, sizes, means)
        return
    for rows, slab in distance_slabs(data, data.space.place(means)):
        yield rows, sizes * slab**2 + scatters


def silhouettes(sums: Sums, labels: Array, k: int) -> Array:
    """Return each row's silhouette, and overwrite the arrays that `sums` yields.

    It is zero for a row that is alone in its cluster, or whose mean distances to its own and to the
    nearest other cluster are both zero.
    """
    sizes = np.bincount(labels, minlength=k)
    result = np.zeros(len(labels))
    for rows, to_clusters in sums:
        positions = np.arange(len(rows))
        own = labels[rows]
        inside = to_clusters[positions, own] / np.maximum(sizes[own] - 1, 1)
        to_clusters /= sizes
        to_clusters[positions, own] = np.inf
        outside = to_clusters.min(axis=1)
        larger = np.maximum(inside, outside)
        scores = (outside - inside) / np.where(larger > 0, larger, 1)
        result[rows] = np.where(sizes[own] > 1, scores, 0)
    return result
