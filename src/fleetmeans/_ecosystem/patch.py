"""Making scikit-learn's own classes and functions run on fleetmeans.

Only the code of its innermost functions is redirected. So what has imported them earlier is served
too, models and their pickles stay scikit-learn's, and other libraries' patches still run around it.
"""

import functools
import inspect
import logging
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
import sklearn.cluster
import sklearn.metrics
from sklearn.utils.validation import check_is_fitted

from fleetmeans._analysis.silhouette import own_silhouettes
from fleetmeans._common.callbacks import has_callbacks
from fleetmeans._common.inputs import is_dask
from fleetmeans._common.sources import refuse_source
from fleetmeans._common.tables import MisreadError
from fleetmeans._ecosystem.counterparts import COUNTERPARTS, copy_fitted, private_state
from fleetmeans._ecosystem.redirect import Redirection
from fleetmeans._ecosystem.rounding import origin_for_copy
from fleetmeans._families.mixture import GaussianMixture
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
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
#: What makes our models mean what scikit-learn's do, or else refuse.
_AS_SCIKIT_LEARN = {"_balances_streams": False, "_mirrors_graph": False}
#: While patched, one for each function.
_redirections: list[Redirection] = []
#: For each of scikit-learn's models, one of ours that keeps the same centers laid out.
_servers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _or_theirs(ours: Function, theirs: Function, /, *args: Any, **options: Any) -> Any:
    """Call our function. Hand what it refuses to scikit-learn's, which serves or refuses it."""
    try:
        if sklearn.get_config()["array_api_dispatch"]:
            raise ValueError("array_api_dispatch is on.")
        if any(is_dask(value) for value in (*args, *options.values())):
            raise ValueError("It gathers Dask collections, and fleetmeans does not.")
        return ours(*args, **options)
    except MisreadError:
        raise
    except (ValueError, TypeError) as error:
        _log.info("%s runs on scikit-learn: %s", theirs.__qualname__, error)
    return theirs(*args, **options)


def _twin(kind: Any, theirs: Any) -> Any:
    """Return one of our models with the parameters and the fitted state of one of theirs."""
    base = COUNTERPARTS[kind]
    lineage = type(theirs).__mro__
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
    vars(ours).update(_AS_SCIKIT_LEARN)
    for name, value in vars(theirs).items():
        if name.endswith("_") or (name == "_random_state" and kind is MiniBatchKMeans):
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
    if callable(getattr(theirs, "init", None)):
        raise ValueError("It gives a callable init centered rows, and fleetmeans does not.")
    if has_callbacks(theirs):
        raise ValueError("The model has callbacks.")
    result = getattr(ours := _twin(kind, theirs), method)(X, *args, **options)
    # Their own `predict` serves these two, and must agree with the fit.
    if kind in (BisectingKMeans, GaussianMixture) and origin_for_copy(ours) is not None:
        raise ValueError("Its predict has too few digits for a model so far from zero.")
    copy_fitted(ours, theirs)
    return theirs if result is ours else result


def _serve(kind: Any, method: str, theirs: Any, X: Any, *args: Any, **options: Any) -> Any:
    refuse_source(X)
    check_is_fitted(theirs)
    ours = _twin(kind, theirs)
    old = _servers.get(theirs)
    ours._check_fitted()
    if old is not None and old.source is ours._fitted.source:
        ours._fitted = old
    _servers[theirs] = ours._fitted
    raw = "_transform" if method == "transform" else method  # their wrapper applies `set_output`
    return getattr(ours, raw)(X, *args, **options)


def _call_method(method: str, theirs: Function, model: Any, /, *args: Any, **options: Any) -> Any:
    """Run one of scikit-learn's methods, which classes that are not patched may share."""
    for kind, base in COUNTERPARTS.items():
        if base in type(model).__mro__ and method in _methods_of(kind):
            ours = functools.partial(_serve if method in _SERVING else _fit, kind, method)
            return _or_theirs(ours, theirs, model, *args, **options)
    return theirs(model, *args, **options)


def _methods_of(kind: Any) -> tuple[str, ...]:
    return "fit", *_METHODS.get(kind, ())


def _targets() -> dict[Any, Function]:
    """Return scikit-learn's innermost functions, each with what is to run in its place."""
    targets: dict[Any, Function] = {
        sklearn.cluster.kmeans_plusplus: functools.partial(_or_theirs, kmeans_plusplus),
        sklearn.metrics.silhouette_samples: functools.partial(_or_theirs, own_silhouettes),
    }
    for kind, base in COUNTERPARTS.items():
        for method in _methods_of(kind):
            targets[getattr(base, method)] = functools.partial(_call_method, method)
    return {inspect.unwrap(function): target for function, target in targets.items()}


def _is_plainly_theirs(function: Any) -> bool:
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return module.startswith("sklearn.") and not function.__closure__


def patch_sklearn() -> None:
    """Make scikit-learn's clustering run on fleetmeans, also in modules that are imported already.

    It covers `KMeans`, `MiniBatchKMeans`, `BisectingKMeans`, `DBSCAN`, `AgglomerativeClustering`,
    `GaussianMixture`, `k_means`, `kmeans_plusplus` and the silhouettes, and all that is built on
    them. A call that fleetmeans does not support runs on scikit-learn, and is logged to the
    "fleetmeans" logger at the level INFO.
    """
    if _redirections:
        return
    for kind, base in COUNTERPARTS.items():
        if issubclass(kind, BaseKMeans):
            private_state(base)  # which needs one of their own fits
    for function, target in _targets().items():
        if _is_plainly_theirs(function):
            _redirections.append(Redirection(function, target))
        else:
            _log.warning("%r is not patched, since something else has replaced it.", function)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models that were fitted under it keep working."""
    while _redirections:
        _redirections.pop().undo()
    _servers.clear()


def load_ipython_extension(shell: object) -> None:
    """Serve `%load_ext fleetmeans`."""
    patch_sklearn()


def unload_ipython_extension(shell: object) -> None:
    """Serve `%unload_ext fleetmeans`."""
    unpatch_sklearn()
