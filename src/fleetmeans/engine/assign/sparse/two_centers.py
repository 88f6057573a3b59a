"""The scan of sparse rows against two centers."""

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.two_centers import PairCenters
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.two_centers import assign_pair
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class PairScan(Scan):
    """Screens every row against the difference of two centers. On text, bounds would skip few."""

    def __init__(self, data: Dataset, centers: PairCenters, plan: Plan) -> None:
        work = tuning.TWO_CENTERS_SCAN(data.n, data.width)
        self.job = Job(data.team, assign_pair, data.n, work=work)

    def bind(self, data: Dataset, centers: PairCenters, labels: Array) -> list[BoundJob]:
        return [self.job.bind(data.rows, centers.form, labels, centers.table.pair)]
