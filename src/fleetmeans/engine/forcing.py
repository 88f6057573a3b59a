"""Overruling the planner, and watching it, from tests and benchmarks. It is no public API."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Override:
    """What is forced, and a record of what the calls under it have done."""

    scan: str | None = None
    without: frozenset[str] = frozenset()
    all_threads: bool = False
    screen: str | None = None
    head: int = 0
    plans: list[Any] = field(default_factory=list)
    screened: int = 0  # distances bounded by a screen, or computed outright
    rechecked: int = 0  # distances that a screen left open


current: ContextVar[Override | None] = ContextVar("override", default=None)


@contextlib.contextmanager
def forced(
    scan: str | None = None,
    without: Iterable[str] = (),
    all_threads: bool = False,
    screen: str | None = None,
    head: int = 0,
) -> Iterator[Override]:
    """Overrule the plans that this thread makes, and yield the record of them.

    Parameters
    ----------
    scan : str, optional
        The dense scan to take wherever it is valid, however small the problem.
    without : names from `plan.PATHS`
        Special paths to leave out.
    all_threads : bool
        Run small work on all threads, as large work does.
    screen : str, optional
        The dense screen to take wherever it is valid.
    head : int
        The width of the heads that the scan "heads" or "groups" keeps, whatever they leave.
    """
    token = current.set(override := Override(scan, frozenset(without), all_threads, screen, head))
    try:
        yield override
    finally:
        current.reset(token)
