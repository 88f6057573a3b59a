"""K-Means for very many centers: a nested start, then rounds among neighboring centers.

The *nested* start splits the rows into *groups*, and clusters each on its own. Its `centers` are in
the order of the groups. Its `shares` say how many each group has, and its `group_centers` have one
point for each group. A *round* is an iteration of the driver.
"""

import functools

import numpy as np

from fleetmeans.engine.assign.neighbors import NeighborAssigner
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.lloyd import Run, iterate
from fleetmeans.engine.fit.nested import Nested, nested_fit, ungrouped
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans.engine.update.refill import Labeling
from fleetmeans_kernels.runtime.jit import Array

#: In a round, a row is compared with this many centers: the nearest ones of its own center.
NEIGHBORS = 128
#: With many centers, those are sought only in the nearest groups that have this many together.
CANDIDATES = 16_384


def _neighbors(data: Dataset, start: Nested) -> Array:
    """Return for each center the numbers of up to `NEIGHBORS` nearest centers, itself among them.

    With over twice `CANDIDATES` centers in several groups, only the nearest groups are searched.
    """
    k = len(start.centers)
    points = read_dataset(start.centers, None, data.team, data.metric)
    m = min(NEIGHBORS, k)
    if k <= 2 * CANDIDATES or len(start.shares) == 1:
        return points.space.nearest(points.space.place(start.centers), m).center
    groups = read_dataset(start.group_centers, None, data.team, data.metric)
    distances = groups.space.all_distances(groups.space.place(start.group_centers))
    nearest_groups = distances.argsort(axis=1, kind="stable")
    ends = start.shares.cumsum()
    begins = ends - start.shares
    out = np.empty((k, m), np.int32)
    threads = data.team.size

    def search(group: int) -> None:
        """Fill the rows of `out` for one group's centers."""
        by_distance = nearest_groups[group]
        own_first = np.append(group, by_distance[by_distance != group])
        enough = 1 + start.shares[own_first].cumsum().searchsorted(CANDIDATES)
        candidates = np.concatenate([np.arange(begins[g], ends[g]) for g in own_first[:enough]])
        own_centers = candidates[: start.shares[group]]
        # The group's centers as rows, with 1 / `threads` of the threads and of the budget.
        space = points.share(own_centers, threads).space
        found = space.nearest(space.place(start.centers[candidates]), m)
        out[own_centers] = candidates[found.center]

    each_on_a_thread(search, np.flatnonzero(start.shares).tolist(), threads)
    return out


class _TrainingShard(Shard):
    """Ends a run without labeling again: it gives the last round's labels, and their means."""

    def finish(self, relabel: bool) -> Labeling:
        """Return the centers, the last labels, and each cluster's inertia about its mean and size.

        `relabel` is ignored.
        """
        self.updater.settle()
        labels = self.assigner.labels
        sizes = self.sizes.copy()
        inertias = np.maximum(self.scatters, 0)
        del self.updater, self.assigner  # makes room for the export
        return Labeling(self.centers.export(), labels, inertias, sizes)


def fit_hierarchical(data: Dataset, settings: Settings, observer: Observer = SILENT) -> Run:
    """Return the centers after up to `max_iter` rounds. The labels are those of the training.

    So they need not name the nearest centers. A callable `init` gives the start, as one group. With
    fewer than k rows of positive weight (`members`), it is a plain fit.
    """
    if data.members < settings.k:
        return fit_kmeans(data, settings)
    if callable(settings.init):
        start = ungrouped(data, settings.init(data, settings.k, settings.random_state))
    else:
        start = nested_fit(data, settings.k, settings.random_state, observer)
    if not (settings.max_iter and start.inertias.any()):
        return Run(start.centers, start.labels, start.inertias, start.sizes, [], "max_iter")
    parts = Parts(Placer("auto", settings.max_iter + 1))  # the algorithm, and the most passes
    if data.space.has_neighbor_scan:  # dense rows. Sparse ones are compared with all centers
        assigner = functools.partial(NeighborAssigner, start.labels, _neighbors(data, start))
        parts = parts._replace(assigner=assigner)
    shard = _TrainingShard(data, start.centers, parts)
    del start  # the shard has its own copy of the centers
    observer.run_started()
    return iterate(shard, settings.max_iter, Tolerance.of(settings.tol, data), observer)
