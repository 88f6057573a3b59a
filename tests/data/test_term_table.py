import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine.data.matrices import compress
from fleetmeans.engine.runtime.team import Team
from tests.samples import dataset, noise, shard_of, text


@pytest.mark.parametrize("k", [1, 4, 16, 17, 70])
def test_centers_come_out_as_they_went_in(k, all_threads):
    X = text(200)
    centers = dataset(X).space.place(X[:k])
    assert (centers.export() != X[:k]).nnz == 0
    np.testing.assert_allclose(centers.squares(), 1)


@pytest.mark.parametrize("d", [1, 15, 16, 50])
def test_compress_equals_scipy(d):
    X = noise(9, d) * (noise(9, d, 1) > 0)
    assert (compress(X, Team(2)) != sparse.csr_array(X)).nnz == 0


def test_squares_have_the_same_bits_in_fit_and_in_predict():
    X = text()
    data = dataset(X)
    shard = shard_of(data, X[:30], "auto", 9)
    for _ in range(4):
        shard.assign()
        shard.update_centers()
    shard.updater.settle()
    again = data.space.place(shard.centers.export())
    assert again.form.values.size != shard.centers.form.values.size
    assert np.array_equal(again.form.square[:, :30], shard.centers.form.square[:, :30])


def test_unused_columns_take_no_room():
    X = text(300)
    wide = sparse.csr_array((X.data, X.indices * 150, X.indptr), (300, 1 << 20))
    assert shard_of(dataset(wide), wide[:100], "auto", 9).centers.form.values.size < 5 * X.nnz
