import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import sklearn.mixture
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fleetmeans as fm
from tests.samples import ESTIMATORS, FORMS, noise, run_python

X, NEW = noise(300, 4), noise(80, 4, 1)
DROP_INS = [*ESTIMATORS, fm.DBSCAN, fm.AgglomerativeClustering, fm.GaussianMixture]


def counterpart(kind):
    return getattr(
        sklearn.mixture if kind is fm.GaussianMixture else sklearn.cluster, kind.__name__
    )


@pytest.mark.parametrize("kind", DROP_INS)
def test_a_drop_in_is_an_instance_and_runs_none_of_their_code(kind):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename.replace("\\", "/")))
    try:
        (model := kind()).fit_predict(X)
    finally:
        sys.setprofile(None)
    assert isinstance(model, counterpart(kind))
    assert not [name for name in files if "sklearn/cluster" in name or "sklearn/mixture" in name]
    assert [isinstance(model, counterpart(one)) for one in DROP_INS].count(True) == 1


@pytest.mark.parametrize("kind", DROP_INS)
def test_a_converted_pipeline_is_theirs_alone(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    ours = make_pipeline(StandardScaler().set_output(transform="pandas"), kind()).fit(frame)
    theirs = fm.to_sklearn(ours)
    assert (type(ours[-1]), type(theirs[-1])) == (kind, counterpart(kind))
    assert b"fleetmeans" not in pickle.dumps(theirs)
    for method in "predict", "transform", "score", "predict_proba":
        if hasattr(ours, method):
            np.testing.assert_allclose(
                getattr(theirs, method)(frame + 0.1), getattr(ours, method)(frame + 0.1), atol=1e-9
            )
    if hasattr(ours[-1], "labels_"):
        assert np.array_equal(theirs[-1].labels_, ours[-1].labels_)
    assert len(theirs.fit_predict(frame)) == 300


@pytest.mark.parametrize("kind", [*ESTIMATORS, fm.HierarchicalKMeans])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [1, 9])
def test_every_form_of_rows_gets_the_same_labels(kind, form, dtype, k):
    model, new = kind(k, random_state=0).fit(form(X.astype(dtype))), form(NEW.astype(dtype))
    assert np.array_equal(fm.to_sklearn(model).predict(new), model.predict(new))


def test_a_stream_goes_on_in_scikit_learn():
    ours = fm.MiniBatchKMeans(4, reassignment_ratio=0, random_state=0).partial_fit(X)
    theirs = fm.to_sklearn(ours).partial_fit(NEW)
    np.testing.assert_allclose(theirs.cluster_centers_, ours.partial_fit(NEW).cluster_centers_)


def test_a_search_is_converted_whole_and_what_has_no_counterpart_is_refused():
    search = GridSearchCV(
        make_pipeline(fm.KMeans()), {"kmeans": [fm.KMeans(2), fm.MiniBatchKMeans(3)]}, cv=2
    ).fit(X)
    assert b"fleetmeans" not in pickle.dumps(fm.to_sklearn(search))
    cosine = fm.KMeans(5, metric="cosine").fit(sparse.csr_array(X))
    assert np.array_equal(fm.to_sklearn(cosine).predict(NEW), cosine.predict(NEW))
    for model, cause in (
        (fm.KMedoids(), "KMedoids"),
        (type("Mine", (fm.KMeans,), {"predict": lambda self, X: 0})(), "Mine has its own predict"),
        (fm.KMeans(metric="cosine"), "fitted"),
        (make_pipeline(cosine, StandardScaler()), "cosine"),
    ):
        with pytest.raises(ValueError, match=cause):
            fm.to_sklearn(model)


def by_onnx(copy, rows, **options):
    import onnxruntime
    import skl2onnx

    graph = skl2onnx.to_onnx(copy, rows[:1], options=options or None).SerializeToString()
    return onnxruntime.InferenceSession(graph).run(None, {"X": rows})


@pytest.mark.parametrize("model", [fm.KMeans(5), fm.MiniBatchKMeans(5), fm.GaussianMixture(3)])
def test_the_way_to_onnx(model):
    rows = X.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), model.set_params(random_state=0)).fit(rows)
    labels = by_onnx(fm.to_sklearn(pipeline), rows)[0]
    assert np.array_equal(labels.ravel(), pipeline.predict(rows))


@pytest.mark.parametrize(
    "model",
    [
        fm.KMeans(20),
        fm.MiniBatchKMeans(20),
        fm.BisectingKMeans(20),
        fm.GaussianMixture(5, covariance_type="diag"),
        fm.GaussianMixture(5),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize(
    ("dtype", "place"), [(np.float32, (40.73, -73.99)), (np.float64, (1.7e9, 0))]
)
def test_rows_far_from_zero_keep_their_labels(model, dtype, place):
    rows = (place + 0.03 * noise(2000, 2)).astype(dtype)
    frame = pd.DataFrame(rows, columns=["a", "b"])
    labels = model.set_params(random_state=0).fit(frame).predict(frame)
    copy = fm.to_sklearn(model)
    assert np.mean(copy.predict(frame) != labels) < 0.001
    if hasattr(model, "transform"):
        np.testing.assert_allclose(copy.transform(frame), model.transform(frame), atol=1e-4)
    if not isinstance(model, fm.BisectingKMeans):
        results = by_onnx(copy, rows)
        assert np.mean(results[0].ravel() != labels) < 0.001
        assert np.isfinite(results[1]).all()


@pytest.mark.parametrize(
    "rows",
    [X + np.sign(X[:, :1]) * 1e5, X * 1e19, X * 1e-25, sparse.csr_array(X + 1e4)],
    ids=["groups", "huge", "tiny", "sparse"],
)
def test_a_model_that_no_copy_can_follow_is_refused(rows):
    with pytest.raises(ValueError, match="float32 arithmetic has too few digits"):
        fm.KMeans(6, random_state=0).fit(rows.astype(np.float32)).to_sklearn()
    if not sparse.issparse(rows):
        model = fm.KMeans(6, random_state=0).fit(rows)
        assert np.array_equal(model.to_sklearn().predict(rows), model.labels_)


@pytest.mark.parametrize("k", [1, 2, 7])
@pytest.mark.parametrize("offset", [0, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_cosine_model_keeps_its_labels_and_gives_no_distances(k, offset, dtype):
    lengths = np.logspace(-12, 12, 300)[:, None] * (np.arange(300) != 5)[:, None]
    rows = ((X + offset) * lengths).astype(dtype)
    model = fm.KMeans.from_centers(
        (NEW[:k] + offset) * np.arange(1, k + 1)[:, None], metric="cosine"
    )
    copy = fm.to_sklearn(model)
    assert np.array_equal(copy.predict(rows), model.predict(rows))
    assert np.array_equal(copy.predict(sparse.csr_array(rows)), model.predict(rows))
    assert np.array_equal(by_onnx(copy, rows, zipmap=False)[0], model.predict(rows))
    assert not hasattr(copy, "transform")


def test_directions_that_float32_cannot_tell_apart_are_refused():
    rows = X + np.sign(X[:, :1]) * 1e4
    with pytest.raises(ValueError, match="float32 arithmetic has too few digits"):
        fm.KMeans(6, metric="cosine", random_state=0).fit(rows.astype(np.float32)).to_sklearn()
    model = fm.KMeans(6, metric="cosine", random_state=0).fit(rows)
    assert np.array_equal(by_onnx(model.to_sklearn(), rows, zipmap=False)[0], model.labels_)


def test_a_centered_copy_keeps_the_index_of_a_frame():
    frame = pd.DataFrame(X + 1.7e9, columns=list("abcd"), index=np.arange(300) * 2)
    model = fm.KMeans(3, random_state=0).set_output(transform="pandas").fit(frame)
    pd.testing.assert_frame_equal(model.to_sklearn().transform(frame), model.transform(frame))


def test_a_mixture_with_a_component_for_a_fill_value_is_copied():
    rows = np.vstack([X, np.full((5, 4), 1e20)])
    model = fm.GaussianMixture(3, covariance_type="diag", random_state=0).fit(rows)
    assert np.array_equal(fm.to_sklearn(model).predict(rows), model.predict(rows))


def test_a_subclass_with_its_own_results_cannot_convert_itself():
    model = type("Own", (fm.KMeans,), {"predict": lambda self, X: 0})(2).fit(X)
    with pytest.raises(ValueError, match="Own has its own predict"):
        model.to_sklearn()


class Mine(fm.KMeans):
    def __init__(self, n_clusters=3, note="mine"):
        super().__init__(n_clusters, random_state=0)
        self.note = note


def test_a_subclass_and_requests_for_metadata_are_converted():
    with sklearn.config_context(enable_metadata_routing=True):
        model = Mine().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        ours = make_pipeline(model).fit(X, w=np.arange(300))
    theirs = fm.to_sklearn(ours)
    assert b"fleetmeans" not in pickle.dumps(theirs)
    assert np.array_equal(theirs.predict(NEW), ours.predict(NEW))
    with sklearn.config_context(enable_metadata_routing=True):
        assert theirs[-1].get_metadata_routing().score.requests == {"sample_weight": False}
        assert theirs.fit(X, w=np.arange(300))[-1].inertia_ == pytest.approx(model.inertia_)


@pytest.mark.slow
def test_the_way_to_a_local_mlflow_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///store.db")
    logging = """
        import fleetmeans, mlflow.sklearn, numpy as np
        model = fleetmeans.KMeans(2, init=[[0], [9]]).fit([[0.0], [1.0], [9.0]])
        logged = mlflow.sklearn.log_model(
            fleetmeans.to_sklearn(model), name="model", pip_requirements=["scikit-learn"]
        )
        print(logged.model_uri)
    """
    uri = run_python(logging, cwd=tmp_path).split()[-1]
    serving = f"""
        import sys, mlflow.pyfunc, numpy as np
        sys.modules["fleetmeans"] = None
        print(*mlflow.pyfunc.load_model({uri!r}).predict(np.array([[8.0], [2.0]])))
    """
    assert run_python(serving, cwd=tmp_path).split() == ["1", "0"]
