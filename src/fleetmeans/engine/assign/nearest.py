"""Each row's m nearest centers, by the reference distance.

A result is a `Nearest`: the (n, m) indices `center`, and their squared distances `square`.
"""

import math
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.screen import (
    DenseScreen,
    batch_rows,
    new_close_calls,
    packed_now,
)
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import without_spare_copies
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.distance.distances import own_work
from fleetmeans.engine.plan.dense import flat_plan
from fleetmeans.engine.plan.dense_costs import FLOATS
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense.nearest import NearestCollector
from fleetmeans_kernels.assign.dense.scan import FlatBuffers, assign_flat
from fleetmeans_kernels.assign.dense.tolerance import Tolerance
from fleetmeans_kernels.assign.direct import nearest_direct
from fleetmeans_kernels.assign.sparse.nearest import Search, nearest_sparse
from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS

#: Bytes for each center in a result: its int32 index and its float64 squared distance.
_ENTRY_BYTES = 12


def _fill_by_screen(
    data: Dataset, centers: DenseCenters, out: Nearest, like: Dataset, plan: Plan
) -> bool:
    """Fill `out` by the flat scan with a plan's screen. Return False if the scan has given up.

    The centers are packed about the origin of the rows `like`.
    """
    k = centers.k
    m = out.center.shape[1]
    # Each row of a batch remembers m scores, and a batch has room for NEAREST_SCORES of them.
    most_rows = batch_rows(data, plan.screen, tuning.NEAREST_SCORES // m)
    screen = DenseScreen(data, k, plan.screen, most_rows=most_rows, more_work=m * own_work(data))
    blocks = screen.rows // BLOCK_ROWS

    def scratch(thread: int) -> tuple[FlatBuffers]:
        collector = NearestCollector(
            calls=new_close_calls(int(tuning.NEAREST_LISTED_CALLS(screen.rows, m))),
            ranked=aligned_empty((blocks, m, BLOCK_ROWS), np.float32),
            reach=aligned_empty(screen.rows, np.float32),
            present=aligned_empty(blocks, np.int64),
        )
        return (FlatBuffers(screen.own(thread), None, collector),)

    # The rechecks for each row beyond which the scan gives up: some for each of the m results, and
    # those that labeling tolerates of int8 with k centers.
    if plan.screen in FLOATS:
        rechecks = math.inf
    else:
        rechecks = tuning.NEAREST_RECHECKS * m + tuning.FLAT_INT8_RECHECKS(1, k)
    tolerance = Tolerance(rechecks, centers=math.inf, early_rows=math.inf)
    packed = packed_now(centers, like, plan.screen)
    job = Job(data.team, assign_flat, screen.blocks, work=screen.work, scratch=scratch)
    _, _, gave_up = job.run(data.rows, centers.form, out, packed, tolerance)
    return not gave_up


def _empty(data: Dataset, m: int) -> Nearest:
    """Return room for each row's m nearest centers, after checking that it fits in memory."""
    check_fits(_ENTRY_BYTES * data.n * m, f"The {m:,} nearest centers of {data.n:,} rows")
    return Nearest(np.empty((data.n, m), np.int32), np.empty((data.n, m)))


def sparse_nearest(
    data: Dataset, centers: SparseCenters, m: int, window: float = math.inf
) -> Nearest:
    """Return the m nearest centers of each sparse row with their squared distances, nearest first.

    The result is exact only for the centers whose squared distance is within `window` of the least.
    In the other entries there may be any farther center, or an infinite distance.
    """
    out = _empty(data, m)
    screen = TableScreen(data, centers)
    screen.loading(centers).run()  # writes the centers' squares and margins into `screen.panels`
    search = Search(screen.panels, centers.k, window * centers.scale**2)

    def scratch(_: int) -> tuple[Any, ...]:
        return screen.own(), aligned_empty(screen.slots, np.float32)

    job = Job(data.team, nearest_sparse, data.n, work=screen.work, scratch=scratch)
    job.run(data.rows, centers.form, out, search)
    return out


def dense_nearest(data: Dataset, centers: DenseCenters, m: int, like: Dataset | None) -> Nearest:
    """Return the m nearest centers of each dense row with their squared distances, nearest first.

    `like` is the rows about whose origin the centers are packed, or None for `data` itself.
    """
    out = _empty(data, m)
    k = centers.k
    like = like or data
    if data.n >= tuning.COPIES_ROWS:  # so many rows that looking for copies costs next to nothing
        # No screen separates equal centers, and only the first m copies of one can be in a result.
        kept = without_spare_copies(centers.values, m)  # the indices of the centers that stay
        if len(kept) < k:
            found = dense_nearest(data, centers.some(kept), m, like)
            return found._replace(center=kept.astype(np.int32)[found.center])
    blocks = -(-data.n // BLOCK_ROWS)
    # Nanoseconds for the flat scan to sort its scores, and for `nearest_direct` to measure all
    # pairs by the reference with no screen. The first grows with m squared.
    ranking_work = blocks * tuning.RANK_SCORE(min(k, tuning.NEAREST_RANKED * m), m)
    direct_work = tuning.OFFER_CENTER(data.n * k, data.d)
    if ranking_work > direct_work:
        data.team.run(nearest_direct, data.n, data.rows, centers.form, out, work=direct_work)
        return out
    # First the quickest screen, and if that gives up, the quickest without the integer ones.
    for without in frozenset(), frozenset({"int8", "int16"}):  # a float screen does not give up
        plan = flat_plan(data.shape(k), data.budget, without)
        if _fill_by_screen(data, centers, out, like, plan):
            break
    return out
