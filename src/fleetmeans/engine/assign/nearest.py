"""Each row's m nearest centers, by the reference distance."""

import math
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.screen import DenseScreen, new_close_calls, packed_now
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import without_spare_copies
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.distance.distances import own_work
from fleetmeans.engine.plan.dense import flat_plan
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.assign.dense.nearest import nearest_flat
from fleetmeans_kernels.assign.direct import nearest_direct
from fleetmeans_kernels.assign.sparse.nearest import nearest_sparse
from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS


def _fill_by_screen(
    data: Dataset, centers: DenseCenters, out: Nearest, like: Dataset, plan: Plan
) -> bool:
    """Fill `out` by a plan's screen, and tell whether that has separated enough."""
    k = centers.k
    m = out.center.shape[1]
    screen = DenseScreen(
        data, k, plan.screen, most_rows=tuning.NEAREST_SCORES // m, more_work=m * own_work(data)
    )
    rows = screen.rows
    blocks = screen.rows // BLOCK_ROWS

    def scratch(thread: int) -> tuple[Any, ...]:
        tops = aligned_empty((blocks, m, BLOCK_ROWS), np.float32)
        reach = np.empty(rows, np.float32)
        return (
            screen.own(thread),
            new_close_calls(rows * (8 * m + 32)),
            tops,
            reach,
            np.empty(blocks, np.int64),
        )

    tolerated = math.inf if plan.screen == "float32" else 3 * m + tuning.FLAT_INT8_RECHECKS(1, k)
    args = data.rows, centers.form, out, packed_now(centers, like, plan.screen), tolerated
    return not data.team.run(nearest_flat, screen.blocks, *args, work=screen.work, scratch=scratch)[
        2
    ]


def _empty(data: Dataset, m: int) -> Nearest:
    check_fits(12 * data.n * m, f"The {m:,} nearest centers of {data.n:,} rows")
    return Nearest(np.empty((data.n, m), np.int32), np.empty((data.n, m)))


def sparse_nearest(
    data: Dataset, centers: SparseCenters, m: int, window: float = math.inf
) -> Nearest:
    """Return `Space.nearest` for sparse rows.

    A center whose squared distance is more than a `window` beyond the least may give way to any
    farther one, or to an infinite distance.
    """
    out = _empty(data, m)
    screen = TableScreen(data, centers)
    screen.loading(centers).run()
    data.team.run(
        nearest_sparse,
        data.n,
        *(data.rows, centers.form, out, screen.panels, centers.k, window * centers.scale**2),
        work=screen.work,
        scratch=lambda _: (screen.own(), np.empty(screen.slots, np.float32)),
    )
    return out


def dense_nearest(data: Dataset, centers: DenseCenters, m: int, like: Dataset | None) -> Nearest:
    """Return `Space.nearest` for dense rows."""
    out = _empty(data, m)
    k = centers.k
    like = like or data
    if data.n >= tuning.COPIES_ROWS and len(kept := without_spare_copies(centers.values, m)) < k:
        found = dense_nearest(
            data, centers.some(kept), m, like
        )  # no screen separates equal centers
        return found._replace(center=kept.astype(np.int32)[found.center])
    # The screen sorts about 8 m scores of a block into m places.
    ranking = -(-data.n // BLOCK_ROWS) * tuning.RANK_SCORE(min(k, 8 * m), m)
    if ranking > (work := tuning.OFFER_CENTER(data.n * k, data.d)):
        data.team.run(nearest_direct, data.n, data.rows, centers.form, out, work=work)
        return out
    for without in frozenset(), frozenset({"int8", "int16"}):
        if _fill_by_screen(
            data, centers, out, like, flat_plan(data.shape(k), data.budget, without)
        ):
            break
    return out
