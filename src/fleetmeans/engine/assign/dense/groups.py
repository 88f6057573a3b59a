"""The scan of dense rows in sorted groups, each against the centers that its bounds leave open.

A row's *gap* is the least by which another center's score has exceeded its best one, in the passes
since the last reset. `FAR` is a finite stand-in for infinity. `bounds.order` has the index of each
sorted row.
"""

import numpy as np

from fleetmeans.engine.assign.dense.heads import Heads
from fleetmeans.engine.assign.dense.screen import (
    DenseScreen,
    batch_rows,
    new_best_so_far,
    packed_centers,
    packing_job,
    tolerance_of,
)
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan.dense_costs import row_bytes
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS
from fleetmeans_kernels.assign.dense.group_bounds import MIXED, GroupBounds, note_travel
from fleetmeans_kernels.assign.dense.group_scan import GroupBuffers, assign_groups
from fleetmeans_kernels.data.groups import sort_by_cluster
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


def take_gaps(bounds: GroupBounds, n: int) -> Array:
    """Return `bounds.gap` in the order of the n unsorted rows, and reset it.

    A small gap means that the row has come near to changing its label since the last reset.
    """
    gaps = np.empty(n, np.float32)
    gaps[bounds.order] = bounds.gap
    bounds.gap[:] = FAR
    return gaps


def new_bounds(
    data: Dataset,
    labels: Array,
    centers: DenseCenters,
    group_rows: int,
    gaps: Array | None = None,
) -> GroupBounds:
    """Sort the rows, and return bounds for them under which every center is due.

    The rows go by label, and then by their `gaps` from `take_gaps`. Rows that are far from any
    border then share groups, which can often be skipped. Without gaps, the rows of one label go by
    the distance to their center. A group has `group_rows` rows.
    """
    n = data.n
    k = centers.k
    if gaps is None:
        lengths = np.sqrt(data.space.own_distances(centers, labels)) * centers.scale
        gaps = lengths.astype(np.float32)
    by_gap = gaps.argsort()
    order = np.empty(round_up(n, BLOCK_ROWS), np.int64)
    # A stable sort, which writes positions in `by_gap` into `order`. Its other results are not
    # used.
    sort_by_cluster(labels[by_gap], np.empty(k, np.int64), order, np.empty(0, np.int32))
    order[:n] = by_gap[order[:n]]
    order[n:] = order[n - 1]  # the last row fills the last block
    groups = -(-len(order) // group_rows)
    travel = aligned_zeros(round_up(k, SPAN_CENTERS), np.float32)
    travel[k:] = -np.inf  # so that the padding is never due
    gap = aligned_empty(len(order), np.float32)
    gap[:] = FAR
    return GroupBounds(
        order=order,
        label=labels[order],
        upper=aligned_zeros(len(order), np.float32),
        due=aligned_zeros((groups, len(travel)), np.float32),
        # For each group, a running sum of the most that any row's `upper` grew at each renewal.
        growth=np.zeros(groups),
        sole=np.full(groups, MIXED, np.int32),  # no group is known to have just one label
        # The `travel` of that one center when the upper bounds of the group were last renewed.
        sole_travel=np.zeros(groups, np.float32),
        gap=gap,
        travel=travel,
        # The part of `centers.travel` that is accounted for, so `travel` counts only from now on.
        seen=centers.travel.copy(),
        group_rows=group_rows,
    )


class GroupScan(Scan):
    """Labels the rows with the help of `bounds`, and keeps those true.

    The bounds may come from an earlier `GroupScan` with another screen.
    """

    def __init__(
        self, data: Dataset, centers: DenseCenters, plan: Plan, bounds: GroupBounds
    ) -> None:
        self._bounds = bounds
        self._sorted = data.select(bounds.order)
        # `plan.head` is the number of values in a head, or zero for no heads. `plan.packed_bytes`
        # is the memory for rows and heads that stay packed from pass to pass.
        size = row_bytes(data.d, plan.screen)
        head_size = row_bytes(plan.head, "int8") if plan.head else 0
        room = plan.packed_bytes * size // (size + head_size)  # the rest is for the rows' heads
        rows = round_up(batch_rows(self._sorted, plan.screen), bounds.group_rows)
        screen = DenseScreen(self._sorted, centers.k, plan.screen, room, most_rows=rows)
        self.screen = screen
        heads = Heads(data, centers, screen, plan.head) if plan.head else None

        def scratch(thread: int) -> tuple[GroupBuffers]:
            head = heads.own(thread) if heads else None
            listed = aligned_empty(centers.k + 1, np.int32)  # the centers to score for one group
            so_far = new_best_so_far(screen.rows)
            return (GroupBuffers(bounds, screen.own(thread), so_far, listed, head),)

        self._job = Job(
            data.team, assign_groups, len(bounds.due), work=screen.work, scratch=scratch
        )
        self._packing = packing_job(data, centers.k, [own.screen for (own,) in self._job.scratch])
        if heads:
            # This makes the job that renews the centers' heads.
            heads.prepare(data, centers, [(own.screen, own.head) for (own,) in self._job.scratch])
        self._heads = heads
        self._tolerance = tolerance_of(plan, self._job.threads)

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        """Return the jobs of a pass over the rows that the scan was made for.

        They pack the centers that have moved, add their steps to the bounds, renew their heads if
        there are any, and write the changes into `labels`, which must be those of the last pass.
        """
        packed = packed_centers(data, centers, self.screen.name)
        jobs = [
            self._packing.bind(centers.form, centers.travel, packed),
            note_travel.job(centers.travel, centers.scale, self._bounds),
        ]
        if self._heads:
            jobs.append(self._heads.bind(centers, packed))
        jobs.append(
            self._job.bind(self._sorted.rows, centers.form, labels, packed, self._tolerance)
        )
        return jobs
