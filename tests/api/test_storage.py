import json
import os
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy import sparse

from fleetmeans import (
    BisectingKMeans,
    KMeans,
    KMedoids,
    KPrototypes,
    MiniBatchKMeans,
    ProductQuantizer,
    load,
    save,
)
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
    assert vars(loaded).keys() == vars(model).keys()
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
    assert np.array_equal(theirs.predict(X), model.labels_)
    back = KMeans.from_centers(form(theirs.cluster_centers_), metric=metric)
    assert (back.n_clusters, back.n_features_in_) == (5, 4)
    naive.assert_nearest(X, theirs.cluster_centers_, back.predict(X), metric)
    if metric == "euclidean":
        assert type(theirs) is sklearn.cluster.KMeans
        assert len(theirs.get_feature_names_out()) == 5
        assert theirs.fit(X).n_iter_ > 0


def stored_models():
    yield MiniBatchKMeans(6, random_state=0).partial_fit(noise(96, 3))
    yield BisectingKMeans(5, random_state=0).fit(text(60, 40, length=4))
    yield KMeans(4, random_state=0).fit(pd.DataFrame(noise(30, 2), columns=["a", "b"]))


def other_models():
    yield KMedoids(3, random_state=0).fit(noise(30, 2))
    yield KPrototypes(3, random_state=0).fit(noise(30, 3).round(), categorical=1)
    yield ProductQuantizer(2, 4, random_state=0).fit(noise(30, 4))


@pytest.mark.parametrize(
    "model", [*stored_models(), *other_models()], ids=lambda model: type(model).__name__
)
def test_a_flipped_bit_gives_an_error_or_the_same_model(model, path):
    save(model, path)
    whole, expected, refused = path.read_bytes(), joblib.hash(load(path)), 0
    for bit in np.random.default_rng(0).integers(8 * len(whole), size=1000).tolist():
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            assert joblib.hash(load(path)) == expected
        except ValueError:
            refused += 1
    assert refused > 500


def edits(value):
    """Yield copies of a header in which one field is wrong."""
    if not isinstance(value, dict):
        yield from (None, -1, 10**9, 2.5, "x", [1], {})
        return
    for name, part in value.items():
        yield {other: value[other] for other in value if other != name}
        yield from (value | {name: wrong} for wrong in edits(part))


@pytest.mark.filterwarnings("ignore:X .*feature names")
@pytest.mark.parametrize(
    "model", [*stored_models(), *other_models()], ids=lambda model: type(model).__name__
)
@pytest.mark.parametrize(
    "digest", [True, False], ids=["with a digest", "from before there was one"]
)
def test_an_edited_field_gives_an_error_or_a_model_that_works(model, digest, path):
    save(model, path)
    arrays, expected = dict(np.load(path)), joblib.hash(load(path))
    header = json.loads(arrays.pop("header").tobytes())
    checksum = {"sha256": header.pop("sha256")}
    kept = checksum if digest else {}
    files = [(wrong, arrays) for wrong in edits(header)]
    for name, array in arrays.items():
        wrong = (
            array[1:],
            array[None],
            array.astype(complex),
            array.astype(int) - 9,
            array.astype(int) + 10**6,
        )
        files += [(header, arrays | {name: one}) for one in wrong]
    for fields, contents in files:
        with path.open("wb") as file:
            np.savez(
                file, header=np.frombuffer(json.dumps(fields | kept).encode(), np.uint8), **contents
            )
        try:
            loaded = load(path)
        except ValueError:
            continue
        assert joblib.hash(loaded) == expected or not digest
        X = noise(200, model.n_features_in_)
        if hasattr(model, "predict"):
            assert loaded.predict(X).max() < model.n_clusters
        for method in {"partial_fit", "transform"} & set(dir(model)):
            getattr(loaded, method)(X)


@pytest.mark.skipif(sys.platform == "win32", reason="needs permissions and pipes")
def test_a_file_keeps_its_mode_and_owner_and_only_a_regular_one_is_replaced(path, monkeypatch):
    save(model := KMeans(2).fit(noise(9, 2)), path)
    owner, savez, drafts = os.geteuid() or 12345, np.savez, []
    path.chmod(0o600)
    os.chown(path, owner, -1)
    monkeypatch.setattr(
        np,
        "savez",
        lambda file, **arrays: (drafts.append(os.fstat(file.fileno())), savez(file, **arrays)),
    )
    save(model, path)
    assert {(one.st_mode & 0o777, one.st_uid) for one in (*drafts, path.stat())} == {(0o600, owner)}
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(ValueError, match="not a regular file"):
        save(model, pipe)
    assert pipe.is_fifo()


def test_labels_can_be_left_out_and_a_class_can_be_asked_for(path):
    save(model := KMeans(3, random_state=0).fit(X := noise(50_000, 2)), path, labels=False)
    assert path.stat().st_size < 10_000
    assert not hasattr(loaded := load(path, KMeans), "labels_")
    assert np.array_equal(loaded.predict(X), model.labels_)
    with pytest.raises(ValueError, match="holds a KMeans, and not a MiniBatchKMeans"):
        load(path, MiniBatchKMeans)
