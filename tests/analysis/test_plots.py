import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fleetmeans import DBSCAN, KMeans, KMedoids, choose_k, plot
from tests.samples import ESTIMATORS, noise, text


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
        plot.profile(model, frame, names=names),
    ):
        ax.figure.canvas.draw()
        labels = ax.get_legend().get_texts() if ax.get_legend() else ax.get_yticklabels()
        assert all(name in " ".join(label.get_text() for label in labels) for name in names)


def test_twenty_numbers_do_not_cover_each_other():
    pipeline = make_pipeline(StandardScaler(), KMeans(20, random_state=0)).fit(X := noise(2000, 30))
    ax = plot.clusters(pipeline, X, names=[f"a long name {j}" for j in range(20)])
    places = [ax.transData.transform(number.xyann) for number in ax.texts]
    assert len(places) == len(ax.get_legend().get_texts()) == 20
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(places, 2)) > 14  # pixels


def test_a_profile_picks_what_sets_the_clusters_apart():
    frame = pd.DataFrame(noise(400, 30)).assign(
        spend=np.repeat([0, 8], 200), city=["Oslo"] * 200 + [None] * 200
    )
    model = KMeans(2, init=[[0], [8]]).fit(rows := frame[["spend"]])
    ax = plot.profile(model, rows, features=frame, max_features=3)
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        "spend",
        "city: missing",
        "city: Oslo",
    ]
    assert ax.images[0].get_array().tolist() == [[-1, 1, 0], [-1, 1, 0], [1, -1, 0]]
    assert [cell.get_text() for cell in ax.texts[:6]] == ["0", "8", "4", "0%", "100%", "50%"]


def test_what_cannot_be_drawn_is_refused_by_name():
    medoids = KMedoids(2).fit(X := noise(30, 2))
    for draw, cause in (
        (lambda: plot.steps(medoids, X), "KMedoids"),
        (lambda: plot.convergence(medoids), "KMedoids"),
        (lambda: plot.elbow(choose_k(X, [2], criterion="bic")), "by silhouettes"),
        (lambda: plot.clusters(DBSCAN(1e-9).fit(X), X), "noise"),
    ):
        with pytest.raises(ValueError, match=cause):
            draw()


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_silhouettes_are_in_the_distance_of_the_model(metric):
    model = KMedoids(3, metric, random_state=0).fit(X := noise(90, 4) + 1)
    mean = plot.silhouettes(X, model).lines[0].get_xdata()[0]
    assert mean == pytest.approx(silhouette_score(X, model.labels_, metric=metric))
