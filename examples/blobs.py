"""Four blobs: choosing k, why the start matters, and three ways for K-Means to fail."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from fleetmeans import KMeans, choose_k, plot


def main():
    X, _ = make_blobs(300, centers=4, cluster_std=0.9, random_state=0)
    sweep = choose_k(X, range(1, 9), n_init=10, random_state=0)
    good = sweep.models[4]
    poor = KMeans(4, init="random", n_init=1, random_state=5).fit(X)
    print(sweep)
    print(f"Ten starts reach {good.inertia_:.2f}; one unlucky start stops at {poor.inertia_:.1f}")

    _, axes = plt.subplots(3, 4, figsize=(15, 10), layout="constrained")
    for ax, n_steps in zip(axes[0], [0, 1, 2, 10], strict=True):
        plot.steps(KMeans(4, init="random", random_state=2), X, ax, n_steps=n_steps)
    sweep.plot(axes[1, 0])
    plot.silhouettes(X, good.labels_, axes[1, 1])
    plot.clusters(poor, X, axes[1, 2]).set_title("an unlucky start")
    plot.convergence(poor, axes[1, 3])

    for init in "random", "k-means++":
        inertias = [
            KMeans(4, init=init, n_init=1, random_state=seed).fit(X).inertia_ for seed in range(30)
        ]
        failed = sum(inertia > 1.01 * good.inertia_ for inertia in inertias)
        print(f"{init}: {failed} of 30 fail")
        axes[2, 0].plot(sorted(inertias), marker=".", label=init)
    axes[2, 0].set(xlabel="seeds, sorted", ylabel="inertia")
    axes[2, 0].legend()

    stacked_centers = np.array([[0, 0], [0, 4], [0, 8], [0, 12]])
    offsets = X - good.cluster_centers_[good.labels_]
    stretched = stacked_centers[good.labels_] + offsets * [6, 0.5]
    failures = {
        "stretched blobs": stretched,
        "outliers": np.vstack([X, [[25, 25], [-25, 20]]]),
        "unscaled features": X * [100, 1],
    }
    for ax, (title, rows) in zip(axes[2, 1:], failures.items(), strict=True):
        plot.clusters(KMeans(4, n_init=10, random_state=0).fit(rows), rows, ax).set_title(title)
    return sweep, poor


if __name__ == "__main__":
    main()
    plt.show()
