"""Overruling the planner, and watching it, from tests and benchmarks. It is no public API."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Override:
    """The arguments of `forced`, and a record of what the calls under it have done."""

    scan: str | None = None
    without: frozenset[str] = frozenset()
    all_threads: bool = False
    screen: str | None = None
    head: int = 0
    plans: list[Any] = field(default_factory=list)  # each plan that was made, in order
    screened: int = 0  # distances bounded by a screen, or computed outright
    rechecked: int = 0  # distances that a screen left open


#: The override that is in force in this thread, if any.
current: ContextVar[Override | None] = ContextVar("override", default=None)


@contextlib.contextmanager
def forced(
    scan: str | None = None,
    without: Iterable[str] = (),
    all_threads: bool = False,
    screen: str | None = None,
    head: int = 0,
) -> Iterator[Override]:
    """Overrule the plans that this thread makes, and yield the `Override` that records them.

    Parameters
    ----------
    scan : str, optional
        The dense scan to take wherever it is valid, however small the problem.
    without : names from `plan.paths.PATHS`
        Special paths to leave out: optional ways to go faster, such as "bounds" or "int8".
    all_threads : bool
        Run small work on all threads, as large work does.
    screen : str, optional
        The dense screen to take wherever it is valid, such as "int16" or "float32".
    head : int
        The number of values in a head, in the scan "heads" or "groups". The heads then keep that
        width, however few centers they rule out. Zero leaves the heads to the planner.
    """
    override = Override(scan, frozenset(without), all_threads, screen, head)
    token = current.set(override)
    try:
        yield override
    finally:
        current.reset(token)
