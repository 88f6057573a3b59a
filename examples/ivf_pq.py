"""Train an IVF-PQ index, hand it to faiss, and compare it with one that faiss has trained."""

import time

import faiss
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

from fleetmeans import HierarchicalKMeans, KMeans, ProductQuantizer

#: The rows that the product quantizer learns from, as in faiss.
SAMPLE = 65_536


def train_with_faiss(index, X):
    index.train(X)


def train_with_fleetmeans(index, X):
    coarse = HierarchicalKMeans(index.nlist, compute_labels=False, random_state=0).fit(X)
    sample = X[np.random.default_rng(0).permutation(len(X))[:SAMPLE]]
    residuals = sample - coarse.cluster_centers_[coarse.predict(sample)]
    fine = ProductQuantizer(index.pq.M, init="random", random_state=0).fit(residuals)
    index.quantizer.add(coarse.cluster_centers_)
    faiss.copy_array_to_vector(fine.codebooks_.ravel(), index.pq.centroids)
    index.is_trained = True
    index.precompute_table()


def main(X, queries, lists=2048, subspaces=16):
    """Return for each trainer the share of queries whose nearest row is among the first ten."""
    nearest, _ = KMeans.from_centers(X).nearest(queries)
    recalls = []
    for train in train_with_fleetmeans, train_with_faiss:
        index = faiss.IndexIVFPQ(faiss.IndexFlatL2(X.shape[1]), X.shape[1], lists, subspaces, 8)
        start = time.perf_counter()
        train(index, X)
        seconds = time.perf_counter() - start
        index.add(X)
        index.nprobe = 16
        _, found = index.search(queries, 10)
        recalls.append((found == nearest).any(axis=1).mean())
        print(f"{train.__name__:22}{seconds:6.2f} s   recall at ten {recalls[-1]:.3f}")
    return recalls


def photo_patches(n):
    """Return pieces of 8 x 4 pixels, of one photo and in random order."""
    patches = extract_patches_2d(load_sample_image("china.jpg"), (8, 4))
    chosen = np.random.default_rng(0).choice(patches, n, replace=False)
    return chosen.reshape(n, -1).astype(np.float32)


if __name__ == "__main__":
    rows = photo_patches(205_000)
    main(rows[:200_000], rows[200_000:])
