"""K-Means for very many centers: a nested start, then rounds among neighboring centers."""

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

#: Centers that a row meets in a round.
NEIGHBORS = 128
#: Centers among which those are sought: the nearest groups' that add up to so many.
CANDIDATES = 16_384


def _neighbors(data: Dataset, start: Nested) -> Array:
    """Return the nearest centers of each, itself among them."""
    k = len(start.centers)
    points = read_dataset(start.centers, None, data.team, data.metric)
    m = min(NEIGHBORS, k)
    if k <= 2 * CANDIDATES or len(start.shares) == 1:
        return points.space.nearest(points.space.place(start.centers), m).center
    tops = read_dataset(start.tops, None, data.team, data.metric)
    nearest = tops.space.all_distances(tops.space.place(start.tops)).argsort(axis=1, kind="stable")
    ends = start.shares.cumsum()
    out = np.empty((k, m), np.int32)
    ways = data.team.size

    def search(group: int) -> None:
        order = np.append(group, nearest[group][nearest[group] != group])
        near = order[: 1 + start.shares[order].cumsum().searchsorted(CANDIDATES)]
        candidates = np.concatenate(
            [np.arange(ends[one] - start.shares[one], ends[one]) for one in near]
        )
        own = points.share(candidates[: start.shares[group]], ways)
        out[candidates[: own.n]] = candidates[
            own.space.nearest(own.space.place(start.centers[candidates]), m).center
        ]

    each_on_a_thread(search, np.flatnonzero(start.shares).tolist(), ways)
    return out


class _TrainingShard(Shard):
    """Its result is the means of the last round, with that round's labels."""

    def finish(self, relabel: bool) -> Labeling:
        self.updater.settle()
        labels = self.assigner.labels
        sizes = self.sizes.copy()
        inertias = np.maximum(self.last_update.scatters, 0)
        del self.updater, self.assigner  # makes room for the export
        return Labeling(self.centers.export(), labels, inertias, sizes)


def fit_hierarchical(data: Dataset, settings: Settings, observer: Observer = SILENT) -> Run:
    """Return the centers after up to `max_iter` rounds. The labels are those of the training."""
    if data.members < settings.k:
        return fit_kmeans(data, settings)
    if callable(settings.init):
        start = ungrouped(data, settings.init(data, settings.k, settings.random_state))
    else:
        start = nested_fit(data, settings.k, settings.random_state, observer)
    if not (settings.max_iter and start.inertias.any()):
        return Run(start.centers, start.labels, start.inertias, start.sizes, [], "max_iter")
    parts = Parts(Placer("auto", settings.max_iter + 1))
    if data.space.has_neighbor_scan:
        parts = parts._replace(
            assigner=functools.partial(NeighborAssigner, start.labels, _neighbors(data, start))
        )
    shard = _TrainingShard(data, start.centers, parts)
    del start
    observer.run_started()
    return iterate(shard, settings.max_iter, Tolerance.of(settings.tol, data), observer)
