"""How the engine reports on a running fit. This observer sees nothing; the API's shows it."""

from collections.abc import Callable
from typing import Any


class Observer:
    """The events of a fit. `centers` is always a getter, since a copy of them takes time."""

    #: Whether it wants to hear of every iteration and step, which may then not run in one call.
    watches = False
    #: Whether it has asked for the fit to end.
    stopped = False

    def stage(self, name: str, total: int) -> None:
        """A stage of up to so many steps begins."""

    def advance(self, steps: int = 1) -> None:
        """Some steps of the stage are done."""

    def say(self, line: str) -> None:
        """Here is a line for a verbose user."""

    def run_started(self) -> None:
        """A run from a start begins, and is no part of a larger step."""

    def steps_started(self, most: int) -> None:
        """Mini-batch's steps begin."""

    def step_begins(self) -> None:
        """An iteration or a mini-batch step begins."""

    def iterated(self, index: int, iteration: Any, centers: Callable[[], Any]) -> None:
        """An iteration of a run is done."""

    def run_ended(self, history: list[Any], reason: str, limit: Callable[[], float]) -> None:
        """A run has ended. `limit` gives the shift that its tolerance allows."""

    def stepped(self, index: int, inertia: float, shift: float, centers: Callable[[], Any]) -> None:
        """A mini-batch step is done."""


SILENT = Observer()
