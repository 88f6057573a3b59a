"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn in the name of the nearest caller outside this package."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("fleetmeans."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
