"""Lists of changes to sparse sums, beside dense arithmetic."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans._common.inputs import as_dataset
from fleetmeans.engine.distributed.replica import Replica, Vocabulary
from fleetmeans.engine.update.sparse_shared import SharedSparseSums
from fleetmeans_kernels.update.ledger import COUNT, WEIGHT
from tests.samples import text

K = 40


def as_dense(changes, field, d):
    return sparse.csr_array(
        (getattr(changes, field), changes.terms, changes.starts), (K, d)
    ).toarray()


def empty_sums(data):
    vocabulary = Vocabulary(data.term_counts, data.layout.largest, False, np.inf)
    return Replica(data, sparse.csr_array((K, data.d)), vocabulary, "lloyd")


def test_changes_are_the_difference_of_the_sums():
    X = text()
    n, d = X.shape
    rng = np.random.default_rng(0)
    weights = rng.random(n) * (np.arange(n) % 5 > 0)
    old, new = rng.integers(K, size=(2, n), dtype=np.int32)
    data = as_dataset(X, weights, 1)
    first = empty_sums(data).sums.changes(None, old)
    second = empty_sums(data).sums.changes(old, new)
    members = (new == np.arange(K)[:, None]) * (weights > 0)

    both = SharedSparseSums.joined(first, second, d)
    np.testing.assert_allclose(as_dense(both, "totals", d), (members * weights) @ X, atol=1e-12)
    assert np.array_equal(as_dense(both, "counts", d), members @ (X.toarray() != 0).astype(int))
    assert np.array_equal(both.ledger[:, COUNT], members.sum(axis=1))
    np.testing.assert_allclose(both.ledger[:, WEIGHT], members @ weights)

    replica = empty_sums(data)
    assert replica.sums.add(first) and replica.sums.add(second) and replica.sums.move_centers()
    means = (members * weights) @ X / (members @ weights)[:, None]
    np.testing.assert_allclose(replica.centers.export().toarray(), means, atol=1e-12)


def moves_of(X, old, new):
    labels = [None if one is None else np.full(X.shape[0], one, np.int32) for one in (old, new)]
    return empty_sums(as_dataset(sparse.csr_array(X), None, 1)).sums.changes(*labels)


@pytest.mark.parametrize(
    ("rows", "old"),
    [
        ([[1.0, 0, 0]], None),  # one more cluster for a list that is full
        ([[1.0, 0, 0]], 5),  # a row that leaves a cluster which is not in the list
        ([[0, 1.0, 0]], 5),  # one that leaves an empty cell of a line
        ([[0, 0, 1.0]], None),  # a term that has no cells
    ],
)
def test_changes_that_no_moves_of_the_rows_can_make_are_refused(rows, old):
    X = np.zeros((K, 3))
    X[0, 0] = 1
    X[:, 1] = 1
    sums = empty_sums(as_dataset(sparse.csr_array(X), None, 1)).sums
    assert sums.add(moves_of(X, None, 0))
    assert not sums.add(moves_of(np.array(rows), old, 7))
