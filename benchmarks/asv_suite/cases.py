"""Generated data and patches of a photo, and the one table of shapes that both suites use."""

import functools
import math
import os
import timeit
import tracemalloc

import numpy as np
from scipy import sparse
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.preprocessing import normalize

#: With this set, every case shrinks to a size that only shows that the benchmark runs.
SMALL = bool(os.environ.get("FLEETMEANS_BENCH_SMALL"))
STEPS = 15
#: Rows are made this many at a time, so that making them takes less memory than any fit.
SLAB = 1000


def mixture(n, d, dtype=np.float32, seed=0):
    """Overlapping clusters with a decaying spectrum, so that pruning helps only so far."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n, d), dtype)
    centers = rng.standard_normal((100, d), dtype)
    for slab in np.split(rows, range(SLAB, n, SLAB)):
        slab += centers[rng.integers(100, size=len(slab))]
    rows *= (1 / np.sqrt(1 + np.arange(d) / 4)).astype(dtype)
    return rows


def documents(n, d, length=80, topics=200, seed=0):
    """TF-IDF-like rows of length one: Zipf's law, with two words in five from a topic."""
    rng = np.random.default_rng(seed)
    starts = np.zeros(n + 1, np.int32)
    shifts = rng.integers(d, size=topics)
    values = np.empty(n * length)
    columns = np.empty(n * length, np.int32)
    for first in range(0, n, SLAB):
        size = min(SLAB, n - first)
        at = starts[first]
        ranks = np.exp(rng.uniform(0, np.log(d), (size, length)))
        terms = (
            ranks.astype(int) + rng.choice(shifts, (size, 1)) * (rng.random(ranks.shape) < 0.4)
        ) % d
        positions = np.arange(size).repeat(length), terms.ravel()
        slab = normalize(sparse.csr_array((np.log1p(ranks).ravel(), positions), (size, d)))
        values[at : at + slab.nnz] = slab.data
        columns[at : at + slab.nnz] = slab.indices
        starts[first : first + size + 1] = at + slab.indptr
    return sparse.csr_array((values[: starts[-1]], columns[: starts[-1]], starts), (n, d))


def phrases(n, d):
    """Documents of a few words."""
    return documents(n, d, length=8)


def patches(n, d):
    """Square patches of a photo that comes with scikit-learn, with d / 3 pixels each."""
    side = math.isqrt(d // 3)
    cut = extract_patches_2d(
        load_sample_image("china.jpg"), (side, side), max_patches=n, random_state=0
    )
    return cut.reshape(n, -1).astype(np.float32)


def hot_spot(n, d):
    """Rows of which nine in ten are equal."""
    return mixture(n, d) * (np.arange(n) % 10 == 0)[:, None]


_SHAPES = {}


def case(make, n, d, k):
    """Return the name of a shape, which gives its true size, so that small runs stay apart."""
    if SMALL:
        n = min(n, 1000)
        d = min(d, 1000)
        k = min(k, 40)
    name = f"{make.__name__}-n{n}-d{d}-k{k}"
    _SHAPES[name] = make, n, d, k
    return name


def describe(name):
    """Return a case in words."""
    make, n, d, k = _SHAPES[name]
    clusters = f", k={k:,}" if k > 1 else ""
    return f"{n:,} x {d:,} {make.__name__.replace('_', ' ')}{clusters}"


DENSE = case(mixture, 50_000, 128, 256)
SPARSE = case(documents, 20_000, 30_000, 64)
FLOAT = case(mixture, 50_000, 12, 256)
NARROW = case(mixture, 500_000, 3, 32)
FEW_CENTERS = case(mixture, 50_000, 128, 4)
MANY_TERMS = case(documents, 20_000, 300_000, 64)
MANY_TOPICS = case(documents, 20_000, 30_000, 256)
TABLE = case(mixture, 500_000, 10, 8)
TINY = case(mixture, 1000, 10, 5)
PHRASES = case(phrases, 100_000, 50_000, 20)
#: Around one dense and one sparse shape, n, d and k vary one at a time.
CASES = [
    DENSE,
    case(mixture, 500_000, 128, 256),
    FLOAT,
    case(mixture, 50_000, 768, 256),
    FEW_CENTERS,
    case(mixture, 50_000, 128, 16),
    case(mixture, 50_000, 128, 1024),
    NARROW,
    TABLE,
    SPARSE,
    case(documents, 100_000, 30_000, 64),
    MANY_TERMS,
    case(documents, 20_000, 30_000, 20),
    MANY_TOPICS,
    PHRASES,
]
#: One case for each scan and screen.
KERNEL_CASES = [DENSE, FLOAT, NARROW, FEW_CENTERS, SPARSE, MANY_TOPICS]


def some(cases):
    """Return the cases for an asv benchmark. asv starts a process for each, so SMALL keeps one."""
    return list(cases)[: 1 if SMALL else None]


@functools.lru_cache(1)
def load(name):
    """Return a case's rows, and its k first rows as a start."""
    make, n, d, k = _SHAPES[name]
    X = make(n, d)
    return X, X[:k]


def steps(library, name, **options):
    """Return a call that runs a fixed number of iterations from a fixed start."""
    X, start = load(name)
    model = library.KMeans(start.shape[0], init=start, max_iter=STEPS, tol=0, **options)
    return functools.partial(model.fit, X)


def best_time(call, repeat=3):
    return min(timeit.repeat(call, number=1, repeat=1 if SMALL else repeat))


def allocated_by(call):
    """Return the most bytes that a call holds at once."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def unit(name):
    """Give a `track_` benchmark its unit."""

    def decorate(function):
        function.unit = name
        return function

    return decorate


class Call:
    """Times `self.call`, which `setup` has run once, so that compilation stays outside."""

    number = 0
    repeat = (2, 7, 1.0)
    rounds = 2
    warmup_time = 0
    timeout = 900
    sample_time = 0.02


class Named(Call):
    """One benchmark for each entry of `CALLS`: a function from the rows and k to the call."""

    CALLS = {}
    param_names = ["call", "case"]

    def setup(self, name, case):
        X, start = load(case)
        self.call = self.CALLS[name](X, start.shape[0])
        self.call()
