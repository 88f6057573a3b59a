"""Assignment against the oracle, over shapes at the edges of lanes, tiles and panels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import euclidean_distances

from fleetmeans.engine.assign import assigner as assignment
from fleetmeans.engine.assign import kdtree as scan_leaves
from fleetmeans.engine.assign import panels as scan_dense
from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.matrices import scale_rows
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.fit.shard import Shard
from fleetmeans_kernels.runtime import cpu
from tests import naive
from tests.samples import HARD, blobs, dataset, noise, text

EDGES = [1, 2, 3, 4, 5, 15, 16, 17, 23, 24, 25, 31, 32, 33, 63, 64, 65, 129, 255, 256, 257]
sizes, ALGORITHMS = st.sampled_from(EDGES), ["auto", "lloyd", "elkan"]


@pytest.fixture(autouse=True, scope="module")
def _screen_small_problems():
    with pytest.MonkeyPatch.context() as patch:
        for name in "DIRECT_WORK", "PANEL_ROW", "PANEL_VALUE", "PANEL_PASS", "BOUNDED_ROWS":
            patch.setattr(assignment, name, 0)
        for name in "CENTER_ROWS", "LEAST_CENTERS", "LEAST_WORK":
            patch.setattr(scan_leaves, name, 0)
        patch.setattr(scan_leaves, "LEAST_TREE", 100)
        patch.setattr(scan_dense, "CLEAR_ROWS", 0)
        patch.setattr(scan_dense, "HISTORY_ROWS", 0)
        patch.setattr(scan_dense, "HISTORY_CENTERS", 20)
        patch.setattr(scan_dense, "TIGHTEN_PANELS", 3)
        yield


@given(sizes, sizes, sizes, st.booleans(), st.sampled_from(ALGORITHMS), st.integers(0, 99))
def test_exact_ties_go_to_the_lowest_index(n, d, k, is_sparse, algorithm, seed):
    rng = np.random.default_rng(seed)
    X, start = (rng.integers(-1, 2, (m, d)) * (rng.random((m, d)) < 3 / d) * 1.0 for m in (n, k))
    data = dataset(sparse.csr_array(X) if is_sparse else X)
    assigner, centers = Assigner(data, algorithm, passes=9), place(data, start)
    for _ in range(3):  # the last pass runs on bounds
        assert np.array_equal(assigner.assign(centers), naive.costs(X, start).argmin(axis=1))


@given(
    sizes,
    sizes,
    sizes,
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, 0, 3000]),
    st.integers(0, 99),
)
def test_pruning_never_loses_the_nearest_center(n, d, k, is_sparse, cosine, budget, seed):
    X = noise(n + k, d, seed) * (noise(n + k, d, seed + 1) > 0) + (np.arange(d) == 0)
    data = dataset(sparse.csr_array(X) if is_sparse else X, cosine=cosine, max_memory=budget)
    shard = Shard(data, X[:k], "elkan", 9)
    for _ in range(8):
        shard.assign()
        metric = "cosine" if cosine else "euclidean"
        naive.assert_nearest(X, shard.centers.export(), shard._assigner.labels, metric)
        if shard.refill():
            shard.update_centers()


@pytest.mark.parametrize("d", [2, 12, 40, 100, 200])
@pytest.mark.parametrize("algorithm", ["auto", "elkan"])
def test_bounds_follow_centers_that_jump(d, algorithm):
    rng, X = np.random.default_rng(d), noise(2000, d) + 4 * noise(8, d, 1)[np.arange(2000) % 8]
    data = dataset(X)
    centers, assigner = place(data, X[:50].copy()), Assigner(data, algorithm, passes=99)
    for size in [1e-3, 1, 1e-9, 100, 1e-2, 0, 5] + [0.05, 0.2] * 15:  # past the last stamp, twice
        naive.assert_nearest(X, centers.values, assigner.assign(centers))
        moved = centers.values + size * rng.normal(size=(50, d)) * (rng.random((50, 1)) < 0.2)
        moved[7] = moved[31]  # twins
        centers.record_move(((moved - centers.values) ** 2).sum(axis=1))
        centers.hold(moved)
    assert 31 not in assigner.assign(centers)


@pytest.mark.parametrize("d", [3, 20, 64, 100, 300])
def test_rows_a_hair_from_the_boundary(d):
    start = noise(2, d) + 100
    steps = np.array([sign * 2.0**-bits for bits in range(8, 40) for sign in (1, -1)])
    X = start.mean(axis=0) + steps[:, None] * (start[1] - start[0])
    start = np.vstack([start, noise(30, d, 1)])
    data = dataset(X)
    assert np.array_equal(Assigner(data).assign(place(data, start)), steps > 0)


@pytest.mark.parametrize("d", [4, 100, 300])
def test_a_screen_that_cannot_separate_gives_way(d):
    X = noise(20_000, d) + np.where(np.arange(20_000) % 2, 1e5, -1e5)[:, None]
    assigner = Assigner(data := dataset(X, threads=1))
    naive.assert_nearest(X, X[:32], assigner.assign(place(data, X[:32])))
    assert assigner.effort.rechecked < 0.15 * len(X) * 32


def test_documents_that_share_no_term_are_not_rechecked_against_all():
    X = text(2000, 50_000, length=3)
    assigner = Assigner(data := dataset(X))
    labels = assigner.assign(place(data, X[:64]))
    dots = (X @ X[:64].T).toarray()
    assert (dots.max(axis=1) == 0).sum() > 200
    np.testing.assert_allclose(dots[np.arange(2000), labels], dots.max(axis=1), atol=1e-15)
    assert assigner.effort.rechecked < 2 * 2000


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(
    ("d", "k"), [(3, 40), (7, 50), (100, 61)], ids=["leaves", "narrow", "int8"]
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data_never_hides_the_nearest(kind, d, k, metric):
    X = HARD[kind](noise(400, d))
    data = dataset(X, cosine=metric == "cosine")
    assigner, centers = Assigner(data, "auto", passes=9), place(data, X[-k:])
    for _ in range(3):
        naive.assert_nearest(X, X[-k:], assigner.assign(centers), metric)


def test_centers_that_swing_back_and_forth_do_not_wear_the_bounds_down():
    X, _, start = blobs(3000, 40, 64)
    data = dataset(X)
    centers, assigner = place(data, start), Assigner(data, "elkan", passes=99)
    for swing in range(14):
        if swing == 2:
            screened = assigner.effort.screened
        assigner.assign(centers)
        centers.record_move(np.full(64, 40.0))
        centers.hold(centers.values + (-1) ** swing)
    assert assigner.effort.screened == screened


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1, 1e19, 1e30])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_float32_sums_that_overflow_or_vanish_go_to_the_reference(k, scale):
    X = noise(500, 40, dtype=np.float32) * np.float32(scale)
    X[250:] = (X[0] + X[1]) / 2 + X[250:] * np.float32(1e-7)
    data = dataset(X)
    naive.assert_nearest(X, X[:k], Assigner(data).assign(place(data, X[:k])))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_leaves_meet_few_of_the_centers(d):
    X = noise(50_000, d)
    assigner = Assigner(data := dataset(X), "auto", passes=99)
    naive.assert_nearest(X, X[:100], assigner.assign(place(data, X[:100])))
    assert assigner.effort.screened < 0.3 * len(X) * 100


def test_rows_in_doubt_get_fine_codes_as_far_as_there_is_room():
    X = noise(6000, 64)
    shard = Shard(dataset(X, max_memory=1_100_000), X[:40], "elkan", 9)
    for _ in range(5):
        shard.assign()
        naive.assert_nearest(X, shard.centers.values, shard._assigner.labels)
        shard.update_centers()
    codes, facts, _ = shard._assigner._scan._int16
    assert np.count_nonzero(facts[:, 0]) == len(codes) < len(X)
    assert (len(codes) > 0) == bool(cpu.INT8_DOT)


def test_a_coarse_screen_that_separates_nothing_is_replaced():
    X = abs(noise(6000, 30)) + 100 * (np.arange(30) == 0)
    shard = Shard(dataset(sparse.csr_array(X)), X[:20], "auto", 9)
    assert shard.centers.float16 == cpu.HAS_FLOAT16
    for _ in range(4):
        shard.assign()
        naive.assert_nearest(X, shard.centers.export(), shard._assigner.labels)
        shard.update_centers()
    assert not shard.centers.float16


@pytest.mark.parametrize("k", [9, 16, 20, 33, 64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_coarse_screen_follows_full_and_partial_updates(k, metric):
    X = text(1500, 6000)
    shard = Shard(dataset(X, cosine=metric == "cosine"), X[:k], "auto", 99)
    factored = set()
    for _ in range(20):
        shard.assign()
        naive.assert_nearest(X, shard.centers.export(), shard._assigner.labels, metric)
        shard.update_centers()
        factored.add(shard.centers.factored)
    assert factored == {False, True}
    assert shard.centers.float16 == cpu.HAS_FLOAT16


@pytest.mark.parametrize(("rows", "start"), [(-1, 1), (1, -1), (1, 500)])
def test_signs_and_far_starts_get_no_coarse_screen(rows, start):
    X = text(300, 500)
    assert not Shard(dataset(rows * X), start * X[:20], "auto", 9).centers.float16


@pytest.mark.parametrize("kind", ["unit", "lengths", "signs", "weights"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("k", "budget"), [(5, None), (20, None), (100, None), (100, 30_000)])
def test_sparse_bounds_stay_true_as_the_centers_move(kind, metric, k, budget):
    rng, X = np.random.default_rng(k), sparse.csr_array(text(1200, 3000))
    if kind == "lengths":
        X = scale_rows(X, 10 ** rng.uniform(-1, 1, 1200))
    if kind == "signs":
        X.data *= np.where(X.indices % 2, 1, -1)
    weights = 10 ** rng.uniform(-2, 2, 1200) if kind == "weights" else None
    data = dataset(X, weights, cosine=metric == "cosine", max_memory=budget)
    shard, rows = Shard(data, X[:k], "elkan", 99), np.arange(1200)
    as_seen = naive.directions if metric == "cosine" else naive.dense
    points = as_seen(X)
    for step in range(12):
        shard.assign()
        shard.refill()
        shard.update_centers()
        if not step:
            continue
        scan, labels, scale = shard._assigner._scan, shard._assigner.labels, shard.centers.scale
        bounds = scan.prepare(data, shard.centers)[1]
        true = euclidean_distances(points, as_seen(shard.centers.export()), squared=True)
        true *= scale**2 / np.maximum(np.linalg.norm(points, axis=1) * scale, bounds.floor)[:, None]
        assert (true[rows, labels] <= (bounds.upper + bounds.travel[labels]) * (1 + 1e-7)).all()
        true[rows, labels] = np.inf
        group = np.arange(k) // max(bounds.span * cpu.LANES, 1)
        lower = bounds.lower.reshape(1200, -1)[:, group] - bounds.drift[group]
        assert (lower <= true * (1 + 1e-6) + 1e-9 * scale).all()
    assert shard.centers.spared.any() == (kind != "signs")


@pytest.mark.parametrize("k", [16, 32])
def test_no_center_is_rechecked_twice_for_a_row(k):
    """The list of close calls has room for that many, which such close centers all take."""
    X, start = noise(64, 64), noise(k, 64, 1) * 1e-9
    assigner = Assigner(data := dataset(X), "elkan")
    naive.assert_nearest(X, start, assigner.assign(place(data, start)))
    assert assigner.effort.rechecked == 64 * k


@pytest.mark.skipif(not cpu.INT8_DOT, reason="needs the int8 tile")
@pytest.mark.parametrize(("d", "k"), [(100, 3), (1000, 60)], ids=["empty panel", "long rows"])
def test_int8_is_kept_where_rechecks_cost_less_than_the_float_tile(d, k):
    X = noise(9000, d)
    shard = Shard(dataset(X, threads=1), X[:k], "elkan", 9)
    for _ in range(3):
        shard.assign()
        shard.update_centers()
    assert shard.effort.rechecked > shard.effort.screened / 8
    assert not shard.data.needs_precision


@pytest.mark.skipif(not cpu.INT8_DOT, reason="needs the int8 tile")
@pytest.mark.parametrize(("k", "scan"), [(5, "DirectScan"), (40, "PanelScan")])
def test_int8_is_given_up_where_it_separates_nothing(k, scan):
    X, start = noise(3000, 200), noise(k, 200, 1) * 1e-6
    assigner = Assigner(data := dataset(X), "auto", passes=9)
    naive.assert_nearest(X, start, assigner.assign(place(data, start)))
    assert data.needs_precision
    assert type(assigner._scan).__name__ == scan
