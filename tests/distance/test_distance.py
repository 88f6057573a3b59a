from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from fleetmeans import KMeans, silhouette_samples
from tests import naive
from tests.samples import FORMS, dataset, noise, text


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [1, 15, 16, 17, 70])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_distances_match_the_oracle(form, d, metric):
    X, start, labels = noise(37, d), noise(19, d, seed=1), np.arange(37, dtype=np.int32) % 19
    X[np.abs(X) < 0.5] = 0
    data, expected = dataset(form(X), metric=metric), naive.costs(X, start, metric)
    centers = data.space.place(start)
    own, table = data.space.own_distances(centers, labels), data.space.all_distances(centers)
    own, table = (own / 2, table) if metric == "cosine" else (own, table**2)
    np.testing.assert_allclose(own, expected[np.arange(37), labels], rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(table, expected, rtol=1e-12, atol=1e-15)


def test_sparse_remainder_survives_a_huge_offset():
    X, start = sparse.csr_array([[1.7e9 + 0.25, 0, 1.7e9]]), np.array([[1.7e9, 1e-3, 1.7e9 + 1]])
    exact = sum(
        (Fraction(x) - Fraction(c)) ** 2 for x, c in zip(X.toarray()[0], start[0], strict=True)
    )
    data = dataset(X)
    assert data.space.own_distances(data.space.place(start), np.zeros(1, np.int32))[
        0
    ] == pytest.approx(exact, rel=1e-12)


def test_a_sparse_row_is_at_zero_from_itself():
    data = dataset(X := text(100))
    assert not data.space.own_distances(data.space.place(X), np.arange(100, dtype=np.int32)).any()


def test_every_float16_is_read_exactly():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    X = np.resize(values[np.isfinite(values)], (4000, 17))  # a vector and a scalar tail
    data, start = dataset(X), X.astype(np.float64)
    assert not data.space.own_distances(
        data.space.place(start), np.arange(4000, dtype=np.int32)
    ).any()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("dtype", "giant"), [(np.float32, 1e37), (np.float64, 1e129)])
def test_no_rows_result_depends_on_another_row_of_its_batch(form, metric, dtype, giant):
    X = noise(200, 20, dtype=dtype)
    model, mixed = (
        KMeans(5, metric=metric, random_state=0).fit(form(X)),
        form(np.vstack([X, np.full((1, 20), giant, dtype)])),
    )
    for method in model.predict, model.transform:
        assert np.array_equal(method(mixed)[:-1], method(form(X)))
    assert np.isfinite(model.transform(mixed)).all()
    ours = silhouette_samples(mixed, np.append(model.labels_, 5))[:-1]
    np.testing.assert_allclose(ours, silhouette_samples(form(X), model.labels_), atol=1e-5)
