"""Random starts are NumPy's, and so scikit-learn's."""

import numpy as np
import pytest

from fleetmeans.engine.seed.random import random_rows
from tests.samples import dataset, noise


@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 2), (3, 2), (50, 20), (300, 300), (20_000, 900)])
def test_random_rows_are_those_of_choice(n, k):
    data = dataset(noise(n, 1))
    for seed in range(30):
        ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
        expected = theirs.choice(n, k, replace=False, p=np.full(n, 1 / n))
        assert np.array_equal(random_rows(data, k, ours), expected)
        assert ours.random_sample() == theirs.random_sample()
