"""The heap of a row's nearest centers, against NumPy's stable sort."""

import numpy as np
import pytest

from fleetmeans_kernels.distance.heap import Nearest, empty_heap, offer, sort_heap
from fleetmeans_kernels.runtime.kernel import kernel

K = 40


@kernel
def collect(squares, order, start, sorts, heap):
    """Offer each row's centers in the given order. The last row is first, to show stray writes."""
    for i in range(len(squares) - 1, -1, -1):
        empty_heap(heap, i, start)
        for j in order[i]:
            offer(heap, i, squares[i, j], j)
        if sorts:
            sort_heap(heap, i)


def collected(squares, m, start=np.inf, sorts=True):
    n, k = squares.shape
    order = np.random.default_rng(1).permuted(np.tile(np.arange(k), (n, 1)), axis=1)
    heap = Nearest(np.full((n, m), -1, np.int32), np.full((n, m), np.nan))
    collect(squares, order, start, sorts, heap)
    return heap


def random_squares(distinct):
    return np.random.default_rng(0).integers(distinct, size=(200, K)).astype(float)


@pytest.mark.parametrize("distinct", [1, 4, 10**9], ids=["all-tied", "many-ties", "no-ties"])
@pytest.mark.parametrize("m", [1, 2, 3, 4, 7, 8, K])
def test_the_nearest_come_in_order_and_the_lower_index_wins_a_tie(m, distinct):
    squares = random_squares(distinct)
    heap = collected(squares, m)
    assert np.array_equal(heap.center, np.argsort(squares, axis=1, kind="stable")[:, :m])
    assert np.array_equal(heap.square, np.sort(squares, axis=1)[:, :m])


@pytest.mark.parametrize("m", [1, 2, 5, 6])
def test_the_top_is_the_farthest_of_those_kept(m):
    squares = random_squares(20)
    heap = collected(squares, m, sorts=False)
    assert np.array_equal(heap.center[:, 0], np.argsort(squares, axis=1, kind="stable")[:, m - 1])
    assert np.array_equal(heap.square[:, 0], np.sort(squares, axis=1)[:, m - 1])


def test_a_row_that_is_offered_nothing_nearer_keeps_the_first_centers():
    heap = collected(np.full((3, K), 2.5), 5, start=2.0)
    assert heap.center.tolist() == [[0, 1, 2, 3, 4]] * 3
    assert (heap.square == 2).all()
