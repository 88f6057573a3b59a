"""K-Means, DBSCAN, Ward and Gaussian mixtures on four shapes. Needs pandas and matplotlib."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from fleetmeans import (
    DBSCAN,
    AgglomerativeClustering,
    GaussianMixture,
    KMeans,
    describe_clusters,
    plot,
)


def compare():
    blobs, groups = make_blobs(600, centers=3, random_state=170)
    shapes = {
        "blobs": (blobs, groups),
        "stretched": (blobs @ [[0.6, -0.6], [-0.4, 0.8]], groups),
        "moons": make_moons(600, noise=0.06, random_state=0),
        "circles": make_circles(600, noise=0.05, factor=0.5, random_state=0),
    }
    _, axes = plt.subplots(4, 4, figsize=(11, 10), layout="constrained")
    agreement = {}
    for row, (shape, (X, truth)) in zip(axes, shapes.items(), strict=True):
        X = scale(X)
        k = truth.max() + 1
        models = (
            KMeans(k, random_state=0),
            DBSCAN(0.22),
            AgglomerativeClustering(k),
            GaussianMixture(k, n_init=3, random_state=0),
        )
        for ax, model in zip(row, models, strict=True):
            labels = model.fit_predict(X)
            name = type(model).__name__
            agreement[shape, name] = adjusted_rand_score(truth, labels)
            ax.scatter(*X.T, c=[f"C{label}" if label >= 0 else "black" for label in labels], s=6)
            ax.set(
                title=f"{name}\nagreement {max(agreement[shape, name], 0):.2f}",
                xticks=[],
                yticks=[],
            )
        row[0].set_ylabel(shape)
    return agreement


def core_border_noise(ax):
    X, _ = make_moons(200, noise=0.1, random_state=0)
    model = DBSCAN(0.18, min_samples=6).fit(X)
    core = np.isin(np.arange(len(X)), model.core_sample_indices_)
    for name, rows, marker in (
        ("core", core, "o"),
        ("border", ~core & (model.labels_ >= 0), "."),
        ("noise", model.labels_ < 0, "x"),
    ):
        ax.scatter(*X[rows].T, marker=marker, label=name)
    ax.legend()


def customer_segments(ax):
    habits = [[24, 25, 75], [45, 55, 50], [33, 90, 82], [55, 88, 18]]
    made_up, _ = make_blobs(200, centers=habits, cluster_std=6, random_state=0)
    customers = pd.DataFrame(made_up, columns=["age", "income", "spending"])
    X = scale(customers)
    tree = AgglomerativeClustering(4).fit(X)
    plot.dendrogram(tree, ax, max_leaves=25)
    segments = pd.DataFrame(describe_clusters(tree, X, features=customers))
    print(segments.round(1).to_string(index=False))
    return segments


def main():
    agreement = compare()
    _, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    core_border_noise(axes[0])
    return agreement, customer_segments(axes[1])


if __name__ == "__main__":
    main()
    plt.show()
