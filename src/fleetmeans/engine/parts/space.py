"""The space: how some rows are stored and measured. It makes the other parts of a run."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, spread_of
from fleetmeans.engine.data.placing import CheckedCenters, Placer, check_centers
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.parts.running_means import RunningMeans
from fleetmeans.engine.parts.shared_sums import SharedSums
from fleetmeans.engine.parts.updater import Updater
from fleetmeans.engine.plan.plans import Plan, Shape
from fleetmeans_kernels.assign.cheapest import Cheapest
from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime.jit import Array

#: An upper limit on the spread is raised by this factor, which is far more than its rounding.
SPREAD_MARGIN = 1.001


class Uniforms(Protocol):
    """What a seeding needs of a `RandomState`."""

    def random_sample(self, size: int) -> Array: ...


class Seeder(Protocol):
    """Picks k rows as a start, as often as it is asked."""

    def pick(self, random_state: Uniforms, observer: Observer = SILENT) -> Array:
        """Return the numbers of k rows, which repeat if fewer than k differ."""


class Space(ABC):
    """A layout with a metric, for the rows of one dataset. `Dataset.space` makes it.

    A fit with restarts, seeding and refill needs only the abstract methods. A *cost* is what a row
    adds to the inertia before its weight, which in K-Means is the squared distance.
    """

    #: Whether random rows are mostly as good a start as k-means++, for a few iterations.
    has_good_random_starts: ClassVar[bool] = False
    #: Whether `NeighborAssigner` can label the rows. It tries only the centers near a row's own.
    has_neighbor_scan: ClassVar[bool] = False
    #: Whether centers that are placed for labeling may have a float16 screen and no other.
    labels_by_float16: ClassVar[bool] = False
    #: Whether a scan's `estimates` of the rows' costs are the squared reference distances.
    has_exact_estimates: ClassVar[bool] = False
    #: What lets each block of a fit move centers of its own. Only a fit on blocks needs it.
    shared_sums: ClassVar[type[SharedSums]]

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @abstractmethod
    def centers(self, matrix: Matrix, scale: float) -> Centers:
        """Return a checked matrix as centers, for screens at a scale. They may share its memory."""

    @abstractmethod
    def assigner(self, plan: Plan) -> Assigner:
        """Return what labels the rows."""

    @abstractmethod
    def updater(self, centers: Centers, plan: Plan) -> Updater:
        """Return what moves some centers from `moving_centers`. No row is in a cluster yet."""

    @abstractmethod
    def seeding(self, k: int, trials: int | None = None) -> Seeder:
        """Return what picks k rows by k-means++. It may try so many candidates for each."""

    @abstractmethod
    def own_distances(self, centers: Centers, labels: Array) -> Array:
        """Return each row's cost at the center that its label names."""

    @abstractmethod
    def cluster_inertias(self, centers: Centers, labels: Array) -> tuple[Array, Array]:
        """Return each cluster's weighted sum of costs, and how many of its rows have weight."""

    @abstractmethod
    def all_distances(self, centers: Centers) -> Array:
        """Return the (n, k) distances, as users see them, to centers that stay where they are."""

    # What follows from those. A space may do it better.

    def plan(self, shape: Shape) -> Plan:
        """Return the plan for labeling the rows. `shape` has the job's sizes, passes and algorithm.

        This default names no screen, and forbids no special path.
        """
        return Plan(shape, self.data.budget, frozenset())

    def plan_pass(self, centers: Centers, **facts: Any) -> Plan:
        """Return the plan for centers that are laid out already. `facts` are fields of `Shape`."""
        shape = self.data.shape(centers.k)
        # So the planner takes float16 only if the centers have it, and counts no cost for layout.
        return self.plan(shape._replace(float16_fits=centers.float16, served=True, **facts))

    def place(self, matrix: Matrix) -> Centers:
        """Check a matrix, and return it as centers that stay where they are."""
        checked = check_centers(self.data, matrix, self.data.metric, stay=True)
        return self.centers(checked.matrix, checked.scale)

    def place_for_labeling(self, matrix: Matrix, served: bool = False) -> Centers:
        """Do what `place` does, but perhaps with a float16 screen, which only an assigner can read.

        `served` says that the centers are laid out once for many calls.
        """
        return self.place(matrix)

    def moving_centers(
        self, start: CheckedCenters, shape: Shape, placer: Placer
    ) -> tuple[Centers, Plan]:
        """Return a start as centers that an updater can move, and the plan for their run.

        `placer` is the caller, on which a space may keep buffers for the next run.
        """
        return self.centers(start.matrix.copy(), start.scale), self.plan(shape)

    def nearest_centers(self, centers: Centers) -> Array:
        """Return each row's label."""
        return self.assigner(self.plan_pass(centers)).assign(centers)

    def inertia(self, centers: Centers, labels: Array) -> float:
        """Return the weighted sum of all rows' costs, those of idle rows included."""
        inertias, _ = self.cluster_inertias(centers, labels)
        return float(inertias.sum()) + self.data.idle_inertia

    def spread(self) -> float:
        """Return the mean squared distance of the rows that have weight from their plain mean."""
        # `members` counts the rows of positive weight, and `positive` selects them.
        rows = self.data.positive().take(np.arange(self.data.members))
        _, spread = spread_of(rows.astype(np.float64), np.ones(self.data.members))
        return spread

    def most_spread(self) -> float:
        """Return at least `spread`, without a pass over the rows for their mean."""
        data = self.data
        # This bounds the rows' mean squared length, given `width` values in an average row.
        return SPREAD_MARGIN * data.metric.most_square(data.reach, data.width)

    def splits_at_once(self) -> int:
        """Return how many large leaves bisecting should split at the same time."""
        return 1

    # What only some callers need.

    def after_failure(self, failed: Plan) -> Plan:
        """Return the plan to go on with when a screen has separated too little."""
        raise NotImplementedError

    def serving_plan(self, centers: Centers) -> Plan:
        """Return the plan for one thread that labels up to `data.n` rows, call after call."""
        raise NotImplementedError

    def running_means(self, start: Any, masses: Array, is_stream: bool = False) -> RunningMeans:
        """Return mini-batch's centers, with these rows as their first batch.

        The start is a matrix, or what `RunningMeans.rounded` gave. Only the means of a stream can
        `take_over` another batch.
        """
        raise NotImplementedError

    def nearest(self, centers: Centers, m: int, like: Dataset | None = None) -> Nearest:
        """Return each row's m nearest centers, with their costs.

        The rows must be within the centers' scale. A dense screen rounds the centers about
        `like.origin`, a point amid the rows of that dataset. By default that is these rows.
        """
        raise NotImplementedError

    def fill_cheapest(self, centers: Centers, cheapest: Cheapest) -> None:
        """Write each row's cheapest center and its price to `cheapest.center` and `cheapest.cost`.

        `cheapest.listed` has the numbers of the centers to try. The one with the number j has the
        price `cheapest.share[j]` times the row's cost at it. A row's entries stay unless that is
        below the `cheapest.cost` that it has already.
        """
        raise NotImplementedError
