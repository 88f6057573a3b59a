"""The coordinator's side of a run whose blocks keep replicas of the centers."""

import functools
import uuid
from collections.abc import Callable
from typing import Any, Protocol

from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.distributed.coordinator import Blocks, MergedShards, Whole
from fleetmeans.engine.distributed.replica import PassName, Replica, Step, merge_steps, merge_totals
from fleetmeans.engine.distributed.worker import Pass
from fleetmeans.engine.runtime.memory import available_bytes
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.refill import Labeling, Refilled
from fleetmeans_kernels.runtime.jit import Array

#: The most times that a run makes replicas. A run that keeps losing them is quicker without.
MOST_OPENINGS = 3
#: The most steps that the blocks pass on among themselves before one goes through this process.
#: Dask's scheduler keeps the tasks of such a chain, and goes through them again after a loss.
LONGEST_CHAIN = 64
#: The share of the free memory that the coordinator's replica may take.
FREE_SHARE = 0.5


class Started(Protocol):
    """A call on all blocks, which may not have ended yet."""

    def result(self) -> Any:
        """Wait for the blocks' results, and return them merged."""


class ChainedBlocks(Blocks, Protocol):
    """Blocks that can keep replicas. They also pass on results without the coordinator."""

    def start(self, merge: Callable[..., Any], method: str, *args: Any) -> Started:
        """Begin what `merged` does."""

    def start_after(self, last: Any, merge: Callable[..., Any], method: str) -> Started:
        """Begin a call whose one argument is the result of the `last` call, once there is that."""


def suits_replicas(whole: Whole, k: int) -> bool:
    """Tell whether every block, and this process too, can keep a replica of k centers."""
    vocabulary = whole.vocabulary
    if vocabulary is None:
        return False
    sums_class = whole.stand_in().space.shared_sums
    size = sums_class.bytes_for(k, whole.mean.shape[1], vocabulary.term_counts)
    return size <= min(vocabulary.most_bytes, FREE_SHARE * available_bytes())


class ReplicaShards(MergedShards):
    """Follows blocks that move their own centers, by adding the same changes to its own replica.

    The blocks are one step ahead, so that they never wait for this process. While there is a
    replica, it has the centers. An iteration that needs the rows, for an empty cluster or a sum
    that gives no center, closes it and goes the way of `MergedShards`. The next opens another.
    """

    _blocks: ChainedBlocks

    def __init__(self, blocks: Blocks, start: Matrix, whole: Whole) -> None:
        super().__init__(blocks, start, whole)
        self._replica: Replica | None = None
        self._openings = 0
        join = functools.partial(whole.stand_in().space.shared_sums.joined, d=start.shape[1])
        self._merge_steps = functools.partial(merge_steps, join)
        #: The blocks' next step, while there is a replica.
        self._next: Started
        #: The steps that have been waited for since the replicas were made.
        self._steps = 0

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

    def _open(self) -> None:
        """Make replicas of `_centers`, here and in the blocks, which take their first step."""
        vocabulary = self._whole.vocabulary
        assert vocabulary is not None
        self._openings += 1
        arguments = PassName(uuid.uuid4(), 0), self._centers, self._before, vocabulary
        self._next = self._blocks.start(self._merge_steps, "open_replica", *arguments)
        self._steps = 0
        # One thread, since nobody waits for it. "lloyd" spares it the notes for bounds.
        row = self._whole.stand_in().on(Team(1))
        self._replica = Replica(row, self._centers, vocabulary, "lloyd")

    def _close(self) -> None:
        """Take the centers out of the replica, and drop it."""
        self._centers = self.export()
        self._replica = None

    def _take_step(self) -> Step | None:
        """Add the blocks' next step to the sums, and return it.

        Returns None if there is no replica here, or if a block has none. This one is then closed.
        """
        if self._replica is None:
            return None
        started = self._next
        self._steps += 1
        if self._steps % LONGEST_CHAIN:
            self._next = self._blocks.start_after(started, self._merge_steps, "step")
            step = started.result()
        else:
            step = started.result()
            self._next = self._blocks.start(self._merge_steps, "step", step)
        if step is not None and self._replica.sums.add(step.changes):
            return step
        earlier = self._replica.sums.earlier_centers
        self._close()
        if self._steps > 1:
            # With None, all rows will count as moved.
            self._before = None if earlier is None else Pass(uuid.uuid4(), earlier)
        if step is not None or self._steps == 1:  # the rows are others, or there is no room
            self._openings = MOST_OPENINGS
        return None

    def assign(self) -> tuple[int, float]:
        """Label and sum the rows. Return how many moved, and the share of distances skipped."""
        step = self._take_step()
        if step is None and self._openings < MOST_OPENINGS:
            self._open()
            step = self._take_step()
        if step is None:
            return super().assign()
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

        If the sums cannot tell that inertia, the blocks measure it in their next step.
        """
        if self._replica and not self._replica.sums.move_centers():
            self._assign_without_replica()
        if self._replica is None:
            return super().update_centers()
        sums = self._replica.sums
        following = None if sums.has_sure_inertia else self._next.result()
        return sums.shift, sums.inertia(following.scatter) if following else sums.inertia()

    def _labeling(self) -> Labeling:
        """Return the final centers, with each cluster's inertia and size. Close any replica."""
        totals = None
        if self._replica:
            # The step ahead has labeled the rows by these centers.
            finishing = self._blocks.start_after(self._next, merge_totals, "finish_replica")
            self._replica.sums.settle()
            self._close()
            totals = finishing.result()
        return super()._labeling() if totals is None else Labeling(self._centers, None, *totals)
