"""Whole calls as users make them: time, memory, and time divided by scikit-learn's."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import sklearn.cluster

import fleetmeans

from .cases import CASES, DENSE, SMALL, SPARSE, best_time, load, some, steps, unit


class Call:
    """Times `self.call`, which `setup` has run once, so that compilation stays outside."""

    number, repeat, rounds, warmup_time, timeout = 1, (2, 5, 5.0), 2, 0, 900


class Steps(Call):
    params, param_names = (some(CASES), some([2, 1])), ["case", "threads"]

    def setup_cache(self):
        """Compile in a process of its own, whose memory is not measured."""
        for case in some(CASES):
            steps(fleetmeans, case)()

    def setup(self, case, threads):
        self.call = steps(fleetmeans, case, n_threads=threads)
        self.call()

    def time_steps(self, case, threads):
        self.call()

    def peakmem_steps(self, case, threads):
        self.call()

    @unit("bytes")
    def track_allocated(self, case, threads):
        """The most that a fit holds beyond its input."""
        tracemalloc.start()
        self.call()
        return tracemalloc.get_traced_memory()[1]


def _fit(name, **options):
    return lambda library, X, k: lambda: getattr(library, name)(k, random_state=0, **options).fit(X)


def _after_fit(method):
    def prepare(library, X, k):
        model = library.KMeans(k, init="random", n_init=1, max_iter=1, random_state=0).fit(X)
        return lambda: getattr(model, method)(X)

    return prepare


def _partial_fit(library, X, k):
    def run():
        model = library.MiniBatchKMeans(k, random_state=0)
        for first in range(0, min(X.shape[0], 20_000), 1000):
            model.partial_fit(X[first : first + 1000])

    return run


#: What both libraries can do, as functions of the library, the rows and k that return a call.
JOBS = {
    "fit": _fit("KMeans"),
    "elkan": _fit("KMeans", algorithm="elkan"),
    "minibatch": _fit("MiniBatchKMeans"),
    "partial_fit": _partial_fit,
    "bisecting": _fit("BisectingKMeans"),
    "seed": lambda library, X, k: lambda: library.kmeans_plusplus(X, k, random_state=0),
    "predict": _after_fit("predict"),
    "transform": _after_fit("transform"),
}


def job_call(job, library, case):
    X, start = load(case)
    return JOBS[job](library, X, 8 if SMALL else len(start))


class Jobs(Call):
    params, param_names = (list(JOBS), some([DENSE, SPARSE])), ["job", "case"]

    def setup(self, job, case):
        self.call = job_call(job, fleetmeans, case)
        self.call()

    def time_job(self, job, case):
        self.call()

    @unit("ours / scikit-learn")
    def track_ratio(self, job, case):
        return best_time(self.call) / best_time(job_call(job, sklearn.cluster, case), 1)


class DenseCenters:
    """The first look at `cluster_centers_` after a fit to sparse rows."""

    def setup(self):
        self.model = steps(fleetmeans, "documents-n20000-d300000-k64")()
        self.centers = self.model.sparse_centers_
        self.time_expand()

    def time_expand(self):
        self.model.cluster_centers_ = self.centers
        _ = self.model.cluster_centers_


class Quality(Call):
    params, param_names = (
        (["fit", "minibatch", "bisecting"], some([DENSE, SPARSE])),
        ["job", "case"],
    )

    @unit("inertia")
    def track_inertia(self, job, case):
        return job_call(job, fleetmeans, case)().inertia_


class Options(Call):
    OPTIONS = {
        "cosine": {"metric": "cosine"},
        "no_memory": {"max_memory": 0},
        "callback": {"callback": lambda state: False},
    }
    params, param_names = (list(OPTIONS), some([DENSE, SPARSE])), ["option", "case"]

    def setup(self, option, case):
        self.call = steps(fleetmeans, case, **self.OPTIONS[option])
        self.call()

    def time_steps(self, option, case):
        self.call()


class Startup(Call):
    """A new process that imports and fits, first with an empty cache."""

    PROGRAM = "import fleetmeans, numpy; fleetmeans.KMeans(32).fit(numpy.random.rand(5000, 128))"

    def start(self, **variables):
        command = [sys.executable, "-c", self.PROGRAM]
        subprocess.run(command, env={**os.environ, **variables}, check=True)

    @unit("seconds")
    def track_cold(self):
        with tempfile.TemporaryDirectory() as empty:
            return best_time(lambda: self.start(NUMBA_CACHE_DIR=empty), 1)

    @unit("seconds")
    def track_warm(self):
        self.start()
        return best_time(self.start)
