"""The coordinator's side of a run whose blocks keep replicas of the sparse centers."""

import uuid

import numpy as np

from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.distributed.coordinator import Blocks, MergedShards, Whole, add
from fleetmeans.engine.distributed.replica import Replica, Step, merge_steps
from fleetmeans.engine.runtime.memory import available_bytes
from fleetmeans.engine.update.refill import Labeling, Refilled
from fleetmeans.engine.update.shared_sums import SumChanges
from fleetmeans_kernels.runtime.jit import Array

#: The most times that a run makes replicas. A run that keeps losing them is quicker without.
MOST_OPENINGS = 3
#: The share of the free memory that the coordinator's replica may take.
FREE_SHARE = 0.5


def suits_replicas(whole: Whole, k: int) -> bool:
    """Tell whether every block, and this process too, can keep a replica of k centers."""
    vocabulary = whole.vocabulary
    if vocabulary is None:
        return False
    most_bytes = min(vocabulary.most_bytes, FREE_SHARE * available_bytes())
    return vocabulary._replace(most_bytes=most_bytes).has_room(k)


class ReplicaShards(MergedShards):
    """Sends the blocks what has changed in the sums, in place of the centers.

    While there is a replica, it has the centers. An iteration that needs the rows, for an empty
    cluster or a doubtful sum, closes it and goes the way of `MergedShards`. The next opens another.
    """

    def __init__(self, blocks: Blocks, start: Matrix, whole: Whole) -> None:
        super().__init__(blocks, start, whole)
        self._replica: Replica | None = None
        self._openings = 0
        #: Names the blocks' last pass.
        self._pass_id = uuid.uuid4()
        #: What that pass has changed. The blocks have yet to add it.
        self._changes: SumChanges
        #: Whether that was the pass that made the replicas, from `_centers`.
        self._is_first_pass = True

    @property
    def sizes(self) -> Array:
        """The rows of positive weight in each cluster's sum."""
        return self._replica.sums.sizes if self._replica else super().sizes

    @property
    def weights(self) -> Array:
        """The weight in each cluster's sum."""
        return self._replica.sums.weights if self._replica else super().weights

    def export(self) -> Matrix:
        """Return a copy of the centers."""
        return self._replica.centers.export() if self._replica else super().export()

    def _open(self) -> Step | None:
        """Make all replicas from `_centers`, and return the first step. None if that has failed."""
        vocabulary = self._whole.vocabulary
        assert vocabulary is not None
        self._openings += 1
        self._pass_id = uuid.uuid4()
        self._is_first_pass = True
        arguments = self._pass_id, self._centers, self._before, vocabulary
        step = self._blocks.merged(merge_steps, "open_replica", *arguments)
        if not vocabulary.covers(step.changes):
            return None
        # "lloyd" spares it the notes for bounds.
        self._replica = Replica(self._whole.stand_in(), self._centers, vocabulary, "lloyd")
        return step

    def _close(self) -> None:
        """Take the centers out of the replica, and drop it."""
        self._centers = self.export()
        self._replica = None

    def _next_step(self, replica: Replica) -> Step | None:
        """Return the blocks' next step. If one has lost its replica, close this one instead."""
        last_id = self._pass_id
        self._pass_id = uuid.uuid4()
        step = self._blocks.merged(merge_steps, "step", last_id, self._changes, self._pass_id)
        if step is None:  # the moves are still to be counted against the last pass's centers
            self._before = self._centers
            self._close()
            if not self._is_first_pass:
                replica.sums.take_back(self._changes)
                replica.sums.move_centers()
                self._before = replica.centers.export()
        self._is_first_pass = False
        return step

    def assign(self) -> tuple[int, float]:
        """Label and sum the rows. Return how many moved, and the share of distances skipped."""
        step = self._next_step(self._replica) if self._replica else None
        if step is None and self._openings < MOST_OPENINGS:
            step = self._open()
        if step is None:
            return super().assign()
        assert self._replica is not None
        self._changes = step.changes
        self._replica.sums.add(step.changes)
        return step.moved, self._skipped(step.screened)

    def _assign_without_replica(self) -> None:
        """Close the replica, and have the blocks sum their rows anew for the same centers."""
        self._close()
        self._before = None  # the moves have been counted
        super().assign()

    def refill(self) -> Refilled:
        """Lend far rows to the empty clusters, and return "lent".

        Returns "full" if none is empty, and "futile" if every row is on its center already.
        """
        if self._replica and not self.sizes.all():
            self._assign_without_replica()
        return super().refill()

    def update_centers(self) -> tuple[float, float]:
        """Move the centers to the means. Return their summed squared shift, and the inertia before.

        If the sums cannot tell that inertia, the blocks measure it.
        """
        if self._replica and not self._replica.sums.move_centers():
            self._assign_without_replica()
        if self._replica is None:
            return super().update_centers()
        sums = self._replica.sums
        if sums.has_sure_inertia:
            return sums.shift, sums.inertia
        measured = self._blocks.merged(add, "replica_inertia", self._pass_id)
        return sums.shift, sums.inertia if np.isnan(measured) else measured

    def finish(self, relabel: bool) -> Labeling:
        """Label the rows, whatever `relabel` says, and move centers without rows onto far rows."""
        self._close()
        return super().finish(relabel)
