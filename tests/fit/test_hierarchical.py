import numpy as np
import pytest

from fleetmeans import HierarchicalKMeans, KMeans, load, save
from tests import naive
from tests.samples import blobs, noise, text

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


@pytest.mark.parametrize(
    ("X", "slack"),
    [(blobs(9000, 16, 300)[0], 2), (np.exp(1.5 * noise(20_000, 1)), 4)],
    ids=["apart", "tail"],
)
def test_far_rows_get_their_centers(X, slack):
    flat = KMeans(300, random_state=0).fit(X)
    assert HierarchicalKMeans(300, random_state=0).fit(X).inertia_ < slack * flat.inertia_
