"""Everything around a fit: seeding at large k, Dask, storage, serving, and choosing and reading."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.cluster

import fleetmeans

from .cases import DENSE, FLOAT, PHRASES, SPARSE, STEPS, Call, Named, load, some, unit

#: The rows for tools that take quadratic time or many fits.
HEAD = 10_000


def _with_model(use):
    def prepare(X, k):
        return use(fleetmeans.KMeans(k, init=X[:k], max_iter=STEPS).fit(X), X)

    return prepare


def _labeled(score, rows=None, **options):
    return _with_model(
        lambda model, X: partial(
            getattr(fleetmeans, score), X[:rows], model.labels_[:rows], **options
        )
    )


def _describe_table(model, X):
    words = np.array(["north", "south", None, "west"], object)[np.arange(X.shape[0]) % 4]
    table = np.column_stack([words, np.arange(X.shape[0])])
    return partial(fleetmeans.describe_clusters, model, X, features=table)


def _patched(X, k):
    def fit():
        fleetmeans.patch_sklearn()
        sklearn.cluster.KMeans(k, random_state=0).fit(X).predict(X)
        fleetmeans.unpatch_sklearn()

    return fit


def _in_chunks(X, k):
    size = X.shape[0] // 4
    source = fleetmeans.Chunks(range(0, X.shape[0], size), lambda first: X[first : first + size])
    return partial(fleetmeans.KMeans(k, init=X[:k], max_iter=STEPS, tol=0).fit, source)


class Tools(Named):
    CALLS = {
        "kmeans_parallel": lambda X, k: partial(
            fleetmeans.KMeans(k, init="k-means||", max_iter=1, random_state=0).fit, X
        ),
        "refine": lambda X, k: partial(
            fleetmeans.KMeans(16, refine=True, random_state=0).fit, X[:HEAD]
        ),
        "choose_k": lambda X, k: partial(
            fleetmeans.choose_k, X[:HEAD], range(2, 6), random_state=0
        ),
        "silhouette": _labeled("silhouette_score", HEAD),
        "cosine_silhouette": _labeled("silhouette_score", metric="cosine"),
        "calinski_harabasz": _labeled("calinski_harabasz_score"),
        "davies_bouldin": _labeled("davies_bouldin_score"),
        "describe": _with_model(lambda model, X: partial(fleetmeans.describe_clusters, model, X)),
        "describe_table": _with_model(_describe_table),
        "top_terms": _with_model(
            lambda model, X: partial(fleetmeans.top_terms, model, range(X.shape[1]))
        ),
        "top_terms_of_labels": _with_model(
            lambda model, X: partial(fleetmeans.top_terms, model.labels_, range(X.shape[1]), X=X)
        ),
        "save_and_load": _with_model(lambda model, X: partial(round_trip, model)),
        "to_sklearn": _with_model(lambda model, X: partial(fleetmeans.to_sklearn, model)),
        "one_row": _with_model(lambda model, X: partial(model.predictor(), X[:1])),
        "patched": _patched,
        "chunks": _in_chunks,
    }
    params = list(CALLS), some([SPARSE, DENSE])

    def time_tool(self, name, case):
        self.call()


class SortedStream(Call):
    params = some([FLOAT, SPARSE])
    param_names = ["case"]

    @unit("inertia / a whole fit's")
    def track_inertia(self, case):
        X = load(case)[0]
        model = fleetmeans.MiniBatchKMeans(20, random_state=0)
        whole = fleetmeans.KMeans(20, random_state=0).fit(X)
        for rows in np.array_split(whole.labels_.argsort(kind="stable"), 30):
            model.partial_fit(X[rows])
        return -model.score(X) / whole.inertia_


class MiniBatchBalance(Call):
    """How even the clusters of a default mini-batch fit are, with 50 rows for each center."""

    params = some([PHRASES, SPARSE])
    param_names = ["case"]

    def setup(self, case):
        X = load(case)[0]
        k = X.shape[0] // 50
        labels = fleetmeans.MiniBatchKMeans(k, random_state=0).fit_predict(X)
        self.sizes = np.bincount(labels, minlength=k)

    @unit("share of the clusters")
    def track_clusters_of_one_row(self, case):
        return np.mean(self.sizes <= 1)

    @unit("share of the rows")
    def track_largest_cluster(self, case):
        return self.sizes.max() / self.sizes.sum()


def round_trip(model):
    with tempfile.TemporaryDirectory() as folder:
        fleetmeans.save(model, Path(folder, "model.npz"))
        fleetmeans.load(Path(folder, "model.npz"))


class Elsewhere(Call):
    """Fifteen iterations over rows that are in a file, or on two Dask workers."""

    params = ["float16 map", "dask", "sparse dask"]
    param_names = ["place"]

    def setup(self, place):
        case = SPARSE if place == "sparse dask" else DENSE
        X, start = load(case)
        self.cleanup = contextlib.ExitStack()
        if place.endswith("dask"):
            import dask.array
            import distributed

            self.cleanup.enter_context(
                distributed.Client(
                    n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
                )
            )
            rows = dask.array.from_array(X, (X.shape[0] // 16, -1), asarray=False).persist()
        else:
            path = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "rows.npy")
            np.save(path, X.astype(np.float16))
            rows = np.load(path, mmap_mode="r")
        self.call = partial(
            fleetmeans.KMeans(start.shape[0], init=start, max_iter=STEPS, tol=0).fit, rows
        )
        self.call()

    def teardown(self, place):
        self.cleanup.close()

    def time_steps(self, place):
        self.call()
