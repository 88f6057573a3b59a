"""Each screen's bounds enclose the true distance to every center, on data meant to break them."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine.assign.panels import PanelScan
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.placing import place
from fleetmeans_kernels.assign.panels.pack import (
    ERROR,
    center_vector,
    centered_length,
    lower_bounds,
    pack_row_at,
    run_tiles,
)
from fleetmeans_kernels.assign.panels.resolve import enter
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.screen import sparse_bounds, upper_bound
from fleetmeans_kernels.data.rows import unit
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import load, store
from tests import naive
from tests.samples import HARD, dataset, noise

ROWS, K = 32, 21


@kernel
def bound_dense(rows, panels, screen, results, lower, upper):
    for r in range(ROWS):
        pack_row_at(screen, rows, r, r, panels.scale, r)
        screen.listed[r] = r
    for panel in range(2):
        facts = run_tiles(screen, panels, panel, 0, ROWS)
        for r in range(ROWS):
            enter(results, 0, panel, lower_bounds(screen, panels, facts, r))
            errors = load(panels.error, panel * LANES) + screen.facts[r, ERROR]
            store(lower[r], panel * LANES, load(results.lower, 0))
            store(upper[r], panel * LANES, (load(results.lower, 0) + errors + errors) * panels.grow)


@kernel
def bound_finely(rows, panels, screen, fine, lower, upper):
    for r in range(ROWS):
        center_vector(screen, rows.values, r, unit(rows, r), panels.scale)
        pack_int16(fine, screen.centered, centered_length(screen), K + r, K + r)
        for j in range(K):
            square, margin = int16_estimate(fine, K + r, j, 0, 0)
            margin += panels.noise[0] + square**0.5 * 2.0**-22
            lower[r, j], upper[r, j] = square**0.5 - margin, square**0.5 + margin


@kernel
def bound_sparse(rows, table, panels, screen, lower, upper):
    screen.listed[0], screen.listed[1] = 0, 1
    for r in range(ROWS):
        facts = sum_dots(screen, rows, r, table, 0, 2)
        for slot in range(0, 2 * LANES, LANES):
            store(lower[r], slot, sparse_bounds(screen, panels, slot, facts))
        for j in range(K):
            upper[r, j] = upper_bound(screen, panels, j, lower[r, j], facts)


def screened(name, X, start, cosine=False):
    data = dataset(sparse.csr_array(X) if name in ("sparse", "coarse") else X, cosine=cosine)
    data.needs_precision = name == "float"
    centers = (place_movable if name == "coarse" else place)(data, start)
    lower, upper = np.full((2, ROWS, 2 * LANES), np.inf, np.float32)
    if data.sparse:
        assert centers.float16 == (name == "coarse" and cpu.HAS_FLOAT16)
        screen = TableScreen(data, centers, keep=False, rows=1)
        screen.load(centers)
        bound_sparse(data.rows, centers.form, screen.panels, screen.own(0), lower, upper)
        lower[:, :K], upper[:, :K] = (np.sqrt(bound[:, :K].clip(0)) for bound in (lower, upper))
    else:
        scan = PanelScan(data, centers, keep=False, unbounded=np.inf)
        scan._int16 = new_int16_screen(data, K, 1e9)
        scan.prepare(data, centers)
        screen, _, results = scan.scratch(0)
        if name == "fine":
            bound_finely(data.rows, scan.panels, screen, scan._int16, lower, upper)
        else:
            bound_dense(data.rows, scan.panels, screen, results, lower, upper)
    assert (lower[:, K:] > 1e29).all()
    return (bound[:, :K].astype(float) / centers.scale for bound in (lower, upper))


#: The most that each screen's bounds are apart on plain data, as a share of the distance.
SCREENS = {
    "int8": 0.04 if cpu.INT8_DOT else 0.002,
    "fine": 0.001,
    "float": 0.002,
    "sparse": 1e-4,
    "coarse": 0.003,
}


@pytest.mark.parametrize("name", SCREENS)
@pytest.mark.parametrize("d", [24, 33, 64, 1000])
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_enclose_every_distance(name, d, kind, metric):
    points = HARD[kind](noise(ROWS + K, d, seed=d))
    if name == "coarse":  # which takes no negative value, and no center far beyond the rows
        points = np.minimum(abs(points), abs(points[:ROWS]).max())
    X, start = points[:ROWS], points[ROWS - 4 : -4]  # four centers are rows
    lower, upper = screened(name, X, start, metric == "cosine")
    as_seen = naive.directions if metric == "cosine" else naive.dense
    true = np.sqrt(naive.costs(as_seen(X), as_seen(start)))
    assert (lower <= true).all()
    assert (true <= upper).all()


@pytest.mark.parametrize("name", SCREENS)
def test_bounds_are_tight_on_plain_data(name):
    points = noise(ROWS + K, 64)
    points = abs(points) if name == "coarse" else points
    lower, upper = screened(name, points[:ROWS], points[ROWS:])
    assert ((upper - lower) / upper).max() < SCREENS[name]
