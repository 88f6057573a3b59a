"""Finding each row's nearest center, and the choice of strategy. No choice changes a label."""

from dataclasses import dataclass

import numpy as np

from fleetmeans.engine import pruning
from fleetmeans.engine.centers import ArrayCenters, Centers
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.memory import aligned_zeros
from fleetmeans.engine.ordering import neighbor_order
from fleetmeans.engine.screens import Screen, open_screen
from fleetmeans_kernels import assign, assign_narrow, distance
from fleetmeans_kernels.bounds import Bounds
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES

#: Up to this k * (d + 2), direct distances across rows beat any screen.
NARROW_WORK = 100
#: From this many values in a row, a bound for each center costs less than the scans it saves.
PER_CENTER_WIDTH = 64
#: The center-to-center test runs with at least this many rows for each center, and at most this
#: many features. Beyond that, centers are rarely twice as far apart as rows are from them.
GAP_ROWS, GAP_FEATURES = 64, 32
#: What the threads' scratch and the allocator may take from the budget.
RESERVE = 0.1


@dataclass
class Effort:
    """Counts of work, which have no noise."""

    screened: int = 0  # distances bounded by a screen or computed outright
    rechecked: int = 0  # distances that a screen left to the reference


class Assigner:
    """Labels one dataset's rows, again and again as the centers move.

    `algorithm` is "lloyd", "elkan" or "auto"; `passes` is how many calls there may be.
    """

    def __init__(
        self, data: Dataset, centers: Centers, algorithm: str = "lloyd", passes: int = 1
    ) -> None:
        self.data, self.effort = data, Effort()
        self.labels = np.zeros(data.n, np.int32)
        self._keep = passes > 1
        self._prune = algorithm == "elkan" or (algorithm == "auto" and passes > 2)
        few = not data.sparse and data.d < LANES and centers.k * (data.d + 2) <= NARROW_WORK
        self._screen: Screen | None = None
        if algorithm == "elkan" or not few:
            self._order = np.arange(centers.k)
            if self._prune and isinstance(centers, ArrayCenters):
                self._order = neighbor_order(centers.values, centers.scale)
            self._start(centers, precise=False)

    def _start(self, centers: Centers, precise: bool) -> None:
        data, self._screen = self.data, None
        self._bounds = pruning.new_bounds(0, centers.k, pruning.NO_BOUNDS)  # frees the old ones
        self._screen = open_screen(
            data, self._order, centers.scale, keep=self._keep, precise=precise
        )
        self._seen = np.full(centers.k, np.nan)
        self._gap_screen: Screen | None = None
        if not self._prune:
            return
        gaps = not data.sparse and data.d <= GAP_FEATURES and data.n >= GAP_ROWS * centers.k
        most = int(data.budget * (1 - RESERVE) - self._screen.nbytes) // (
            4 * (data.n + gaps * centers.k)
        )
        grouping = pruning.finest_grouping(self._screen.count, most, data.width >= PER_CENTER_WIDTH)
        if gaps:
            self._gap_bounds = pruning.new_bounds(centers.k, centers.k, grouping)
            as_rows = Dataset(centers.export(), None, data.team)
            self._gap_screen = open_screen(
                as_rows, self._order, centers.scale, keep=False, precise=True
            )
        self._bounds = pruning.new_bounds(
            data.n, centers.k, grouping, self._gap_bounds.lower if gaps else None
        )

    def assign(self, centers: Centers) -> Array:
        """Return `labels`, brought up to date with the centers."""
        if self._screen is None:
            self._assign_narrow(centers)
            return self.labels
        changed = centers.travel != self._seen
        self._screen.load(centers, changed)
        if self._bounds.known:
            pruning.loosen(self._bounds, (centers.travel - self._seen)[self._order] * centers.scale)
            self._measure_gaps(centers)
        self._seen = centers.travel
        if not self._scan(self._screen, centers, self._bounds, self.labels):
            self._start(centers, precise=True)
            return self.assign(centers)
        if self._prune and not self._bounds.known:
            self._bounds = self._bounds._replace(known=True)
        return self.labels

    def _scan(self, screen: Screen, centers: Centers, bounds: Bounds, labels: Array) -> bool:
        """Run the assignment kernel. Return False if the screen could not separate the centers."""
        data = screen.data
        args = data.rows, centers.form, screen.panels, bounds, labels, screen.tolerated
        results = data.team.run(
            assign.assign, data.n, *args, work=screen.scan_work, scratch=screen.scratch
        )
        pairs, rechecks, gave_up = map(sum, zip(*results, strict=True))
        self.effort.screened += pairs * centers.k // screen.count
        self.effort.rechecked += rechecks
        return not gave_up

    def _measure_gaps(self, centers: Centers) -> None:
        """Bound each center's distance to the others, by assigning the centers to themselves."""
        if (screen := self._gap_screen) is None:
            return
        screen.data.rows = screen.data.rows._replace(values=centers.form.values)
        screen.load(centers, np.ones(centers.k, bool))
        nearest = np.empty(centers.k, np.int32)
        self._scan(screen, centers, self._gap_bounds, nearest)
        # A center with a twin was labeled as the twin, whose distance is then left out.
        self._gap_bounds.lower.reshape(centers.k, -1)[nearest != np.arange(centers.k)] = 0

    def _assign_narrow(self, centers: Centers) -> None:
        data = self.data
        data.team.run(
            assign_narrow.assign_narrow,
            data.n,
            data.rows,
            centers.form,
            self.labels,
            work=data.n * (2 + data.d + centers.k * data.d / 10),
            scratch=lambda _: (aligned_zeros((data.d + 1, assign_narrow.BLOCK), np.float64),),
        )
        self.effort.screened += data.n * centers.k


def own_distances(data: Dataset, centers: Centers, labels: Array) -> Array:
    """Return each row's squared reference distance to the center that its label names."""
    out = np.empty(data.n)
    work = data.n * (5 + data.width * (5 if data.sparse else 0.4))
    data.team.run(distance.own_distances, data.n, data.rows, centers.form, labels, out, work=work)
    return out


def inertia(data: Dataset, centers: Centers, labels: Array) -> float:
    """Return the weighted sum of the squared distances from the rows to their centers."""
    return float(data.weighted(own_distances(data, centers, labels)).sum())
