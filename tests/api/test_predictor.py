import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from fleetmeans import KMeans
from tests import naive
from tests.forms import BAD, PLAIN, VARIANTS
from tests.samples import noise


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_requests_from_many_threads_get_the_labels_of_predict(problem, metric):
    X, k = problem
    model = KMeans(k, metric=metric, max_iter=3, random_state=0).fit(X)
    assign, requests = model.predictor(), [slice(at, at + 1 + at % 20) for at in range(300)]
    model.cluster_centers_[:] = 1  # the predictor is frozen
    with ThreadPoolExecutor(4) as pool:
        for request, labels in zip(
            requests, pool.map(lambda rows: assign(X[rows]), requests), strict=True
        ):
            assert np.array_equal(labels, model.labels_[request])
    assert np.array_equal(pickle.loads(pickle.dumps(assign))(X[:3]), model.labels_[:3])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_nearest(problem, metric):
    X, k = problem
    model = KMeans(k, metric=metric, max_iter=3, random_state=0).fit(X)
    indices, distances = model.predictor().nearest(X[:50], 3)
    costs = naive.costs(X[:50], model.cluster_centers_, metric)
    assert np.array_equal(indices[:, 0], model.labels_[:50])
    for expected in np.sort(costs)[:, :3], np.take_along_axis(costs, indices, axis=1):
        np.testing.assert_allclose(distances ** (1 + (metric == "euclidean")), expected, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e2, 1e30])
def test_rows_of_any_size(form, scale):
    model, X = KMeans.from_centers(form(noise(40, 70))), form(noise(5, 70, 1) * scale)
    assert np.array_equal(model.predictor()(X), model.predict(X))


def test_forms_and_faults_are_handled_as_by_predict():
    model = KMeans(5, random_state=0).fit(PLAIN)
    assign = model.predictor()
    for X, cause in BAD:
        with pytest.raises(ValueError, match=cause):
            assign(X)
    for variant in set(VARIANTS) - {pl.DataFrame}:  # which brings column names
        assert np.array_equal(assign(variant(PLAIN)), model.labels_)
