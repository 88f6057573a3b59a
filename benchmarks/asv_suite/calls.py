"""Public calls of every kind, each under the words that a user would know it by.

Together they take each scan that the planner can choose. They use only the public interface, so
they run on older commits too.
"""

import itertools
from functools import partial

import numpy as np

import fleetmeans

from .cases import (
    STEPS,
    Call,
    allocated_by,
    case,
    describe,
    documents,
    hot_spot,
    load,
    mixture,
    patches,
    phrases,
    some,
    unit,
)

#: Rows in each batch of a stream with even batches.
BATCH_ROWS = 500
#: The most batches in a stream.
BATCHES = 30
#: Chunks into which the rows are cut for a fit from chunks.
CHUNKS = 8


def _fit(name, **options):
    return lambda X, k: partial(getattr(fleetmeans, name)(k, random_state=0, **options).fit, X)


def _from_first_rows(X, k, **options):
    start = X[:k] if hasattr(X, "flags") else X[:k].toarray()
    return fleetmeans.KMeans(k, init=start, n_init=1, **{"max_iter": STEPS, "tol": 0} | options)


def _steps(**options):
    return lambda X, k: partial(_from_first_rows(X, k, **options).fit, X)


def _serve(method, *args, rows=None):
    def prepare(X, k):
        model = _from_first_rows(X, k, max_iter=1).fit(X)
        return partial(getattr(model, method), X[:rows] if rows else X, *args)

    return prepare


def _stream(sizes, X, k):
    ends = np.cumsum([0, *np.resize(sizes, BATCHES)])
    batches = [X[first:last] for first, last in itertools.pairwise(ends) if first < X.shape[0]]

    def run():
        model = fleetmeans.MiniBatchKMeans(k, random_state=0)
        for batch in batches:
            model.partial_fit(batch)

    return run


def _from_chunks(X, k):
    size = X.shape[0] // CHUNKS
    chunks = [X[first : first + size] for first in range(0, X.shape[0], size)]
    return partial(
        _from_first_rows(X, k, max_iter=5).fit, fleetmeans.Chunks(chunks, lambda rows: rows)
    )


DENSE = case(mixture, 30_000, 128, 256)
SPARSE = case(documents, 10_000, 30_000, 128)
PATCHES = case(patches, 60_000, 108, 64)
FEW_TOPICS = case(documents, 10_000, 30_000, 20)
TABLE = case(mixture, 200_000, 10, 8)
SHORT = case(phrases, 50_000, 50_000, 10)
#: What is called: a function from the rows and k to the call, and the cases that it is timed on.
KINDS = {
    "KMeans.fit": (
        _fit("KMeans"),
        [case(mixture, 300, 2, 4), case(mixture, 100_000, 2, 64), TABLE, DENSE, SPARSE],
    ),
    "KMeans.fit with 10 starts": (_fit("KMeans", n_init=10), [case(mixture, 1000, 10, 5)]),
    f"KMeans.fit for {STEPS} iterations": (
        _steps(),
        [
            case(mixture, 300_000, 2, 100),
            case(mixture, 100_000, 10, 256),
            case(mixture, 50_000, 64, 16),
            PATCHES,
            case(patches, 30_000, 108, 1024),
            case(mixture, 10_000, 768, 256),
            case(documents, 10_000, 30_000, 3),
            FEW_TOPICS,
            SHORT,
        ],
    ),
    f"KMeans.fit by the cosine for {STEPS} iterations": (_steps(metric="cosine"), [DENSE, SPARSE]),
    "KMeans.fit from chunks": (_from_chunks, [PATCHES, FEW_TOPICS]),
    "kmeans_plusplus": (
        lambda X, k: partial(fleetmeans.kmeans_plusplus, X, k, random_state=0),
        [DENSE, SPARSE],
    ),
    "MiniBatchKMeans.fit": (_fit("MiniBatchKMeans"), [DENSE, SPARSE]),
    f"MiniBatchKMeans.partial_fit by {BATCH_ROWS} rows": (
        partial(_stream, [BATCH_ROWS]),
        [PATCHES, SHORT],
    ),
    "MiniBatchKMeans.partial_fit by 32 to 1,000 rows": (
        partial(_stream, [1000, 32, 300]),
        [PATCHES, FEW_TOPICS],
    ),
    "BisectingKMeans.fit": (_fit("BisectingKMeans"), [PATCHES, FEW_TOPICS]),
    "HierarchicalKMeans.fit": (_fit("HierarchicalKMeans"), [case(patches, 30_000, 108, 1024)]),
    "KMeans.predict": (_serve("predict"), [TABLE, case(patches, 30_000, 108, 1024), SPARSE]),
    "KMeans.predict of one row": (_serve("predict", rows=1), [DENSE, SPARSE]),
    "KMeans.transform": (_serve("transform"), [DENSE, SPARSE]),
    "KMeans.nearest(8)": (_serve("nearest", 8), [DENSE]),
    "DBSCAN.fit": (
        lambda X, k: partial(fleetmeans.DBSCAN(0.03).fit, X),
        [case(hot_spot, 200_000, 2, 1)],
    ),
}
CALLS = {
    f"{kind}, {describe(name)}": (prepare, name)
    for kind, (prepare, names) in KINDS.items()
    for name in names
}


class Calls(Call):
    params = [some(CALLS)]
    param_names = ["call"]

    def setup(self, title):
        prepare, name = CALLS[title]
        X, start = load(name)
        self.call = prepare(X, start.shape[0])
        self.call()

    def time_call(self, title):
        self.call()

    @unit("bytes")
    def track_allocated(self, title):
        """The most that the call holds beyond its input."""
        return allocated_by(self.call)


def _with_long_indices(X):
    X = X.copy()
    X.indices = X.indices.astype(np.int64)
    X.indptr = X.indptr.astype(np.int64)
    return X


#: For each rare type: a case, and what gives its rows that type.
RARE = {
    "uint8": (PATCHES, lambda X: (X / X.max() * 255).astype(np.uint8)),
    "float16": (DENSE, lambda X: X.astype(np.float16)),
    "int64 indices": (SPARSE, _with_long_indices),
    "int32 counts": (FEW_TOPICS, lambda X: (X * 20).ceil().astype(np.int32)),
}


class RareTypes(Call):
    """Rows of the types that the general kernels read."""

    params = [some(RARE)]
    param_names = ["type"]

    def setup(self, kind):
        name, convert = RARE[kind]
        X, start = load(name)
        self.X = convert(X)
        self.model = _from_first_rows(self.X, start.shape[0]).fit(self.X)
        self.model.predict(self.X)

    def time_fit(self, kind):
        self.model.fit(self.X)

    def time_predict(self, kind):
        self.model.predict(self.X)
