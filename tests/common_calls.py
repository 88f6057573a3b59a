"""Every public call. The kernels that they need on the usual dtypes are the registry of signatures.

An install has those kernels, their general versions for the rare dtypes, and no others. After a
change to a kernel's arguments, `python -m tests.common_calls` writes the registry anew.
"""

import contextlib
import copy

import numpy as np
from scipy import sparse

import fleetmeans as fm
from fleetmeans.engine.data.layout import DenseLayout
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime import loader, signatures
from fleetmeans_kernels.runtime.signatures import kernel_of
from tests.blocks import LocalBlocks
from tests.samples import DENSE_WAYS, ROOT, noise, text

REGISTRY = ROOT / "kernels/fleetmeans_kernels/signatures.txt"
HEADING = (
    "# The signatures that are built ahead. `python -m tests.common_calls` writes this file.\n"
)


#: The features with which each dense way is taken.
FEATURES = dict.fromkeys(DENSE_WAYS, 70) | {"direct": 5, "kdtree": 2, "flat-float32": 5}
#: The kernels whose general version would make a fit measurably slower.
HOT_KERNELS = "assign_sparse", "assign_few_centers", "apply_sparse_moves", "try_candidate"
#: The rare rows that users have most, each after the usual rows whose kernels it resembles. SciPy
#: often keeps 64-bit indices, and `CountVectorizer` gives int64.
FREQUENT_ROWS = (
    ("SparseRows(float32[1], int32[1], int32[1]", "SparseRows(float32[1], int64[1], int64[1]"),
    ("SparseRows(float64[1], int32[1], int32[1]", "SparseRows(float64[1], int64[1], int64[1]"),
    ("SparseRows(float64[1], int32[1], int32[1]", "SparseRows(int64[1], int32[1], int32[1]"),
    ("SparseRows(float64[1], int32[1], int32[1]", "SparseRows(int64[1], int64[1], int64[1]"),
    ("DenseRows(float64[2]", "DenseRows(uint8[2]"),
    ("DenseRows(float64[2]", "DenseRows(int64[2]"),
)


def use(model, X):
    """Call what a fitted K-Means model offers."""
    other = X.astype(np.float32 if X.dtype == np.float64 else np.float64)
    for rows in X, other, X[:1], other[:1]:
        model.predict(rows), model.transform(rows), model.score(rows)
        fm.describe_clusters(model, rows)
        model.nearest(rows, 2), model.nearest(rows[:1], model.n_clusters)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X).partial_fit(other)
    model.cluster_centers_[0] += 1
    model.predict(X), model.sparse_centers_


def kmeans_calls(X, k):
    for metric in "euclidean", "cosine":
        use(fm.KMeans(k, metric=metric, random_state=0).fit(X), X)
        use(fm.MiniBatchKMeans(k, metric=metric, random_state=0).fit(X, sample_weight=2), X)
    stream = fm.MiniBatchKMeans(k, random_state=0)
    for first in range(0, X.shape[0], 100):
        stream.partial_fit(X[first : first + 100])
    labels = stream.predict(X)
    by_topic = fm.MiniBatchKMeans(k, random_state=0)
    for rows in np.array_split(labels.argsort(), 6):  # each batch brings new topics
        by_topic.partial_fit(X[rows])
    earlier = copy.copy(stream)
    stream.partial_fit(X[:100])
    earlier.predict(X)  # takes the step back
    fm.KMeans(k, init="k-means||", refine=True, algorithm="elkan", random_state=0).fit(X)
    fm.KMeans(k, init=X[np.zeros(k, int)], verbose=True).fit(X)  # refills
    use(fm.BisectingKMeans(3, random_state=0).fit(X), X)
    use(fm.HierarchicalKMeans(k, random_state=0).fit(X), X)


def family_calls(X):
    for metric in "euclidean", "cosine":
        fm.choose_k(X, [2, 3], metric=metric, random_state=0)
        fm.DBSCAN(metric=metric).fit(X)
        model = fm.KMeansConstrained(5, 55, 65, n_init=1, metric=metric, random_state=0).fit(X)
        for rows in X, X.astype(np.float32 if X.dtype == np.float64 else np.float64):
            model.predict(rows)
        fm.KMeansConstrained(100, 3, 3, n_init=1, max_iter=1, metric=metric, random_state=0).fit(X)
    for metric in "euclidean", "manhattan", "cosine":
        fm.KMedoids(3, metric, random_state=0).fit(X)
    fm.davies_bouldin_score(X, np.arange(300) % 3)
    if not sparse.issparse(X):
        for table in X.round(), X:  # with few codes and with many
            fm.KPrototypes(2, n_init=1).fit(table, categorical=0)
        fm.GaussianMixture(2, random_state=0).fit(X).predict(X)
        for linkage in "single", "average", "ward":
            fm.AgglomerativeClustering(linkage=linkage).fit(X)


def own_versions(usual_ones):
    """Yield the signatures for rare dtypes that get code of their own, for the sake of speed."""
    for one in usual_ones:
        if kernel_of(one).__name__ in HOT_KERNELS:
            for usual, rare in FREQUENT_ROWS:
                yield one.replace(usual, rare)


def main():
    """Make the calls, and return the signatures that they have needed."""
    for dtype in np.float32, np.float64:
        with forced(all_threads=True):
            fm.KMeans(2, n_threads=2).fit(noise(9, 2))
        for way, d in FEATURES.items():
            with forced(**DENSE_WAYS[way]):
                kmeans_calls(noise(1500, d, dtype=dtype), 40)
        for d in 2, 5, 70:
            family_calls(noise(300, d, dtype=dtype))
        fm.DBSCAN(1e-9).fit(noise(300, 12, dtype=dtype))  # a radius that only float64 resolves
        alike = noise(9000, 70, dtype=dtype) + 1e3 * (np.arange(9000) % 2)[:, None].astype(dtype)
        fm.kmeans_plusplus(alike, 40, random_state=0)  # integers give way to one another
        fm.KMeans(2, random_state=0).fit(np.asfortranarray(noise(20_000, 3, dtype=dtype)))
        fm.KMeans(3, init="optimal").fit(noise(50, 1, dtype=dtype))
        X = noise(2000, 8, dtype=dtype)
        fm.ProductQuantizer(2, 8, random_state=0).fit_transform(X)
        for X, k in (
            (text(dtype=dtype), 70),
            (text(dtype=dtype), 40),
            (text(600, 60, dtype=dtype), 3),
        ):
            kmeans_calls(X, k)
            family_calls(X[:300])
            LocalBlocks(X).fit(k, random_state=0)
            giant = sparse.vstack([X, X[:1] * 1e6], "csr")  # sums that it leaves are built anew
            fm.KMeans(2, init=giant[[0, 0]]).fit(giant)
            with forced(without=["inverted_index", "two_centers", "float16"]):
                kmeans_calls(X, k)
    for dtype in np.uint8, np.uint16:  # rows are copied by the size of their values
        DenseLayout(np.zeros((50, 3), dtype, "F"), Team())
    return sorted({*loader.addresses, *own_versions(loader.addresses)})


if __name__ == "__main__":
    signatures.listed = frozenset  # which is empty, so that no general kernel stands in for another
    with contextlib.redirect_stdout(None):
        REGISTRY.write_text(HEADING + "".join(f"{line}\n" for line in main()))
