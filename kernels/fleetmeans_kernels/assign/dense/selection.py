"""Which rows and which centers a pass of the flat scan takes. The type of its *selection* decides:

    None             all rows against all centers
    ByLength         all rows against all centers, with the short centers first
    RowBounds        the rows whose bound has run out, against all centers
    Neighborhoods    the rows of each cluster against the centers near that cluster

Each generic helper here is one step of the scan, with a body for each of those types. `limits` are
the screen's error bounds that hold for all centers. `packed.packed_at.size` is k, which is also the
index of the *filler*: a packed center that never wins, and pads a span.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense import by_length, row_bounds
from fleetmeans_kernels.assign.dense.best_so_far import BestSoFar
from fleetmeans_kernels.assign.dense.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    PackedCenters,
    fill_batch,
    span_in_order,
)
from fleetmeans_kernels.assign.dense.by_length import ByLength
from fleetmeans_kernels.assign.dense.row_bounds import RowBounds
from fleetmeans_kernels.runtime.jit import Array, generic, implements
from fleetmeans_kernels.simd import vector


class Neighborhoods(NamedTuple):
    """The rows by cluster, and for each cluster the m centers that its rows are scored against."""

    order: Array  # (n,) integers: the indices of the rows, cluster by cluster
    cluster: Array  # (n,) int32: the cluster of each row in `order`
    neighbors: Array  # (k, m) int32


Selection = RowBounds | ByLength | Neighborhoods | None


@generic
def order_centers(selection: Selection, packed: PackedCenters, limits: Any) -> None:
    """Fix the order in which a pass scores the centers."""


@implements(order_centers, None, RowBounds, Neighborhoods)
def _keep_order(selection: Selection, packed: PackedCenters, limits: Any) -> None:
    pass


@implements(order_centers, ByLength)
def _order_by_length(sorting: ByLength, packed: PackedCenters, limits: Any) -> None:
    """Sort the centers into `sorting.order`. None is longer than half of `limits.diameter`."""
    by_length.sort_centers(sorting, packed, limits.diameter / 2)


@generic
def list_due(selection: Selection, first: int, last: int, batch: Array) -> Any:
    """Write into `batch` the indices of the next rows to scan, of those from `first` up to `last`.

    Returns the `first` for the next call, the number of rows in the batch, and whether the
    selection keeps row bounds. For `Neighborhoods`, `first` and `last` are positions in `order`.
    """


@implements(list_due, None, ByLength)
def _list_all(selection: Selection, first: int, last: int, batch: Array) -> tuple[int, int, bool]:
    count = fill_batch(batch, first, last)
    return first + count, count, False


@implements(list_due, RowBounds)
def _list_due(bounds: RowBounds, first: int, last: int, batch: Array) -> tuple[int, int, bool]:
    following, count = row_bounds.list_due_rows(bounds, first, last, batch)
    return following, count, True


@implements(list_due, Neighborhoods)
def _list_cluster(
    near: Neighborhoods, first: int, last: int, batch: Array
) -> tuple[int, int, bool]:
    """List the next rows of one cluster only, so that all rows of a batch need the same centers."""
    most = vector.minimum(last - first, batch.size)
    cluster = vector.get(near.cluster, first)
    count = 0
    while count < most and vector.get(near.cluster, first + count) == cluster:
        vector.store(batch, count, vector.get(near.order, first + count))
        count += 1
    return first + count, count, False


@generic
def centers_per_row(selection: Selection, k: int) -> Any:
    """Return how many of the k centers each row of a batch is scored against."""


@implements(centers_per_row, None, ByLength, RowBounds)
def _count_all(selection: Selection, k: int) -> int:
    return k


@implements(centers_per_row, Neighborhoods)
def _count_neighbors(near: Neighborhoods, k: int) -> int:
    return near.neighbors.shape[1]


@generic
def list_span(
    selection: Selection, batch_end: int, screen: BlockScreen, packed: PackedCenters, scored: int
) -> Any:
    """Write the indices of the batch's next centers into `screen.span`, and return how many.

    The batch has been scored against `scored` centers so far. `batch_end` is the first result of
    the `list_due` that filled it.
    """


@implements(list_span, None, RowBounds)
def _list_in_order(
    selection: Selection, batch_end: int, screen: BlockScreen, packed: PackedCenters, scored: int
) -> int:
    k = packed.packed_at.size
    return span_in_order(screen, scored, vector.minimum(scored + SPAN_CENTERS, k), k)


@implements(list_span, ByLength)
def _list_by_length(
    sorting: ByLength, batch_end: int, screen: BlockScreen, packed: PackedCenters, scored: int
) -> int:
    return by_length.span_by_length(sorting, screen, packed, scored)


@implements(list_span, Neighborhoods)
def _list_neighbors(
    near: Neighborhoods, batch_end: int, screen: BlockScreen, packed: PackedCenters, scored: int
) -> int:
    """List the next neighbors of the batch's cluster, which is that of its last row."""
    filler = packed.packed_at.size
    m = near.neighbors.shape[1]
    first = vector.get(near.cluster, batch_end - 1) * m + scored
    size = vector.minimum(m - scored, SPAN_CENTERS)
    for slot in range(SPAN_CENTERS):
        center = vector.get(near.neighbors, first + slot) if slot < size else filler
        vector.store(screen.span, slot, center)
    return size


@generic
def thin_scores(
    selection: Selection, screen: BlockScreen, so_far: BestSoFar, r: int, size: int, least: Any
) -> Any:
    """Rule out more of a block's scores, where the order of the centers gives a tighter error.

    The block starts at position r of the batch, the span has `size` centers, and `least` is each
    row's least score in it. Returns each row's least score among those that are not ruled out.
    """


@implements(thin_scores, None, RowBounds, Neighborhoods)
def _thin_none(
    selection: Selection, screen: BlockScreen, so_far: BestSoFar, r: int, size: int, least: Any
) -> Any:
    return least


# The body for `ByLength` raises to a huge value each score that has surely lost, given the error of
# the span's longest center. `.function` is an inlined helper's plain Python function.
implements(thin_scores, ByLength)(by_length.rule_out_beaten.function)


@generic
def renew_bounds(
    selection: Selection, screen: BlockScreen, limits: Any, scale: float, so_far: BestSoFar, r: int
) -> None:
    """If the selection keeps row bounds, write those of the batch's block from position r on.

    They come from the rows' best and second best distances in `so_far`. `scale` turns true lengths
    into the screen's units.
    """


@implements(renew_bounds, None, ByLength, Neighborhoods)
def _renew_none(
    selection: Selection, screen: BlockScreen, limits: Any, scale: float, so_far: BestSoFar, r: int
) -> None:
    pass


implements(renew_bounds, RowBounds)(row_bounds.write_row_bounds.function)
