"""Each screen's bounds enclose the true distance to every center, on data meant to break them."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine.assign.dense.panels import PanelScan
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.forcing import forced
from fleetmeans_kernels.assign.panels.pack import lower_bounds, pack_row_at, run_tiles
from fleetmeans_kernels.assign.panels.resolve import enter, upper_from
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.screen import sparse_bounds, upper_bound
from fleetmeans_kernels.assign.stand_ins import ERROR
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.kernel import kernel, run
from fleetmeans_kernels.simd.vector import store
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
            for lane in range(LANES):
                slot = panel * LANES + lane
                lower[r, slot] = results.lower[0, lane]
                upper[r, slot] = upper_from(panels, slot, lower[r, slot], screen.facts[r, ERROR])


@kernel
def bound_sparse(rows, table, panels, screen, lower, upper):
    for r in range(ROWS):
        facts = sum_dots(screen, rows, r, table, 2 * LANES)
        for slot in range(0, 2 * LANES, LANES):
            store(lower[r], slot, sparse_bounds(screen, panels, slot, facts))
        for j in range(K):
            upper[r, j] = upper_bound(screen, panels, j, lower[r, j], facts)


def screened(name, X, start, metric="euclidean"):
    data = dataset(sparse.csr_array(X) if name == "sparse" else X, metric=metric)
    with forced("panels", without={"int8", "float16"} - {name}):
        centers, plan = Placer().place(data, start)
    lower, upper = np.full((2, ROWS, 2 * LANES), np.inf, np.float32)
    if plan.scan == "sparse":
        screen = TableScreen(data, centers)
        run(screen.loading(centers))
        bound_sparse(data.rows, centers.form, screen.panels, screen.own(), lower, upper)
        lower[:, :K], upper[:, :K] = (np.sqrt(bound[:, :K].clip(0)) for bound in (lower, upper))
    else:
        scan = PanelScan(data, centers, plan)
        run(scan.bind(data, centers, np.empty(0, np.int32))[0])
        screen, _, results = scan.job.scratch[0]
        bound_dense(data.rows, scan.panels, screen, results, lower, upper)
    assert (lower[:, K:] > 1e29).all()
    return (bound[:, :K].astype(float) / centers.scale for bound in (lower, upper))


#: The most that each screen's bounds are apart on plain data, as a share of the distance.
SCREENS = {
    "int8": 0.04 if cpu.INT8_DOT else 0.002,
    "float32": 0.002,
    "sparse": 1e-4,
}


@pytest.mark.parametrize("name", SCREENS)
@pytest.mark.parametrize("d", [24, 33, 64, 1000, 20_000])
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_enclose_every_distance(name, d, kind, metric):
    if d > 1000 and kind not in ("noise", "signs", "aligned", "rounding"):
        d = 200  # only those kinds get harder with length
    points = HARD[kind](noise(ROWS + K, d, seed=d))
    X, start = points[:ROWS], points[ROWS - 4 : -4]  # four centers are rows
    lower, upper = screened(name, X, start, metric)
    as_seen = naive.directions if metric == "cosine" else naive.dense
    true = np.sqrt(naive.costs(as_seen(X), as_seen(start)))
    assert (lower <= true).all()
    assert (true <= upper).all()


@pytest.mark.parametrize("name", SCREENS)
def test_bounds_are_tight_on_plain_data(name):
    points = noise(ROWS + K, 64)
    lower, upper = screened(name, points[:ROWS], points[ROWS:])
    assert ((upper - lower) / upper).max() < SCREENS[name]
