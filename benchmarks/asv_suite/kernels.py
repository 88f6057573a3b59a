"""Each kernel alone on one thread, and the counts of work."""

import functools
import time

import numpy as np

import fleetmeans
from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import Placer, place
from fleetmeans.engine.distance.distances import all_distances, own_distances
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.seed.plusplus import Seeding
from fleetmeans.engine.update.means import new_updater
from fleetmeans.engine.update.running_means import RUNNING_MEANS

from .cases import KERNEL_CASES, load, some, steps, unit

KERNELS = ["survey", "assign", "update", "distance", "transform", "seed", "minibatch"]


@functools.lru_cache(1)  # asv calls setup before every sample
def kernel_call(name, case):
    """Return a call that spends nearly all its time in one kernel, compiled already."""
    X, start = load(case)
    data = Dataset.read(X, None, Team(1))
    k = start.shape[0]
    centers, plan = Placer("lloyd", passes=2).place(data, start)
    fixed = place(data, start)
    assigner = Assigner(data, plan)
    sums = new_updater(data, centers, plan)
    labels = assigner.assign(centers).copy()
    tenth = data.select(np.arange(data.n // 10))
    means = RUNNING_MEANS[data.layout.name](data, start, np.ones(k))

    def update():
        for shift in 0, 1:
            sums.follow((np.arange(data.n, dtype=np.int32) + shift) % k)
            sums.update_centers()

    call = {
        "survey": lambda: Dataset.read(X, None, Team(1)),
        "assign": lambda: assigner.assign(centers),
        "update": update,
        "distance": lambda: own_distances(data, fixed.form, labels),
        "transform": lambda: all_distances(tenth, fixed),
        "seed": lambda: Seeding(data, 8).pick(np.random.RandomState(0)),
        "minibatch": lambda: means.pull(labels),
    }[name]
    call()
    return call


class Kernel:
    params = (KERNELS, some(KERNEL_CASES))
    param_names = ["kernel", "case"]
    number = 1
    repeat = (5, 15, 0.4)
    rounds = 2
    warmup_time = 0
    timeout = 300
    timer = staticmethod(time.process_time)

    def setup(self, name, case):
        self.call = kernel_call(name, case)

    def time_kernel(self, name, case):
        self.call()


class Counts:
    params = some(KERNEL_CASES)
    param_names = ["case"]
    timeout = 300

    def setup(self, case):
        with forced() as self.record:
            self.model = steps(fleetmeans, case)()

    @unit("distances")
    def track_screened(self, case):
        return self.record.screened

    @unit("distances")
    def track_rechecked(self, case):
        return self.record.rechecked

    @unit("inertia")
    def track_inertia(self, case):
        return self.model.inertia_
