import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fleetmeans import HierarchicalKMeans, KMeans, MiniBatchKMeans, load, save
from fleetmeans.engine.forcing import forced
from tests import naive
from tests.samples import FORMS, blobs, noise, shared_data, text

ROWS = {"narrow": noise(6000, 6), "wide": noise(4000, 70), "csr": text(2500, 3000)}
each_kind = pytest.mark.parametrize("X", ROWS.values(), ids=ROWS)


@each_kind
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("max_iter", [0, 3])
def test_labels_and_inertia_are_exact_and_no_cluster_is_empty(X, metric, max_iter):
    model = HierarchicalKMeans(300, max_iter=max_iter, metric=metric, random_state=0).fit(X)
    costs = naive.costs(X[:400], model.cluster_centers_, metric)
    np.testing.assert_allclose(
        costs[np.arange(400), model.labels_[:400]], costs.min(axis=1), 0, 1e-9
    )
    assert np.array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert len(np.unique(model.labels_)) == 300
    assert model.n_iter_ == len(model.history_["inertia"]) <= max_iter


@each_kind
def test_the_rounds_come_near_a_flat_fit(X):
    start, rounds = (HierarchicalKMeans(300, max_iter=n, random_state=0).fit(X) for n in (0, 5))
    flat = KMeans(300, init="random", n_init=1, max_iter=10, random_state=0).fit(X)
    assert rounds.inertia_ <= start.inertia_
    assert rounds.inertia_ < 1.02 * flat.inertia_


@each_kind
def test_any_number_of_threads_gives_the_same_bits(X, all_threads):
    models = [HierarchicalKMeans(200, random_state=0, n_threads=n).fit(X) for n in (1, 3, 8)]
    assert all(np.array_equal(one.cluster_centers_, models[0].cluster_centers_) for one in models)


@pytest.mark.parametrize("k", [1, 2, 59, 60])
def test_any_k_up_to_the_rows(k):
    assert len(np.unique(HierarchicalKMeans(k, random_state=0).fit_predict(noise(60, 3)))) == k


def test_a_group_of_repeats_gets_no_more_centers_than_it_can_use():
    X = np.vstack([np.zeros((5000, 4)), noise(300, 4) + 9])
    model = HierarchicalKMeans(250, max_iter=0, compute_labels=False, random_state=0).fit(X)
    assert len(np.unique(model.predict(X))) == 250
    assert not hasattr(model, "labels_")
    assert not hasattr(model, "inertia_")


def test_rows_of_weight_zero_attract_no_center():
    X, weights = noise(4000, 3), np.arange(4000) % 2 * 2.5
    X[weights == 0] += 1000
    model = HierarchicalKMeans(150, random_state=0).fit(X, sample_weight=weights)
    assert abs(model.cluster_centers_).max() < 6
    assert model.inertia_ == pytest.approx(
        naive.costs(X, model.cluster_centers_).min(axis=1) @ weights
    )


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_mapped_rows_of_small_types_give_the_result_of_their_values(dtype, tmp_path):
    np.save(tmp_path / "rows.npy", rows := (abs(noise(3000, 8)) * 40).astype(dtype))
    mapped, plain = np.load(tmp_path / "rows.npy", mmap_mode="r"), rows.astype(np.float64)
    first, second = (HierarchicalKMeans(150, random_state=0).fit(X) for X in (mapped, plain))
    assert np.array_equal(first.labels_, second.labels_)


def test_kmeans_takes_the_same_start_and_the_model_can_be_saved(tmp_path):
    X = ROWS["narrow"]
    start = HierarchicalKMeans(100, max_iter=0, compute_labels=False, random_state=1).fit(X)
    named, given = (
        KMeans(100, init=init, random_state=1) for init in ("hierarchical", start.cluster_centers_)
    )
    assert np.array_equal(named.fit_predict(X), given.fit_predict(X))
    save(start, tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model", HierarchicalKMeans).predict(X), start.predict(X))


def test_progress_and_a_callback_see_the_rounds(capsys):
    seen = []
    model = HierarchicalKMeans(
        200, progress=True, callback=lambda state: seen.append(state) or len(seen) == 2
    )
    assert model.fit(ROWS["narrow"]).n_iter_ == 2
    assert "100%" in capsys.readouterr().err


def test_clusters_that_lie_apart_get_their_centers():
    X = blobs(9000, 16, 300)[0]
    flat = KMeans(300, random_state=0).fit(X)
    assert HierarchicalKMeans(300, random_state=0).fit(X).inertia_ < 2 * flat.inertia_


def with_tight_cluster(X):
    return X * np.where(np.arange(len(X)) % 10, 1e-3, 1)[:, None]


@pytest.mark.parametrize(
    "X",
    [
        np.exp(1.5 * noise(20_000, 1)),
        np.exp(1.5 * noise(20_000, 8)),
        np.random.default_rng(0).pareto(1.5, (20_000, 3)),
        with_tight_cluster(noise(20_000, 16)),
    ],
    ids=["one tail", "tails", "pareto", "tight"],
)
@pytest.mark.parametrize("k", [40, 300])
def test_heavy_tails_cost_little_more_than_in_a_flat_fit(X, k):
    flat = KMeans(k, random_state=0).fit(X)
    assert HierarchicalKMeans(k, random_state=0).fit(X).inertia_ < 1.1 * flat.inertia_


@pytest.mark.parametrize("k", [100, 1000])
@pytest.mark.parametrize("scaled", [False, True])
def test_the_flights_cost_little_more_than_in_a_flat_fit(k, scaled):
    X = np.load(shared_data("nycflights13.npz"))["X"][::4].astype(float)
    X = X / X.std(axis=0) if scaled else X
    flat = KMeans(k, random_state=0).fit(X)
    assert HierarchicalKMeans(k, random_state=0).fit(X).inertia_ < 1.1 * flat.inertia_


@pytest.mark.parametrize(
    "X",
    [with_tight_cluster(noise(40_000, 32)), np.exp(2 * noise(40_000, 32))],
    ids=["tight", "tails"],
)
def test_no_small_fit_gets_most_of_the_centers(X):
    with forced() as record:
        HierarchicalKMeans(2000, max_iter=0, compute_labels=False, random_state=0).fit(X)
    assert max(plan.shape.k for plan in record.plans) < 400


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_fit_goes_on_from_given_centers(form, metric, tmp_path):
    X = noise(2000, 5)
    model = HierarchicalKMeans.from_centers(form(X[:50]), metric=metric, tol=0).fit(form(X))
    centers = naive.lloyd(X, X[:50], 5, metric=metric)[0]
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)
    save(model, tmp_path / "model")
    np.testing.assert_allclose(
        load(tmp_path / "model").fit(form(X)).cluster_centers_, centers, atol=1e-12
    )


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, HierarchicalKMeans])
@pytest.mark.parametrize("form", FORMS)
def test_going_on_from_a_model_keeps_its_metric_and_its_numbers(kind, form):
    X = form(blobs(600, 4)[0] * np.logspace(-2, 2, 600)[:, None])
    old = KMeans(5, metric="cosine", random_state=0).fit(X)
    new = kind.from_centers(old, random_state=0).fit(X)
    assert new.metric == "cosine"
    assert np.mean(new.labels_ == old.labels_) > 0.99


@pytest.mark.parametrize("max_iter", [0, 3])
def test_equal_centers_in_a_start_all_get_rows(max_iter):
    X = noise(500, 3)
    model = HierarchicalKMeans(10, init=X[[0] * 10], max_iter=max_iter).fit(X)
    assert len(np.unique(model.labels_)) == 10


def test_a_fit_that_ends_before_any_update_has_no_inertia():
    X = np.tile(noise(1, 7, dtype=np.float32), (2, 1))
    model = HierarchicalKMeans(2, metric="cosine", random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X)
    assert model.inertia_ == pytest.approx(0, abs=1e-12)
