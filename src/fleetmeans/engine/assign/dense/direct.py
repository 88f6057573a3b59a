"""The scan by the reference distance alone."""

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.direct import assign_direct
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class DirectScan(Scan):
    """Measures every row against every center, with no screen."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        self._job = Job(
            data.team, assign_direct, data.n, work=tuning.DIRECT_SCAN(data.n * centers.k, data.d)
        )

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        """Return the one job of a pass, which writes each row's nearest center into `labels`.

        `data` may have other rows than those that the scan was made for. `centers.form` is the
        centers as kernels take them.
        """
        self._job.items = data.n
        return [self._job.bind(data.rows, centers.form, labels)]
