"""The m nearest centers of a row so far, as a heap with the farthest on top.

Row i's heap is row i of two (n, m) arrays. Of two equally near centers, the higher one is farther.
"""

from typing import NamedTuple

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector


class Nearest(NamedTuple):
    """Each row's nearest centers."""

    center: Array  # (n, m) int32
    square: Array  # (n, m) float64


@inlined
def _is_farther(square: float, j: int, other_square: float, other: int) -> bool:
    return (square > other_square) | ((square == other_square) & (j > other))


@inlined
def _sink(heap: Nearest, top: int, size: int, square: float, j: int) -> None:
    """Put a center in place of the top of the heap at an offset, and restore the order."""
    at = 0
    while 2 * at + 1 < size:
        left = top + 2 * at + 1
        right = top + vector.minimum(2 * at + 2, size - 1)
        child = left + _is_farther(
            vector.get(heap.square, right),
            vector.get(heap.center, right),
            vector.get(heap.square, left),
            vector.get(heap.center, left),
        )
        if not _is_farther(
            vector.get(heap.square, child), vector.get(heap.center, child), square, j
        ):
            break
        vector.store(heap.square, top + at, vector.get(heap.square, child))
        vector.store(heap.center, top + at, vector.get(heap.center, child))
        at = child - top
    vector.store(heap.square, top + at, square)
    vector.store(heap.center, top + at, j)


@inlined
def empty_heap(heap: Nearest, i: int, square: float) -> None:
    """Fill row i's heap with the first m centers, at a squared distance."""
    m = heap.center.shape[1]
    for at in range(m):
        vector.store(heap.center, i * m + at, m - 1 - at)
        vector.store(heap.square, i * m + at, square)


@inlined
def offer(heap: Nearest, i: int, square: float, j: int) -> None:
    """Enter a center in row i's heap, if it is nearer than the farthest there."""
    m = heap.center.shape[1]
    if _is_farther(vector.get(heap.square, i * m), vector.get(heap.center, i * m), square, j):
        _sink(heap, i * m, m, square, j)


@inlined
def sort_heap(heap: Nearest, i: int) -> None:
    """Turn row i's heap into a list, the nearest first."""
    top = i * heap.center.shape[1]
    for size in range(heap.center.shape[1] - 1, 0, -1):
        square = vector.get(heap.square, top + size)
        j = vector.get(heap.center, top + size)
        vector.store(heap.square, top + size, vector.get(heap.square, top))
        vector.store(heap.center, top + size, vector.get(heap.center, top))
        _sink(heap, top, size, square, j)
