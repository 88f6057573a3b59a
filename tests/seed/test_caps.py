"""The screens of k-means++ leave open every row that a candidate wins, and cap its gain."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import screen_scale
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.plan.seeding import SeedingPlan
from fleetmeans.engine.seed import plusplus
from fleetmeans.engine.seed.dense import DenseSeeding
from fleetmeans.engine.seed.sparse import SparseSeeding, term_spread
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.seed.plusplus import CHUNK_ROWS, LOADED, LOST, SEEDS, SHORTFALL
from tests import naive
from tests.samples import HARD, dataset, noise

#: Two slabs of the inverted index, the second of which ends within a vector.
ROWS = tuning.INDEX_SLAB_ROWS[0] + 77
SCREENS = [
    "float32",
    pytest.param("int16", marks=pytest.mark.skipif(not cpu.HAS_AVX2, reason="no int16 tile")),
    pytest.param("int8", marks=pytest.mark.skipif(not cpu.INT8_DOT, reason="no int8 tile")),
    "sparse",
    "index",
]

all_screens = pytest.mark.parametrize("name", SCREENS)
both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def open_seeding(name, X, metric, weights, k, trials, threads=1):
    """Return a seeding that begins with the named screen."""

    data = dataset(
        sparse.csr_array(X) if name in ("sparse", "index") else X, weights, threads, metric
    )
    plan = SeedingPlan(data.shape(trials), data.budget, "float32" if name == "sparse" else name)
    if name == "index":
        plan = plan._replace(slab_rows=tuning.INDEX_SLAB_ROWS[0], terms=term_spread(data, k))

    class Planned(data.layout.pick(dense=DenseSeeding, sparse=SparseSeeding)):
        def _first_plan(self, k, trials):
            return plan

    return Planned(data, k, trials)


def screen(seeding, candidates, closest, seeds_so_far=1):
    """Return which rows are open to each candidate, and each chunk's caps in the rows' units."""
    seeds = seeding._seeds
    count = len(candidates)
    seeds.closest[:] = closest
    seeds.loaded[:count] = candidates
    seeds.state[LOADED] = count
    seeds.state[SEEDS] = seeds_so_far
    seeding._jobs.load.run()
    seeding._jobs.screen.run()
    mask, caps = seeding._open_rows
    bits = np.unpackbits(mask.view(np.uint8), axis=2, bitorder="little")
    is_open = bits.transpose(0, 2, 1).reshape(-1, LANES)[:, :count] == 1
    assert not is_open[len(closest) :].any()
    return is_open[: len(closest)], caps[:, :count] / screen_scale(seeding._data.reach) ** 2


def true_gains(costs, closest, weights):
    """Return what each candidate gains in each chunk."""
    savings = np.maximum(closest[:, None] - costs, 0)
    if weights is not None:
        savings *= weights[:, None]
    return np.add.reduceat(savings, np.arange(0, len(costs), CHUNK_ROWS))


def as_seen(points, metric):
    return naive.directions(points) if metric == "cosine" else points


def thinned(points):
    """Make the later columns so rare that the index lists them. No row becomes zero."""
    shares = np.geomspace(1, 0.005, points.shape[1])
    kept = np.random.default_rng(0).random(points.shape) < shares
    kept[np.arange(len(points)), abs(points).argmax(axis=1)] = True
    return points * kept


def uneven_weights(n):
    """Return weights over twelve orders of magnitude, and some zeros."""
    weights = 10 ** np.random.default_rng(0).uniform(-9, 3, n)
    weights[5::50] = 0
    return weights


def assert_caps_hold(name, X, metric, weights, count):
    seeding = open_seeding(name, X, metric, weights, k=2, trials=LANES)
    seen = as_seen(X, metric)
    rows = np.arange(len(X))
    candidates = np.linspace(1, len(X) - 1, count).astype(int)
    costs = naive.costs(seen, seen[candidates])
    after_seeds = naive.costs(seen, seen[2 :: len(X) // 3]).min(axis=1)
    barely_won = costs[rows, rows % count] * (1 + 1e-12)
    all_won = np.full(len(X), 4 * (seen**2).sum(axis=1).max())  # only the sums' rounding is left
    for step, closest in enumerate([after_seeds, barely_won, all_won], start=1):
        is_open, caps = screen(seeding, candidates, closest, step)
        assert is_open[costs < closest[:, None]].all()
        assert (caps >= true_gains(costs, closest, weights)).all()


@both_metrics
@pytest.mark.parametrize("kind", HARD)
@all_screens
def test_wins_are_open_and_gains_are_capped(name, kind, metric):
    assert_caps_hold(name, HARD[kind](noise(ROWS, 33)), metric, None, LANES)
    assert_caps_hold(name, thinned(HARD[kind](noise(ROWS, 64))), metric, uneven_weights(ROWS), 5)


@both_metrics
@pytest.mark.parametrize("kind", ["noise", "signs", "aligned", "rounding"])
@all_screens
def test_caps_hold_for_long_rows(name, kind, metric):
    assert_caps_hold(name, HARD[kind](noise(40, 2000)), metric, None, LANES)


#: The most by which each screen falls short of a squared distance on plain data, as a share of it.
SHORTFALLS = {"float32": 2e-4, "int16": 3e-3, "int8": 0.1, "sparse": 1e-4, "index": 1e-3}


@both_metrics
@all_screens
def test_caps_are_tight_on_plain_data(name, metric):
    X = noise(ROWS, 64)
    weights = np.random.default_rng(0).uniform(0.5, 2, ROWS)
    seeding = open_seeding(name, X, metric, weights, k=2, trials=LANES)
    seen = as_seen(X, metric)
    costs = naive.costs(seen, seen[:LANES])
    closest = naive.costs(seen, seen[-3:]).min(axis=1)
    is_open, caps = screen(seeding, np.arange(LANES), closest)
    least = costs * (1 - SHORTFALLS[name])
    assert not is_open[least > closest[:, None]].any()
    assert (caps <= true_gains(least, closest, weights)).all()


def greedy_picks(X, weights, uniforms):
    """Return the picks of greedy k-means++ in plain float64, by a row of uniforms for each."""

    def draw(masses, numbers):
        return np.searchsorted(masses.cumsum(), numbers * masses.sum(), side="right")

    picks = [draw(weights, uniforms[0, 0])]
    closest = naive.costs(X, X[picks])[:, 0]
    for numbers in uniforms[1:]:
        candidates = draw(weights * closest, numbers)
        costs = naive.costs(X, X[candidates])
        gains = weights @ np.maximum(closest[:, None] - costs, 0)
        picks.append(candidates[gains.argmax()])
        closest = np.minimum(closest, costs[:, gains.argmax()])
    return picks


class EarlyStops(Observer):
    """Counts the steps whose last candidate has stopped early."""

    watches = True

    def __init__(self, seeding):
        self._state = seeding._seeds.state
        self.count = 0

    def advance(self, steps):
        self.count += self._state[SHORTFALL] >= LOST


#: For each screen, a distance of two groups from the origin at which its caps are loose but useful.
OFFSETS = {"float32": 100, "int16": 60, "int8": 1, "sparse": 100, "index": 20}


@pytest.mark.usefixtures("all_threads")
@pytest.mark.parametrize(("threads", "trials"), [(1, 6), (2, LANES + 4)])
@both_metrics
@all_screens
def test_early_stops_change_no_pick(name, metric, threads, trials):
    k = 30
    X = noise(6 * CHUNK_ROWS + 77, 33)
    X += np.sign(X[:, :1]) * OFFSETS[name]
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    seeding = open_seeding(name, X, metric, weights, k, trials, threads)
    stops = EarlyStops(seeding)
    picks = seeding.pick(np.random.RandomState(0), stops)
    uniforms = plusplus.draw_uniforms(k, trials, np.random.RandomState(0))
    assert np.array_equal(picks, greedy_picks(as_seen(X, metric), weights, uniforms))
    assert stops.count > 0
