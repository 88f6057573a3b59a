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
from fleetmeans.engine.plan import PATHS


def fit(k, kind=fm.KMeans, **options):
    return kind(k, random_state=0, **options).fit


#: For each path: the data, a name for the call, and the call.
CALLS = {
    "bounds": ("fashion", "k=256", fit(256)),
    "float16": ("glosses", "cosine, k=20", fit(20, metric="cosine")),
    "groups": ("patches", "k=256", fit(256)),
    "head": ("patches", "k=2,048, 10 iterations", fit(2048, init="random", n_init=1, max_iter=10)),
    "inertia_from_sums": (
        "fashion",
        "k=10, 5 iterations",
        fit(10, init="random", n_init=1, max_iter=5),
    ),
    "int16": ("patches", "k=16", fit(16)),
    "int8": ("fashion", "k=100", fit(100)),
    "inverted_index": ("glosses", "k=256", fit(256)),
    "kdtree": ("colors", "k=256", fit(256)),
    "partial_updates": ("glosses", "cosine, k=64", fit(64, metric="cosine")),
    "point_tree": ("colors", "single linkage of 50,000", lambda X: fm.linkage(X[:50_000])),
    "term_changes": ("glosses", "cosine, k=1,000", fit(1000, metric="cosine")),
    "two_centers": ("glosses", "bisecting, k=64", fit(64, fm.BisectingKMeans)),
}


def call_without(paths, call, X):
    with forced(without=paths):
        call(X)


def main():
    for path in sys.argv[1:] or sorted(PATHS):
        name, title, call = CALLS[path]
        X = getattr(datasets, name)()
        calls = [functools.partial(call_without, paths, call, X) for paths in ([], [path])]
        calls[0]()
        with_it, without = seconds(calls)
        print(
            f"| `{path}` | {name}, {title} | {with_it:.3f} s | {without / with_it:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
