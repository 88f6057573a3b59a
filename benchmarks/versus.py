"""Time fleetmeans beside scikit-learn and the installed peers, and write the docs' table and chart.

    python -m benchmarks.versus [--dry-run] [word ...]

The data comes with scikit-learn and with Debian's dataset-fashion-mnist and wordnet-base; a set
that is not installed is left out. Every library runs in a process of its own, on all cores, after a
warm-up, and its best run in three seconds counts. Each does 25 iterations on all rows, with the
BLAS kernel that serves it best, which is printed.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_info

from benchmarks.datasets import colors, fashion, glosses, patches

DOCS = Path(__file__).parents[1] / "docs"
STEPS = 25
#: Where these are set, they hold OpenBLAS to an older kernel, which slows scikit-learn.
BLAS_PINS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
#: Wheels with an OpenBLAS of their own, which may not know a new CPU. They try this kernel too.
OWN_BLAS = ("faiss", "SuperKMeans")
OTHER_KERNEL = {"OPENBLAS_CORETYPE": "Haswell"}


WORKLOADS = [
    (colors, 64),
    (patches, 16),
    (patches, 512),
    (fashion, 10),
    (fashion, 256),
    (glosses, 20),
    (glosses, 100),
]


def like_sklearn(module):
    def prepare(X, start):
        model = importlib.import_module(module).KMeans(
            len(start), init=start, n_init=1, max_iter=STEPS, tol=0
        )
        return lambda: model.fit(X)

    return prepare


def with_faiss(X, start):
    import faiss

    def run():
        model = faiss.Kmeans(X.shape[1], len(start), niter=STEPS, max_points_per_centroid=len(X))
        model.train(X, init_centroids=start)
        model.assign(X)

    return run


def with_superkmeans(X, start):
    from superkmeans import SuperKMeans

    options = {
        "iters": STEPS,
        "early_termination": False,
        "hierarchical": False,
        "sampling_fraction": 1.0,
        "max_points_per_cluster": len(X),
    }
    return lambda: SuperKMeans(len(start), X.shape[1], **options).train(X)


def with_sparsekmeans(X, start):
    from sparsekmeans import LloydKmeans

    return lambda: LloydKmeans(n_clusters=len(start), max_iter=STEPS, tol=0, random_state=0).fit(X)


#: Each library's package, the forms that it takes, and how it is called. The last two choose their
#: own start.
LIBRARIES = {
    "fleetmeans": ("fleetmeans", "dense sparse", like_sklearn("fleetmeans")),
    "scikit-learn": ("sklearn", "dense sparse", like_sklearn("sklearn.cluster")),
    "scikit-learn-intelex": ("sklearnex", "dense sparse", like_sklearn("sklearnex.cluster")),
    "faiss": ("faiss", "dense", with_faiss),
    "SuperKMeans": ("superkmeans", "dense", with_superkmeans),
    "sparsekmeans": ("sparsekmeans", "sparse", with_sparsekmeans),
}


def seconds(library, X, start):
    warnings.simplefilter("ignore")
    prepare = LIBRARIES[library][2]
    times = []
    prepare(X[:5000], start[:8])()
    run = prepare(X, start)
    while sum(times) < 3 or len(times) < 1 + (library == "fleetmeans"):  # its first run may compile
        begin = time.perf_counter()
        run()
        times.append(time.perf_counter() - begin)
    pools = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
    return min(times), ", ".join(
        sorted({pool.get("architecture") or pool["prefix"] for pool in pools})
    )


def apart(variables, *args):
    """Call `seconds` in a new process, whose BLAS is pinned only by these variables."""
    kept = {name: value for name, value in os.environ.items() if name not in BLAS_PINS}
    with (
        mock.patch.dict(os.environ, kept | variables, clear=True),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(seconds, *args).result()


def measure(X, k, libraries):
    rows = X[np.random.default_rng(0).choice(X.shape[0], 2 * k, replace=False)]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    start = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:k]]
    times = {}
    for library in libraries:
        if ("sparse" if sparse.issparse(X) else "dense") in LIBRARIES[library][1]:
            choices = [{}, OTHER_KERNEL] if library in OWN_BLAS else [{}]
            times[library], kernels = min(apart(one, library, X, start) for one in choices)
            print(f"{library:22}{times[library]:8.3f} s with BLAS kernels {kernels}", flush=True)
    return times


def draw_chart(results):
    _, ax = plt.subplots(figsize=(7.5, 0.4 * len(results) + 0.8), layout="constrained")
    leads = [times["scikit-learn"] / times["fleetmeans"] for times in results.values()]
    ax.bar_label(ax.barh(list(results), leads), fmt="%.1fx", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(
        xlabel=f"times as fast as scikit-learn, for {STEPS} iterations", xlim=(0, 1.12 * max(leads))
    )
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    plt.savefig(DOCS / "images" / "speed.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "words", nargs="*", default=[""], help="run the data sets that are named so"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the table, and write nothing")
    args = parser.parse_args()
    libraries = [
        name for name, (package, *_) in LIBRARIES.items() if importlib.util.find_spec(package)
    ]
    results = {}
    lines = [f"| Data | {' | '.join(libraries)} |", "|---" * (1 + len(libraries)) + "|"]
    for make, k in WORKLOADS:
        if not any(word in make.__name__ for word in args.words):
            continue
        try:
            X = make()
        except FileNotFoundError as error:
            print(f"Leaving out {make.__name__}: {error}")
            continue
        name = f"{make.__name__}, {X.shape[0]:,} x {X.shape[1]:,}, k={k}"
        results[name] = times = measure(X, k, libraries)
        leads = [
            f"{times[other] / times['fleetmeans']:.1f}x" if other in times else ""
            for other in libraries[1:]
        ]
        lines.append(f"| {name} | {times['fleetmeans']:.3f} s | {' | '.join(leads)} |")
        print(lines[-1], flush=True)
    if not args.dry_run:
        page = DOCS / "performance.md"
        table = "\n".join(lines)
        page.write_text(
            re.sub("(?s)(?<=<!-- versus -->\n).*?(?=<!-- end -->)", table + "\n", page.read_text())
        )
        draw_chart(results)


if __name__ == "__main__":
    main()
