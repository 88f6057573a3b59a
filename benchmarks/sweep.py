"""Look for shapes at which fleetmeans is slower than scikit-learn, or "auto" chooses badly.

    python -m benchmarks.sweep [--most-work 3e11]

Each shape runs ten iterations from its first rows. One whose n * k * (d + 16) * iterations exceeds
the limit runs fewer, and is left out if even one iteration does.
"""

import argparse
import functools
import itertools
import os
import time
import timeit
import warnings

import numpy as np
import sklearn.cluster
from sklearn.base import clone

import fleetmeans
from benchmarks.asv_suite.cases import mixture
from benchmarks.versus import BLAS_PINS

BASE = {"n": 20_000, "d": 32, "k": 32}
AXES = {
    "n": [100, 1000, 200_000, 5_000_000],
    "d": [1, 3, 12, 24, 128, 4096],
    "k": [2, 6, 256, 2048, 16_384],
}
#: After a fit, scikit-learn's OpenMP threads keep the cores busy for up to this many seconds.
SPINNING = 0.02


def uniform(n, d, dtype):
    return np.random.default_rng(0).random((n, d), dtype)


def repeats(n, d, dtype):
    return mixture(500, d, dtype)[np.arange(n) % 500]


def dominant(n, d, dtype):
    return mixture(n, d, dtype) * np.where(np.arange(d) == 0, 1e4, 1).astype(dtype)


def shapes():
    changes = [{axis: value} for axis in AXES for value in AXES[axis]]
    for a, b in itertools.combinations(AXES, 2):
        changes += [{a: AXES[a][i], b: AXES[b][j]} for i in (0, -1) for j in (0, -1)]
    changes += [{"n": n, "d": 128, "k": 6} for n in (1000, 20_000)]
    changes.append({"n": 3000, "d": 128, "k": 16})
    for change in changes:
        yield mixture, *(BASE | change).values()
    for make, d in itertools.product([uniform, repeats, dominant], [4, 128]):
        yield make, 100_000, d, 64


def turn(call):
    """The best time in 40 ms of calls. A short one needs a few to warm the caches."""
    times = []
    while sum(times) < 0.04:
        times.append(timeit.timeit(call, number=1))
    return min(times)


def seconds(calls):
    """Each call's best time. They take turns, so that a slow spell of the machine hits all."""
    rounds = []
    start = time.perf_counter()
    while not rounds or (len(rounds) < 5 and time.perf_counter() - start < 5):
        rounds.append([turn(call) for call in calls])
        time.sleep(SPINNING)
    return np.min(rounds, axis=0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--most-work", type=float, default=3e11)
    most = parser.parse_args().most_work
    if pins := set(BLAS_PINS) & os.environ.keys():
        parser.error(f"unset {' and '.join(pins)}, which would slow scikit-learn")
    warnings.simplefilter("ignore")
    print("data      dtype          n     d      k  steps    seconds  scikit-learn/ours  auto/best")
    for (make, n, d, k), dtype in itertools.product(shapes(), [np.float32, np.float64]):
        steps = min(10, int(most / (n * k * (d + 16))))
        if k > n or n * d > 4e8 or not steps:
            continue
        X = make(n, d, dtype)
        options = {"init": X[:k], "max_iter": steps, "tol": 0}
        fits = []
        for algorithm in "auto", "lloyd", "elkan":
            model = fleetmeans.KMeans(k, algorithm=algorithm, **options)
            fits.append(functools.partial(model.fit, X))
            short_run = clone(model).set_params(max_iter=min(steps, 8))
            short_run.fit(X[: max(k, 20_000)])  # compiles what the shape needs
        fits.append(functools.partial(sklearn.cluster.KMeans(k, **options).fit, X))
        auto, lloyd, elkan, theirs = seconds(fits)
        line = f"{make.__name__:10}{dtype.__name__}{n:9}{d:6}{k:7}{steps:7}{auto:11.4f}"
        print(f"{line}{theirs / auto:19.1f}{auto / min(auto, lloyd, elkan):11.2f}", flush=True)


if __name__ == "__main__":
    main()
