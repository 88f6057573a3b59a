"""Opening pickles from before their state had a version.

They name modules that no longer exist, and three classes of the engine.
"""

import importlib
import importlib.machinery
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple


class Tally(NamedTuple):
    """What mini-batch remembers besides its centers, with its fields in unversioned pickles."""

    counts: Any
    masses: Any
    unreviewed: int


class Tree(NamedTuple):
    """The inner nodes of a bisecting tree, with their fields in unversioned pickles."""

    children: Any
    centers: Any


#: What is unpickled in place of each of those classes. `migrate` drops an `Effort` unread.
_ENGINE_CLASSES = {"Tally": Tally, "Tree": Tree, "Effort": SimpleNamespace}
#: The modules that no longer exist.
_MODULES = {
    "fleetmeans._agglomerative",
    "fleetmeans._bisecting",
    "fleetmeans._choose",
    "fleetmeans._dask",
    "fleetmeans._dbscan",
    "fleetmeans._minibatch",
    "fleetmeans._mixture",
    "fleetmeans._monitor",
    "fleetmeans._predictor",
    "fleetmeans.engine.bisecting",
    "fleetmeans.engine.minibatch",
    "fleetmeans.engine.scans",
}


def find(name: str) -> Any:
    """Return what a name in one of the old modules stands for now."""
    package = importlib.import_module("fleetmeans")
    if name == "_apply":  # in the lazy labels of a fit on Dask
        return importlib.import_module("fleetmeans._kmeans.blocks.dask_arrays")._apply
    if name not in _ENGINE_CLASSES and name not in package.__all__:
        raise AttributeError(name)
    return _ENGINE_CLASSES.get(name) or getattr(package, name)


class _OldModules:
    """Imports each old module as an empty one whose attributes come from `find`.

    It is last on `sys.meta_path`, so it is asked only for modules that no other finder has.
    """

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in _MODULES else None  # type: ignore[arg-type]

    def create_module(self, _spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__getattr__ = find  # type: ignore[method-assign]


sys.meta_path.append(_OldModules())


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's unversioned state as that of version 1.

    That has no `_effort`, has dicts for the two named tuples, and calls `_branches` `_tree`.
    """
    state = {name: value for name, value in state.items() if name != "_effort"}
    for old, new in ("_tally", "_tally"), ("_branches", "_tree"):
        if old in state:
            state[new] = state.pop(old)._asdict()
    return state
