"""Input is read in place, and the budget changes the time and nothing else."""

import tracemalloc

import numpy as np
import psutil
import pytest
from scipy import sparse
from sklearn.utils import check_array

from fleetmeans import BisectingKMeans, KMeans
from fleetmeans._common.inputs import ARRAY_CHECKS, as_dataset
from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.assign.panels import PanelScan
from fleetmeans.engine.assign.screens import group_span
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.fit.shard import Shard
from fleetmeans.engine.runtime import memory
from fleetmeans_kernels.runtime import cpu
from tests.samples import ESTIMATORS, dataset, noise, text


@pytest.mark.parametrize("budget", [0, 100_000, 600_000])
def test_a_small_budget_gives_the_same_bits(problem, budget, eager_threads):
    X, k = problem
    models = [
        KMeans(k, random_state=0, max_iter=12, max_memory=m, n_threads=3).fit(X)
        for m in (None, budget)
    ]
    assert np.array_equal(*(model.cluster_centers_ for model in models))
    assert np.array_equal(*(model.labels_ for model in models))


@pytest.mark.parametrize(("budget", "span"), [(10**8, 1), (2 * 10**6, 1), (700_000, 4), (0, 32)])
def test_bounds_coarsen_to_fit_the_budget(budget, span):
    X = noise(5000, 128)
    shard = Shard(dataset(X, max_memory=budget), X[:512], "elkan", 9)
    shard.assign(), shard.assign()
    scan = shard._assigner._scan
    assert scan.bounds.span == span
    extras = scan.bounds.lower, scan._history.centered, *scan._int16
    assert scan.nbytes + sum(array.nbytes for array in extras) <= max(budget, 5 * len(X))


@pytest.mark.parametrize(
    ("budget", "coarse"), [(10**8, True), (800_000, True), (600_000, True), (300_000, False)]
)
def test_float16_lines_count_against_the_budget(budget, coarse):
    X = text()
    shard = Shard(dataset(X, max_memory=budget), X[:20], "elkan", 9)
    shard.assign(), shard.assign()
    scan = shard._assigner._scan
    assert shard.centers.float16 == (coarse and cpu.HAS_FLOAT16)
    packed = scan._screen._shared
    held = shard.centers.form.float16, packed.place, packed.value, scan.bounds.lower
    assert sum(array.nbytes for array in held) <= budget


def test_groups_cover_all_panels():
    for panels in range(1, 40):
        for most in range(50):
            span, groups = group_span(panels, most), max(most, 1)
            assert (span - 1) * groups < panels <= span * groups


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.uint8, np.int64, bool])
def test_a_read_only_map_is_not_copied(dtype, tmp_path):
    np.save(tmp_path / "X.npy", np.ones((1 << 16, 33), dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    with pytest.MonkeyPatch.context() as patch:
        # This spares a compile.
        patch.setattr("fleetmeans.engine.data.dataset.value_range", lambda *_: (1.0, False))
        assert np.shares_memory(as_dataset(check_array(X, **ARRAY_CHECKS), None, 1).rows.values, X)


def test_unsorted_csr_is_not_copied_or_touched():
    X = text()
    indices, rows = X.indices.copy(), as_dataset(check_array(X, **ARRAY_CHECKS), None, 1).rows
    assert np.shares_memory(rows.values, X.data)
    assert np.shares_memory(rows.terms, X.indices)
    for estimator in ESTIMATORS:
        estimator(5, max_iter=2).fit(X).predict(X)
    assert np.array_equal(X.indices, indices)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_centers_that_cannot_fit_are_refused_with_the_sizes(estimator, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**7)
    with pytest.raises(MemoryError, match=r"2,000 centers of 1,000 features.* 40 MB, but 10 MB"):
        estimator(2000).fit(noise(2000, 1000))


def test_dense_centers_that_cannot_fit_are_refused():
    model = KMeans()
    model.cluster_centers_ = sparse.csr_array((100_000, 1 << 30))
    with pytest.raises(MemoryError, match="100,000 centers by 1,073,741,824 features"):
        _ = model.cluster_centers_


@pytest.mark.skipif(not psutil.LINUX, reason="needs cgroups")
def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_LIMITS", [limit := tmp_path / "memory.max"])
    limit.write_text("max\n")
    assert memory.available_bytes() > 0
    limit.write_text("1000\n")
    assert memory.available_bytes() == 0


@pytest.mark.parametrize(("n", "d", "k", "threads"), [(64, 32, 20_000, 2), (10**5, 4, 30_000, 64)])
def test_the_threads_scratch_fits_the_budget_with_many_centers(n, d, k, threads):
    data = dataset(noise(n, d, dtype=np.float32), threads=threads)
    scan = Assigner(data)._choose(place(data, noise(k, d, dtype=np.float32)))
    own = scan.scratch(0)
    written = own[-1].lower if isinstance(scan, PanelScan) else own[-1].lanes
    assert written.nbytes * (scan._threads or threads) < 0.3 * data.budget


@pytest.mark.parametrize("estimator", [KMeans, BisectingKMeans])
def test_a_fit_holds_four_copies_of_the_centers_at_most(estimator):
    k, d = 128, 10_000
    X = noise(k + 8, d)
    X[:, :8] += (np.arange(k + 8)[:, None] >> np.arange(8) & 1) * 100 * 2.0 ** np.arange(8)
    model = estimator(
        k, init="random", n_init=1, max_iter=3, random_state=0, max_memory=0, n_threads=1
    )
    model.fit(X)  # compiles
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.7 * 8 * k * d  # the rest is packed centers and scratch
