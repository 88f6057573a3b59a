"""Types, gaps and masks are read in one way, wherever a table or an array comes in."""

import datetime
from collections import deque
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fleetmeans as fm
from fleetmeans import plot
from tests.forms import PLAIN

X, LABELS = PLAIN[:, :2], np.arange(16) % 2
FINE, ODD = X.T
DAYS = pd.date_range("2020", periods=16)


def fitted(kind, *args, **options):
    seed = {"random_state": 0} if "random_state" in kind().get_params() else {}
    return lambda X: kind(*args, **seed, **options).fit(X).labels_


def model():
    return fm.KMeans.from_centers(X[:3] + 0.1)


#: Each way in which rows of numbers come in.
CALLS = {
    **{
        kind.__name__: fitted(kind, 2)
        for kind in (
            *(fm.KMeans, fm.MiniBatchKMeans, fm.BisectingKMeans, fm.HierarchicalKMeans),
            *(fm.KMeansConstrained, fm.KMedoids, fm.DBSCAN, fm.AgglomerativeClustering),
        )
    },
    "GaussianMixture": lambda X: fm.GaussianMixture(2, random_state=0).fit(X).means_,
    "ProductQuantizer": lambda X: fm.ProductQuantizer(2, 2, random_state=0).fit_transform(X),
    "partial_fit": lambda X: fm.MiniBatchKMeans(2, random_state=0).partial_fit(X).labels_,
    "fit_transform": lambda X: fm.KMeans(2, random_state=0).fit_transform(X),
    "chunks": lambda X: fm.KMeans(2, init=PLAIN[:2, :2]).fit(fm.Chunks([0], lambda _: X)).labels_,
    "predict": lambda X: model().predict(X),
    "predictor": lambda X: model().predictor()(X),
    "from_centers": lambda X: fm.KMeans.from_centers(X).cluster_centers_,
    "init": lambda rows: fm.KMeans(16, init=rows).fit(X + np.arange(16)[:, None]).labels_,
    "kmeans_plusplus": lambda X: fm.kmeans_plusplus(X, 2, random_state=0)[1],
    "k_means_batched": lambda X: fm.k_means_batched([X, X], 2, random_state=0)[1],
    "linkage": fm.linkage,
    "silhouette": lambda X: fm.silhouette_samples(X, LABELS),
    "their silhouette": lambda X: fm.silhouette_samples(X, LABELS, metric="l1"),
    "davies_bouldin": lambda X: fm.davies_bouldin_score(X, LABELS),
    "choose_k": lambda X: fm.choose_k(X, [2, 3], random_state=0).inertias,
    "describe": lambda X: fm.describe_clusters(model(), X)["size"],
    "plot": lambda X: len(plot.clusters(model(), X).collections),
}
pytestmark = pytest.mark.filterwarnings("ignore:X has feature names")
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def with_odd(frame, column):
    return frame({"fine": FINE, "odd": column})


NUMBERS = {
    "table": with_odd(pa.table, ODD),
    "batch": with_odd(pa.record_batch, ODD),
    "dictionary": with_odd(pa.table, pa.array(ODD).dictionary_encode()),
    "decimal": with_odd(pa.table, list(map(Decimal, ODD))),
    "Int128": with_odd(pl.DataFrame, pl.Series(ODD).cast(pl.Int128)),
    "sparse column": with_odd(pd.DataFrame, pd.arrays.SparseArray(ODD, fill_value=0)),
    "sparse frame": pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "sparse about four": pd.DataFrame(X).astype(pd.SparseDtype(float, 4)),
    "nothing masked": np.ma.masked_equal(X, -9999),
}


@every_call
@pytest.mark.parametrize("form", NUMBERS)
def test_numbers_in_any_form_give_the_plain_result(call, form):
    np.testing.assert_allclose(call(NUMBERS[form]), call(X))


@pytest.mark.parametrize("form", NUMBERS)
def test_they_do_so_beside_categories_too(form):
    ours, plain = (
        fm.KPrototypes(3, random_state=0).fit(rows, categorical=0) for rows in (NUMBERS[form], X)
    )
    assert np.array_equal(ours.labels_, plain.labels_)
    assert fm.KModes(3).fit(NUMBERS[form]).cost_ == fm.KModes(3).fit(X).cost_


TIMES = "must be numbers, but it holds dates or times"
REFUSED = {
    "timestamps": (with_odd(pa.table, DAYS), f"Column 'odd' of .* {TIMES}"),
    "durations": (with_odd(pa.record_batch, DAYS - DAYS[0]), f"Column 'odd' of .* {TIMES}"),
    "clock": (with_odd(pl.DataFrame, [datetime.time(1)] * 16), f"Column 'odd' of .* {TIMES}"),
    "categories": (with_odd(pd.DataFrame, pd.Categorical(DAYS)), f"Column 'odd' of .* {TIMES}"),
    "array": (X.astype(int).astype("M8[s]"), TIMES),
    "list": ([list(row) for row in zip(FINE, DAYS.to_numpy(), strict=True)], TIMES),
    "masked": (np.ma.masked_equal(X, 0), "contains masked values"),
    "masked rows": (list(np.ma.masked_equal(X, 0)), "contains masked values"),
    "queue of masked rows": (deque(np.ma.masked_equal(X, 0)), "contains masked values"),
    "NA": (np.array([[pd.NA, 1], *X[1:]], object), "contains NaN"),
}


@every_call
@pytest.mark.parametrize("form", REFUSED)
def test_what_is_no_number_is_refused_by_name(call, form):
    rows, cause = REFUSED[form]
    with pytest.raises(ValueError, match=cause):
        call(rows)


@pytest.mark.parametrize("frame", [pa.table, pa.record_batch, pl.DataFrame])
@pytest.mark.parametrize("value", [1234.5, 1234, True])
def test_a_null_is_named_by_its_column_and_not_by_its_values(frame, value):
    with pytest.raises(ValueError, match=r"^Input X contains NaN, in column 'odd'\.$"):
        fm.KMeans(2).fit(with_odd(frame, [value] * 15 + [None]))


@pytest.mark.parametrize("values", [np.ma.masked_equal(np.arange(16), 3), DAYS.to_series()])
@pytest.mark.parametrize(
    "call",
    [
        lambda weights: fm.KMeans(2).fit(X, sample_weight=weights),
        lambda weights: fm.KMeans(2).fit([X[:8], X[8:]], sample_weight=weights),
        lambda weights: fm.k_means_batched([X], 2, sample_weight=weights),
        lambda weights: fm.KModes(2).fit(X, sample_weight=weights),
        lambda weights: fm.GaussianMixture(16, weights_init=weights).fit(X),
    ],
)
def test_weights_are_read_in_the_same_way(call, values):
    with pytest.raises(ValueError, match=r"masked values|dates or times"):
        call(values)


def test_masked_labels_and_centers_are_refused():
    with pytest.raises(ValueError, match="labels contains masked"):
        fm.silhouette_score(X, np.ma.masked_equal(np.arange(16) % 3, 2))
    with pytest.raises(ValueError, match="cluster_centers_ contains masked"):
        model().cluster_centers_ = np.ma.masked_equal(X[:3], 0)


@pytest.mark.parametrize("dtype", [float, int, str])
def test_where_gaps_are_taken_a_masked_value_is_one(dtype):
    hidden = np.arange(16)[:, None] % 3 == np.arange(2)
    masked = np.ma.array(np.where(hidden, -9999, X).astype(dtype), mask=hidden)
    ours, plain = (
        fm.KPrototypes(3, random_state=0).fit(rows, categorical=0)
        for rows in (masked, np.where(hidden, np.nan, X))
    )
    assert ours.cost_ == pytest.approx(plain.cost_)


@pytest.mark.parametrize("rows", [{"a": FINE}, fm.KMeans()], ids=["dict", "estimator"])
def test_what_is_no_table_is_refused_as_scikit_learn_refuses_it(rows):
    with pytest.raises(TypeError, match="must be a string or a real number"):
        fm.KMeans(2).fit(rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda start: fm.KMeans(3, init=start),
        lambda start: fm.KMeans.from_centers(start),
        lambda start: fm.KModes(3, init=start),
    ],
)
def test_a_start_with_the_columns_in_another_order_is_refused(make):
    frame = with_odd(pd.DataFrame, ODD)
    with pytest.raises(ValueError, match="columns of init in another order"):
        make(frame[:3]).fit(frame[["odd", "fine"]])
