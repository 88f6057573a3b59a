"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn in the name of the nearest caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("fleetmeans."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
