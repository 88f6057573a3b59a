"""Whole calls as users make them: time, memory, and time divided by scikit-learn's."""

import functools
import time
import timeit

import sklearn.cluster

import fleetmeans

from .cases import (
    CASES,
    DENSE,
    MANY_TERMS,
    PHRASES,
    SPARSE,
    TABLE,
    TINY,
    Call,
    allocated_by,
    best_time,
    load,
    some,
    steps,
    unit,
)


class Steps(Call):
    params = (some(CASES), some([2, 1]))
    param_names = ["case", "threads"]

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


class ManyThreads(Call):
    params = some([DENSE, SPARSE])
    param_names = ["case"]

    @unit("CPU time of 64 threads / of one")
    def track_waste(self, case):
        X, start = load(case)

        def cpu_seconds(threads):
            call = _fit("KMeans", n_threads=threads)(fleetmeans, X, start.shape[0])
            return min(timeit.repeat(call, timer=time.process_time, repeat=3, number=1))

        return cpu_seconds(64) / cpu_seconds(1)


def _fit(name, **options):
    return lambda library, X, k: lambda: getattr(library, name)(k, random_state=0, **options).fit(X)


def _after_fit(method, rows=None):
    def prepare(library, X, k):
        model = library.KMeans(k, init="random", n_init=1, max_iter=1, random_state=0).fit(X)
        return functools.partial(getattr(model, method), X[:rows] if rows else X)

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
    "restarts": _fit("KMeans", n_init=10, max_iter=10),
    "elkan": _fit("KMeans", algorithm="elkan"),
    "minibatch": _fit("MiniBatchKMeans"),
    "partial_fit": _partial_fit,
    "bisecting": _fit("BisectingKMeans"),
    "seed": lambda library, X, k: lambda: library.kmeans_plusplus(X, k, random_state=0),
    "predict": _after_fit("predict"),
    "predict_one": _after_fit("predict", rows=1),
    "transform": _after_fit("transform"),
    "score": _after_fit("score"),
}


def job_call(job, library, case):
    X, start = load(case)
    return JOBS[job](library, X, start.shape[0])


class Jobs(Call):
    params = (list(JOBS), some([DENSE, SPARSE, TINY, TABLE, PHRASES]))
    param_names = ["job", "case"]

    def setup(self, job, case):
        self.call = job_call(job, fleetmeans, case)
        self.call()

    def time_job(self, job, case):
        self.call()

    @unit("bytes")
    def track_allocated(self, job, case):
        """The most that the call holds beyond its input."""
        return allocated_by(self.call)

    @unit("ours / scikit-learn")
    def track_ratio(self, job, case):
        return best_time(self.call) / best_time(job_call(job, sklearn.cluster, case), 1)


class DenseCenters:
    """The first look at `cluster_centers_` after a fit to sparse rows."""

    params = [MANY_TERMS]
    param_names = ["case"]

    def setup(self, case):
        self.model = steps(fleetmeans, case)()
        self.centers = self.model.sparse_centers_
        self.time_expand(case)

    def time_expand(self, case):
        self.model.cluster_centers_ = self.centers
        _ = self.model.cluster_centers_


class Quality(Call):
    params = (["fit", "minibatch", "bisecting"], some([DENSE, SPARSE]))
    param_names = ["job", "case"]

    @unit("inertia")
    def track_inertia(self, job, case):
        return job_call(job, fleetmeans, case)().inertia_


class Options(Call):
    OPTIONS = {
        "cosine": {"metric": "cosine"},
        "no_memory": {"max_memory": 0},
        "callback": {"callback": lambda state: False},
    }
    params = (list(OPTIONS), some([DENSE, SPARSE]))
    param_names = ["option", "case"]

    def setup(self, option, case):
        self.call = steps(fleetmeans, case, **self.OPTIONS[option])
        self.call()

    def time_steps(self, option, case):
        self.call()
