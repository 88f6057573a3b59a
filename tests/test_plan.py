"""The planner: its choices follow the shape, and none of them changes a result."""

import numpy as np
import pytest

from fleetmeans import KMeans
from fleetmeans.engine import tuning
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.plan.dense import after_failure, plan_dense, reviewed
from fleetmeans.engine.plan.dense_costs import row_bytes
from fleetmeans.engine.plan.paths import PATHS
from fleetmeans.engine.plan.plans import Counted, Machine, Shape
from fleetmeans.engine.plan.sparse import plan_sparse
from fleetmeans_kernels.runtime import cpu
from tests.samples import DENSE_WAYS, SAMPLES, dataset, noise


def shape(n, d, k, layout="dense", **facts):
    return Shape(
        layout,
        n,
        d,
        k,
        d if layout == "dense" else 50,
        **{"passes": 300, "algorithm": "auto"} | facts,
    )


AVX2 = Machine(int8=True, int16=True, float16=True, costs=tuning.TARGET_COSTS["avx2"])
GENERIC = Machine(int8=False, int16=False, float16=False, costs=tuning.TARGET_COSTS["generic"])
BUDGET = 256_000_000


@pytest.mark.parametrize(
    ("job", "machine", "scan", "screen"),
    [
        (shape(150, 4, 3), AVX2, "direct", "none"),
        (shape(10**6, 8, 20), AVX2, "flat", "float32"),
        (shape(10**6, 3, 64), AVX2, "kdtree", "float32"),
        (shape(10**6, 3, 64, passes=3), AVX2, "flat", "float32"),
        (shape(10**6, 3, 8), AVX2, "flat", "float32"),
        (shape(10**6, 3, 8, has_tolerance=False), AVX2, "kdtree", "float32"),
        (shape(10**5, 128, 16), AVX2, "flat", "int16"),
        (shape(10**5, 128, 1000, passes=1, directions=lambda: 128), AVX2, "flat", "int8"),
        (shape(10**5, 128, 1000, passes=1, directions=lambda: 20), AVX2, "heads", "int16"),
        (shape(10**5, 784, 10, directions=lambda: 7), AVX2, "flat", "int16"),
        (shape(10**5, 128, 1000), GENERIC, "flat", "float32"),
        (shape(10**5, 10**5, 20, "csr", float16_fits=True), AVX2, "few_centers", "float16"),
        (shape(10**5, 10**5, 20, "csr"), AVX2, "sparse", "float32"),
    ],
)
def test_a_shape_gets_its_scan(job, machine, scan, screen):
    plan = plan_dense if job.layout == "dense" else plan_sparse
    chosen = plan(job, BUDGET, machine=machine)
    assert (chosen.scan, chosen.screen) == (scan, screen)
    assert f"scan {scan}, screen {screen}" in str(chosen)


@pytest.mark.parametrize(
    ("job", "has_groups"),
    [
        (shape(10**5, 128, 1000), True),
        (shape(10**5, 128, 1000, algorithm="lloyd"), False),
        (shape(10**5, 12, 4), False),
        (shape(10**5, 784, 10, directions=lambda: 7), False),
        (shape(10**5, 12, 4, algorithm="elkan"), True),
    ],
)
def test_many_centers_or_elkan_get_groups_after_the_first_pass(job, has_groups):
    later = plan_dense(job, BUDGET, machine=AVX2).later
    assert (later is not None and later.scan == "groups") == has_groups


@pytest.mark.parametrize(
    ("n", "d", "k"), [(10**6, 128, 4096), (10**6, 8, 1000), (10**5, 768, 10**4)]
)
def test_groups_grow_until_their_bounds_fit(n, d, k):
    chosen = plan_dense(shape(n, d, k), BUDGET, machine=AVX2).later
    packed = min(n * row_bytes(d, chosen.screen), chosen.packed_bytes)
    assert n / chosen.group_rows * k * 4 + packed <= chosen.bound_bytes


@pytest.mark.parametrize(("centers", "screen"), [(500, "int8"), (20, "int16")])
def test_int8_gives_way_once_its_rechecks_cost_more_than_it_saves(centers, screen):
    groups = plan_dense(shape(10**5, 384, 1000, directions=lambda: 384), BUDGET, machine=AVX2).later
    assert groups.screen == "int8"
    assert reviewed(groups, Counted(passes=4, centers=centers, rechecks=2)).screen == screen


def test_heads_that_leave_too_much_are_widened_and_then_dropped():
    chosen = plan_dense(shape(10**6, 128, 4096, passes=1), BUDGET, machine=AVX2)
    widths = [chosen.head]
    while chosen.head:
        chosen = after_failure(chosen)
        widths.append(chosen.head)
    assert widths == [32, 64, 0]


@pytest.mark.parametrize("rank", [2, 10, 60])
def test_the_directions_of_spread_are_about_the_rank(rank):
    axes = np.linalg.qr(noise(200, rank, 1))[0].T
    assert 0.6 * rank < dataset(noise(1000, rank) @ axes + 50).directions_of_spread < 1.4 * rank


@pytest.mark.skipif(not cpu.HAS_AVX2, reason="needs both integer tiles")
@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_takes_its_path(name):
    X, k = SAMPLES[name]()
    with forced(**DENSE_WAYS.get(name, {})) as record:
        KMeans(k, init=X[:k], max_iter=9).fit(X)
    chosen = record.plans[-1]
    scan, _, screen = name.partition("-")
    assert chosen.scan == scan
    assert bool(chosen.head) == (screen == "heads")
    assert screen in ("", "long", "heads", chosen.screen)


@pytest.mark.parametrize("path", sorted(PATHS))
def test_leaving_out_a_special_path_changes_no_label(problem, path):
    X, k = problem
    model = KMeans(k, max_iter=12, random_state=0)
    labels, inertia, n_iter = model.fit_predict(X), model.inertia_, model.n_iter_
    with forced(without=[path]):
        assert np.array_equal(model.fit_predict(X), labels)
    assert (model.inertia_, model.n_iter_) == (pytest.approx(inertia, rel=1e-12), n_iter)
