"""Generated data, and the one table of shapes that both suites use."""

import functools
import os
import timeit
from typing import NamedTuple

import numpy as np
from scipy import sparse

#: With this set, every case shrinks to a size that only shows that the benchmark runs.
SMALL = bool(os.environ.get("FLEETMEANS_BENCH_SMALL"))
STEPS = 15


def mixture(n, d, dtype=np.float32, seed=0):
    """Overlapping clusters with a decaying spectrum, so that pruning helps only so far."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n, d), dtype)
    rows += rng.standard_normal((100, d), dtype)[rng.integers(100, size=n)]
    rows *= (1 / np.sqrt(1 + np.arange(d) / 4)).astype(dtype)
    return rows


def documents(n, d, length=80, topics=200, seed=0):
    """TF-IDF-like rows of length one: Zipf's law, with two words in five from a topic."""
    rng = np.random.default_rng(seed)
    ranks = np.exp(rng.uniform(0, np.log(d), (n, length)))
    shifts = rng.integers(d, size=topics)[rng.integers(topics, size=(n, 1))]
    terms = (ranks.astype(int) + shifts * (rng.random((n, length)) < 0.4)) % d
    starts = np.arange(n + 1, dtype=np.int32) * length
    X = sparse.csr_array((np.log1p(ranks).ravel(), terms.ravel().astype(np.int32), starts), (n, d))
    X.sum_duplicates()
    X.data /= np.repeat(sparse.linalg.norm(X, axis=1), np.diff(X.indptr))
    return X


class Case(NamedTuple):
    make: object
    n: int
    d: int
    k: int


#: Around one dense and one sparse shape, n, d and k vary one at a time.
CASES = {
    f"{make.__name__}-n{n}-d{d}-k{k}": Case(make, n, d, k)
    for make, n, d, k in [
        (mixture, 50_000, 128, 256),
        (mixture, 500_000, 128, 256),
        (mixture, 50_000, 12, 256),
        (mixture, 50_000, 768, 256),
        (mixture, 50_000, 128, 4),
        (mixture, 50_000, 128, 16),
        (mixture, 50_000, 128, 1024),
        (mixture, 500_000, 3, 32),
        (mixture, 500_000, 10, 8),
        (documents, 20_000, 30_000, 64),
        (documents, 100_000, 30_000, 64),
        (documents, 20_000, 300_000, 64),
        (documents, 20_000, 30_000, 20),
        (documents, 20_000, 30_000, 256),
    ]
}
DENSE, SPARSE = "mixture-n50000-d128-k256", "documents-n20000-d30000-k64"
FLOAT, NARROW = "mixture-n50000-d12-k256", "mixture-n500000-d3-k32"
#: One case for each assignment kernel. With pruning, NARROW is scanned by leaves. SPARSE has the
#: float16 screen, and with more centers float32 lines and posting lists.
KERNEL_CASES = [
    DENSE,
    FLOAT,
    NARROW,
    "mixture-n50000-d128-k4",
    SPARSE,
    "documents-n20000-d30000-k256",
]


def some(cases):
    """Return the cases for an asv benchmark. asv starts a process for each, so SMALL keeps one."""
    return list(cases)[: 1 if SMALL else None]


@functools.lru_cache(1)
def load(name):
    """Return a case's rows, and its k first rows as a start."""
    make, n, d, k = CASES[name]
    X = make(2000, min(d, 3000)) if SMALL else make(n, d)
    start = X[: min(k, 80) if SMALL else k]
    return X, start.toarray() if sparse.issparse(start) else start


def steps(library, name, **options):
    """Return a call that runs a fixed number of iterations from a fixed start."""
    X, start = load(name)
    return functools.partial(
        library.KMeans(len(start), init=start, max_iter=STEPS, tol=0, **options).fit, X
    )


def best_time(call, repeat=3):
    return min(timeit.repeat(call, number=1, repeat=1 if SMALL else repeat))


def unit(name):
    """Give a `track_` benchmark its unit."""

    def decorate(function):
        function.unit = name
        return function

    return decorate
