"""Time fleetmeans beside other libraries, and write the results into the README and the manual.

    python -m benchmarks.versus [--peers] [--dry-run] [word ...]

By default this times 25 iterations, `predict` and `partial_fit` beside scikit-learn's, and writes
the README's table and chart. With --peers it times 25 iterations beside every installed library
of `LIBRARIES`, and writes that table of docs/performance.md.

The data comes with scikit-learn and with Debian's dataset-fashion-mnist and wordnet-base. If a data
set is left out, the table is only printed. Each library runs in a process of its own, on all cores,
and its best run counts.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_info

from benchmarks import datasets

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PERFORMANCE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/speed.png"

#: Iterations of a timed fit.
STEPS = 25
#: Calls of `partial_fit` in a timed stream.
BATCHES = 30
#: Rows in each of those calls.
BATCH_ROWS = 1024
#: After its first run, which may compile, a call is repeated for at least this many seconds.
LEAST_SECONDS = 1.0
#: Where these variables are set, they hold OpenBLAS to an older kernel, which slows scikit-learn.
BLAS_PINS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
#: These libraries bring their own OpenBLAS, which may not know a new CPU,
OWN_BLAS = "faiss", "SuperKMeans"
#: so they are also timed with this setting.
OTHER_KERNEL = {"OPENBLAS_CORETYPE": "Haswell"}

FIT = f"{STEPS} iterations"
#: Each data set, with the values of k that it is timed at.
WORKLOADS = {
    datasets.colors: [64],
    datasets.patches: [16, 512],
    datasets.fashion: [10, 256],
    datasets.glosses: [20, 100],
}


# Each of these functions takes the rows X and the first centers, and returns the call to time.


def prepare_fit(module, X, start):
    kmeans = importlib.import_module(module).KMeans
    model = kmeans(len(start), init=start, n_init=1, max_iter=STEPS, tol=0)
    return partial(model.fit, X)


def prepare_predict(module, X, start):
    model = importlib.import_module(module).KMeans(len(start), init=start, n_init=1, max_iter=2)
    return partial(model.fit(X).predict, X)


def prepare_stream(module, X, start):
    minibatch = importlib.import_module(module).MiniBatchKMeans
    order = np.random.default_rng(0).permutation(X.shape[0])[: BATCHES * BATCH_ROWS]
    batches = [X[rows] for rows in np.array_split(order, BATCHES)]

    def run():
        model = minibatch(len(start), init=start, n_init=1, random_state=0)
        for batch in batches:
            model.partial_fit(batch)

    return run


def prepare_faiss(X, start):
    import faiss

    def run():
        model = faiss.Kmeans(X.shape[1], len(start), niter=STEPS, max_points_per_centroid=len(X))
        model.train(X, init_centroids=start)
        model.assign(X)

    return run


def prepare_superkmeans(X, start):
    from superkmeans import SuperKMeans

    options = {
        "iters": STEPS,
        "early_termination": False,
        "hierarchical": False,
        "sampling_fraction": 1.0,
        "max_points_per_cluster": len(X),
    }
    return lambda: SuperKMeans(len(start), X.shape[1], **options).train(X)


def prepare_sparsekmeans(X, start):
    from sparsekmeans import LloydKmeans

    return lambda: LloydKmeans(n_clusters=len(start), max_iter=STEPS, tol=0, random_state=0).fit(X)


class Library(NamedTuple):
    """A library whose fit can be timed."""

    module: str
    forms: str  # the rows that it takes: "dense", "sparse" or both words
    prepare_fit: Callable


def like_sklearn(module):
    """Return the entry of a library with scikit-learn's interface."""
    return Library(module, "dense sparse", partial(prepare_fit, module))


#: SuperKMeans and sparsekmeans take no given centers, and choose their own.
LIBRARIES = {
    "fleetmeans": like_sklearn("fleetmeans"),
    "scikit-learn": like_sklearn("sklearn.cluster"),
    "scikit-learn-intelex": like_sklearn("sklearnex.cluster"),
    "faiss": Library("faiss", "dense", prepare_faiss),
    "SuperKMeans": Library("superkmeans", "dense", prepare_superkmeans),
    "sparsekmeans": Library("sparsekmeans", "sparse", prepare_sparsekmeans),
}
#: The other columns of the README's table, which need scikit-learn's interface.
OTHER_CALLS = {"`predict`": prepare_predict, "`partial_fit`": prepare_stream}


def best_seconds(call):
    """Return the least time that a call takes in some runs."""
    first = timeit.timeit(call, number=1)
    later = []
    while sum(later) < LEAST_SECONDS:
        later.append(timeit.timeit(call, number=1))
    return min(first, *later)


def time_library(name, X, start, fit_only):
    """Return a library's seconds for each call, by the call's title. Print them with its BLAS."""
    warnings.simplefilter("ignore")
    library = LIBRARIES[name]
    times = {FIT: best_seconds(library.prepare_fit(X, start))}
    if not fit_only:
        for title, prepare in OTHER_CALLS.items():
            times[title] = best_seconds(prepare(library.module, X, start))
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    kernels = sorted({pool.get("architecture") or pool["prefix"] for pool in pools})
    shown = ", ".join(f"{title} {seconds:.4f} s" for title, seconds in times.items())
    print(f"  {name:22}{shown}; BLAS kernels {', '.join(kernels)}", flush=True)
    return times


def in_new_process(call, variables):
    """Return the result of a call in a new process, in which only `variables` pin the BLAS."""
    kept = {name: value for name, value in os.environ.items() if name not in BLAS_PINS}
    with (
        mock.patch.dict(os.environ, kept | variables, clear=True),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(call).result()


def distinct_rows(X, k):
    """Return k different random rows of X as a dense array."""
    rows = X[np.random.default_rng(0).choice(X.shape[0], 2 * k, replace=False)]
    if sparse.issparse(rows):
        rows = rows.toarray()
    _, first_indices = np.unique(rows, axis=0, return_index=True)
    return rows[np.sort(first_indices)[:k]]


def measure(X, k, names, fit_only):
    """Return `times[library][call]` in seconds, for the named libraries that take rows like X."""
    start = distinct_rows(X, k)
    form = "sparse" if sparse.issparse(X) else "dense"
    times = {}
    for name in names:
        if form in LIBRARIES[name].forms:
            call = partial(time_library, name, X, start, fit_only)
            settings = [{}, OTHER_KERNEL] if name in OWN_BLAS else [{}]
            runs = [in_new_process(call, variables) for variables in settings]
            times[name] = min(runs, key=lambda run: run[FIT])
    return times


def measure_workloads(words, names, fit_only):
    """Return the times of `measure` by title, for the data sets with one of `words` in the name."""
    results = {}
    for load, ks in WORKLOADS.items():
        if not any(word in load.__name__ for word in words):
            continue
        try:
            X = load()
        except datasets.MissingPackage as error:
            print(f"Leaving out {load.__name__}: {error}")
            continue
        for k in ks:
            title = f"{load.__name__}, {X.shape[0]:,} x {X.shape[1]:,}, k={k}"
            print(title, flush=True)
            results[title] = measure(X, k, names, fit_only)
    return results


def speedup(times, other, call=FIT):
    """Return another library's time for a call, divided by that of fleetmeans."""
    return times[other][call] / times["fleetmeans"][call]


def describe_machine():
    """Return a sentence that names the CPU, the instruction set and scikit-learn's version."""
    from llvmlite.binding import get_host_cpu_name

    from fleetmeans.engine.runtime.team import allowed_threads
    from fleetmeans_kernels.runtime.cpu import TARGET

    return (
        f"Measured on {allowed_threads()} cores of a CPU of the type `{get_host_cpu_name()}`, "
        f"with the instruction set `{TARGET.name}` and scikit-learn {version('scikit-learn')}."
    )


def markdown_table(headings, rows):
    """Return a table in Markdown, followed by the sentence on the machine."""
    lines = [f"| {' | '.join(cells)} |" for cells in [headings, *rows]]
    lines.insert(1, "|---" * len(headings) + "|")
    return "\n".join([*lines, "", describe_machine()])


def headline_table(results):
    """Return the README's table: for each call, our time and the speed-up over scikit-learn."""
    calls = [FIT, *OTHER_CALLS]
    rows = []
    for title, times in results.items():
        cells = []
        for call in calls:
            milliseconds = 1000 * times["fleetmeans"][call]
            cells.append(f"{speedup(times, 'scikit-learn', call):.1f}x ({milliseconds:,.1f} ms)")
        rows.append([title, *cells])
    return markdown_table(["Data, rows x features", *calls], rows)


def peers_table(results, names):
    """Return the table of our time for a fit, and the speed-up over each of the other libraries."""
    others = [name for name in names if name != "fleetmeans"]
    rows = []
    for title, times in results.items():
        cells = [f"{speedup(times, name):.1f}x" if name in times else "" for name in others]
        rows.append([title, f"{times['fleetmeans'][FIT]:.3f} s", *cells])
    return markdown_table(["Data", "fleetmeans", *others], rows)


def replace_block(page, marker, text):
    """Put a text between the comments `<!-- marker -->` and `<!-- end -->` of a page."""
    opening = f"<!-- {marker} -->\n"
    closing = "<!-- end -->"
    before, rest = page.read_text("utf-8").split(opening)
    _, after = rest.split(closing, 1)
    page.write_text(f"{before}{opening}{text}\n{closing}{after}", "utf-8")


def draw_chart(results):
    """Save the README's chart of the fits' speed-ups over scikit-learn."""
    import matplotlib.pyplot as plt  # here, so that the timed processes need not import it

    speedups = [speedup(times, "scikit-learn") for times in results.values()]
    _, ax = plt.subplots(figsize=(7.5, 0.4 * len(results) + 0.8), layout="constrained")
    ax.bar_label(ax.barh(list(results), speedups), fmt="%.1fx", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xlabel=f"times as fast as scikit-learn, for {FIT}", xlim=(0, 1.12 * max(speedups)))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    plt.savefig(CHART, dpi=100)


def is_installed(library):
    """Tell whether a library's top package can be imported."""
    package, _, _ = library.module.partition(".")
    return importlib.util.find_spec(package) is not None


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "words", nargs="*", default=[""], help="run only data sets with one of these in the name"
    )
    parser.add_argument("--peers", action="store_true", help="time every installed library's fit")
    parser.add_argument("--dry-run", action="store_true", help="print the table, and write nothing")
    args = parser.parse_args()
    if args.peers:
        names = [name for name, library in LIBRARIES.items() if is_installed(library)]
    else:
        names = ["fleetmeans", "scikit-learn"]
    results = measure_workloads(args.words, names, fit_only=args.peers)
    table = peers_table(results, names) if args.peers else headline_table(results)
    print(f"\n{table}")
    is_complete = len(results) == sum(len(ks) for ks in WORKLOADS.values())
    if args.dry_run or not is_complete:
        return
    if args.peers:
        replace_block(PERFORMANCE, "peers", table)
    else:
        replace_block(README, "headline", table)
        replace_block(PERFORMANCE, "headline", table)
        draw_chart(results)


if __name__ == "__main__":
    main()
