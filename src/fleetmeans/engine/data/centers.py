"""Centers as the engine holds them, and their simplest form: one array, for dense rows."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fleetmeans.engine.data.matrices import Matrix, without_spare_copies
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.data.centers import CenterArray, CenterForm, add_steps
from fleetmeans_kernels.runtime.jit import Array


class Centers(ABC):
    """k centers, the scale at which they are screened, and how far each has moved in all."""

    #: What the kernels take: a `CenterArray` of values and units, or a term table.
    form: CenterForm
    #: Whether they have float16 lines, which only sparse centers can.
    float16 = False

    def __init__(self, k: int, scale: float, metric: Metric, team: Team) -> None:
        self.k = k
        self.scale = scale
        self.metric = metric
        self.team = team
        #: The sum of each center's steps.
        self.travel = np.zeros(k)
        #: Entry j bounds by how much, in all updates so far, a row's distance to center j can have
        #: gained on its distance to any other. The last entry bounds that for any two centers.
        self.clock = np.zeros(k + 1)
        #: Copies of dense centers, by name: packed for a screen, or transposed for all distances.
        self.packed: dict[str, Any] = {}

    def record_move(self, squared_shifts: Array) -> None:
        """Add one step of each center to `travel` and `clock`, given the steps' squares."""
        add_steps(self.travel, squared_shifts, self.clock)

    def without_copies(self) -> "tuple[Array, Centers] | None":
        """Return the numbers of the first of each set of equal centers, and those centers.

        Returns None if all differ, or if the scans need no help with equal ones.
        """
        return None

    @abstractmethod
    def export(self) -> Matrix:
        """Return a copy as a dense array or, for sparse rows, as CSR."""

    @abstractmethod
    def mean_rounding(self) -> Array:
        """Return each center's squared distance up to which a row is on it but for rounding."""


class DenseCenters(Centers):
    """Centers for dense rows."""

    form: CenterArray

    def __init__(self, values: Array, scale: float, metric: Metric, team: Team) -> None:
        super().__init__(len(values), scale, metric, team)
        self.values = values
        self.form = CenterArray(values, metric.units(values, team))

    def replace(self, values: Array) -> None:
        """Put the centers elsewhere. No bound on distances holds after that."""
        self.values[:] = values
        self.form.units[:] = self.metric.units(self.values, self.team)
        self.travel[:] = np.nextafter(self.travel, np.inf)  # any change has them packed again

    def some(self, numbers: Array) -> "DenseCenters":
        """Return a copy of the centers with these numbers."""
        return DenseCenters(self.values[numbers], self.scale, self.metric, self.team)

    def without_copies(self) -> "tuple[Array, Centers] | None":
        """Return the numbers of the distinct centers and a copy of those, or None if all differ."""
        numbers = without_spare_copies(self.values, 1)
        return None if len(numbers) == self.k else (numbers, self.some(numbers))

    def export(self) -> Array:
        """Return a copy of the (k, d) values."""
        return self.values.copy()

    def mean_rounding(self) -> Array:
        """Return k zeros: a row that is on a dense center is exactly on it."""
        return np.zeros(self.k)  # a mean is taken about one of its rows, so that of copies is exact
