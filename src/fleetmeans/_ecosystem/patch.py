"""Making scikit-learn's own classes and functions run on fleetmeans.

Only the code of its innermost functions is redirected. So a module that has imported them earlier
is served too, models and their pickles stay scikit-learn's, and other libraries' patches still run
around this one. The `_counterpart` of one of our classes is scikit-learn's class that it replaces.
"""

import functools
import inspect
import logging
import weakref
from collections.abc import Callable
from typing import Any

import sklearn
import sklearn.cluster
import sklearn.metrics
from sklearn.utils.validation import check_is_fitted

from fleetmeans._analysis.silhouette import own_silhouettes
from fleetmeans._common.callbacks import has_callbacks
from fleetmeans._common.counterparts import as_ours, copy_fitted, private_state
from fleetmeans._common.inputs import is_dask
from fleetmeans._common.sources import refuse_source
from fleetmeans._common.tables import MisreadError
from fleetmeans._ecosystem.redirect import Redirection
from fleetmeans._families.agglomerative import AgglomerativeClustering
from fleetmeans._families.dbscan import DBSCAN
from fleetmeans._families.mixture import GaussianMixture
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.functions import kmeans_plusplus
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans

Function = Callable[..., Any]

_log = logging.getLogger("fleetmeans")
#: The methods that use a fitted model, and do not change it.
_SERVING = "predict", "transform", "score"
#: Our drop-ins, and the methods to replace in their counterparts. The other methods call these, or
#: have nothing to gain.
_METHODS: dict[Any, tuple[str, ...]] = {
    KMeans: ("fit", *_SERVING),
    MiniBatchKMeans: ("fit", "partial_fit", *_SERVING),
    BisectingKMeans: ("fit",),
    DBSCAN: ("fit",),
    AgglomerativeClustering: ("fit",),
    GaussianMixture: ("fit", "fit_predict"),
}
#: While scikit-learn is patched, a redirection for each of its replaced functions.
_redirections: list[Redirection] = []
#: For each of scikit-learn's models that has predicted, the `FittedCenters` of its centers. They
#: keep the centers laid out from call to call.
_laid_out_centers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _or_theirs(ours: Function, theirs: Function, /, *args: Any, **options: Any) -> Any:
    """Return the result of `ours` or, if that refuses the arguments, of scikit-learn's `theirs`.

    A `MisreadError`, as for dates or masked values, is passed on, since scikit-learn would quietly
    take those for numbers.
    """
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


def _our_model(kind: Any, theirs: Any) -> Any:
    """Return a model of our class `kind` that acts as scikit-learn's model `theirs`.

    Refuses a subclass that overrides one of scikit-learn's private methods, which ours never calls.
    """
    base = kind._counterpart
    lineage = type(theirs).__mro__
    for child in lineage[: lineage.index(base)]:
        for name, value in vars(child).items():
            is_private = name.startswith("_") and not name.endswith("__")
            if is_private and inspect.isfunction(value) and hasattr(base, name):
                raise ValueError(f"{child.__name__} overrides {name}.")
    return as_ours(theirs, kind)


def _fit(kind: Any, method: str, theirs: Any, X: Any, *args: Any, **options: Any) -> Any:
    """Run a `method` that fits on our class `kind`, and give the result to the model `theirs`.

    Returns what the method does, with `theirs` in place of our model. What scikit-learn must fit
    itself is refused, such as a source of chunks. In the messages, "It" is scikit-learn.
    """
    refuse_source(X)
    if callable(getattr(theirs, "init", None)):
        raise ValueError("It gives a callable init centered rows, and fleetmeans does not.")
    if has_callbacks(theirs):
        raise ValueError("The model has callbacks.")
    ours = _our_model(kind, theirs)
    result = getattr(ours, method)(X, *args, **options)
    # Their own `predict` serves these two, and must agree with the fit. `_origin_for_copy` is a
    # point if it would agree only on rows from which that point is subtracted.
    if kind in (BisectingKMeans, GaussianMixture) and ours._origin_for_copy() is not None:
        raise ValueError("Its predict has too few digits for a model so far from zero.")
    copy_fitted(ours, theirs, kind._counterpart)
    return theirs if result is ours else result


def _serve(kind: Any, method: str, theirs: Any, X: Any, *args: Any, **options: Any) -> Any:
    """Run one of the `_SERVING` methods on our class `kind`, with the centers of `theirs`."""
    refuse_source(X)
    check_is_fitted(theirs)
    ours = _our_model(kind, theirs)
    earlier = _laid_out_centers.get(theirs)
    ours._check_fitted()
    # `source` is their array `cluster_centers_` itself. While that stays, its layouts are reused.
    if earlier is not None and earlier.source is ours._fitted.source:
        ours._fitted = earlier
    _laid_out_centers[theirs] = ours._fitted
    raw = "_transform" if method == "transform" else method  # their wrapper applies `set_output`
    return getattr(ours, raw)(X, *args, **options)


def _call_method(method: str, theirs: Function, model: Any, /, *args: Any, **options: Any) -> Any:
    """Run in place of scikit-learn's function `theirs`, which is the `method` of `model`.

    Classes without a drop-in may share that function, and for their models it runs unchanged.
    """
    for kind, methods in _METHODS.items():
        if kind._counterpart in type(model).__mro__ and method in methods:
            ours = functools.partial(_serve if method in _SERVING else _fit, kind, method)
            return _or_theirs(ours, theirs, model, *args, **options)
    return theirs(model, *args, **options)


def _targets() -> dict[Any, Function]:
    """Return scikit-learn's innermost functions, each with what is to run instead.

    A `Redirection` calls that with the original function first, and then the call's own arguments.
    """
    targets: dict[Any, Function] = {
        sklearn.cluster.kmeans_plusplus: functools.partial(_or_theirs, kmeans_plusplus),
        sklearn.metrics.silhouette_samples: functools.partial(_or_theirs, own_silhouettes),
    }
    for kind, methods in _METHODS.items():
        for method in methods:
            targets[getattr(kind._counterpart, method)] = functools.partial(_call_method, method)
    return {inspect.unwrap(function): target for function, target in targets.items()}


def _is_plainly_theirs(function: Any) -> bool:
    """Tell whether scikit-learn has defined a function, and it has no closure to redirect."""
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
    for kind in _METHODS:
        if issubclass(kind, BaseKMeans):
            # Caches the private attributes that their own fit sets, which needs it unpatched.
            private_state(kind._counterpart)
    for function, target in _targets().items():
        if _is_plainly_theirs(function):
            _redirections.append(Redirection(function, target))
        else:
            _log.warning("%r is not patched, since something else has replaced it.", function)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models that were fitted under it keep working."""
    while _redirections:
        _redirections.pop().undo()
    _laid_out_centers.clear()


def load_ipython_extension(shell: object) -> None:
    """Serve `%load_ext fleetmeans`."""
    patch_sklearn()


def unload_ipython_extension(shell: object) -> None:
    """Serve `%unload_ext fleetmeans`."""
    unpatch_sklearn()
