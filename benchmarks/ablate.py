"""Time whole calls on real data with each special path, and without it.

    python -m benchmarks.ablate [path ...]

A path stays only while it gains 1.3x on some call, or a tenth for each hundred of its lines.
"""

import functools
import sys

import fleetmeans as fm
from benchmarks import datasets
from benchmarks.sweep import seconds
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.plan.paths import PATHS


def fit(k, kind=fm.KMeans, **options):
    def prepare(X):
        return functools.partial(kind(k, random_state=0, **options).fit, X)

    return prepare


def stream(k, size):
    """Return what prepares 100 steps of a stream, each with so many rows."""

    def prepare(X):
        def call():
            model = fm.MiniBatchKMeans(k, random_state=0)
            for first in range(0, 100 * size, size):
                model.partial_fit(X[first : first + size])

        return call

    return prepare


def predict(k, size, calls):
    """Return what prepares some calls of `predict`, each with so many rows."""

    def prepare(X):
        model = fm.KMeans(k, max_iter=5, random_state=0).fit(X[:30_000])
        batches = [X[first : first + size] for first in range(0, calls * size, size)]
        return lambda: [model.predict(batch) for batch in batches]

    return prepare


def fit_few(X):
    return fit(16, tol=0)(X[::50].copy())


def link(X):
    return functools.partial(fm.linkage, X[:50_000])


#: For each path: the data, a name for the call, and a function that prepares the call for the data.
CALLS = {
    "bounds": ("fashion", "k=256", fit(256)),
    "compiled_loop": ("colors", "every 50th row, k=16, `tol=0`", fit_few),
    "few_rows": ("patches", "k=4,096, 200 `predict` calls of one row", predict(4096, 1, 200)),
    "float16": ("glosses", "cosine, k=20", fit(20, metric="cosine")),
    "groups": ("patches", "k=256", fit(256)),
    "head": ("patches", "k=2,048, 10 iterations", fit(2048, init="random", n_init=1, max_iter=10)),
    "inertia_from_sums": ("fashion", "bisecting, k=64", fit(64, fm.BisectingKMeans)),
    "int16": ("patches", "k=16", fit(16)),
    "int8": ("fashion", "k=100", fit(100)),
    "inverted_index": ("glosses", "k=256", fit(256)),
    "kdtree": ("colors", "k=256", fit(256)),
    "kept_scans": ("glosses", "k=64, 200 `predict` calls of one row", predict(64, 1, 200)),
    "kept_steps": ("patches", "k=64, 100 `partial_fit` calls of 256 rows", stream(64, 256)),
    "length_order": ("noise", "k=1,000, `predict`", predict(1000, 30_000, 1)),
    "parallel_splits": ("pages", "bisecting, k=64", fit(64, fm.BisectingKMeans)),
    "partial_updates": ("hashed_bigrams", "cosine, k=20", fit(20, metric="cosine")),
    "point_tree": ("colors", "single linkage of 50,000", link),
    "reused_shard": ("digits", "k=10, 10 restarts", fit(10, n_init=10)),
    "term_changes": ("glosses", "cosine, k=1,000", fit(1000, metric="cosine")),
    "two_centers": ("glosses", "bisecting, k=64", fit(64, fm.BisectingKMeans)),
}


def call_without(paths, call):
    with forced(without=paths):
        call()


@functools.cache
def load(name):
    return getattr(datasets, name)()


def main():
    for path in sys.argv[1:] or sorted(PATHS):
        name, title, prepare = CALLS[path]
        X = load(name)
        # Each side has its own call, since a model keeps what it has laid out for `predict`.
        calls = [functools.partial(call_without, paths, prepare(X)) for paths in ([], [path])]
        for call in calls:
            call()
        with_it, without = seconds(calls)
        gain = without / with_it
        print(f"| `{path}` | {name}, {title} | {with_it:.3f} s | {gain:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
