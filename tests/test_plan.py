"""The planner: its choices follow the shape, and none of them changes a result."""

import numpy as np
import pytest

from fleetmeans import KMeans
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.plan import PATHS, Machine, Shape, plan
from fleetmeans_kernels.runtime import cpu
from tests.samples import SAMPLES


def shape(n, d, k, layout="dense", **facts):
    return Shape(
        layout,
        n,
        d,
        k,
        d if layout == "dense" else 50,
        **{"passes": 300, "algorithm": "auto"} | facts,
    )


WITH_INT8, WITHOUT_INT8 = Machine(True, True, True, 1), Machine(False, False, False, 2)


@pytest.mark.parametrize(
    ("job", "machine", "scan", "screen"),
    [
        (shape(150, 4, 3), WITH_INT8, "direct", "none"),
        (shape(10**6, 8, 20), WITH_INT8, "flat", "float32"),
        (shape(10**6, 3, 64), WITH_INT8, "kdtree", "float32"),
        (shape(10**6, 3, 64, passes=3), WITH_INT8, "flat", "float32"),
        (shape(10**5, 128, 20), WITH_INT8, "flat", "int16"),
        (shape(10**5, 12, 1000, algorithm="elkan"), WITH_INT8, "panels", "float32"),
        (shape(10**5, 128, 1000), WITH_INT8, "flat", "int8"),
        (shape(10**5, 128, 1000), WITHOUT_INT8, "flat", "float32"),
        (shape(10**5, 10**5, 20, "csr", float16_fits=True), WITH_INT8, "few_centers", "float16"),
        (shape(10**5, 10**5, 20, "csr"), WITH_INT8, "sparse", "float32"),
    ],
)
def test_a_shape_gets_its_scan(job, machine, scan, screen):
    chosen = plan(job, 10**9, machine=machine)
    assert (chosen.scan, chosen.screen) == (scan, screen)
    assert f"scan {scan}, screen {screen}" in str(chosen)


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_takes_its_path(name):
    scan, make = SAMPLES[name]
    X, k = make()
    with forced(scan) as record:
        KMeans(k, init=X[:k], max_iter=9).fit(X)
    (chosen,) = record.plans
    assert chosen.scan == (
        scan or {"int8-handover": "flat", "sparse": "sparse"}.get(name, "few_centers")
    )
    assert (chosen.later is not None) == (name == "int8-handover")
    assert (chosen.screen == "int8") == (name.startswith("int8") and cpu.INT8_DOT is not None)


@pytest.mark.parametrize("path", sorted(PATHS))
def test_leaving_out_a_special_path_changes_no_label(problem, path):
    X, k = problem
    model = KMeans(k, max_iter=12, random_state=0)
    labels, inertia, n_iter = model.fit_predict(X), model.inertia_, model.n_iter_
    with forced(without=[path]):
        assert np.array_equal(model.fit_predict(X), labels)
    assert (model.inertia_, model.n_iter_) == (pytest.approx(inertia, rel=1e-12), n_iter)
