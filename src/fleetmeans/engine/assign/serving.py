"""Centers that are laid out once and serve many calls, from any number of threads."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.assigner import SCANS, plan_pass
from fleetmeans.engine.assign.dense.flat import FlatScan
from fleetmeans.engine.assign.dense.head_scan import HeadScan
from fleetmeans.engine.assign.dense.screen import packed_now
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import SCALED_BITS, Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import HEADROOM, check_centers, place
from fleetmeans.engine.distance.distances import own_distances
from fleetmeans.engine.plan import after_failure, flat_plan, left_out
from fleetmeans.engine.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: Calls of up to so many rows run in a *seat*: one thread's scan with its buffers, which is kept.
SEAT_ROWS = LANES, 4096
#: The most entries of a sparse row in a seat.
SEAT_ENTRIES = 1 << 14
#: Beyond this, only checking the rows shows whether they are within the limit on values.
UNCHECKED_LARGEST = 1e100


class ReadyCenters:
    """Centers for any rows of one layout and type."""

    def __init__(self, centers: Centers, like: Dataset) -> None:
        """`like` is any rows of that layout amid the centers."""
        self.centers = centers
        self.like = like
        self._free: dict[int, list[Scan]] = {rows: [] for rows in SEAT_ROWS}

    @classmethod
    def of(cls, matrix: Matrix, data: Dataset, float16: bool) -> "ReadyCenters":
        """Check and lay out a matrix of centers for rows like some, with `float16` lines or not."""
        checked = check_centers(data, matrix, data.metric, alone=True, stay=True)
        like = Dataset.read(checked.matrix, None, data.team, data.metric)
        return cls(place(like, checked.matrix, float16, served=True), like)

    def suits(self, data: Dataset) -> bool:
        """Check some rows, and tell whether they are within the screens' range."""
        return data.reach * self.centers.scale <= HEADROOM * 2.0**SCALED_BITS

    def _new_seat(self, rows: int) -> Scan | None:
        like = self.like.stand_ins(rows, SEAT_ENTRIES)
        k = self.centers.k
        if like.layout.name == "csr":
            return self._new_scan(like, plan_pass(like, self.centers))
        plan = flat_plan(like.shape(k), like.budget)
        if rows <= LANES and k > LANES and plan.allows("few_rows"):
            plan = plan._replace(scan="few_rows")
        return self._new_scan(like, plan)

    def _new_scan(self, data: Dataset, plan: Plan) -> Scan | None:
        if self.centers.float16 and plan.screen != "float16":
            return None  # it would replace the lines under other threads
        if plan.scan in ("flat", "heads"):
            packed_now(self.centers, self.like, plan.screen)
        return SCANS[plan.scan](data, self.centers, plan)

    def _fills(self, scan: Scan | None, data: Dataset, labels: Array) -> bool:
        """Run a scan if there is one and the rows suit it, and tell whether it has labeled them."""
        checks_rows = isinstance(scan, FlatScan | HeadScan)
        unchecked = checks_rows and self.centers.scale * UNCHECKED_LARGEST > 1
        if scan is None or not (unchecked or self.suits(data)):
            return False
        for job in scan.bind(data, self.centers, labels):
            job.run()
        return not job.attention

    def _run_seat(self, rows: int, data: Dataset, labels: Array) -> Scan | None:
        """Label some rows in a seat for so many. Return its scan, or None if that has failed."""
        try:
            scan: Scan | None = self._free[rows].pop()
        except IndexError:
            scan = self._new_seat(rows)
        return scan if self._fills(scan, data, labels) else None

    def _run(self, data: Dataset, labels: Array, measures: bool) -> Scan | None:
        """Label some rows by a scan of their own. Return it, or None if its screen has failed."""
        plan = plan_pass(data, self.centers, estimates=measures and data.layout.name == "dense")
        while True:
            scan = self._new_scan(data, plan)
            if self._fills(scan, data, labels):
                return scan
            if plan.screen not in ("int8", "int16"):
                return None
            plan = after_failure(plan)

    def label(self, data: Dataset, measures: bool = False) -> tuple[Array, Array] | None:
        """Return the labels of some rows and, if it `measures`, their squared distances.

        Returns None if the rows need centers of their own: they are out of range, or a screen
        fails.
        """
        rows = next((most for most in SEAT_ROWS if data.n <= most), 0)
        work = data.n * (1 + data.width) * (self.centers.k + 100)
        seated = rows and work <= tuning.SEAT_WORK and data.layout.longest <= SEAT_ENTRIES
        seated = seated and "kept_scans" not in left_out()
        labels = aligned_empty(data.n, np.int32)
        scan = self._run_seat(rows, data, labels) if seated else self._run(data, labels, measures)
        if scan is None:
            return None
        squares = scan.estimates
        if seated:
            self._free[rows].append(scan)
        if measures and not squares.size:
            squares = own_distances(data, self.centers.form, labels)
        return labels, squares
