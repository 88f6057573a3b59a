import numpy as np
import pytest

from fleetmeans.engine.assign.cheapest import find_cheapest
from fleetmeans_kernels.assign.cheapest import NONE_CHEAPER
from tests.samples import HARD, dataset, noise, text

ROWS = {
    **{kind: lambda make=make: make(noise(500, 40)) for kind, make in HARD.items()},
    "documents": lambda: text(500, 3000),
    "short documents": lambda: text(500, 3000, length=3),
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [3, 150])
def test_a_row_gets_the_cheapest_center_by_the_reference(rows, metric, k):
    data = dataset(ROWS[rows](), metric=metric).positive()
    rng = np.random.default_rng(k)
    centers = data.space.place(data.take(np.arange(k)).astype(np.float64))
    some = np.flatnonzero(np.arange(k) % 3)
    shares = rng.choice([0.5, 0.75, 0.99], k)
    costs = np.array(
        [data.space.own_distances(centers, np.full(data.n, j, np.int32)) for j in some]
    ).T
    costs *= shares[some]
    own = costs.min(axis=1) * rng.choice([0.9, 1, 1 + 1e-12, 3], data.n)
    found = find_cheapest(data, centers, some, shares, own)
    assert np.array_equal(found.cost, np.minimum(own, costs.min(axis=1)))
    cheapest = np.where(costs.min(axis=1) < own, some[costs.argmin(axis=1)], NONE_CHEAPER)
    assert np.array_equal(found.center, cheapest)
