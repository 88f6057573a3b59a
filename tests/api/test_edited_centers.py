"""A model keeps its centers laid out, and still follows every edit to them."""

import gc
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import pairwise_distances

import fleetmeans as fm
from fleetmeans import KMeans, MiniBatchKMeans
from tests import naive
from tests.samples import FORMS, noise, text

X = noise(200, 30)


def assert_follows(model, rows, centers):
    costs = naive.costs(rows, centers)
    assert np.array_equal(model.predict(rows), costs.argmin(axis=1))
    assert np.array_equal(model.predict(rows[:1]), costs[:1].argmin(axis=1))
    np.testing.assert_allclose(model.transform(rows) ** 2, costs, atol=1e-9)
    assert model.score(rows) == pytest.approx(-costs.min(axis=1).sum())


@pytest.mark.parametrize("form", FORMS)
def test_edits_through_the_attribute_a_view_and_an_assigned_array(form):
    model = KMeans(9, random_state=0).fit(rows := form(X))
    model.predict(rows)
    model.cluster_centers_[0] = X[0]
    assert_follows(model, rows, expected := model.cluster_centers_.copy())
    view = model.cluster_centers_[2:4]
    gc.collect()
    assert_follows(model, rows, expected)
    view[:] = expected[2:4] = expected[[3, 2]]
    del view
    assert_follows(model, rows, expected)
    model.cluster_centers_ = own = X[:5].copy()
    assert_follows(model, rows, own)
    own *= -1
    assert_follows(model, rows, own)


@pytest.mark.parametrize("form", FORMS)
def test_partial_fit_goes_on_from_an_edit_and_leaves_earlier_arrays_alone(form):
    model = MiniBatchKMeans(3, reassignment_ratio=0, random_state=0).partial_fit(rows := form(X))
    model.partial_fit(rows).cluster_centers_[2] = 99
    held = model.partial_fit(rows).cluster_centers_
    before = held.copy()
    assert (model.partial_fit(rows[:50]).cluster_centers_[2] == 99).all()
    assert np.array_equal(held, before)


@pytest.mark.parametrize("edits", [False, True])
def test_a_large_array_of_sparse_centers_is_freed_with_its_last_reference(edits):
    X = text(400)
    X = sparse.csr_array((X.data, X.indices * 100, X.indptr), (400, 1 << 20))
    model = KMeans(12, random_state=0).fit(X)
    expected = model.sparse_centers_
    tracemalloc.start()
    try:
        row = model.cluster_centers_[3]
        assert tracemalloc.get_traced_memory()[0] > 100e6
        assert np.array_equal(model.predict(X), model.labels_)
        row[-1] += 9 * edits
        del row
        assert tracemalloc.get_traced_memory()[0] < 10e6
    finally:
        tracemalloc.stop()
    assert abs(model.sparse_centers_ - expected).sum() == 9 * edits
    assert (3 in model.predict(X)) != edits


FEW = noise(60, 8)
EDITS = {
    "fewer columns": lambda values: values[..., :5] if values.ndim > 1 else values[:1] + 99,
    "more columns": lambda values: np.concatenate([values, values - 99], axis=-1),
    "no rows": lambda values: values[:0],
    "flat": lambda values: values.ravel() if values.ndim > 1 else values[:, None],
    "NaN": lambda values: values * np.nan,
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize(
    ("model", "name", "rows"),
    [
        (fm.KMedoids(3, "manhattan"), "cluster_centers_", sparse.csr_array(FEW)),
        (fm.KMedoids(3, "manhattan"), "cluster_centers_", FEW),
        (fm.KMedoids(3, "cosine"), "cluster_centers_", sparse.csr_array(FEW)),
        (fm.KMedoids(3, "precomputed"), "medoid_indices_", pairwise_distances(FEW)),
        (fm.KMeansConstrained(3, 5), "cluster_centers_", FEW),
        (fm.BisectingKMeans(3), "cluster_centers_", FEW),
        (fm.GaussianMixture(2), "means_", FEW),
        (fm.ProductQuantizer(1, 3), "codebooks_", FEW),
        (fm.KModes(3), "categorical_", FEW.round()),
    ],
)
def test_no_edited_attribute_reaches_a_kernel_unchecked(model, name, rows, edit):
    values = getattr(model.fit(rows), name)
    setattr(model, name, EDITS[edit](values.toarray() if sparse.issparse(values) else values))
    with pytest.raises(ValueError):
        (model.predict if hasattr(model, "predict") else model.transform)(rows)
