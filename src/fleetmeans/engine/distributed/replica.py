"""Centers that each block moves for itself, so that they need not be sent.

Sending centers and laying them out costs more than a late pass. So the coordinator and each
block keep a *replica*: the centers with the sums of all rows. In an iteration, each block reports
what its moved rows change in the sums, and all replicas add the total of those reports.
"""

import functools
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.parts.shared_sums import Changes
from fleetmeans_kernels.runtime.jit import Array

#: The passes that a block plans for. It is not told how long the run will be.
MANY_PASSES = 1 << 30


class Vocabulary(NamedTuple):
    """What a replica must know of the rows of all blocks."""

    term_counts: Array  # (d,): how many sparse rows have each term; empty for dense rows
    largest: float  # the largest absolute value
    signed: bool  # whether a value is negative
    most_bytes: float  # what the replica of each of the blocks may take

    def joined(self, other: "Vocabulary") -> "Vocabulary":
        """Return the vocabulary of these blocks and some others."""
        return Vocabulary(
            term_counts=self.term_counts + other.term_counts,
            largest=max(self.largest, other.largest),
            signed=self.signed or other.signed,
            most_bytes=min(self.most_bytes, other.most_bytes),
        )


class PassName(NamedTuple):
    """Tells one pass over all blocks from any other."""

    opening: uuid.UUID  # of the replicas
    number: int  # the passes that they have made before


class Step(NamedTuple):
    """One assignment's result for some blocks that have replicas."""

    name: PassName
    changes: Changes
    moved: int  # the rows whose label changed
    screened: float  # the distances that were looked at, divided by k
    #: The inertia with the last pass's labels and this pass's centers. It is measured only if the
    #: sums could not tell it, and is NaN otherwise.
    scatter: float


def merge_steps(join: Callable[[Changes, Changes], Changes], *steps: Step | None) -> Step | None:
    """Return the step of some blocks, or None if one has given none. `join` adds two changes."""
    made = [step for step in steps if step is not None]
    if len(made) < len(steps):
        return None
    return Step(
        name=made[0].name,
        changes=functools.reduce(join, (step.changes for step in made)),
        moved=sum(step.moved for step in made),
        screened=sum(step.screened for step in made),
        scatter=sum(step.scatter for step in made),
    )


def merge_totals(*totals: Array | None) -> Array | None:
    """Return the sum of some blocks' arrays, or None if one of them has given none."""
    made = [one for one in totals if one is not None]
    return np.sum(made, axis=0) if len(made) == len(totals) else None


class Replica:
    """One process's copy of a run's centers and of the sums of all blocks' rows.

    The centers begin at `start`, and the sums are empty. `data` is the rows that are here.
    """

    def __init__(
        self, data: Dataset, start: Matrix, vocabulary: Vocabulary, algorithm: str
    ) -> None:
        self.data = data.among(vocabulary.term_counts, vocabulary.largest, vocabulary.signed)
        self.centers: Any
        self.centers, self.plan = Placer(algorithm, MANY_PASSES).place(self.data, start)
        self.sums = self.data.space.shared_sums(self.data, self.centers, self.plan)


class BlockReplica(Replica):
    """A block's replica, which labels the block's rows."""

    def __init__(
        self, data: Dataset, start: Matrix, vocabulary: Vocabulary, algorithm: str
    ) -> None:
        super().__init__(data, start, vocabulary, algorithm)
        self._assigner = self.data.space.assigner(self.plan)
        #: The labels by which the rows have been reported.
        self.labels: Array | None = None
        self._last: PassName | None = None

    def assign(self, name: PassName, scatter: float = np.nan) -> Step:
        """Label the rows, and return what that changes. In the first pass, all rows have moved."""
        data = self.data
        old = self.labels
        new = self._assigner.assign(self.centers).copy()
        moved = data.n if old is None else int(np.count_nonzero(new != old))
        self._assigner.note_moves(moved)
        self.labels = new
        self._last = name
        changes = self.sums.changes(old, new)
        return Step(name, changes, moved, self._assigner.share * data.n, scatter)

    def step(self, last: Step) -> Step | None:
        """Move the centers by the `last` step of all blocks, and label the rows.

        Returns None unless that pass was this replica's last one too, and the centers can move.
        """
        if self._last != last.name or self.labels is None:
            return None
        self._last = None
        if not self.sums.add(last.changes) or not self.sums.move_centers():
            return None
        name = last.name._replace(number=last.name.number + 1)
        if self.sums.has_sure_inertia:
            return self.assign(name)
        scatters, _ = self.data.space.cluster_inertias(self.centers, self.labels)
        return self.assign(name, float(scatters.sum()))

    def finish(self, last: Step) -> Array | None:
        """Settle the centers, and return (2, k): each cluster's inertia and size with those.

        Returns None unless the `last` step of all blocks was this replica's last one too.
        """
        if self._last != last.name or self.labels is None:
            return None
        self._last = None
        self._assigner.expect_last_pass()
        labels = self._assigner.assign(self.centers) if self.sums.settle() else self.labels
        return np.array(self.data.space.cluster_inertias(self.centers, labels))
