"""Each kernel alone on one thread, and the counts of work. These decide `benchmarks.compare`."""

import functools
import time

import numpy as np

import fleetmeans
from fleetmeans._kmeans.functions import kmeans_plusplus
from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.distance.distances import all_distances, own_distances
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.means import new_updater
from fleetmeans.engine.update.running_means import RunningMeans

from .cases import KERNEL_CASES, load, some, steps, unit

KERNELS = ["survey", "assign", "update", "distance", "transform", "seed", "minibatch"]


@functools.lru_cache(1)  # asv calls setup before every sample
def kernel_call(name, case):
    """Return a call that spends nearly all its time in one kernel, compiled already."""
    X, start = load(case)
    data, k = Dataset(X, None, Team(1)), len(start)
    centers = place_movable(data, start)
    assigner, sums = Assigner(data, "lloyd", passes=2), new_updater(data, centers)
    labels, tenth = assigner.assign(centers).copy(), data.select(np.arange(data.n // 10))
    means = RunningMeans(data, start, np.ones(k))

    def update():
        for shift in 0, 1:
            sums.follow((np.arange(data.n, dtype=np.int32) + shift) % k)
            sums.update_centers()

    call = {
        "survey": lambda: Dataset(X, None, Team(1)),
        "assign": lambda: assigner.assign(centers),
        "update": update,
        "distance": lambda: own_distances(data, centers.form, labels),
        "transform": lambda: all_distances(tenth, centers),
        "seed": lambda: kmeans_plusplus(data, 8, np.random.RandomState(0)),
        "minibatch": lambda: means.pull(data, labels),
    }[name]
    call()
    return call


class Kernel:
    params, param_names = (KERNELS, some(KERNEL_CASES)), ["kernel", "case"]
    number, repeat, rounds, warmup_time, timeout = 1, (5, 15, 0.4), 3, 0, 300
    timer = staticmethod(time.process_time)

    def setup(self, name, case):
        self.call = kernel_call(name, case)

    def time_kernel(self, name, case):
        self.call()


class Counts:
    params, param_names, timeout = some(KERNEL_CASES), ["case"], 300

    def setup(self, case):
        self.model = steps(fleetmeans, case)()

    @unit("distances")
    def track_screened(self, case):
        return self.model._effort.screened

    @unit("distances")
    def track_rechecked(self, case):
        return self.model._effort.rechecked

    @unit("inertia")
    def track_inertia(self, case):
        return self.model.inertia_
