"""How the engine reports on a running fit. `Observer` ignores every event; the API shows them."""

from collections.abc import Callable
from typing import Any


class Observer:
    """The events of a fit. `centers` is a function that copies them, since that takes time.

    Inertias are the engine's, of squared distances: under the cosine metric, twice what users see.
    """

    #: Whether it wants to hear of every iteration and step. If not, some are never reported, since
    #: many iterations may then run in one call of compiled code.
    watches = False
    #: Whether it has asked for the fit to end.
    stopped = False

    def stage(self, name: str, total: int) -> None:
        """A stage of up to `total` steps begins, such as "Seeding" or "Splits"."""

    def advance(self, steps: int = 1) -> None:
        """Some more steps of the present stage are done."""

    def say(self, line: str) -> None:
        """Print a line, if the user has asked for verbose output."""

    def run_started(self) -> None:
        """A run begins from its start. The runs within a split or a refinement do not call this."""

    def steps_started(self, most: int) -> None:
        """A mini-batch fit of up to `most` steps begins."""

    def step_begins(self) -> None:
        """An iteration or a mini-batch step begins."""

    def iterated(self, index: int, iteration: Any, centers: Callable[[], Any]) -> None:
        """The iteration of a run with this index, from zero, is done.

        `iteration` has its `inertia`, the rows `moved`, the centers' summed squared `shift`, and
        the share of distances `skipped`.
        """

    def run_ended(self, history: list[Any], reason: str, limit: Callable[[], float]) -> None:
        """A run has ended, after the iterations in `history`.

        `reason` is "labels" (none changed), "tolerance", "max_iter" or "observer" (it has stopped
        the fit). `limit` gives the summed squared shift that the tolerance allows.
        """

    def stepped(self, index: int, inertia: float, shift: float, centers: Callable[[], Any]) -> None:
        """The mini-batch step with this index, from zero, is done.

        `inertia` is the mean over its rows. `shift` is the centers' summed squared shift, or NaN if
        that was not measured.
        """


SILENT = Observer()
