"""Points with up to three features go through a tree, and get the general path's results."""

import numpy as np
import pytest

from fleetmeans import DBSCAN, linkage
from fleetmeans.engine.forcing import forced
from tests.samples import blobs, noise

SHAPES = {
    "noise": lambda d: noise(3000, d),
    "blobs": lambda d: blobs(3000, d, 9)[0] / 4,
    "grid": lambda d: (noise(3000, d) * 8).round() / 8,
    "repeats": lambda d: noise(30, d)[np.arange(3000) % 30],
    "line": lambda d: noise(3000, 1) ** 3 * np.ones(d),
    "offset": lambda d: noise(3000, d) + 1e9,
    "outlier": lambda d: np.vstack([noise(3000, d), np.full(d, 1e30)]),
    "float32": lambda d: noise(3000, d, dtype=np.float32),
    "two": lambda d: noise(2, d),
}
each_shape = pytest.mark.parametrize("shape", SHAPES)
each_width = pytest.mark.parametrize("d", [1, 2, 3])


@each_shape
@each_width
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_dbscan(shape, d, metric, all_threads):
    X = SHAPES[shape](d)
    for eps, weights in (0.125, None), (0.25, np.arange(len(X)) % 3), (4, None):
        model = DBSCAN(eps, min_samples=12, metric=metric, n_jobs=3)
        labels, cores = model.fit_predict(X, sample_weight=weights), model.core_sample_indices_
        with forced(without=["point_tree"]):
            assert np.array_equal(model.fit_predict(X, sample_weight=weights), labels)
        assert np.array_equal(model.core_sample_indices_, cores)


@each_shape
@each_width
def test_single_linkage(shape, d, all_threads):
    tree = linkage(X := SHAPES[shape](d))
    with forced(without=["point_tree"]):
        general = linkage(X)
    np.testing.assert_allclose(tree[:, 2], general[:, 2], rtol=5e-16)
    if len(np.unique(tree[:, 2])) == len(tree):
        assert np.array_equal(tree[:, :2], general[:, :2])
