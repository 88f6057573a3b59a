"""What the dense and the sparse space share: the scans, and the reference distance."""

from collections.abc import Iterator

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scanning import ScanAssigner
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import joined_groups
from fleetmeans.engine.distance.distances import own_work
from fleetmeans.engine.parts.space import Space
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import GAP_VALUES
from fleetmeans.engine.update.means import mean_and_scatter
from fleetmeans_kernels.distance import reference
from fleetmeans_kernels.runtime.jit import Array

#: The most chunks of rows with sums of inertia of their own. They fix the order of those sums.
INERTIA_CHUNKS = 256
#: The fewest rows in such a chunk.
CHUNK_ROWS = 1024
#: The fewest rows in such a chunk for each center.
CHUNK_CENTER_ROWS = 8


class ScreenedSpace(Space):
    """A space whose cost is the squared reference distance, and whose labels come from screens."""

    def assigner(self, plan: Plan) -> ScanAssigner:
        """Return what labels the rows by the plan's scan."""
        return ScanAssigner(self.data, plan)

    def own_distances(self, centers: Centers, labels: Array) -> Array:
        """Return each row's squared distance from the center that its label names."""
        data = self.data
        out = np.empty(data.n)
        args = data.rows, centers.form, labels, out
        data.team.run(reference.fill_own_distances, data.n, *args, work=own_work(data))
        return out

    def cluster_inertias(self, centers: Centers, labels: Array) -> tuple[Array, Array]:
        """Return each cluster's inertia, and how many of its rows have a positive weight."""
        data = self.data
        chunks = min(1 + data.n // max(CHUNK_ROWS, CHUNK_CENTER_ROWS * centers.k), INERTIA_CHUNKS)
        out = np.zeros((chunks, centers.k + GAP_VALUES, 2))  # both sums, by chunk and cluster
        args = data.rows, centers.form, labels, out
        data.team.run(reference.sum_inertias, chunks, *args, work=own_work(data), step=1)
        totals = out[0] if chunks == 1 else out.sum(axis=0)
        inertias, sizes = totals[: centers.k].T
        return inertias, sizes

    def spread(self) -> float:
        """Return the mean squared distance of the rows that have weight from their plain mean."""
        parts = self._parts_for_spread()
        first = next(parts)
        # The scatter is the sum of those squares, and `members` counts those rows.
        mean, scatter = mean_and_scatter(first.unweighted())
        members = first.members
        for part in parts:
            part_mean, part_scatter = mean_and_scatter(part.unweighted())
            mean, between = joined_groups(mean, members, part_mean, part.members)
            scatter += part_scatter + between
            members += part.members
        return scatter / members

    def _parts_for_spread(self) -> Iterator[Dataset]:
        """Yield the rows some at a time, since their sums take memory for each row."""
        data = self.data
        if data.n <= tuning.SPREAD_ROWS:
            yield data
            return
        for first in range(0, data.n, tuning.SPREAD_ROWS):
            yield data.part(np.arange(first, min(first + tuning.SPREAD_ROWS, data.n)))
