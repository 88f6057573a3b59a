import json

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy import sparse

from fleetmeans import KMeans, MiniBatchKMeans, load, save
from tests import naive
from tests.samples import ESTIMATORS, FORMS, ROOT, noise, text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "X",
    [
        noise(200, 3, dtype=np.float32),
        text(200),
        pd.DataFrame(noise(200, 2), columns=["größe", "$x$\0"]),
    ],
    ids=["dense", "csr", "frame"],
)
def test_a_model_comes_back_whole(estimator, X, path):
    model = estimator(np.int64(6), random_state=3, tol=1e-3).fit(X)
    save(model, path)
    loaded = load(path)
    assert type(loaded) is estimator
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys() - {"_effort"}
    assert sparse.issparse(loaded._centers) == sparse.issparse(X)
    for name in "cluster_centers_", "labels_", "inertia_", "history_":
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    assert loaded.cluster_centers_.dtype == model.cluster_centers_.dtype
    assert np.array_equal(loaded.predict(X), model.labels_)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", [None, 0, np.random.RandomState(np.random.PCG64(0))])
def test_partial_fit_resumes_exactly(form, seed, path):
    batches = [form(noise(300, 5, at) + at) for at in range(8)]
    model = MiniBatchKMeans(9, random_state=seed, reassignment_ratio=0.9).partial_fit(batches[0])
    save(model, path)
    loaded = load(path)
    for batch in batches[1:]:
        assert np.array_equal(
            loaded.partial_fit(batch).cluster_centers_, model.partial_fit(batch).cluster_centers_
        )


def test_an_array_as_init_is_kept_and_functions_are_not(path):
    X = noise(50, 2)
    save(KMeans(2, init=X[:2].tolist(), callback=lambda state: False).fit(X), path)
    assert np.array_equal(load(path).init, X[:2])
    with pytest.warns(UserWarning, match="callable init"):
        save(KMeans(2, init=lambda X, k, random_state: X[:k]).fit(X), path)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_version_1_files_still_open(estimator):
    model = load(ROOT / "tests" / "stored" / f"{estimator.__name__}-v1.npz")
    X = sparse.csr_array([[0.0, 1], [0, 2.5], [9, 0], [11, 0]])
    assert sorted(model.cluster_centers_.round().tolist()) == [[0, 2], [10, 0]]
    assert np.array_equal(model.predict(X), model.labels_)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    save(model := KMeans(2).fit(noise(9, 2)), path)
    path.chmod(0o600)
    save(model, path)
    before = path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr(np, "savez", lambda file, **_: (file.write(b"half"), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        save(model, path)
    assert [some.read_bytes() for some in path.parent.iterdir()] == [before]


def rewrite(path, header=(), **changes):
    arrays = dict(np.load(path))
    text = json.dumps(json.loads(arrays["header"].tobytes()) | dict(header))
    with path.open("wb") as file:
        np.savez(file, **arrays | changes | {"header": np.frombuffer(text.encode(), np.uint8)})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "cut or damaged"),
        (lambda path: path.write_bytes(b""), "cut or damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"KMeans", b"KMeant")), "damaged"),
        (lambda path: np.savez(path.open("wb"), X=np.ones(3)), "not a fleetmeans model"),
        (lambda path: rewrite(path, {"version": 2}), "version 2.*Upgrade"),
        (lambda path: rewrite(path, {"estimator": "Popen"}), "not a fleetmeans model"),
        (lambda path: rewrite(path, **{"state.labels": np.array([print])}), "allow_pickle"),
        (lambda path: rewrite(path, **{"state.centers.indices": np.full(4, 99)}), "indices|index"),
    ],
)
def test_bad_files_name_the_cause(spoil, cause, path):
    save(KMeans(2).fit(sparse.csr_array(noise(9, 2))), path)
    spoil(path)
    with pytest.raises(ValueError, match=cause):
        load(path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_crossing_to_and_from_scikit_learn(form, metric):
    X = form(noise(300, 4))
    model = KMeans(5, metric=metric, init="k-means||").fit(X)
    theirs = model.to_sklearn()
    assert type(theirs) is sklearn.cluster.KMeans
    assert np.array_equal(theirs.predict(X), model.labels_)
    assert len(theirs.get_feature_names_out()) == 5
    back = KMeans.from_centers(form(theirs.cluster_centers_), metric=metric)
    assert (back.n_clusters, back.n_features_in_) == (5, 4)
    naive.assert_nearest(X, theirs.cluster_centers_, back.predict(X), metric)
    assert theirs.fit(X).n_iter_ > 0
