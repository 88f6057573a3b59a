import copy
import itertools
import pickle
from unittest import mock

import numpy as np
import pytest
import sklearn.cluster
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from fleetmeans import KMeans, MiniBatchKMeans, load, save
from fleetmeans.engine.fit import stream
from fleetmeans.engine.forcing import forced
from tests import naive
from tests.samples import FORMS, blobs, noise, text


@pytest.mark.parametrize("X", [noise(900, 37), text(900, 3000)], ids=["dense", "csr"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_partial_fit_keeps_running_means(X, metric):
    k, weights = 20, np.random.default_rng(0).integers(0, 4, 900) / 2
    centers = naive.means(X, np.arange(900) % k, k)
    model = MiniBatchKMeans(k, init=centers.copy(), reassignment_ratio=0, metric=metric)
    rows = naive.directions(X) if metric == "cosine" else naive.dense(X)
    sums, counts = np.zeros_like(centers), np.zeros(k)
    for batch in np.arange(900).reshape(-1, 100):
        labels = naive.costs(rows[batch], centers, metric).argmin(axis=1)
        np.add.at(sums, labels, rows[batch] * weights[batch, None])
        np.add.at(counts, labels, weights[batch])
        centers[counts > 0] = sums[counts > 0] / counts[counts > 0, None]
        centers = naive.directions(centers) if metric == "cosine" else centers
        model.partial_fit(X[batch], sample_weight=weights[batch])
        np.testing.assert_allclose(model.sparse_centers_.toarray(), centers, atol=1e-12)
    naive.assert_nearest(X[batch], centers, model.labels_, metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_and_dense_steps_agree_over_many_eras(metric):
    X = text(600, 3000)
    start = naive.means(X, np.arange(600) % 20, 20)
    options = {
        "init": start,
        "batch_size": 32,
        "max_iter": 8,
        "max_no_improvement": None,
        "reassignment_ratio": 0,
        "random_state": 0,
        "metric": metric,
        "compute_labels": False,
    }
    a, b = (MiniBatchKMeans(20, **options).fit(rows) for rows in (X, X.toarray()))
    assert a.n_steps_ == 150
    np.testing.assert_allclose(a.cluster_centers_, b.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_reported_shift_is_the_true_one(form, metric):
    seen = []
    MiniBatchKMeans(
        6, batch_size=50, max_iter=1, metric=metric, callback=seen.append, random_state=0
    ).fit(form(noise(500, 4)))
    true = [((b.centers - a.centers) ** 2).sum() for a, b in itertools.pairwise(seen)]
    np.testing.assert_allclose([state.shift for state in seen[1:]], true, rtol=1e-8)


@pytest.mark.parametrize("X", [blobs(20_000, 8, 30)[0], text(3000, 3000)], ids=["dense", "csr"])
def test_inertia_is_no_worse_than_scikit_learns(X):
    ours, theirs = (
        np.median([kind(30, random_state=seed).fit(X).inertia_ for seed in range(7)])
        for kind in (MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans)
    )
    assert ours <= 1.02 * theirs


def test_ten_weighted_rows_among_many():
    X, weights = noise(50_000, 3), np.arange(50_000) % 5000 == 7
    best = KMeans(3, n_init=20, random_state=0).fit(X[weights]).inertia_
    found = [
        MiniBatchKMeans(3, random_state=seed).fit(X, sample_weight=weights).inertia_
        for seed in range(5)
    ]
    assert np.median(found) < 1.3 * best


@pytest.mark.parametrize("seed", range(20))
def test_as_many_clusters_as_asked_for(seed):
    assert len(set(MiniBatchKMeans(14, random_state=seed).fit_predict(noise(20, 3)))) == 14


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(10))
def test_a_small_far_cluster_is_kept(form, seed):
    X = form(np.vstack([noise(20_000, 2), noise(60, 2) + 100]))
    model = MiniBatchKMeans(2, init=[[0, 0], [100, 100]], random_state=seed).fit(X)
    assert np.bincount(model.labels_).tolist() == [20_000, 60]


@pytest.mark.parametrize("form", FORMS)
def test_a_center_that_serves_nobody_is_moved(form):
    X, start = form(noise(5000, 2)), [[-1, 0], [1, 0], [1e4, 1e4]]
    model = MiniBatchKMeans(3, init=start, compute_labels=False, random_state=0).fit(X)
    assert model.history_["reassigned"].sum() >= 1
    assert np.abs(model.cluster_centers_).max() < 3


def test_one_step_without_labels():
    model = MiniBatchKMeans(3, max_iter=1, compute_labels=False, random_state=0).fit(
        X := noise(100, 2)
    )
    assert model.n_steps_ == 1
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.6)


@pytest.mark.parametrize("weights", [None, np.arange(400_000) % 3])
def test_a_step_reads_only_its_batch(weights):
    with forced() as record:
        model = MiniBatchKMeans(5, compute_labels=False, random_state=0)
        model.fit(noise(400_000, 2), sample_weight=weights)
    assert 0 < record.screened <= model.n_steps_ * 1024 * 5


def test_partial_fit_goes_on_after_fit_and_from_given_centers():
    X = noise(300, 2)
    model = MiniBatchKMeans(3, random_state=0).fit(X)
    before, steps = model.cluster_centers_.copy(), model.n_steps_
    assert 0 < np.abs(model.partial_fit(X[:2]).cluster_centers_ - before).max() < 0.01
    assert model.n_steps_ == steps + 1
    other = MiniBatchKMeans(3)
    other.cluster_centers_ = before
    assert other.partial_fit(X).n_steps_ == 1


def streamed(X, k, size, **options):
    model = MiniBatchKMeans(k, random_state=0, **options)
    for first in range(0, X.shape[0], size):
        model.partial_fit(X[first : first + size])
    return model


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [2, 30])
def test_a_stream_that_is_sorted_by_class_ends_near_the_best(form, d):
    X, truth, centers = blobs(8000, d, 10)
    rows, best = form(X[truth.argsort(kind="stable")]), naive.costs(X, centers).min(axis=1).sum()
    assert -streamed(rows, 10, 500).score(rows) < 1.2 * best
    assert -streamed(rows, 10, 500, reassignment_ratio=0).score(rows) > 2 * best


def test_many_centers_come_near_a_flat_fit():
    X = noise(40_000, 8)
    flat = KMeans(2000, init="random", n_init=1, max_iter=10, random_state=0).fit(X)
    assert MiniBatchKMeans(2000, random_state=0).fit(X).inertia_ < 1.06 * flat.inertia_


NOISY = {
    "short documents": lambda: text(12_000, 20_000, topics=100, length=6),
    "documents": lambda: text(6000, 20_000, topics=30, length=60),
    "noise": lambda: noise(12_000, 100),
    "uneven lengths": lambda: noise(20_000, 200) * np.exp(noise(20_000, 1, 1) / 6),
}


@pytest.mark.parametrize("rows", NOISY)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [40, 400])
def test_noisy_rows_leave_clusters_about_as_even_as_those_of_kmeans(rows, metric, k):
    X = NOISY[rows]()
    X = X[np.random.default_rng(0).permutation(X.shape[0])]
    flat = np.bincount(KMeans(k, metric=metric, random_state=0).fit_predict(X))
    fitted = MiniBatchKMeans(k, metric=metric, random_state=0).fit(X)
    for model in fitted, streamed(X, k, 500, metric=metric):
        sizes = np.bincount(model.predict(X), minlength=k)
        assert np.sum(sizes <= 1) <= np.sum(flat == 1) + 0.03 * k
        assert sizes.max() <= 2 * flat.max()


def test_documents_that_share_few_words_get_clusters_of_like_size():
    n, length, k = 30_000, 30, 50
    ranks = np.exp(np.random.default_rng(0).uniform(0, np.log(1e7), n * length)).astype(int)
    places = np.arange(n).repeat(length).astype(np.int32), (ranks % 2**18).astype(np.int32)
    X = TfidfTransformer().fit_transform(sparse.csr_array((np.ones(n * length), places)))
    flat = np.bincount(KMeans(k, random_state=0).fit_predict(X))
    sizes = np.bincount(MiniBatchKMeans(k, random_state=0).fit_predict(X), minlength=k)
    assert sizes.min() > 1
    assert sizes.max() <= 2 * flat.max()


def test_a_fit_of_few_rows_for_each_center_ends_after_two_passes():
    X = noise(20_480, 30)
    assert MiniBatchKMeans(200, random_state=0).fit(X).n_steps_ == 40
    assert MiniBatchKMeans(200, max_no_improvement=30, random_state=0).fit(X).n_steps_ > 40


def test_a_fit_leaves_the_masses_of_all_its_rows_for_a_stream():
    model = MiniBatchKMeans(4, random_state=0).fit(noise(50_000, 3))
    assert model._tally["masses"].sum() == pytest.approx(1024 * model.n_steps_)


@pytest.mark.parametrize("seed", range(10))
def test_a_small_first_batch_does_not_hold_the_centers(seed):
    X, truth, centers = blobs(4000, 8, 20)
    X = X[truth.argsort(kind="stable")]
    best = naive.costs(X, centers).min(axis=1).sum()
    model = MiniBatchKMeans(20, random_state=seed).partial_fit(X[:100]).partial_fit(X[100:])
    # A start that misses one blob about doubles the inertia. Held centers cost twenty times.
    assert -model.score(X) < 3 * best


@pytest.mark.parametrize("form", FORMS)
def test_a_float32_stream_follows_steps_below_its_rounding(form, tmp_path):
    X = (noise(4000, 2) + np.repeat([1e7, 1e7 + 8], 2000)[:, None]).astype(np.float32)
    model = MiniBatchKMeans(1, random_state=0)
    for chunk in np.split(X[:3000], 150):
        model.partial_fit(form(chunk))
    save(model, tmp_path / "model")
    others = [load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for one in model, *others:
        for chunk in np.split(X[3000:], 50):
            assert one.partial_fit(form(chunk)).cluster_centers_.dtype == np.float32
        assert one.cluster_centers_.tolist() == [[1e7 + 4] * 2]
    model.cluster_centers_[:] = 0
    np.testing.assert_allclose(model.partial_fit(form(X)).cluster_centers_, 5e6, rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_float64_batch_widens_float32_centers(form):
    model = MiniBatchKMeans(1).partial_fit(form(np.ones((1, 1), np.float32)))
    assert model.partial_fit(form(np.array([[2e40]]))).cluster_centers_.tolist() == [[1e40]]


@pytest.mark.parametrize("size", [10, 30])
@pytest.mark.parametrize("seed", range(3))
def test_a_sorted_stream_of_small_chunks_ends_near_the_best(size, seed):
    X, truth, centers = blobs(1500, 6, 5, seed=seed)
    best = naive.costs(X, centers).min(axis=1).sum()
    assert -streamed(X[truth.argsort(kind="stable")], 5, size).score(X) < 1.2 * best


REPEATS = {
    "sorted": lambda rng: np.arange(40).repeat(50)[:, None],
    "binary": lambda rng: np.sort(rng.integers(2, size=(2000, 4)), axis=0),
    "one-hot": lambda rng: np.eye(30)[np.sort(rng.integers(30, size=2000))],
    "counts": lambda rng: np.sort(rng.poisson(1, (2000, 2)), axis=0) + 1,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", REPEATS)
@pytest.mark.parametrize("seed", range(4))
def test_a_sorted_stream_of_fewer_distinct_rows_than_centers_gets_a_center_for_most(
    form, rows, seed
):
    X = REPEATS[rows](np.random.default_rng(seed)) * 1.0
    model = MiniBatchKMeans(50, random_state=seed)
    for chunk in np.split(X, 20):
        model.partial_fit(form(chunk))
    assert -model.score(form(X)) < 0.1 * X.var(axis=0).sum() * len(X)


SHUFFLED = {
    "blobs": (lambda: blobs(9000, 2, 10)[0], "euclidean"),
    "skewed": (lambda: np.exp(1.5 * noise(9000, 4)), "euclidean"),
    "tails": (lambda: np.random.default_rng(0).standard_t(2, (9000, 20)), "euclidean"),
    "counts": (lambda: np.random.default_rng(0).poisson(1, (9000, 3)), "euclidean"),
    "text": (lambda: text(9000, 3000, length=8), "cosine"),
}


@pytest.mark.parametrize("rows", SHUFFLED)
@pytest.mark.parametrize(("k", "first", "size"), [(5, 16, 16), (20, 200, 200), (20, 40, 1000)])
@pytest.mark.parametrize(("seed", "spread"), [(0, 0), (1, 0), (2, 0), (3, 1.5)])
def test_a_stream_in_random_order_keeps_the_numbers_of_healthy_clusters(
    rows, k, first, size, seed, spread
):
    make, metric = SHUFFLED[rows]
    rng = np.random.default_rng(seed)
    X = make()[rng.permutation(9000)]
    weights = rng.lognormal(0, spread, 9000)
    model = MiniBatchKMeans(k, metric=metric, random_state=seed)
    model.partial_fit(X[:first], sample_weight=weights[:first])
    for start in range(first, 9000 - size, size)[:30]:
        healthy = np.bincount(model.predict(X), minlength=k) > 0.25 * 9000 / k
        before = model.cluster_centers_.copy()
        rows = slice(start, start + size)
        unmoved = copy.deepcopy(model).set_params(reassignment_ratio=1e-300)
        with mock.patch.object(stream, "relocate", return_value=None):
            unmoved.partial_fit(X[rows], sample_weight=weights[rows])
        model.partial_fit(X[rows], sample_weight=weights[rows])
        # A center stays behind the unmoved one if a reassigned center has taken a far row from it.
        gaps = np.minimum(
            naive.costs(model.cluster_centers_, unmoved.cluster_centers_),
            naive.costs(model.cluster_centers_, before),
        )
        assert np.array_equal(gaps.diagonal()[healthy], gaps.min(axis=1)[healthy])
