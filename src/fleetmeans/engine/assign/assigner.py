"""The assigner: the part of a shard that finds each row's nearest center."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans.engine import forcing
from fleetmeans.engine.assign.direct import DirectScan
from fleetmeans.engine.assign.few_centers import FewCentersScan
from fleetmeans.engine.assign.flat import FlatScan
from fleetmeans.engine.assign.kdtree import KdTreeScan
from fleetmeans.engine.assign.panels import PanelScan
from fleetmeans.engine.assign.scan import Pass, Scan
from fleetmeans.engine.assign.sparse import SparseScan
from fleetmeans.engine.assign.two_centers import PairScan
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan import Plan, plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import InTurn
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import counts_of, run

SCANS: dict[str, Callable[..., Scan]] = {
    "direct": DirectScan,
    "few_centers": FewCentersScan,
    "flat": FlatScan,
    "kdtree": KdTreeScan,
    "panels": PanelScan,
    "sparse": SparseScan,
    "two_centers": PairScan,
}


class Assigner:
    """Labels some rows by the plan's scan, again and again as the centers move.

    A screen that separates too little is replaced for as long as this assigner lasts.
    """

    def __init__(self, data: Dataset, plan: Plan) -> None:
        self.data, self.plan = data, plan
        self.labels = aligned_zeros(data.n, np.int32)
        #: The share of all distances that the last pass screened.
        self.share = 1.0
        self.scan: Scan | None = None
        self._passes = 0
        self._bound: tuple[Dataset, Centers, InTurn] | None = None

    def job(self, centers: Centers, batch: Dataset | None = None) -> tuple[Array, float]:
        """Return the bound job of a pass, and for how many passes it is the plan's choice."""
        data, plan = batch or self.data, self.plan
        left = math.inf if plan.panels_after is None else plan.panels_after - self._passes
        if left <= 0:
            shared = isinstance(self.scan, FlatScan) and plan.screen == "int8"
            packed = self.scan.screen.packed if shared else None  # type: ignore[union-attr]
            self.plan, self.scan, self._bound, left = plan.with_panels(), None, None, math.inf
            self.scan = PanelScan(data, centers, self.plan, packed)  # type: ignore[arg-type]
        if self._bound is None or self._bound[0] is not data or self._bound[1] is not centers:
            self.scan = self.scan or SCANS[plan.scan](data, centers, plan)
            self._bound = data, centers, InTurn(*self.scan.bind(data, centers, self.labels))
        return self._bound[2].words, left

    def forget(self) -> None:
        """Drop the bounds, for centers that start elsewhere."""
        self._passes = 0
        if self.scan:
            self.scan.forget()

    def record(self, passes: int, done: Pass) -> None:
        """Take note of some passes of that job, and of their summed counts."""
        self._passes += passes
        if override := forcing.current.get():
            override.screened += done.screened
            override.rechecked += done.rechecked
        if done.gave_up:
            self.plan, self.scan, self._bound = self.plan.after_failure(), None, None

    def assign(self, centers: Centers, batch: Dataset | None = None, ran: bool = False) -> Array:
        """Return `labels`, brought up to date with the centers. The job may have just `ran`.

        If the plan is for one pass, each call may be for another `batch` of as many rows.
        """
        while True:
            job = self._bound[2].words if ran and self._bound else self.job(centers, batch)[0]
            if not ran:
                run(job)
            done, ran = Pass(*counts_of(job)), False
            self.record(not done.gave_up, done)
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
