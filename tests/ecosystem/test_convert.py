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
        (type("Mine", (fm.KMeans,), {})(), "Mine"),
        (make_pipeline(cosine, StandardScaler()), "cosine"),
    ):
        with pytest.raises(ValueError, match=cause):
            fm.to_sklearn(model)


@pytest.mark.parametrize("model", [fm.KMeans(5), fm.MiniBatchKMeans(5), fm.GaussianMixture(3)])
def test_the_way_to_onnx(model):
    import onnxruntime
    import skl2onnx

    pipeline = make_pipeline(StandardScaler(), model.set_params(random_state=0)).fit(
        rows := X.astype(np.float32)
    )
    graph = skl2onnx.to_onnx(fm.to_sklearn(pipeline), rows[:1])
    labels = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[0]
    assert np.array_equal(labels.ravel(), pipeline.predict(rows))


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
