"""Very many clusters, many small problems, and the nearest centers."""

from functools import partial

import fleetmeans

from .cases import Named, case, documents, mixture, some, unit


def _fit(name, **options):
    return lambda X, k: partial(getattr(fleetmeans, name)(k, random_state=0, **options).fit, X)


class ManyClusters(Named):
    CALLS = {
        "start": _fit("HierarchicalKMeans", max_iter=0, compute_labels=False),
        "rounds": _fit("HierarchicalKMeans", compute_labels=False),
        "minibatch": _fit("MiniBatchKMeans", compute_labels=False),
    }
    params = (
        list(CALLS),
        some([case(mixture, 200_000, 128, 4096), case(documents, 50_000, 100_000, 1000)]),
    )

    def time_fit(self, name, case):
        self.call()

    @unit("inertia")
    def track_inertia(self, name, case):
        return -self.call().score(self.call.args[0])


def _serve(method, *args):
    return lambda X, k: partial(
        getattr(fleetmeans.KMeans.from_centers(X[:k]), method), X[-20_000:], *args
    )


class Search(Named):
    CALLS = {
        "predict": _serve("predict"),
        "nearest_1": _serve("nearest", 1),
        "nearest_8": _serve("nearest", 8),
    }
    params = (
        list(CALLS),
        some(
            [
                case(mixture, 30_000, 128, 4096),
                case(mixture, 90_000, 128, 65_536),
                case(documents, 30_000, 30_000, 256),
            ]
        ),
    )

    def time_search(self, name, case):
        self.call()


def _columns(**options):
    return lambda X, k: partial(
        fleetmeans.k_means_batched, X[:4096].T[:, :, None], 16, random_state=0, **options
    )


def _quantizer(X, k):
    return fleetmeans.ProductQuantizer(16, k, random_state=0)


class ManyProblems(Named):
    CALLS = {
        "columns": _columns(),
        "optimal_columns": _columns(init="optimal"),
        "quantizer": lambda X, k: partial(_quantizer(X, k).fit, X),
        "encode": lambda X, k: partial(_quantizer(X, k).fit(X[:5000]).transform, X),
    }
    params = list(CALLS), [case(mixture, 50_000, 128, 256)]

    def time_call(self, name, case):
        self.call()
