"""The assigner: the part of a shard that finds each row's nearest center."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans.engine import forcing
from fleetmeans.engine.assign.dense.direct import DirectScan
from fleetmeans.engine.assign.dense.few_rows import FewRowsScan
from fleetmeans.engine.assign.dense.flat import FlatScan
from fleetmeans.engine.assign.dense.groups import GroupScan, new_bounds, take_gaps
from fleetmeans.engine.assign.dense.head_scan import HeadScan
from fleetmeans.engine.assign.dense.kdtree import KdTreeScan
from fleetmeans.engine.assign.scan import Pass, Scan
from fleetmeans.engine.assign.sparse.bounded import SparseScan
from fleetmeans.engine.assign.sparse.few_centers import FewCentersScan
from fleetmeans.engine.assign.sparse.two_centers import PairScan
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import without_spare_copies
from fleetmeans.engine.dense_plan import reviewed
from fleetmeans.engine.plan import after_failure, noted, plan
from fleetmeans.engine.plans import Counted, Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import in_turn
from fleetmeans_kernels.assign.dense.group_bounds import GroupBounds
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob

SCANS: dict[str, Callable[..., Scan]] = {
    "direct": DirectScan,
    "few_centers": FewCentersScan,
    "few_rows": FewRowsScan,
    "flat": FlatScan,
    "kdtree": KdTreeScan,
    "heads": HeadScan,
    "sparse": SparseScan,
    "two_centers": PairScan,
}


class Assigner:
    """Labels some rows by the plan's scan, again and again as the centers move.

    A screen that separates too little is replaced for as long as this assigner lasts.
    """

    def __init__(self, data: Dataset, plan: Plan) -> None:
        self.data = data
        self.plan = plan
        self.labels = aligned_zeros(data.n, np.int32)
        #: The share of all distances that the last pass screened.
        self.share = 1.0
        self.scan: Scan | None = None
        #: The passes until the plan is reviewed.
        self.passes_left = plan.after_passes
        #: What the group scan knows of the rows' distances.
        self.bounds: GroupBounds | None = None
        self._gaps: Array | None = None
        self._counted = Counted(0, 0.0, 0.0)
        self._bound: tuple[Dataset, Centers, BoundJob] | None = None

    def _follow(self, plan: Plan, keeps_scan: bool = False) -> None:
        """Go on by another plan. The old buffers are freed before the new ones are made."""
        self.plan = plan
        self.passes_left = plan.after_passes
        if not keeps_scan:
            self.scan = None
            self._bound = None
        gaps = None if self.bounds is None else take_gaps(self.bounds, self.data.n)
        self._gaps = gaps if plan.sorts else None
        if plan.sorts or plan.scan != "groups":
            self.bounds = None

    def _new_scan(self, data: Dataset, centers: Any) -> Scan:
        if self.plan.scan != "groups":
            return SCANS[self.plan.scan](data, centers, self.plan)
        if self.bounds is None:
            self.bounds = new_bounds(data, self.labels, centers, self.plan.group_rows, self._gaps)
        return GroupScan(data, centers, self.plan, self.bounds)

    def job(self, centers: Centers, batch: Dataset | None = None) -> BoundJob:
        """Return the bound job of a pass."""
        data = batch or self.data
        if self.passes_left <= 0:
            following = reviewed(self.plan, self._counted)
            is_same = following.way == self.plan.way and not following.sorts
            self._follow(following if is_same else noted(following), keeps_scan=is_same)
        if self._bound is None or self._bound[0] is not data or self._bound[1] is not centers:
            self.scan = self.scan or self._new_scan(data, centers)
            jobs = self.scan.bind(data, centers, self.labels[: data.n])
            self._bound = data, centers, in_turn(*jobs)
        return self._bound[2]

    @property
    def few_moves(self) -> int:
        """The moves in a pass up to which `note_moves` must hear of them."""
        return int(self.plan.after_share * self.data.n)

    def note_moves(self, moved: int) -> None:
        """Hear how many rows the last pass has moved."""
        if self.plan.after_share and moved <= self.few_moves:
            self.passes_left = 0

    def forget(self) -> None:
        """Drop the bounds, for centers that start elsewhere."""
        self.passes_left = self.plan.after_passes
        self._counted = Counted(0, 0.0, 0.0)
        self._gaps = None
        if self.bounds is not None:
            self.scan = self._bound = self.bounds = None
        if self.scan:
            self.scan.forget()

    def record(self, passes: int, done: Pass) -> None:
        """Take note of some passes of that job, and of their summed counts."""
        self.passes_left -= passes
        if override := forcing.current.get():
            override.screened += done.screened
            override.rechecked += done.rechecked
        if done.gave_up:
            self._follow(after_failure(self.plan))
        elif passes:
            rows = passes * len(self.labels)
            total = self._counted.passes + passes
            self._counted = Counted(total, done.screened / rows, done.rechecked / rows)

    def _assign_to_distinct(self, data: Dataset, centers: Centers) -> bool:
        """Label the rows by the first of each set of equal dense centers. Tell if there are such.

        No screen can separate equal centers, so they are no reason to take a slower one.
        """
        if not isinstance(centers, DenseCenters):
            return False
        distinct = without_spare_copies(centers.values, 1)
        if len(distinct) == centers.k:
            return False
        self.scan = self._bound = self.bounds = None  # the bounds are void
        self.labels[: data.n] = distinct[nearest_centers(data, centers.some(distinct))]
        self.share = len(distinct) / centers.k
        self.passes_left -= 1
        self._counted = self._counted._replace(passes=self._counted.passes + 1)
        return True

    def assign(self, centers: Centers, batch: Dataset | None = None, ran: bool = False) -> Array:
        """Return `labels`, brought up to date with the centers.

        With `ran=True` the pass has been run already, and only its counts are read. If the plan is
        for one pass, each call may be for another `batch`. One of fewer dense rows fills the first
        labels.
        """
        while True:
            job = self._bound[2] if ran and self._bound else self.job(centers, batch)
            if not ran:
                job.run()
            done = Pass(*job.counts)
            ran = False
            if (
                done.gave_up
                and not self.plan.head
                and self._assign_to_distinct(batch or self.data, centers)
            ):
                return self.labels
            self.record(0 if done.gave_up else 1, done)
            if not done.gave_up:
                self.share = min(done.screened / (len(self.labels) * centers.k), 1.0)
                return self.labels


def plan_pass(data: Dataset, centers: Centers, **facts: Any) -> Plan:
    """Return the plan for centers that are laid out already. `facts` are fields of `Shape`."""
    shape = data.shape(centers.k)._replace(float16_fits=centers.float16, served=True, **facts)
    return plan(shape, data.budget)


def nearest_centers(data: Dataset, centers: Centers) -> Array:
    """Return each row's label."""
    return Assigner(data, plan_pass(data, centers)).assign(centers)
