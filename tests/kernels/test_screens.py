"""Each screen's bounds enclose the true distance to every center, on data meant to break them."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine.centers import place
from fleetmeans.engine.screens import open_screen
from fleetmeans_kernels import cpu
from fleetmeans_kernels.compiler import kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.screen import screen_batch, upper_bounds
from fleetmeans_kernels.vector import store
from tests import naive
from tests.samples import dataset, noise

ROWS, K = 32, 21


@kernel
def bound_all(rows, centers, panels, screen, batch, upper):
    screen_batch(screen, rows, centers, panels, batch, ROWS)
    for slot in range(K):
        for r in range(ROWS):
            batch.front[0, r] = batch.lower[batch.start[r] + slot // LANES, slot % LANES]
            batch.front[1, r], batch.front[2, r] = panels.error[slot], panels.square[slot]
        for r in range(0, ROWS, LANES):
            store(upper, slot * ROWS + r, upper_bounds(panels, batch, r))


def screened(X, start, precise, cosine=False):
    data = dataset(X, cosine=cosine)
    data.needs_precision = precise
    centers = place(data, start)
    screen = open_screen(data, centers, np.arange(K), keep=False)
    screen.load(centers, np.ones(K, bool))
    own, batch = screen.scratch(0)
    batch.row[:], batch.start[:] = np.arange(ROWS), np.arange(ROWS + 1) * 2
    batch.panel[: 2 * ROWS] = np.tile([0, 1], ROWS)
    upper = np.empty((K, ROWS), np.float32)
    bound_all(data.rows, centers.form, screen.panels, own, batch, upper)
    lower = batch.lower[: 2 * ROWS].reshape(ROWS, -1)
    assert (lower[:, K:] > 1e29).all()
    return lower[:, :K].astype(float) / centers.scale, upper.T.astype(float) / centers.scale


HARD = {
    "noise": lambda X: X,
    "signs": np.sign,  # every code at its limit
    "aligned": lambda X: np.sign(X[:, :1]) * np.ones_like(X),  # every product at its limit
    "spikes": lambda X: X**9,
    "one-hot": lambda X: np.sign(X) * (abs(X) == abs(X).max(axis=1, keepdims=True)),
    "pairs": lambda X: np.sign(X[:, :1]) * (np.arange(X.shape[1]) % 32 < 2),
    "halves": lambda X: np.sign(X[:, :1]) * (np.arange(X.shape[1]) % 4 < 2),
    "offset": lambda X: X + 1.7e9,
    "huge": lambda X: X * 1e120,
    "tiny": lambda X: X * 1e-120,
    "scales": lambda X: X * np.logspace(-30, 0, len(X))[:, None],
    "column": lambda X: X * np.where(np.arange(X.shape[1]) == 3, 1e4, 1),
    "groups": lambda X: X + np.sign(X[:, :1]) * 1e5,
}
SCREENS = [(np.asarray, False), (np.asarray, True), (sparse.csr_array, False)]


@pytest.mark.parametrize(("form", "precise"), SCREENS, ids=["int8", "float", "sparse"])
@pytest.mark.parametrize("d", [24, 33, 64, 1000])
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_enclose_every_distance(form, precise, d, kind, metric):
    points = HARD[kind](noise(ROWS + K, d, seed=d))
    X, start = points[:ROWS], points[ROWS - 4 : -4]  # four centers are rows
    lower, upper = screened(form(X), start, precise, metric == "cosine")
    as_seen = naive.directions if metric == "cosine" else naive.dense
    true = np.sqrt(naive.costs(as_seen(X), as_seen(start)))
    assert (lower <= true).all()
    assert (true <= upper).all()


@pytest.mark.parametrize(("form", "precise"), SCREENS, ids=["int8", "float", "sparse"])
def test_bounds_are_tight_on_plain_data(form, precise):
    points = noise(ROWS + K, 64)
    lower, upper = screened(form(points[:ROWS]), points[ROWS:], precise)
    int8 = form is np.asarray and not precise and cpu.INT8_DOT
    assert ((upper - lower) / upper).max() < (0.04 if int8 else 0.002)
