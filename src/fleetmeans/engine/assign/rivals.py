"""Finding for each row the center among some that it costs the least to join."""

from typing import Any

import numpy as np

from fleetmeans.engine.assign.dense.screen import DenseScreen, packed_centers, packing_job
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.distance.distances import own_work
from fleetmeans.engine.plan.dense import flat_plan
from fleetmeans.engine.runtime.buffers import aligned_empty, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.rivals import NO_RIVAL, Rivals, find_dense_rivals, find_sparse_rivals
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array


def fill_dense_rivals(data: Dataset, centers: DenseCenters, rivals: Rivals) -> None:
    """Do `Space.fill_rivals` for dense rows."""
    count = len(rivals.listed)
    name = flat_plan(data.shape(count), data.budget, frozenset({"int8"})).screen
    screen = DenseScreen(data, count, name, most_rows=1, more_work=own_work(data))

    def scratch(thread: int) -> tuple[Any, ...]:
        return screen.own(thread), np.zeros(BLOCK_ROWS, np.float32), np.empty(BLOCK_ROWS, np.int32)

    job = Job(data.team, find_dense_rivals, screen.blocks, work=screen.work, scratch=scratch)
    packed = packed_centers(data, centers, name)
    packing = packing_job(data, centers.k, [own[0] for own in job.scratch])
    packing.run(centers.form, centers.travel, packed)
    job.run(data.rows, centers.form, rivals, packed)


def fill_sparse_rivals(data: Dataset, centers: SparseCenters, rivals: Rivals) -> None:
    """Do `Space.fill_rivals` for sparse rows."""
    screen = TableScreen(data, centers)
    screen.loading(centers).run()

    def scratch(_: int) -> tuple[Any, ...]:
        return (
            screen.own(),
            np.empty(screen.slots, np.float32),
            aligned_empty(screen.slots, np.int32),
        )

    arguments = data.rows, centers.form, rivals, screen.panels
    data.team.run(find_sparse_rivals, data.n, *arguments, work=screen.work, scratch=scratch)


def find_rivals(data: Dataset, centers: Any, some: Array, shares: Array, costs: Array) -> Rivals:
    """Return each row's cheapest among some centers, where that is below the row's own cost.

    A center costs its share of the squared distance. `shares` has one for each of all centers.
    """
    listed = aligned_empty(len(some), np.int32)
    listed[:] = some
    padded = np.full(round_up(centers.k, LANES), np.inf)
    padded[some] = shares[some]
    rivals = Rivals(listed, padded, costs.copy(), np.full(data.n, NO_RIVAL, np.int32))
    data.space.fill_rivals(centers, rivals)
    return rivals
