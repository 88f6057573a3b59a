"""Finding for each row the cheapest center to join, among some listed ones.

A center's *cost* for a row is its share times their squared distance. A `Cheapest` has the `listed`
centers, each center's `share`, and for each row the least `cost` so far and its `center`. The two
`fill_` functions change the last two only where a listed center is cheaper.
"""

from typing import Any

import numpy as np

from fleetmeans.engine.assign.dense.screen import DenseScreen, packed_centers, packing_job
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.distance.distances import own_work
from fleetmeans.engine.plan.dense import flat_plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.cheapest import (
    NONE_CHEAPER,
    BlockScratch,
    Cheapest,
    RowScratch,
    find_cheapest_dense,
    find_cheapest_sparse,
)
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array


def fill_cheapest_dense(data: Dataset, centers: DenseCenters, cheapest: Cheapest) -> None:
    """Write each dense row's cheapest listed center and its cost into `cheapest`."""
    count = len(cheapest.listed)
    # The screen that the planner finds quickest, other than int8.
    name = flat_plan(data.shape(count), data.budget, frozenset({"int8"})).screen
    # A batch is one block. The job's work includes one reference distance for each row.
    screen = DenseScreen(data, count, name, most_rows=1, more_work=own_work(data))

    def scratch(thread: int) -> tuple[Any, ...]:
        limit = aligned_zeros(BLOCK_ROWS, np.float32)
        slot = aligned_empty(BLOCK_ROWS, np.int32)
        return screen.own(thread), BlockScratch(limit, slot)

    job = Job(data.team, find_cheapest_dense, screen.blocks, work=screen.work, scratch=scratch)
    # Room that stays with the centers. `packing` fills it for those whose `travel` has changed.
    packed = packed_centers(data, centers, name)
    packing = packing_job(data, centers.k, [own_screen for own_screen, _ in job.scratch])
    packing.run(centers.form, centers.travel, packed)
    job.run(data.rows, centers.form, cheapest, packed)


def fill_cheapest_sparse(data: Dataset, centers: SparseCenters, cheapest: Cheapest) -> None:
    """Write each sparse row's cheapest listed center and its cost into `cheapest`."""
    screen = TableScreen(data, centers)
    screen.loading(centers).run()  # writes the centers' squares and margins into `screen.panels`

    def scratch(_: int) -> tuple[Any, ...]:
        lower = aligned_empty(screen.slots, np.float32)
        to_measure = aligned_empty(screen.slots, np.int32)
        return screen.own(), RowScratch(lower, to_measure)

    job = Job(data.team, find_cheapest_sparse, data.n, work=screen.work, scratch=scratch)
    job.run(data.rows, centers.form, cheapest, screen.panels)


def find_cheapest(
    data: Dataset, centers: Any, some: Array, shares: Array, costs: Array
) -> Cheapest:
    """Return for each row the cheapest of the centers with the indices `some`, and its cost.

    Center j costs `shares[j]` times its squared distance. `costs` has what each row's own center
    costs. A row for which no listed center is cheaper keeps that cost, and gets `NONE_CHEAPER`.
    """
    listed = aligned_empty(len(some), np.int32)
    listed[:] = some
    padded = np.full(round_up(centers.k, LANES), np.inf)
    padded[some] = shares[some]
    cheapest = Cheapest(listed, padded, costs.copy(), np.full(data.n, NONE_CHEAPER, np.int32))
    data.space.fill_cheapest(centers, cheapest)  # one of the two functions above, by the layout
    return cheapest
