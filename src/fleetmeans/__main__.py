"""`python -m fleetmeans`: a demonstration, compiling ahead, and what this machine uses."""

import argparse
import time
import timeit
from typing import Any

import numpy as np
import sklearn.cluster
from scipy import sparse
from sklearn.datasets import load_digits

import fleetmeans
from fleetmeans.engine.runtime.team import allowed_threads
from fleetmeans_kernels.runtime import cache, cpu
from fleetmeans_kernels.runtime.jit import Array

#: (n, d, k) for each dense scan: direct, narrow, leaves, the float tile and the int8 tile.
WARM_SHAPES = (40, 3, 2), (4000, 3, 8), (26_000, 2, 50), (4000, 16, 300), (4000, 80, 80)
WARM_STEPS = 8


def shifted_digits() -> Array:
    """Return scikit-learn's 1,797 handwritten digits, each at 25 offsets of up to two pixels."""
    framed = np.pad(load_digits().images, ((0, 0), (2, 2), (2, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(framed, (8, 8), axis=(1, 2))
    return windows.reshape(-1, 64).astype(np.float64)


def demo() -> None:
    """Cluster handwritten digits beside scikit-learn."""
    X, k = shifted_digits(), 100
    print(f"{len(X):,} shifted handwritten digits of {X.shape[1]} pixels, k={k}")
    print("The first run on a machine compiles the kernels, which is not timed.", flush=True)
    seconds = []
    for name, library in ("fleetmeans", fleetmeans), ("scikit-learn", sklearn.cluster):
        model = library.KMeans(k, random_state=0)
        seconds.append(min(timeit.repeat(lambda fit=model.fit: fit(X), number=1, repeat=2)))  # type: ignore[misc]
        print(
            f"{name:13}{seconds[-1]:7.3f} s   inertia {model.inertia_:,.1f}   {model.n_iter_} steps"
        )
    print("Whole-number pixels tie often, and rounding breaks ties differently in the two.")
    print(f"fleetmeans was {seconds[1] / seconds[0]:.1f} times as fast")


def warmup() -> None:
    """Compile the kernels for float32 and float64, dense and CSR, into the cache."""
    start, rng = time.perf_counter(), np.random.default_rng(0)
    for dtype in np.float32, np.float64:
        cases: list[tuple[Any, int]] = [(rng.random((n, d), dtype), k) for n, d, k in WARM_SHAPES]
        cases.append((sparse.random_array((4000, 500), density=0.02, dtype=dtype).tocsr(), 20))
        for X, k in cases:
            fleetmeans.BisectingKMeans(3).fit(X).predict(X)
            for estimator in fleetmeans.KMeans, fleetmeans.MiniBatchKMeans:
                for metric in "euclidean", "cosine":
                    model = estimator(k, max_iter=WARM_STEPS, metric=metric).fit(X)
                    model.transform(X)
                    model.predictor()
                    _ = model.cluster_centers_, model.score(X), model.sparse_centers_
    fleetmeans.KMeans(2, n_threads=2).fit(np.asfortranarray(rng.random((100_000, 2))))  # threads
    print(
        f"Ready after {time.perf_counter() - start:.0f} s. The kernels are in {cache.user_folder()}"
    )


def info() -> None:
    """Print the instruction set, the threads and the cache in use."""
    print(f"fleetmeans   {fleetmeans.__version__}")
    print(f"CPU          {cpu.TARGET.name}")
    print(f"int8 screen  {cpu.INT8_DOT.name if cpu.INT8_DOT else 'none: float tiles only'}")
    print(f"threads      {allowed_threads()}")
    print(
        f"cache        {cache.user_folder()} ({len(list(cache.user_folder().glob('*')))} kernels)"
    )


def main() -> None:
    """Run the command that the arguments name."""
    parser = argparse.ArgumentParser(prog="python -m fleetmeans", description=fleetmeans.__doc__)
    parser.set_defaults(run=demo)
    commands = parser.add_subparsers(title="commands (default: demo)")
    for command in demo, warmup, info:
        commands.add_parser(command.__name__, help=command.__doc__).set_defaults(run=command)
    parser.parse_args().run()


if __name__ == "__main__":
    main()
