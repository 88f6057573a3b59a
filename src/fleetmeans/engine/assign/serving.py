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

#: The sizes of kept scans, in rows.
KEPT_ROWS = LANES, tuning.KEPT_SCAN_ROWS
#: If the centers' scale is above 1 / this, any row that is within a screen's range is also within
#: the limit that input checks put on values. A scan that tests the range (`checks_rows`) then makes
#: a check of the rows needless.
UNCHECKED_LARGEST = 1e100


def _kept_rows(data: Dataset, k: int) -> int:
    """Return the size in rows of the kept scan that can label `data`, or zero if none can.

    A *kept scan* runs in one thread, and stays with its buffers for later small calls.
    """
    # `width` is the values in an average row, and `longest` the most in any. Reading a row costs as
    # much as KEPT_SCAN_CENTERS centers.
    work = data.n * (1 + data.width) * (k + tuning.KEPT_SCAN_CENTERS)
    is_small = work <= tuning.KEPT_SCAN_WORK and data.layout.longest <= tuning.KEPT_SCAN_ENTRIES
    if is_small and "kept_scans" not in left_out():
        for rows in KEPT_ROWS:
            if data.n <= rows:
                return rows
    return 0


class ReadyCenters:
    """Fixed centers, laid out to label any rows of one layout and type."""

    def __init__(self, centers: Centers, like: Dataset) -> None:
        """`like` is any rows of that layout that lie among the centers. They give the origin."""
        self.centers = centers
        self.like = like
        #: The kept scans that no call is using, by their size in rows.
        self._free: dict[int, list[Scan]] = {rows: [] for rows in KEPT_ROWS}

    @classmethod
    def of(cls, matrix: Matrix, data: Dataset, float16: bool) -> "ReadyCenters":
        """Check the centers in `matrix`, and lay them out for rows like those in `data`.

        With `float16`, the planner may give sparse centers a float16 copy, which serves labeling.
        """
        # Their scale is to depend on them `alone`, not on these rows, and they `stay` unchanged.
        checked = check_centers(data, matrix, data.metric, alone=True, stay=True)
        like = data.alike(checked.matrix)  # the centers themselves, as rows
        if float16:
            return cls(like.space.place_for_labeling(checked.matrix, served=True), like)
        return cls(like.space.place(checked.matrix), like)

    def suits(self, data: Dataset) -> bool:
        """Check the rows' values, and tell if the screens can take them at the centers' scale.

        Reading `data.reach`, their largest value, does the check and raises for bad values. The
        scale brings the centers to about 2 ** SCALED_BITS, and rows may be HEADROOM times larger.
        """
        return data.reach * self.centers.scale <= HEADROOM * 2.0**SCALED_BITS

    def _new_scan(self, data: Dataset, plan: Plan) -> Scan | None:
        """Return the plan's scan for `data`, or None if it would have to change the centers."""
        if self.centers.float16 and plan.screen != "float16":
            return None  # it would replace the float16 copy while other threads read that
        if plan.scan in ("flat", "heads"):
            # Packed here, once and whole, so that no scan writes to them while others read.
            packed_now(self.centers, self.like, plan.screen)
        return SCANS[plan.scan](data, self.centers, plan)

    def _fills(self, scan: Scan | None, data: Dataset, labels: Array) -> bool:
        """Fill `labels` by a scan, and tell whether that has worked.

        It has not if there is no scan, if the rows are out of range, or if the scan gives up.
        """
        if scan is None:
            return False
        needs_no_check = scan.checks_rows and self.centers.scale * UNCHECKED_LARGEST > 1
        if not (needs_no_check or self.suits(data)):
            return False
        for job in scan.bind(data, self.centers, labels):
            job.run()
        return not job.attention  # the last job is the scan, whose attention means that it gave up

    def _run_kept(self, rows: int, data: Dataset, labels: Array) -> Scan | None:
        """Fill `labels` by a kept scan of the size `rows`. Return the scan, or None on failure."""
        try:
            scan: Scan | None = self._free[rows].pop()
        except IndexError:
            # Stand-ins for the largest input, which size the new scan's buffers.
            like = self.like.sample_for_buffers(rows, tuning.KEPT_SCAN_ENTRIES)
            scan = self._new_scan(like, like.space.serving_plan(self.centers))
        return scan if self._fills(scan, data, labels) else None

    def _run(self, data: Dataset, labels: Array, measures: bool) -> Scan | None:
        """Fill `labels` by a new scan. Return the scan, or None on failure.

        If an integer screen fails, the planner's next choice is tried. With `measures`, the scan is
        asked for the squared distances too, if it can give exact ones.
        """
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
        """Return the rows' labels, and their squared distances to the centers of those labels.

        Without `measures` the distances may be an empty array. Returns None if the centers must be
        laid out anew for these rows, because the rows are out of range or a screen has failed.
        """
        rows = _kept_rows(data, self.centers.k)
        labels = aligned_empty(data.n, np.int32)
        scan = self._run_kept(rows, data, labels) if rows else self._run(data, labels, measures)
        if scan is None:
            return None
        squares = scan.estimates  # empty unless the scan was asked for exact distances
        if rows:
            self._free[rows].append(scan)
        if measures and not squares.size:
            squares = data.space.own_distances(self.centers, labels)
        return labels, squares
