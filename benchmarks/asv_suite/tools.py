"""Everything around a fit: seeding at large k, Dask, storage, serving, and choosing and reading."""

import contextlib
import functools
import tempfile
from pathlib import Path

import numpy as np
import sklearn.cluster
import sklearn.mixture

import fleetmeans

from .cases import DENSE, FLOAT, SMALL, SPARSE, STEPS, best_time, load, some, steps, unit
from .fits import Call


class Tools(Call):
    params = (
        [
            "kmeans_parallel",
            "refine",
            "choose_k",
            "silhouette",
            "cosine_silhouette",
            "describe",
            "top_terms",
            "save_and_load",
            "one_row",
            "nearest",
        ],
        some([SPARSE, DENSE]),
    )
    param_names = ["tool", "case"]

    def setup(self, tool, case):
        X, start = load(case)
        model, head, k = steps(fleetmeans, case)(), X[:10_000], 8 if SMALL else len(start)
        assign, row, names = model.predictor(), X[:1], list(map(str, range(X.shape[1])))
        self.call = {
            "kmeans_parallel": lambda: fleetmeans.KMeans(
                k, init="k-means||", max_iter=1, random_state=0
            ).fit(X),
            "refine": lambda: fleetmeans.KMeans(16, refine=True, random_state=0).fit(head),
            "choose_k": lambda: fleetmeans.choose_k(head, range(2, 6), random_state=0),
            "silhouette": lambda: fleetmeans.silhouette_score(head, model.labels_[:10_000]),
            "cosine_silhouette": lambda: fleetmeans.silhouette_score(
                X, model.labels_, metric="cosine"
            ),
            "describe": lambda: fleetmeans.describe_clusters(model, X),
            "top_terms": lambda: fleetmeans.top_terms(model, names),
            "save_and_load": lambda: round_trip(model),
            "one_row": lambda: [assign(row) for _ in range(1000)],
            "nearest": lambda: assign.nearest(head, 3),
        }[tool]
        self.call()

    def time_tool(self, tool, case):
        self.call()


def round_trip(model):
    with tempfile.TemporaryDirectory() as folder:
        fleetmeans.save(model, Path(folder, "model.npz"))
        fleetmeans.load(Path(folder, "model.npz"))


class Elsewhere(Call):
    """Fifteen iterations over rows that are in a file, or on two Dask workers."""

    params, param_names = ["float16 map", "dask"], ["place"]

    def setup(self, place):
        (X, start), self.cleanup = load(DENSE), contextlib.ExitStack()
        if place == "dask":
            import dask.array
            import distributed

            self.cleanup.enter_context(
                distributed.Client(
                    n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
                )
            )
            rows = dask.array.from_array(X, (len(X) // 2, -1)).persist()
        else:
            path = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "rows.npy")
            np.save(path, X.astype(np.float16))
            rows = np.load(path, mmap_mode="r")
        self.call = functools.partial(
            fleetmeans.KMeans(len(start), init=start, max_iter=STEPS, tol=0).fit, rows
        )
        self.call()

    def teardown(self, place):
        self.cleanup.close()

    def time_steps(self, place):
        self.call()


class Alternatives(Call):
    MODELS = {
        "dbscan": ("DBSCAN", {"eps": 1.5, "min_samples": 10}),
        "ward": ("AgglomerativeClustering", {"linkage": "ward"}),
        "single": ("AgglomerativeClustering", {"linkage": "single"}),
        "average": ("AgglomerativeClustering", {"linkage": "average"}),
        "mixture": ("GaussianMixture", {"n_components": 8, "random_state": 0}),
    }
    params, param_names = list(MODELS), ["model"]

    def fit_call(self, model, library):
        name, options = self.MODELS[model]
        return functools.partial(getattr(library, name)(**options).fit, load(FLOAT)[0][:10_000])

    def setup(self, model):
        self.call = self.fit_call(model, fleetmeans)
        self.call()

    def time_fit(self, model):
        self.call()

    @unit("ours / scikit-learn")
    def track_ratio(self, model):
        theirs = self.fit_call(model, sklearn.mixture if model == "mixture" else sklearn.cluster)
        return best_time(self.call) / best_time(theirs, 1)
