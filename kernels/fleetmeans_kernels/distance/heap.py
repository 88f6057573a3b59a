"""The m nearest centers of a row so far, as a heap with the farthest on top.

Row i's heap is row i of two (n, m) arrays, in which the children of position p are 2p + 1 and
2p + 2. Of two equally near centers, the one with the higher index counts as farther.
"""

from typing import NamedTuple

from fleetmeans_kernels.distance.ties import is_nearer
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector


class Nearest(NamedTuple):
    """Each row's nearest centers."""

    center: Array  # (n, m) int32: their indices
    square: Array  # (n, m) float64: their squared distances from the row


@inlined
def _is_farther(square: float, j: int, other_square: float, other: int) -> bool:
    """Tell whether center j at the squared distance `square` ranks after the center `other`."""
    return is_nearer(other_square, other, square, j)


@inlined
def _sink(heap: Nearest, top: int, size: int, square: float, j: int) -> None:
    """Replace a heap's farthest center by center j at `square`, and restore the heap's order.

    The heap is the `size` elements from the offset `top` on.
    """
    at = 0
    while 2 * at + 1 < size:
        left = top + 2 * at + 1
        right = top + vector.minimum(2 * at + 2, size - 1)
        # The farther child. Adding the Boolean saves a branch that no CPU could predict.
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
    """Start row i's heap with centers 0 to m - 1, all at the squared distance `square`.

    With an infinite `square` they are placeholders, which the first m finite offers replace.
    """
    m = heap.center.shape[1]
    for at in range(m):
        vector.store(heap.center, i * m + at, m - 1 - at)
        vector.store(heap.square, i * m + at, square)


@inlined
def offer(heap: Nearest, i: int, square: float, j: int) -> None:
    """Let center j at `square` replace the farthest center of row i's heap, if it is nearer."""
    m = heap.center.shape[1]
    if _is_farther(vector.get(heap.square, i * m), vector.get(heap.center, i * m), square, j):
        _sink(heap, i * m, m, square, j)


@inlined
def sort_heap(heap: Nearest, i: int) -> None:
    """Sort row i's heap in place, the nearest center first. It is no heap afterwards."""
    top = i * heap.center.shape[1]
    for size in range(heap.center.shape[1] - 1, 0, -1):
        square = vector.get(heap.square, top + size)
        j = vector.get(heap.center, top + size)
        vector.store(heap.square, top + size, vector.get(heap.square, top))
        vector.store(heap.center, top + size, vector.get(heap.center, top))
        _sink(heap, top, size, square, j)
