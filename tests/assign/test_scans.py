"""Assignment against the oracle, over shapes at the edges of lanes, tiles and spans."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import normalize

from fleetmeans import KMeans
from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import scale_rows
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.forcing import forced
from fleetmeans_kernels.assign.dense.group_bounds import MIXED
from fleetmeans_kernels.distance.margins import SQUARE_ERROR
from fleetmeans_kernels.runtime import cpu
from tests import naive
from tests.samples import (
    DENSE_WAYS,
    HARD,
    assigner_for,
    dataset,
    move_centers,
    noise,
    shard_of,
    text,
)

EDGES = [1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 63, 64, 65, 129, 255, 256, 257]
sizes = st.sampled_from(EDGES)
scans = st.sampled_from([*DENSE_WAYS, "sparse", "few_centers"])


def labels_of(X, start, **options):
    space = dataset(X, **options).space
    return space.nearest_centers(space.place(start))


def taking(scan):
    return forced(**DENSE_WAYS.get(scan, {"without": ["float16"] if scan == "sparse" else []}))


def in_form(X, scan):
    return sparse.csr_array(X) if scan in ("sparse", "few_centers") else X


def features_for(scan, d):
    return 1 + d % 3 if scan == "kdtree" else d


@given(sizes, sizes, sizes, scans, st.sampled_from(["auto", "lloyd"]), st.integers(0, 99))
def test_exact_ties_go_to_the_lowest_index(n, d, k, scan, algorithm, seed):
    rng, d = np.random.default_rng(seed), features_for(scan, d)
    X, start = (rng.integers(-1, 2, (m, d)) * (rng.random((m, d)) < 3 / d) * 1.0 for m in (n, k))
    with taking(scan):
        assigner, centers = assigner_for(dataset(in_form(X, scan)), start, algorithm, 9)
        for _ in range(3):  # the last pass runs on bounds
            assert np.array_equal(assigner.assign(centers), naive.costs(X, start).argmin(axis=1))


@given(
    sizes,
    sizes,
    sizes,
    scans,
    st.sampled_from(list(METRICS)),
    st.sampled_from([None, 0, 3000]),
    st.integers(0, 99),
)
def test_pruning_never_loses_the_nearest_center(n, d, k, scan, metric, budget, seed):
    d = features_for(scan, d)
    X = noise(n + k, d, seed) * (noise(n + k, d, seed + 1) > 0) + (np.arange(d) == 0)
    with taking(scan):
        shard = shard_of(dataset(in_form(X, scan), metric=metric, budget=budget), X[:k], "auto")
        for _ in range(8):
            shard.assign()
            naive.assert_nearest(X, shard.centers.export(), shard.assigner.labels, metric)
            if shard.refill() != "futile":
                shard.update_centers()


@pytest.mark.parametrize("d", [2, 12, 40, 100, 200])
@pytest.mark.parametrize("scan", [way for way in DENSE_WAYS if "-" in way and "64" not in way])
def test_bounds_follow_centers_that_jump(d, scan):
    rng, X = np.random.default_rng(d), noise(2000, d) + 4 * noise(8, d, 1)[np.arange(2000) % 8]
    with taking(scan):
        assigner, centers = assigner_for(dataset(X), X[:50], "auto", 99)
    for size in [1e-3, 1, 1e-9, 100, 1e-2, 0, 5] + [0.05, 0.2] * 15:  # past the second sorting
        naive.assert_nearest(X, centers.values, assigner.assign(centers))
        moved = centers.values + size * rng.normal(size=(50, d)) * (rng.random((50, 1)) < 0.2)
        moved[7] = moved[31]  # twins
        move_centers(centers, moved)
    assert 31 not in assigner.assign(centers)


def true_distances(X, shard):
    """The distances from the rows to a shard's centers, as its metric has them."""
    as_seen = naive.directions if shard.data.metric.scales_rows else naive.dense
    return np.sqrt(naive.costs(as_seen(X), as_seen(shard.centers.values)))


def grouped_noise(d, kind="noise"):
    return HARD[kind](noise(1500, d) + 2 * noise(9, d, 1)[np.arange(1500) % 9])


def assert_group_bounds_hold(X, shard):
    bounds = shard.assigner.bounds
    true = true_distances(X, shard)[bounds.order] * shard.centers.scale
    rows = np.arange(len(true))
    assert np.array_equal(bounds.label, shard.assigner.labels[bounds.order])
    group = rows // bounds.group_rows
    traveled = bounds.travel[bounds.sole].astype(float) - bounds.sole_travel
    unseen = np.where(bounds.sole == MIXED, 0, traveled)
    assert (true[rows, bounds.label] <= bounds.upper + unseen[group]).all()
    slack = bounds.due.astype(float) - bounds.travel - bounds.growth[:, None]
    assert (slack[group, : true.shape[1]] <= true - bounds.upper[:, None]).all()


@pytest.mark.parametrize("scan", [way for way in DENSE_WAYS if way.startswith("groups")])
@pytest.mark.parametrize("budget", [None, 30_000])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_group_bounds_stay_true_as_the_centers_move(scan, budget, metric):
    X = grouped_noise(70)
    with taking(scan):
        shard = shard_of(dataset(X, metric=metric, budget=budget), X[:100])
        for step in range(20):
            shard.assign()
            if step:
                assert_group_bounds_hold(X, shard)
            shard.refill()
            shard.update_centers()
    assert shard.assigner.share < 0.6
    assert budget is None or shard.assigner.bounds.group_rows > cpu.BLOCK_ROWS


@pytest.mark.parametrize("scan", [way for way in DENSE_WAYS if way.startswith("groups")])
def test_groups_are_skipped_until_their_center_or_another_has_gone_far(scan):
    middles = 5 * noise(4, 70, 1)
    X = noise(4096, 70) + middles[np.arange(4096) % 4]
    with taking(scan):
        assigner, centers = assigner_for(dataset(X), middles, "auto", 99)
        shares = []
        for _ in range(14):  # center 0 runs into the rows of center 1, and center 2 leaves its own
            naive.assert_nearest(X, centers.values, assigner.assign(centers))
            shares.append(assigner.share)
            moved = centers.values.copy()
            moved[0] += (middles[1] - middles[0]) / 10
            moved[2] += middles[2] / 4
            move_centers(centers, moved)
    assert min(shares) < 1 / 4  # which is what scoring their own centers takes
    assert 2 not in assigner.labels[2::4]


def test_a_long_run_sorts_rows_that_are_far_from_any_border_together():
    X = noise(20_000, 8)
    with taking("groups-float32"):
        shard = shard_of(dataset(X), X[:10], passes=100)
        for _ in range(tuning.LATER_SORTS[0] + 1):
            shard.assign()
            shard.update_centers()
    own, second = np.sort(true_distances(X, shard))[:, :2].T
    order = shard.assigner.bounds.order
    leads = (second - own)[order[shard.assigner.labels[order] == 0]]
    assert np.corrcoef(leads, np.arange(len(leads)))[0, 1] > 0.8


@pytest.mark.skipif(not cpu.INT8_DOT, reason="needs the int8 tile")
def test_long_centers_add_few_close_calls_among_short_ones():
    X = noise(2000, 128)
    start = noise(640, 128, 1) / 5
    rechecked = []
    for stretch in 1, 15:
        start[::10] *= stretch
        with taking("flat-int8") as record:
            naive.assert_nearest(X, start, labels_of(X, start))
        assert record.plans[-1].screen == "int8"
        rechecked.append(record.rechecked)
    assert rechecked[1] < 2 * rechecked[0]


@pytest.mark.parametrize("scan", ["groups-float32", "groups-int8", "groups-heads"])
@pytest.mark.parametrize("kind", HARD)
def test_group_bounds_stay_true_on_hard_data(scan, kind):
    X = grouped_noise(70, kind)[:500]
    with taking(scan):
        shard = shard_of(dataset(X), X[-50:])
        for _ in range(6):
            shard.assign()
            naive.assert_nearest(X, shard.centers.values, shard.assigner.labels)
            if shard.assigner.bounds is not None:
                assert_group_bounds_hold(X, shard)
            if shard.refill() != "futile":
                shard.update_centers()


@pytest.mark.skipif(not cpu.HAS_AVX2, reason="needs both integer tiles")
@pytest.mark.parametrize("scan", ["flat-int16", "flat-int8"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_row_bounds_never_promise_more_than_a_rows_lead(scan, metric):
    X = grouped_noise(70)
    with taking(scan):
        shard = shard_of(dataset(X, metric=metric), X[:20])
        for _ in range(20):
            shard.assign()
            own, second = np.sort(true_distances(X, shard))[:, :2].T
            scan = shard.assigner.scan
            clock = shard.centers.clock
            assert (scan.due - clock[-1] <= second - own).all()
            assert (scan.own_due - clock[shard.assigner.labels] <= second - own).all()
            shard.refill()
            shard.update_centers()
    assert shard.assigner.share < 0.5


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_seed_gives_the_same_bits_under_every_dense_plan(metric, dtype):
    X = grouped_noise(70).astype(dtype)
    X[::100] = 0
    results = set()
    for way in DENSE_WAYS:
        with taking(way):
            model = KMeans(70, metric=metric, random_state=0).fit(X)
        results.add((model.labels_.tobytes(), model.cluster_centers_.tobytes(), model.inertia_))
    assert len(results) == 1


@pytest.mark.parametrize("scan", [way for way in DENSE_WAYS if way.startswith(("groups", "heads"))])
def test_a_scan_follows_centers_that_come_as_new_objects(scan):
    """A Dask worker keeps its assigner, and lays out the centers of each iteration anew."""
    X = noise(1500, 6) @ noise(6, 70, 1) + noise(1500, 70, 2) / 10
    data = dataset(X)
    with taking(scan):
        assigner, earlier = assigner_for(data, X[:200], "auto", 99)
        for step in range(6):
            centers = data.space.place(earlier.values + noise(200, 70, step) / 2)
            centers.scale = earlier.scale
            centers.travel = earlier.travel
            centers.packed = earlier.packed
            centers.record_move(np.square(centers.values - earlier.values).sum(axis=1))
            naive.assert_nearest(X, centers.values, assigner.assign(centers))
            earlier = centers


@pytest.mark.parametrize("apart", [1e3, 1e7, 1e9])
def test_groups_of_rows_that_lie_far_apart_need_few_rechecks(apart):
    X = noise(8000, 12) + apart * noise(4, 12, 1)[np.arange(8000) % 4]
    with forced() as record:
        labels = labels_of(X, X[:200], threads=1)
    assert np.array_equal(labels, np.square(X[:, None] - X[:200]).sum(axis=2).argmin(axis=1))
    assert record.rechecked < len(X)


@pytest.mark.skipif(not cpu.HAS_AVX2, reason="needs both integer tiles")
def test_heads_leave_few_of_more_centers_than_one_span():
    X = noise(2500, 12) @ noise(12, 100, 1) + noise(2500, 100, 2) / 10
    with taking("heads") as record:
        naive.assert_nearest(X[:300], X[200:], labels_of(X[:300], X[200:]))
    assert record.screened < 0.01 * 300 * 2300


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("n", [1, 5, 16])
@pytest.mark.parametrize(("d", "k"), [(3, 17), (20, 100), (200, 300)])
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_few_rows_get_the_labels_that_they_have_among_many(n, d, k, kind, metric):
    X = HARD[kind](noise(400, d))
    model = KMeans(k, init=X[-k:], max_iter=1, metric=metric).fit(X)
    model.cluster_centers_[5] = model.cluster_centers_[model.labels_[0]]  # a tie
    assert np.array_equal(model.predict(X[:n]), model.predict(X)[:n])


@pytest.mark.parametrize(
    ("scan", "d"),
    [
        ("flat-float32", 3),
        ("flat-float32", 7),
        ("flat-float32", 64),
        ("flat-int16", 64),
        ("flat-int8", 64),
        ("heads", 64),
    ],
)
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("n", [3, 100, 9000])
@pytest.mark.parametrize("column", [1, -1])
def test_no_screen_lets_a_value_through_that_is_not_finite(scan, d, value, n, column):
    X = noise(9000, d)
    with taking(scan):
        model = KMeans(20, max_iter=1, random_state=0).fit(X)
        X[n - 1, column] = value
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.predict(X[:n])


@pytest.mark.parametrize("d", [3, 20, 64, 100, 300])
@pytest.mark.parametrize("scan", DENSE_WAYS)
def test_rows_a_hair_from_the_boundary(d, scan):
    start = noise(2, d) + 100
    steps = np.array([sign * 2.0**-bits for bits in range(8, 40) for sign in (1, -1)])
    X = start.mean(axis=0) + steps[:, None] * (start[1] - start[0])
    with taking(scan):
        assert np.array_equal(labels_of(X, np.vstack([start, noise(30, d, 1)])), steps > 0)


@pytest.mark.parametrize("d", [4, 100, 300])
def test_a_screen_that_cannot_separate_gives_way(d):
    X = noise(20_000, d) + np.where(np.arange(20_000) % 2, 1e5, -1e5)[:, None]
    with forced() as record:
        naive.assert_nearest(X, X[:32], labels_of(X, X[:32], threads=1))
    assert record.rechecked < 0.15 * len(X) * 32


@pytest.mark.skipif(not cpu.INT8_DOT, reason="needs the int8 tile")
def test_a_screen_that_has_failed_is_tried_again_in_the_next_run():
    data, failing = dataset(X := noise(3000, 200)), X[0] + noise(40, 200, 1) * 1e-3
    for start, has_failed in (failing, True), (X[:40], False):
        with taking("flat-int8"):
            assigner, centers = assigner_for(data, start)
            naive.assert_nearest(X, start, assigner.assign(centers))
        assert (assigner.plan.screen != "int8") == has_failed


def test_documents_that_share_no_term_are_not_rechecked_against_all():
    X = text(2000, 50_000, length=3)
    with forced() as record:
        labels = labels_of(X, X[:64])
    dots = (X @ X[:64].T).toarray()
    assert (dots.max(axis=1) == 0).sum() > 200
    np.testing.assert_allclose(dots[np.arange(2000), labels], dots.max(axis=1), atol=1e-15)
    assert record.rechecked < 2 * 2000


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(
    ("scan", "d", "k"),
    [
        ("direct", 20, 9),
        ("kdtree", 3, 40),
        ("flat-float32", 3, 50),
        ("flat-float32", 7, 50),
        ("flat-float64", 4, 50),
        ("flat-float64", 7, 50),
        ("flat-int16", 40, 90),
        ("flat-int8", 100, 70),
        ("heads", 100, 61),
        ("groups-float32", 12, 61),
        ("groups-int8", 100, 61),
        ("groups-heads", 100, 61),
    ],
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data_never_hides_the_nearest(kind, scan, d, k, metric):
    X = HARD[kind](noise(400, d))
    with taking(scan):
        assigner, centers = assigner_for(dataset(X, metric=metric), X[-k:], "auto", 9)
        for _ in range(3):
            naive.assert_nearest(X, X[-k:], assigner.assign(centers), metric)


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1, 1e19, 1e30])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_float32_sums_that_overflow_or_vanish_go_to_the_reference(k, scale):
    X = noise(500, 40, dtype=np.float32) * np.float32(scale)
    X[250:] = (X[0] + X[1]) / 2 + X[250:] * np.float32(1e-7)
    naive.assert_nearest(X, X[:k], labels_of(X, X[:k]))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_kdtrees_leaves_meet_few_of_the_centers(d):
    X = noise(50_000, d)
    with forced("kdtree") as record:
        naive.assert_nearest(X, X[:100], labels_of(X, X[:100]))
    assert record.screened < 0.3 * len(X) * 100


def test_a_float16_screen_that_separates_nothing_is_replaced():
    X = abs(noise(6000, 30)) + 100 * (np.arange(30) == 0)
    shard = shard_of(dataset(sparse.csr_array(X)), X[:20], "auto", 9)
    assert shard.centers.float16 == cpu.HAS_FLOAT16
    for _ in range(4):
        shard.assign()
        naive.assert_nearest(X, shard.centers.export(), shard.assigner.labels)
        shard.update_centers()
    assert not shard.centers.float16


@pytest.mark.parametrize("k", [3, 8, 9, 16, 20, 33, 64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_float16_screen_follows_full_and_partial_updates(k, metric):
    X = text(700, 2000)
    shard = shard_of(dataset(X, metric=metric), X[:k], "auto", 99)
    factored = set()
    for _ in range(20):
        shard.assign()
        naive.assert_nearest(X, shard.centers.export(), shard.assigner.labels, metric)
        shard.update_centers()
        factored.add(shard.centers.factored[0])
    assert factored == {False, True}
    assert shard.centers.float16 == cpu.HAS_FLOAT16


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data_never_hides_the_nearest_from_float16(kind, signed, metric):
    X = HARD[kind](noise(400, 30))
    X = X if signed else abs(X)
    assigner, centers = assigner_for(dataset(sparse.csr_array(X), metric=metric), X[-20:])
    assert centers.float16 == cpu.HAS_FLOAT16
    naive.assert_nearest(X, X[-20:], assigner.assign(centers), metric)


def test_a_far_start_gets_no_float16_screen():
    X = text(300, 500)
    assert not shard_of(dataset(X), 500 * X[:20], "auto").centers.float16


@pytest.mark.parametrize("kind", ["unit", "lengths", "signs", "weights"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("scan", "k", "without"),
    [
        ("sparse", 5, []),
        ("sparse", 20, []),
        ("sparse", 100, []),
        ("sparse", 100, ["term_changes"]),
        ("few_centers", 3, []),
        ("few_centers", 20, []),
        ("few_centers", 50, []),
    ],
)
def test_sparse_bounds_stay_true_as_the_centers_move(kind, metric, dtype, scan, k, without):
    rng = np.random.default_rng(k)
    has_few = scan == "few_centers"  # which has bounds only for long rows
    X = text(1200, 3000, dtype=dtype, length=120 if has_few else 30)
    algorithm = "auto" if has_few else "elkan"
    if kind == "lengths":
        X = scale_rows(X, 10 ** rng.uniform(-1, 1, 1200))
    if kind == "signs":
        X.data *= np.where(X.indices % 2, 1, -1)
    weights = 10 ** rng.uniform(-2, 2, 1200) if kind == "weights" else None
    with forced(without=without):
        shard = shard_of(dataset(X, weights, metric=metric), X[:k], algorithm, 99)
    assert (shard.assigner.plan.scan == "few_centers") == (has_few and cpu.HAS_FLOAT16)
    as_seen = normalize if metric == "cosine" else sparse.csr_array
    points, rows, shares = as_seen(X.astype(float)), np.arange(1200), []
    for step in range(16):
        shares.append(shard.assign()[1])
        bounds, labels = shard.assigner.scan.bounds, shard.assigner.labels
        true = euclidean_distances(
            points, as_seen(shard.centers.export().astype(float)), squared=True
        )
        unit, rounding = shard.centers.scale**2, 1e-12 if dtype == np.float64 else 1e-6
        assert (true[rows, labels] * (1 - rounding) <= bounds.upper / unit + 1e-12).all()
        true[rows, labels] = np.inf
        assert (
            bounds.lower[:, np.arange(k) % cpu.LANES] / unit <= true * (1 + rounding) + 1e-12
        ).all()
        if step > 8:  # when the run has settled, a few rows are pushed into other clusters
            labels = labels.copy()
            labels[rng.integers(1200, size=step % 3)] = labels[step]
            shard.updater.follow(labels)
        shard.refill()
        shard.update_centers()
    assert max(shares) > 0.5


def test_the_changes_of_terms_spare_most_rescans():
    X, screened = text(6000, 20_000, topics=100), []
    for without in [], ["term_changes"]:
        with forced(without=without) as record:
            KMeans(100, random_state=0).fit(X)
        screened.append(record.screened)
    assert screened[0] < 0.7 * screened[1]


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data_never_hides_the_nearest_of_many_sparse_centers(kind, metric):
    X = HARD[kind](noise(400, 30))
    shard = shard_of(dataset(sparse.csr_array(X), metric=metric), X[-70:], "auto")
    assert shard.centers.float16 == cpu.HAS_FLOAT16
    for _ in range(5):
        shard.assign()
        naive.assert_nearest(X, shard.centers.export(), shard.assigner.labels, metric)
        if shard.refill() != "futile":
            shard.update_centers()


@pytest.mark.parametrize("k", [16, 32])
def test_no_center_is_rechecked_twice_for_a_row(k):
    """The list of close calls has room for that many, which such close centers all take."""
    X, start = noise(64, 64), noise(k, 64, 1) * 1e-9
    with taking("flat-float32") as record:
        naive.assert_nearest(X, start, labels_of(X, start))
    assert record.rechecked == 64 * k


@pytest.mark.parametrize("weighted", [False, True])
def test_a_long_run_of_partial_updates_keeps_the_squares_within_their_bound(weighted):
    """One row with a giant entry comes and goes, which leaves the most rounding behind."""
    rng, X = np.random.default_rng(0), text(600, 3000).tolil()
    X[0, 5] = 40
    data = dataset(X.tocsr(), rng.uniform(0.5, 2, 600) if weighted else None)
    shard, labels, partial = shard_of(data, X.tocsr()[1:5]), np.arange(600, dtype=np.int32) % 4, 0
    for _ in range(300):
        labels[[0, rng.integers(600)]] = rng.integers(4, size=2)
        shard.updater.follow(labels)
        shard.updater.update_centers()
        partial += int(shard.centers.factored[0])
        true = [math.fsum(row**2) for row in naive.dense(shard.centers.export())]
        np.testing.assert_allclose(shard.centers.squares(), true, rtol=SQUARE_ERROR + 2.0**-50)
    assert partial > 250


def test_more_sparse_centers_than_a_short_index_can_number():
    X = text(2**15 + 50, 3000, length=4)
    labels = labels_of(X[-200:], X)
    np.testing.assert_allclose(naive.dense(X[labels]), naive.dense(X[-200:]))
    assert labels.max() >= 2**15
