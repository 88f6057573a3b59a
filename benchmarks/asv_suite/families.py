"""The estimators that are not K-Means."""

from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.mixture

import fleetmeans

from .cases import Call, Named, best_time, case, load, mixture, some, unit


class Alternatives(Call):
    MODELS = {
        "dbscan": ("DBSCAN", {"eps": 1.5, "min_samples": 10}),
        "ward": ("AgglomerativeClustering", {"linkage": "ward"}),
        "single": ("AgglomerativeClustering", {"linkage": "single"}),
        "average": ("AgglomerativeClustering", {"linkage": "average"}),
        "mixture": ("GaussianMixture", {"n_components": 8, "random_state": 0}),
    }
    params = (list(MODELS), [case(mixture, 10_000, 12, 8)])
    param_names = ["model", "case"]

    def fit_call(self, model, case, library):
        name, options = self.MODELS[model]
        return partial(getattr(library, name)(**options).fit, load(case)[0])

    def setup(self, model, case):
        self.call = self.fit_call(model, case, fleetmeans)
        self.call()

    def time_fit(self, model, case):
        self.call()

    @unit("ours / scikit-learn")
    def track_ratio(self, model, case):
        library = sklearn.mixture if model == "mixture" else sklearn.cluster
        return best_time(self.call) / best_time(self.fit_call(model, case, library), 1)


def _even_sizes(X, k):
    bounds = int(0.9 * len(X) / k), int(1.1 * len(X) / k)
    return partial(
        fleetmeans.KMeansConstrained(k, *bounds, n_init=1, max_iter=20, random_state=0).fit, X
    )


def _prototypes(X, k):
    table = np.hstack([X[:, :5].round(), X[:, 5:10]])
    model = fleetmeans.KPrototypes(k, n_init=1, random_state=0)
    return partial(model.fit, table, categorical=range(5))


class Relatives(Named):
    CALLS = {
        "sizes": _even_sizes,
        "medoids": lambda X, k: partial(fleetmeans.KMedoids(k, random_state=0).fit, X),
        "manhattan_medoids": lambda X, k: partial(
            fleetmeans.KMedoids(k, "manhattan", random_state=0).fit, X
        ),
        "modes": lambda X, k: partial(fleetmeans.KModes(k).fit, X[:, :10].round().astype(int)),
        "prototypes": _prototypes,
    }
    params = list(CALLS), some([case(mixture, 20_000, 10, 20), case(mixture, 20_000, 128, 100)])

    def time_fit(self, name, case):
        self.call()

    @unit("inertia")
    def track_inertia(self, name, case):
        return self.call().inertia_


class Maps(Named):
    CALLS = {
        "dbscan": lambda X, k: partial(fleetmeans.DBSCAN(0.03, min_samples=10).fit, X),
        "single": lambda X, k: partial(fleetmeans.linkage, X, "single"),
    }
    params = list(CALLS), some([case(mixture, 500_000, d, 1) for d in (2, 3)])

    def time_fit(self, name, case):
        self.call()
