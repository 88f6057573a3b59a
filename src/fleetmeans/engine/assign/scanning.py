"""The exact assigner, which runs the scan that its plan names."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import forcing
from fleetmeans.engine.assign.dense.direct import DirectScan
from fleetmeans.engine.assign.dense.few_rows import FewRowsScan
from fleetmeans.engine.assign.dense.flat import FlatScan
from fleetmeans.engine.assign.dense.groups import GroupScan, new_bounds, take_gaps
from fleetmeans.engine.assign.dense.head_scan import HeadScan
from fleetmeans.engine.assign.dense.kdtree import KdTreeScan
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.sparse.bounded import SparseScan
from fleetmeans.engine.assign.sparse.few_centers import FewCentersScan
from fleetmeans.engine.assign.sparse.two_centers import PairScan
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.parts.assigner import Assigner, CompiledPass, Pass
from fleetmeans.engine.plan.dense import reviewed
from fleetmeans.engine.plan.paths import noted
from fleetmeans.engine.plan.plans import Counted, Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import in_turn
from fleetmeans_kernels.assign.dense.group_bounds import GroupBounds
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob

#: The scans by name, each made from (data, centers, plan). The group scan needs its bounds too.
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


class _BoundPass(NamedTuple):
    """The job of a pass, and the rows and centers that it is for."""

    data: Dataset
    centers: Centers
    job: BoundJob


class ScanAssigner(Assigner):
    """Labels some rows by the plan's scan, again and again as the centers move.

    A screen that separates too little is replaced for as long as this assigner lasts. At a
    *review*, the planner looks at the counts so far and may choose another plan.
    """

    def __init__(self, data: Dataset, plan: Plan) -> None:
        self.data = data
        self.plan = plan
        self._first_plan = plan
        self.labels = aligned_zeros(data.n, np.int32)
        self.scan: Scan | None = None
        #: The passes until the plan is reviewed.
        self.passes_left = plan.after_passes
        #: What the group scan knows of the rows' distances.
        self.bounds: GroupBounds | None = None
        #: For each row, the least by which another center's score exceeded its best under the last
        #: plan. The next group scan sorts each cluster's rows by it. None if it is not known or
        #: not needed.
        self._gaps: Array | None = None
        #: The passes so far, and the latest averages of the centers screened and rechecked for a
        #: row.
        self._counted = Counted(0, 0.0, 0.0)
        self._pass: _BoundPass | None = None

    def _follow(self, plan: Plan, keeps_scan: bool = False) -> None:
        """Switch to another plan, and drop the scan unless `keeps_scan`.

        The next `job` makes the new scan, so the old buffers are freed first. The group bounds are
        kept only if the plan is a group scan that does not sort the rows anew.
        """
        self.plan = plan
        self.passes_left = plan.after_passes
        if not keeps_scan:
            self.scan = None
            self._pass = None
        # Taking the gaps also resets them in the bounds.
        gaps = None if self.bounds is None else take_gaps(self.bounds, self.data.n)
        self._gaps = gaps if plan.sorts else None
        if plan.sorts or plan.scan != "groups":
            self.bounds = None

    def _new_scan(self, data: Dataset, centers: Any) -> Scan:
        """Return the plan's scan. For a group scan without bounds, sort the rows and make those."""
        if self.plan.scan != "groups":
            return SCANS[self.plan.scan](data, centers, self.plan)
        if self.bounds is None:
            self.bounds = new_bounds(data, self.labels, centers, self.plan.group_rows, self._gaps)
        return GroupScan(data, centers, self.plan, self.bounds)

    def job(self, centers: Centers, batch: Dataset | None = None) -> BoundJob:
        """Return the bound job of one pass over `batch`, or over the assigner's own rows.

        The plan is reviewed first if that is due. The job is reused while the plan, the rows and
        the centers are the same objects.
        """
        data = batch or self.data
        if self.passes_left <= 0:
            following = reviewed(self.plan, self._counted)
            # `way` names the scan, the screen, the head and the bounds. `noted` returns its plan,
            # and records it for tests.
            is_same = following.way == self.plan.way and not following.sorts
            self._follow(following if is_same else noted(following), keeps_scan=is_same)
        bound = self._pass
        if bound is None or bound.data is not data or bound.centers is not centers:
            self.scan = self.scan or self._new_scan(data, centers)
            jobs = self.scan.bind(data, centers, self.labels[: data.n])
            bound = _BoundPass(data, centers, in_turn(*jobs))
            self._pass = bound
        return bound.job

    def assign(self, centers: Centers) -> Array:
        """Run one pass, and return `labels`: the index of each row's nearest center."""
        self.job(centers).run()
        return self._finish_pass()

    def assign_batch(self, centers: Centers, batch: Dataset) -> Array:
        """Return the labels of a batch in place of the own rows. The plan must be for one pass."""
        self.job(centers, batch).run()
        return self._finish_pass()[: batch.n]

    @property
    def estimates(self) -> Array | None:
        """The last pass's squared distances to the nearest centers, or None if it kept none."""
        return self.scan.estimates if self.scan and self.scan.estimates.size else None

    def _finish_pass(self) -> Array:
        """Return `labels` after the job has run. If it gave up, repeat it by another plan."""
        assert self._pass is not None
        data, centers, job = self._pass
        done = Pass(*job.counts)
        del job  # so that its buffers can be freed before others are made
        if not done.gave_up:
            self._record(1, done)
            # The share of all n * k distances that the pass has looked at.
            self.share = min(done.screened / (len(self.labels) * centers.k), 1.0)
            return self.labels
        # A scan with heads goes straight to the next plan, which has wider heads or none.
        if not self.plan.head and self._assign_to_distinct(data, centers):
            return self.labels
        self._record(0, done)
        self._follow(data.space.after_failure(self.plan))
        self.job(centers, data).run()
        return self._finish_pass()

    def _record(self, passes: int, done: Pass) -> None:
        """Record that `passes` whole passes have run, whose summed counts are `done`."""
        self.passes_left -= passes
        override = forcing.current.get()  # only tests and benchmarks have one, to watch the counts
        if override:
            override.screened += done.screened
            override.rechecked += done.rechecked
        if passes:
            rows = passes * len(self.labels)
            total = self._counted.passes + passes
            self._counted = Counted(total, done.screened / rows, done.rechecked / rows)

    def _assign_to_distinct(self, data: Dataset, centers: Centers) -> bool:
        """If some centers are equal, do the pass with one copy of each and return True.

        Otherwise do nothing and return False. No screen can separate equal centers, so they are no
        reason to take a slower screen.
        """
        found = centers.without_copies()
        if found is None:
            return False
        numbers, distinct = found  # the first index of each distinct center, and those centers
        self._drop_scan_and_bounds()
        self.labels[: data.n] = numbers[data.space.nearest_centers(distinct)]
        self.share = distinct.k / centers.k
        self.passes_left -= 1
        self._counted = self._counted._replace(passes=self._counted.passes + 1)
        return True

    def _drop_scan_and_bounds(self) -> None:
        self.scan = None
        self._pass = None
        self.bounds = None

    def compiled(self, centers: Centers) -> CompiledPass | None:
        """Return the pass for compiled code to repeat, or None if that path is left out.

        With the job come the passes and the moves at which a review is due, the function that
        records the passes that have run, and the one that finishes a pass in Python.
        """
        if not self.plan.allows("compiled_loop"):
            return None
        job = self.job(centers)
        return CompiledPass(job, self.passes_left, self._few_moves, self._record, self._finish_pass)

    @property
    def _few_moves(self) -> int:
        """The plan is reviewed when no more rows than this change their label in a pass."""
        return int(self.plan.after_share * self.data.n)

    def note_moves(self, moved: int) -> None:
        """Hear that `moved` rows changed their label. If few enough did, a review becomes due."""
        if self.plan.after_share and moved <= self._few_moves:
            self.passes_left = 0

    def expect_last_pass(self) -> None:
        """Hear that at most one more pass follows, and cancel the review."""
        self.passes_left = math.inf  # no new plan pays for one more pass

    @property
    def can_start_over(self) -> bool:
        """Whether `start_over` makes this assigner as good as a new one: its plan is the first."""
        return self.plan is self._first_plan

    def start_over(self) -> None:
        """Forget the counts and all bounds, for a run that starts from other centers."""
        self.passes_left = self.plan.after_passes
        self._counted = Counted(0, 0.0, 0.0)
        self._gaps = None
        if self.bounds is not None:
            self._drop_scan_and_bounds()
        if self.scan:
            self.scan.forget()
