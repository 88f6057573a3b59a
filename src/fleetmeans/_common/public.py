"""Pickles that name a class as `fleetmeans.<name>`, which stays when the class's module moves."""

import copyreg
import importlib
from typing import Any, TypeVar

Public = TypeVar("Public", bound=type)


def _new(name: str) -> Any:
    """Return an instance of a public class, for a pickle to give its state to."""
    return object.__new__(getattr(importlib.import_module("fleetmeans"), name))


_new.__module__ = "fleetmeans"  # which imports it


def _reduce(value: Any) -> tuple[Any, ...]:
    """Tell pickle to rebuild `value` by `_new`, from its class's name and its state."""
    return _new, (type(value).__name__,), value.__getstate__()


def public(kind: Public) -> Public:
    """Have the pickles of a class's instances name it by its public name.

    The class keeps its own `__module__`, by which `inspect` and debuggers find its source.
    """
    copyreg.pickle(kind, _reduce)
    return kind
