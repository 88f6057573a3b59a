"""Centers that are laid out once and serve many calls, from any number of threads."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.screen import packed_now
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.scanning import SCANS
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import SCALED_BITS, Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import HEADROOM, check_centers
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: A small call runs in one thread, in a scan that is kept with its buffers for later calls. Each
#: kept scan has room for one of these numbers of rows.
KEPT_ROWS = LANES, 4096
#: The most entries of a sparse row in a kept scan.
KEPT_ENTRIES = 1 << 14
#: Beyond this, only checking the rows shows whether they are within the limit on values.
UNCHECKED_LARGEST = 1e100


def _kept_rows(data: Dataset, k: int) -> int:
    """Return the room of the kept scan for some rows, or zero if they need their own."""
    work = data.n * (1 + data.width) * (k + tuning.KEPT_SCAN_CENTERS)
    is_small = work <= tuning.KEPT_SCAN_WORK and data.layout.longest <= KEPT_ENTRIES
    if is_small and "kept_scans" not in left_out():
        for rows in KEPT_ROWS:
            if data.n <= rows:
                return rows
    return 0


class ReadyCenters:
    """Centers for any rows of one layout and type."""

    def __init__(self, centers: Centers, like: Dataset) -> None:
        """`like` is any rows of that layout amid the centers."""
        self.centers = centers
        self.like = like
        #: The kept scans that no call is using, by their room for rows.
        self._free: dict[int, list[Scan]] = {rows: [] for rows in KEPT_ROWS}

    @classmethod
    def of(cls, matrix: Matrix, data: Dataset, float16: bool) -> "ReadyCenters":
        """Check and lay out a matrix of centers for rows like some, with `float16` lines or not."""
        checked = check_centers(data, matrix, data.metric, alone=True, stay=True)
        like = data.alike(checked.matrix)
        if float16:
            return cls(like.space.place_for_labeling(checked.matrix, served=True), like)
        return cls(like.space.place(checked.matrix), like)

    def suits(self, data: Dataset) -> bool:
        """Check some rows, and tell whether they are within the screens' range."""
        return data.reach * self.centers.scale <= HEADROOM * 2.0**SCALED_BITS

    def _new_scan(self, data: Dataset, plan: Plan) -> Scan | None:
        if self.centers.float16 and plan.screen != "float16":
            return None  # it would replace the lines under other threads
        if plan.scan in ("flat", "heads"):
            packed_now(self.centers, self.like, plan.screen)
        return SCANS[plan.scan](data, self.centers, plan)

    def _fills(self, scan: Scan | None, data: Dataset, labels: Array) -> bool:
        """Run a scan if there is one and the rows suit it, and tell whether it has labeled them."""
        if scan is None:
            return False
        needs_no_check = scan.checks_rows and self.centers.scale * UNCHECKED_LARGEST > 1
        if not (needs_no_check or self.suits(data)):
            return False
        for job in scan.bind(data, self.centers, labels):
            job.run()
        return not job.attention

    def _run_kept(self, rows: int, data: Dataset, labels: Array) -> Scan | None:
        """Label some rows in a kept scan for so many. Return it, or None if it has failed."""
        try:
            scan: Scan | None = self._free[rows].pop()
        except IndexError:
            like = self.like.stand_ins(rows, KEPT_ENTRIES)
            scan = self._new_scan(like, like.space.serving_plan(self.centers))
        return scan if self._fills(scan, data, labels) else None

    def _run(self, data: Dataset, labels: Array, measures: bool) -> Scan | None:
        """Label some rows by a scan of their own. Return it, or None if its screen has failed."""
        space = data.space
        plan = space.plan_pass(self.centers, estimates=measures and space.has_exact_estimates)
        while True:
            scan = self._new_scan(data, plan)
            if self._fills(scan, data, labels):
                return scan
            if plan.screen not in ("int8", "int16"):
                return None
            plan = space.after_failure(plan)

    def label(self, data: Dataset, measures: bool = False) -> tuple[Array, Array] | None:
        """Return the labels of some rows and, if it `measures`, their squared distances.

        Returns None if the rows need centers of their own: they are out of range, or a screen
        fails.
        """
        rows = _kept_rows(data, self.centers.k)
        labels = aligned_empty(data.n, np.int32)
        scan = self._run_kept(rows, data, labels) if rows else self._run(data, labels, measures)
        if scan is None:
            return None
        squares = scan.estimates
        if rows:
            self._free[rows].append(scan)
        if measures and not squares.size:
            squares = data.space.own_distances(self.centers, labels)
        return labels, squares
