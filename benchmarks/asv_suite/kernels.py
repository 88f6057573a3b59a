"""Each kernel alone on one thread, and the counts of work."""

import functools
import time

import numpy as np

import fleetmeans
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.spaces.reading import read_dataset

from .cases import KERNEL_CASES, load, some, steps, unit

KERNELS = ["survey", "assign", "update", "distance", "transform", "seed", "minibatch"]


@functools.lru_cache(1)  # asv calls setup before every sample
def kernel_call(name, case):
    """Return a call that spends nearly all its time in one kernel, compiled already."""
    X, start = load(case)
    data = read_dataset(X, None, Team(1))
    k = start.shape[0]
    centers, plan = Placer("lloyd", passes=2).place(data, start)
    fixed = data.space.place(start)
    assigner = data.space.assigner(plan)
    sums = data.space.updater(centers, plan)
    labels = assigner.assign(centers).copy()
    tenth = data.select(np.arange(data.n // 10))
    means = data.space.running_means(start, np.ones(k))

    def update():
        for shift in 0, 1:
            sums.follow((np.arange(data.n, dtype=np.int32) + shift) % k)
            sums.update_centers()

    call = {
        "survey": lambda: read_dataset(X, None, Team(1)),
        "assign": lambda: assigner.assign(centers),
        "update": update,
        "distance": lambda: data.space.own_distances(fixed, labels),
        "transform": lambda: tenth.space.all_distances(fixed),
        "seed": lambda: data.space.seeding(8).pick(np.random.RandomState(0)),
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
