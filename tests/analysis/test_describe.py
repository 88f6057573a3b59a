import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.cluster
from imblearn import FunctionSampler
from imblearn.pipeline import make_pipeline as with_samplers
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fleetmeans import DBSCAN, KMeans, ProductQuantizer, describe_clusters
from tests.samples import FORMS, noise

DAY = datetime.datetime(2020, 1, 1)
PEOPLE = {
    "x": [0.0, 1, 5, 100, 101, 102],
    "age": [20, None, 40, 50, 60, 100],
    "city": ["Oslo", "Oslo", "Rome", None, None, None],
    "since": [DAY, DAY.replace(day=3), None, DAY, DAY, DAY.replace(day=4)],
    "member": [True, False, None, True, True, True],
}


@pytest.mark.parametrize("form", FORMS)
def test_describe_clusters(form):
    X, model = (
        form(np.array([[0.0, 0], [9, 1], [3, 0], [1, 0], [11, 1]])),
        KMeans.from_centers([[1, 0], [10, 1], [99, 99]]),
    )
    table = describe_clusters(model, X, feature_names=["size", None], n_typical=2)
    expected = {
        "cluster": [0, 1, 2],
        "size": [3, 2, 0],
        "inertia": [5, 2, 0],
        "typical_rows": [[3, 0], [1, 4], []],
        "size_mean": [4 / 3, 10, np.nan],
        "size_mean_overall": [4.8] * 3,
    }
    if not sparse.issparse(X):
        expected |= {"size_mean_median": [1, 10, np.nan], "size_mean_median_overall": [3] * 3}
    pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(expected), check_dtype=False)
    assert pl.DataFrame(table).columns == list(expected)
    weighted = describe_clusters(
        model, X, features=pd.DataFrame({"age": [10, 0, 20, 99, 0]}), sample_weight=[3, 1, 1, 0, 1]
    )
    assert (weighted["age"][0], weighted["inertia"][0], weighted["size"][0]) == (12.5, 7, 2)
    assert ("x1" in describe_clusters(model, X)) != sparse.issparse(X)


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame(PEOPLE, index=list("abcdef")), pl.DataFrame(PEOPLE)],
    ids=["pandas", "polars"],
)
def test_a_pipeline_on_a_table_with_text_dates_and_gaps(frame):
    numbers = make_column_transformer((StandardScaler(), ["x"]))
    pipeline = make_pipeline(numbers, KMeans(2, init=[[-1], [1]])).fit(frame)
    columns = describe_clusters(pipeline, frame, n_typical=1)
    table = pd.DataFrame(columns).to_dict("list")
    assert table["typical_rows"] == ([["b"], ["e"]] if hasattr(frame, "index") else [[1], [4]])
    assert (table["age"], table["age_median"]) == ([30, 70], [30, 60])
    assert (table["age_overall"], table["age_median_overall"]) == ([54, 54], [50, 50])
    assert (columns["city"], columns["city_overall"]) == (["Oslo", None], ["Oslo", "Oslo"])
    assert (table["city_share"][0], table["city_share_overall"][0]) == (2 / 3, 2 / 3)
    assert (table["since"], table["since_median"][1]) == ([DAY.replace(day=2)] * 2, DAY)
    assert table["member"] == [0.5, 1]
    assert pl.DataFrame(columns).columns == list(table)


def test_weights_count_as_repeats():
    X, weights = noise(60, 2), np.arange(60) % 4
    model, words = (
        KMeans(3, random_state=0).fit(X),
        pd.DataFrame({"x": X[:, 0], "word": list("aab") * 20}),
    )
    weighted = describe_clusters(model, X, features=words, sample_weight=weights)
    repeated = describe_clusters(
        model, X.repeat(weights, axis=0), features=words.loc[words.index.repeat(weights)]
    )
    for name in "inertia", "x", "x_median", "x_median_overall", "word_share":
        np.testing.assert_allclose(weighted[name], repeated[name])


def test_documents_have_no_features_and_noise_is_left_out():
    posts = pd.Series(["moon orbit", "moon", "bat", "bat run"], index=[10, 20, 30, 40])
    table = describe_clusters(
        make_pipeline(TfidfVectorizer(), KMeans(2, n_init=5, random_state=0)).fit(posts), posts
    )
    assert list(table) == ["cluster", "size", "inertia", "typical_rows"]
    assert sorted(map(sorted, table["typical_rows"])) == [[10, 20], [30, 40]]
    X = [[0], [1], [50], [99], [100]]
    table = describe_clusters(DBSCAN(1, min_samples=2).fit(X), X)
    assert (table["x0"].tolist(), table["x0_overall"][0]) == ([0.5, 99.5], 50)


@pytest.mark.parametrize("make", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_time_zones_and_lists(make):
    times = pd.to_datetime([DAY] * 2).tz_localize("Asia/Tokyo")
    frame = make(pd.DataFrame({"at": times, "tags": [np.array(["a", "b"])] * 2}))
    model = KMeans(1).fit(X := [[0], [1]])
    assert describe_clusters(model, X, features=frame, feature_names=["at", None])["at"][0] == DAY
    with pytest.raises(TypeError, match="column 'tags'"):
        describe_clusters(model, X, features=frame)


def test_features_in_another_order_are_warned_of():
    frame = pd.DataFrame(noise(9, 2))
    with pytest.warns(UserWarning, match="by position"):
        describe_clusters(KMeans(2).fit(frame), frame, features=frame[::-1])


def test_the_centers_of_another_library_are_used_and_its_samplers_skipped():
    pipeline = with_samplers(FunctionSampler(validate=False), sklearn.cluster.KMeans(3))
    table = describe_clusters(pipeline.fit(X := noise(90, 2), np.arange(90) % 2), X[:2])
    assert len(table["cluster"]) == 3
    assert table["inertia"].sum() == pytest.approx(-pipeline[-1].score(X[:2]))


@pytest.mark.parametrize("model", [ProductQuantizer(2, 4), StandardScaler()])
def test_a_model_without_clusters_is_refused(model):
    X = noise(50, 4)
    with pytest.raises(TypeError, match="has no clusters"):
        describe_clusters(model.fit(X), X)
