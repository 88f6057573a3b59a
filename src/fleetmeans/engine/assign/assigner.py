"""The assigner: the part of a shard that finds each row's nearest center."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans.engine import forcing
from fleetmeans.engine.assign.direct import DirectScan
from fleetmeans.engine.assign.few_features import FewFeaturesScan
from fleetmeans.engine.assign.kdtree import KdTreeScan
from fleetmeans.engine.assign.panels import PanelScan
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.sparse import SparseScan
from fleetmeans.engine.assign.two_centers import PairScan
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan import Plan, plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans_kernels.runtime.jit import Array

SCANS: dict[str, Callable[..., Scan]] = {
    "direct": DirectScan,
    "few_features": FewFeaturesScan,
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
        #: The share of all distances that the last call screened.
        self.share = 1.0
        self.scan: Scan | None = None

    def assign(self, centers: Centers, batch: Dataset | None = None) -> Array:
        """Return `labels`, brought up to date with the centers.

        If the plan is for one pass, each call may be for another `batch` of as many rows.
        """
        data, screened = batch or self.data, 0
        while True:
            self.scan = self.scan or SCANS[self.plan.scan](data, centers, self.plan)
            done = self.scan.run(data, centers, self.labels, self.share)
            screened += done.screened
            if override := forcing.current.get():
                override.screened += done.screened
                override.rechecked += done.rechecked
            if not done.gave_up:
                self.share = min(screened / (data.n * centers.k), 1.0)
                return self.labels
            self.plan, self.scan = self.plan.after_failure(), None


def plan_pass(data: Dataset, centers: Centers, **facts: Any) -> Plan:
    """Return the plan for centers that are laid out already. `facts` are fields of `Shape`."""
    shape = data.shape(centers.k, centers.form.values.itemsize)
    return plan(shape._replace(**facts) if facts else shape, data.budget)


def nearest_centers(data: Dataset, centers: Centers) -> Array:
    """Return each row's label."""
    return Assigner(data, plan_pass(data, centers)).assign(centers)
