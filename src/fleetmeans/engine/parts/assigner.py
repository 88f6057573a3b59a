"""The assigner: the part of a shard that finds each row's nearest center."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class Pass(NamedTuple):
    """What is counted in one pass over the rows."""

    screened: int  # distances bounded by a screen, or computed outright
    rechecked: int  # distances that a screen left open
    gave_up: int  # threads that found the screen to separate too little. The labels are then void


class CompiledPass(NamedTuple):
    """An assigner's pass as a job, which compiled code may run many times in a row."""

    job: BoundJob  # it counts a `Pass`
    most_passes: float  # how often it may run before the assigner must be asked again
    few_moves: int  # once a pass moves at most so many rows, `note_moves` must be called
    #: Tells the assigner how many passes compiled code has completed, and their summed counts.
    record: Callable[[int, Pass], None]
    #: Returns the labels after a run of the job that is not recorded. It redoes one that gave up.
    finish: Callable[[], Array]


class Assigner(ABC):
    """Labels some rows, again and again as the centers move. Only `assign` must be written."""

    #: (n,) int32: the labels of the last pass.
    labels: Array
    #: The share of all n * k distances that the last pass looked at.
    share = 1.0

    @abstractmethod
    def assign(self, centers: Centers) -> Array:
        """Return `labels`, brought up to date with the centers."""

    def assign_batch(self, centers: Centers, batch: Dataset) -> Array:
        """Return the labels of a `batch` that has at most n rows. Only mini-batch needs this."""
        raise NotImplementedError

    @property
    def estimates(self) -> Array | None:
        """The squared distances to the nearest centers, if the last pass has estimated them."""
        return None

    def compiled(self, centers: Centers) -> CompiledPass | None:
        """Return the pass as a job, or None if it needs Python."""
        return None

    def note_moves(self, moved: int) -> None:
        """Hear how many labels the last pass has changed, by which it may choose another scan."""

    def expect_last_pass(self) -> None:
        """Hear that at most one more pass will follow, so that no other scan would pay."""

    @property
    def can_start_over(self) -> bool:
        """Whether `start_over` makes this assigner as good as a new one."""
        return False

    def start_over(self) -> None:
        """Forget what is known of the rows' distances, for centers that start elsewhere."""
        raise NotImplementedError
