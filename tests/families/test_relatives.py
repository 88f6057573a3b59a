"""What the relatives of K-Means have in common with it."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import fleetmeans as fm
from tests.samples import blobs, noise

X, TRUTH, CENTERS = blobs(240, 6, 3)
CATEGORIES = np.where(noise(240, 6) > 1.2, 0, CENTERS[TRUTH].round())
CASES = {
    "sizes": (fm.KMeansConstrained(3, 10, 130, random_state=0), X),
    "medoids": (fm.KMedoids(3, "manhattan", random_state=0), X),
    "modes": (fm.KModes(3), CATEGORIES.astype(str)),
    "prototypes": (
        fm.KPrototypes(3, random_state=0),
        np.hstack([X.astype(object), CATEGORIES.astype(str)]),
    ),
}
each = pytest.mark.parametrize(("model", "rows"), CASES.values(), ids=CASES)


@each
def test_any_number_of_threads_gives_the_same_bits(model, rows, all_threads):
    fits = [clone(model).set_params(n_clusters=7, n_threads=n).fit(rows) for n in (1, 2, 5)]
    assert len({(one.labels_.tobytes(), one.inertia_, one.n_iter_) for one in fits}) == 1


@each
def test_a_stored_model_predicts_alike(model, rows, tmp_path):
    fm.save(model := clone(model).fit(rows), tmp_path / "model")
    for other in fm.load(tmp_path / "model", type(model)), pickle.loads(pickle.dumps(model)):
        assert (other.get_params(), other.inertia_) == (model.get_params(), model.inertia_)
        assert np.array_equal(other.cluster_centers_, model.cluster_centers_)
        assert np.array_equal(other.predict(rows), model.labels_)


@each
def test_the_description_adds_up(model, rows):
    table = fm.describe_clusters(model := clone(model).fit(rows), rows)
    assert table["size"].tolist() == np.bincount(model.labels_).tolist()
    assert table["inertia"].sum() == pytest.approx(model.inertia_)


@each
@pytest.mark.parametrize("criterion", ["silhouette", "calinski_harabasz"])
def test_choose_k_finds_the_three_groups(model, rows, criterion):
    sweep = fm.choose_k(rows, range(2, 6), estimator=model, criterion=criterion)
    assert sweep.best_k == 3
    assert type(sweep.models[3]) is type(model)
