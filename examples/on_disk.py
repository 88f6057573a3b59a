"""Cluster float16 rows straight from a file, within a small memory budget."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import make_blobs

from fleetmeans import KMeans


def main(folder):
    rows, truth = make_blobs(100_000, 80, centers=20, random_state=0)
    np.save(Path(folder, "rows.npy"), rows.astype(np.float16))

    X = np.load(Path(folder, "rows.npy"), mmap_mode="r")
    model = KMeans(20, init="k-means||", max_memory=2_000_000, random_state=0).fit(X)
    print(f"{model.n_iter_} iterations, inertia {model.inertia_:.4g}")
    return model, truth


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
