"""Tables, terms and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer

from fleetmeans import KMeans, choose_k, describe_clusters, hashed_names, plot, top_terms
from tests.samples import ESTIMATORS, FORMS, noise, text

POSTS = [
    "the the the orbit moon",
    "the the the moon rocket",
    "the the the bat pitch",
    "the the the pitch run",
]


def test_top_terms_leave_out_the_words_common_to_all():
    vectorizer = TfidfVectorizer()
    X = vectorizer.fit_transform(POSTS)
    model = KMeans(2, init=X[[0, 2]]).fit(X)
    names = list(vectorizer.get_feature_names_out())
    assert names[model.cluster_centers_[0].argmax()] == "the"
    for terms in vectorizer, names, vectorizer.vocabulary_:
        assert top_terms(model, terms) == [["moon", "orbit", "rocket"], ["pitch", "bat", "run"]]
    assert top_terms(model, [None if name == "moon" else name for name in names], 1) == [
        ["orbit"],
        ["pitch"],
    ]
    for terms, cause in (
        (names[1:], "7 features, but there are 6"),
        (HashingVectorizer(), "no names"),
    ):
        with pytest.raises(ValueError, match=cause):
            top_terms(model, terms)


def test_hashed_columns_are_named_from_a_sample():
    hasher, counter = (
        HashingVectorizer(ngram_range=(1, 2)),
        TfidfVectorizer(ngram_range=(1, 2), use_idf=False),
    )
    found = []
    for X, terms in (
        (hasher.transform(POSTS), hashed_names(hasher, POSTS)),
        (counter.fit_transform(POSTS), counter),
    ):
        found.append(
            [set(some) - {"the"} for some in top_terms(KMeans(2, init=X[[0, 2]]).fit(X), terms)]
        )
    assert found[0] == found[1]
    assert {"moon", "orbit moon"} <= found[0][0]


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
    }
    pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(expected), check_dtype=False)
    assert pl.DataFrame(table).columns == list(expected)
    weighted = describe_clusters(
        model, X, features=pd.DataFrame({"age": [10, 0, 20, 99, 0]}), sample_weight=[3, 1, 1, 0, 1]
    )
    assert (weighted["age"][0], weighted["inertia"][0], weighted["size"][0]) == (12.5, 7, 2)
    assert ("x1" in describe_clusters(model, X)) != sparse.issparse(X)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "X", [noise(300, 1), noise(300, 2), noise(300, 9), text(300)], ids=["1", "2", "9", "csr"]
)
def test_clusters_and_convergence(estimator, X):
    model, ax = estimator(4, random_state=0).fit(X), plt.gca()
    assert plot.clusters(model, X, ax, max_points=100) is ax
    assert [len(dots.get_offsets()) for dots in ax.collections] == [100, 4]
    assert ax.get_title("right") == "100 of 300 rows"
    assert np.array_equal(plot.convergence(model).lines[0].get_ydata(), model.history_["inertia"])


def test_steps_trace_the_real_fit():
    X = noise(200, 2)
    ax = plot.steps(KMeans(3, random_state=0), X, n_steps=2)
    ends = [line.get_xydata()[-1] for line in ax.lines]
    np.testing.assert_allclose(ends, KMeans(3, random_state=0, max_iter=2).fit(X).cluster_centers_)


def test_curves_show_the_sweep():
    sweep = choose_k(noise(100, 2), range(1, 6))
    np.testing.assert_equal(plot.elbow(sweep).lines[0].get_ydata(), sweep.inertias)
    np.testing.assert_equal(plot.silhouette_curve(sweep).lines[0].get_ydata(), sweep.silhouettes)


def test_users_text_is_not_read_as_math():
    names = [r"$\nosuch{ to $5", r"cost $\ in $"]
    frame = pd.DataFrame(noise(60, 2), columns=names)
    model = KMeans(2).fit(frame)
    for ax in (
        plot.clusters(model, frame, names=names),
        plot.silhouettes(frame, np.array(names)[model.labels_]),
    ):
        ax.figure.canvas.draw()
        assert set(names) <= {label.get_text() for label in [*ax.texts, *ax.get_yticklabels()]}
