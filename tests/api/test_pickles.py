"""Pickles name only public classes, hold plain data, and keep opening."""

import inspect
import pickle
import pickletools

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import fleetmeans
from fleetmeans import KMeans, load, save
from tests.samples import ESTIMATORS, ROOT, run_python, text

STORED, VERSION_1 = ROOT / "tests/stored/unversioned", ROOT / "tests/stored/version-1"
IRIS = load_iris(as_frame=True).data


def results(name, model):
    """What a model that was fitted to Iris gives, as one array."""
    X = IRIS if name == "KMeans" else IRIS.to_numpy()
    X = sparse.csr_array(X) if "sparse" in name else X
    if "Sweep" in name:
        return np.concatenate([[model.best_k], *(one.predict(X) for one in model.models.values())])
    if name == "Predictor":
        return np.append(model(X), model(X[:3]))
    methods = [method for method in ("predict", "transform", "score") if hasattr(model, method)]
    parts = [getattr(model, method)(X) for method in methods] or [model.labels_]
    if hasattr(model, "partial_fit"):
        parts += [model.partial_fit(X[at::3]).cluster_centers_.copy() for at in range(3)]
    return np.concatenate([np.ravel(part) for part in parts])


def names_in(stored):
    words = [str(word) for _, word, _ in pickletools.genops(stored)]
    return {word for word in words if word.startswith("fleetmeans")}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in STORED.glob("*.pkl")))
def test_an_unversioned_pickle_gives_the_results_of_its_release(name, tmp_path):
    model, expected = joblib.load(STORED / f"{name}.pkl"), np.load(STORED / "results.npz")[name]
    again = pickle.dumps(model)
    assert names_in(again) == {"fleetmeans"}
    for one in model, pickle.loads(again):
        np.testing.assert_allclose(results(name, one), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("file", sorted(path.name for path in VERSION_1.glob("[A-Z]*")))
def test_a_pickle_or_a_file_of_version_1_gives_the_results_of_its_release(file, tmp_path):
    path = VERSION_1 / file
    model = joblib.load(path) if path.suffix == ".pkl" else load(path)
    expected = np.load(VERSION_1 / "results.npz")[path.stem]
    models = [model, pickle.loads(again := pickle.dumps(model))]
    assert names_in(again) == {"fleetmeans"}
    if path.with_suffix(".npz").exists():
        save(model, tmp_path / "model")
        models.append(load(tmp_path / "model"))
    for one in models:
        np.testing.assert_allclose(results(path.stem, one), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("name", [name for name in fleetmeans.__all__ if name[0].isupper()])
def test_the_source_of_a_public_class_is_found(name):
    assert f"class {name}" in inspect.getsource(getattr(fleetmeans, name))


def test_an_unversioned_pickle_opens_before_any_import():
    program = "import pickle; print(pickle.load(open('KMeans.pkl', 'rb')).n_features_in_)"
    assert run_python(program, cwd=STORED).split() == ["4"]


def test_a_pickle_from_a_later_release_says_so():
    state = KMeans().__getstate__()
    with pytest.raises(ValueError, match="Upgrade"):
        KMeans().__setstate__(state | {"_version": state["_version"] + 1})


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_looking_at_sparse_centers_changes_nothing(estimator, tmp_path):
    X = text(400)
    X = sparse.csr_array((X.data, X.indices * 15, X.indptr), (400, 1 << 17))
    model = estimator(12, random_state=0).fit(X)
    stored = pickle.dumps(model)
    assert "cluster_centers_" in dir(model)
    assert estimator.__name__ in model._repr_html_()
    assert sparse.issparse(model._centers)
    assert pickle.dumps(model) == stored
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    save(model, tmp_path / "model")
    assert max(len(pickle.dumps(model)), (tmp_path / "model").stat().st_size) < 2 * len(stored)
    for one in model, pickle.loads(pickle.dumps(model)), load(tmp_path / "model"):
        assert np.mean(one.predict(X) == 11 - model.labels_) > 0.99  # ties go the other way


def test_a_model_from_huge_sparse_centers_is_displayed():
    model = KMeans.from_centers(sparse.eye_array(5000, 1 << 30, format="csr"))
    assert "5000" in repr(model)
    assert "sparse_centers_" in model._repr_html_()
    assert "predict" in dir(model)
