"""Time the planner's choice for dense rows beside every plan that can be forced, on real data.

    python -m benchmarks.planner [word ...]

A job is 25 iterations from random rows, or `predict`. Words select jobs by name. It exits with 1 if
a choice takes more than 1.1 times as long as the best forced plan. `FLEETMEANS_TARGET` selects the
instruction set. The data needs Debian's dataset-fashion-mnist and wordnet-base.
"""

import functools
import math
import sys
import time
import warnings

import numpy as np

from benchmarks import datasets
from fleetmeans import KMeans
from fleetmeans.engine.forcing import forced
from fleetmeans_kernels.runtime.cpu import RUN

#: A choice is too slow if it takes this many times as long as the best forced plan.
LIMIT = 1.1
#: Times that each plan of a job is timed.
ROUNDS = 3
#: The most times, for a job whose choice still looks too slow.
MOST_ROUNDS = 12
#: A plan that takes this many times as long as the best is not timed again.
HOPELESS = 1.3
SCREENS = "float32", "int16", "int8"

#: By name: what loads the rows, and the numbers of centers for a fit and for `predict`.
GRID = {
    "colors": (datasets.colors, [8, 64, 512], [256]),
    "patches2": (lambda: datasets.patches(2).astype(np.float64), [4, 32, 256], [16, 1024]),
    "patches3": (lambda: datasets.patches(3, 20_000, "flower.jpg"), [16, 512], []),
    "patches4": (lambda: datasets.patches(4, 100_000), [8, 64, 1024], [64]),
    "patches": (datasets.patches, [16, 256], [8, 256, 4096]),
    "patches10": (lambda: datasets.patches(10, 50_000, "flower.jpg"), [8, 128, 2048], [512]),
    "fashion": (datasets.fashion, [10, 64, 512], [16, 128, 1024]),
    "fashion5000": (lambda: datasets.fashion()[:5000], [20, 200], []),
    "topics32": (lambda: datasets.topics(32, 100_000), [16, 256], [256]),
    "topics256": (lambda: datasets.topics(256, 50_000), [8, 64, 1024], [32, 2048]),
}


def head_widths(d, k):
    """Return the numbers of values in a head that are worth trying for d features and k centers."""
    return [width for width in (RUN, 2 * RUN, 4 * RUN) if 2 * width <= min(d, k)]


def fit_plans(d, k):
    """Return the options of `forced` for each plan of a fit, by name."""
    plans = {"kdtree": {"scan": "kdtree"}} if d <= 3 else {}
    for screen in SCREENS:
        plans[f"flat {screen}"] = {"screen": screen, "without": ["groups", "kdtree"]}
        plans[f"flat with bounds {screen}"] = {"scan": "flat", "screen": screen}
        plans[f"groups {screen}"] = {"scan": "groups", "screen": screen, "without": ["head"]}
    for width in head_widths(d, k):
        plans[f"groups head {width}"] = {"scan": "groups", "head": width}
    return plans


def predict_plans(d, k):
    """Return the options of `forced` for each plan of `predict`, by name."""
    plans = {f"flat {screen}": {"scan": "flat", "screen": screen} for screen in SCREENS}
    for width in head_widths(d, k):
        plans[f"head {width}"] = {"scan": "heads", "head": width}
    return plans


def jobs(words):
    """Yield the name, the call and the plans of each job whose name has one of some words."""
    for name, (load, fits, predicts) in GRID.items():
        load_once = functools.cache(load)
        for kind, k in [("fit", k) for k in fits] + [("predict", k) for k in predicts]:
            title = f"{kind}-{name}-{k}"
            if not any(word in title for word in words):
                continue
            X = load_once()
            start = X[np.random.default_rng(0).choice(len(X), k, replace=False)]
            model = KMeans(k, init=start, max_iter=25 if kind == "fit" else 3, tol=0)
            if kind == "fit":
                yield title, functools.partial(model.fit, X), fit_plans(X.shape[1], k)
            else:
                call = functools.partial(model.fit(X).predict, X)
                yield title, call, predict_plans(X.shape[1], k)


def seconds(call, options):
    """Return a call's best time.

    A short call's first run does not count, since its page faults depend on the plan before it.
    """
    times = []
    with forced(**options):
        while sum(times) < (0.1 if len(times) < 2 else 0.05):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return min(times[1:] or times)


def distinct(call, plans):
    """Run each plan once, and leave out each plan that runs just as an earlier one does."""
    kept = {}
    for name, options in plans.items():
        with forced(**options) as record:
            call()
        kept.setdefault(tuple(plan.way for plan in record.plans), name)
    return {name: plans[name] for name in kept.values()}


def race(call, plans):
    """Return the best time of the choice and of each plan. They take turns."""
    plans = distinct(call, {"choice": {}} | plans)
    best = dict.fromkeys(plans, math.inf)
    for done in range(MOST_ROUNDS):
        least = min(best.values())
        if done >= ROUNDS and best["choice"] <= LIMIT * least:
            break
        for name, options in plans.items():
            if name == "choice" or best[name] <= HOPELESS * least:
                best[name] = min(best[name], seconds(call, options))
    return best


def main():
    warnings.simplefilter("ignore")
    ratios = []
    for title, call, plans in jobs(sys.argv[1:] or [""]):
        times = race(call, plans)
        choice = times["choice"]
        ranked = sorted(times, key=times.get)
        ratios.append(choice / times[ranked[0]])
        others = ", ".join(f"{name} {times[name] / choice:.2f}" for name in ranked[:4])
        print(f"{title:24}{choice:8.4f} s {ratios[-1]:5.2f}x the best. {others}", flush=True)
    slow = sum(ratio > LIMIT for ratio in ratios)
    print(f"{slow} of {len(ratios)} choices are too slow; the worst takes {max(ratios):.2f}x.")
    sys.exit(slow > 0)


if __name__ == "__main__":
    main()
