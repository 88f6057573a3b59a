"""Making scikit-learn's own classes and functions run on fleetmeans.

The methods of its classes are replaced, and not the classes. So code that has imported them earlier
is served too, and models and their pickles stay scikit-learn's.
"""

import functools
import inspect
import logging
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
import sklearn.cluster
import sklearn.metrics
from sklearn.utils.validation import check_is_fitted

from fleetmeans._analysis.silhouette import own_silhouettes
from fleetmeans._common.inputs import is_dask
from fleetmeans._common.sources import refuse_source
from fleetmeans._ecosystem.convert import COUNTERPARTS, copy_fitted
from fleetmeans._families.mixture import GaussianMixture
from fleetmeans._kmeans.functions import kmeans_plusplus
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans
from fleetmeans.engine.fit.minibatch_step import Tally

Function = Callable[..., Any]

_log = logging.getLogger("fleetmeans")
_SERVING = "predict", "transform", "score"
#: The methods to replace besides `fit`. The others call these, or have nothing to gain.
_METHODS: dict[Any, tuple[str, ...]] = {
    KMeans: _SERVING,
    MiniBatchKMeans: ("partial_fit", *_SERVING),
    GaussianMixture: ("fit_predict",),
}
#: While patched: each class, a method's name, and what the class itself had under that name.
_methods: list[tuple[type, str, Any]] = []
#: While patched: each function of scikit-learn's, and its replacement.
_functions: list[tuple[Function, Function]] = []
#: For each of scikit-learn's models, one of ours that keeps the same centers laid out.
_servers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _or_theirs(name: str, ours: Function, theirs: Function) -> Function:
    """Return a function that hands what we refuse to scikit-learn, which serves or refuses it."""

    @functools.wraps(theirs)
    def patched(*args: Any, **options: Any) -> Any:
        try:
            if sklearn.get_config()["array_api_dispatch"]:
                raise ValueError("array_api_dispatch is on.")
            if any(is_dask(value) for value in (*args, *options.values())):
                raise ValueError("It gathers Dask collections, and fleetmeans does not.")
            return ours(*args, **options)
        except (ValueError, TypeError) as error:
            _log.info("%s runs on scikit-learn: %s", name, error)
        return theirs(*args, **options)

    return patched


def _twin(kind: Any, theirs: Any) -> Any:
    """Return one of our models with the parameters and the fitted state of one of theirs."""
    base, lineage = COUNTERPARTS[kind], type(theirs).__mro__
    for child in lineage[: lineage.index(base)]:
        for name, value in vars(child).items():
            if (
                name.startswith("_")
                and not name.endswith("__")
                and inspect.isfunction(value)
                and hasattr(base, name)
            ):
                raise ValueError(f"{child.__name__} overrides {name}.")
    parameters = {name: getattr(theirs, name) for name in _parameter_names(base)}
    if parameters.get("algorithm") == "lloyd":  # their default; ours gives the same bits sooner
        parameters["algorithm"] = "auto"
    ours = kind(**parameters)
    for name, value in vars(theirs).items():
        if name.endswith("_") or name in ("_random_state", "_sklearn_output_config"):
            setattr(ours, name, value)
    if hasattr(theirs, "_counts") and kind is MiniBatchKMeans:
        counts = np.array(theirs._counts, np.float64)
        ours._tally = Tally(counts, counts.copy(), theirs._n_since_last_reassign)._asdict()
        ours.n_steps_ = getattr(theirs, "n_steps_", 0)
    return ours


@functools.cache
def _parameter_names(base: Any) -> list[str]:
    return list(base().get_params())


def _fit(kind: Any, method: str, theirs: Any, X: Any, *args: Any, **options: Any) -> Any:
    refuse_source(X)
    result = getattr(ours := _twin(kind, theirs), method)(X, *args, **options)
    copy_fitted(ours, theirs)
    return theirs if result is ours else result


def _serve(kind: Any, method: str, theirs: Any, X: Any, *args: Any, **options: Any) -> Any:
    refuse_source(X)
    check_is_fitted(theirs)
    ours, old = _twin(kind, theirs), _servers.get(theirs)
    ours._check_fitted()
    if old is not None and old.source is ours._fitted.source:
        ours._fitted = old
    _servers[theirs] = ours._fitted
    ours.get_feature_names_out = theirs.get_feature_names_out
    return getattr(ours, method)(X, *args, **options)


def _rebind(pairs: list[tuple[Function, Function]]) -> None:
    """Replace some functions in every module that has them under their own names."""
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        for old, new in pairs:
            if names.get(old.__name__) is old:
                names[old.__name__] = new


def patch_sklearn() -> None:
    """Make scikit-learn's clustering run on fleetmeans, also in modules that are imported already.

    It covers `KMeans`, `MiniBatchKMeans`, `BisectingKMeans`, `DBSCAN`, `AgglomerativeClustering`,
    `GaussianMixture`, `k_means`, `kmeans_plusplus` and the silhouettes, and all that is built on
    them. A call that fleetmeans does not support runs on scikit-learn, and is logged to the
    "fleetmeans" logger at the level INFO.
    """
    if _methods:
        return
    for kind, theirs in COUNTERPARTS.items():
        for name in "fit", *_METHODS.get(kind, ()):
            ours = functools.partial(_serve if name in _SERVING else _fit, kind, name)
            _methods.append((theirs, name, vars(theirs).get(name)))
            setattr(
                theirs, name, _or_theirs(f"{theirs.__name__}.{name}", ours, getattr(theirs, name))
            )
    for old, new in (
        (sklearn.cluster.kmeans_plusplus, kmeans_plusplus),
        (sklearn.metrics.silhouette_samples, own_silhouettes),
    ):
        _functions.append((old, _or_theirs(old.__name__, new, old)))
    _rebind(_functions)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models that were fitted under it keep working."""
    for theirs, name, own in _methods:
        if own is None:
            delattr(theirs, name)
        else:
            setattr(theirs, name, own)
    _rebind([(new, old) for old, new in _functions])
    _methods.clear()
    _functions.clear()
    _servers.clear()


def load_ipython_extension(shell: object) -> None:
    """Serve `%load_ext fleetmeans`."""
    patch_sklearn()


def unload_ipython_extension(shell: object) -> None:
    """Serve `%unload_ext fleetmeans`."""
    unpatch_sklearn()
