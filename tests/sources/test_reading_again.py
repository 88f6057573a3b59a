"""Where a source cannot be kept, KMeans reads it again for each pass."""

import collections
import tracemalloc
import weakref

import numpy as np
import pytest

from fleetmeans import Chunks, KMeans
from tests import naive
from tests.samples import blobs, noise, text

pytestmark = pytest.mark.usefixtures("no_temporary_folder", "no_memory_for_rows")
CUTS = [slice(0, 400), slice(400, 400), slice(400, 401), slice(401, None)]
X = noise(1200, 5)


def pieces(rows):
    return Chunks(CUTS, lambda cut: rows[cut])


@pytest.mark.parametrize(
    "rows", [X, X.astype(np.float32), text(1200, 900)], ids=["dense", "float32", "csr"]
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weights", [None, np.arange(1200) % 4 * (np.arange(1200) > 400)])
def test_the_result_is_that_in_memory(rows, metric, weights):
    start = rows[[401, 402, 403, 405, 406, 407]]
    whole, parts = (
        KMeans(6, init=start, metric=metric).fit(one, sample_weight=weights)
        for one in (rows, pieces(rows))
    )
    assert np.array_equal(parts.labels_, whole.labels_)
    assert np.array_equal(parts.predict(pieces(rows)), whole.labels_)
    assert (parts.n_iter_, parts.inertia_) == (whole.n_iter_, pytest.approx(whole.inertia_))
    assert parts.cluster_centers_.dtype == whole.cluster_centers_.dtype
    np.testing.assert_allclose(parts.cluster_centers_, whole.cluster_centers_, atol=1e-6)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_seeding_and_restarts_find_the_blobs(init):
    rows, truth, _ = blobs(1200, k=4)
    model = KMeans(4, init=init, n_init=8, random_state=0).fit(pieces(rows))
    assert naive.same_partition(model.labels_, truth)
    assert np.array_equal(model.labels_, model.predict(rows))


def test_an_empty_cluster_is_refilled_as_in_memory():
    whole, parts = (KMeans(4, init=X[[0, 0, 0, 1]]).fit(one) for one in (X, pieces(X)))
    assert np.array_equal(parts.labels_, whole.labels_)


def test_one_chunk_is_held_at_a_time():
    loaded = []

    def load(at):
        assert not any(chunk() is not None for chunk in loaded)
        loaded.append(weakref.ref(chunk := noise(2000, 100, at)))
        return chunk

    KMeans(5, max_iter=2, random_state=0).fit(Chunks(range(2), load))
    tracemalloc.start()
    KMeans(5, max_iter=2, random_state=0).fit(Chunks(range(40), load))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 2000 * 100 * 8 + 32 * 80_000


class Drifting:
    def __init__(self, change):
        self.change, self.reads = change, 0

    def __iter__(self):
        self.reads += 1
        return iter([X[:600], X[600:]] if self.reads < 3 else self.change([X[:600], X[600:]]))


@pytest.mark.parametrize(
    ("model", "source", "cause"),
    [
        (KMeans(2, refine=True), pieces(X), "refine"),
        (KMeans(2), [X, X * np.nan], "chunk 1.*NaN"),
        (KMeans(2), Drifting(lambda chunks: chunks[::-1]), "other rows"),
        (KMeans(2), Drifting(lambda chunks: chunks[:1]), "other rows"),
        (KMeans(2), Drifting(lambda chunks: chunks * 2), "other rows"),
    ],
)
def test_a_bad_source_names_the_cause(model, source, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(source)


@pytest.mark.parametrize("constant", [1.7e9, 1.7e15, 1.7e18])
def test_a_large_constant_column_changes_nothing(constant):
    rows = blobs(1500, 6, 5)[0]
    plain, wide = KMeans(20, init=rows[:20]).fit(rows), np.c_[rows, np.full(1500, constant)]
    for form in (
        wide,
        collections.deque(np.array_split(wide, 7)),
    ):  # tol is for a mean over the columns
        model = KMeans(20, init=wide[:20], tol=7e-4 / 6).fit(form)
        assert (model.n_iter_, model.labels_.tolist()) == (plain.n_iter_, plain.labels_.tolist())
        assert (model.cluster_centers_[:, -1] == constant).all()
