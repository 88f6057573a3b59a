"""Saving and loading an estimator without pickle."""

import os
from typing import Any, TypeVar, get_args, overload

from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.fitted import file_entries
from fleetmeans._common.parameters import checked, plain
from fleetmeans._common.warning import warn
from fleetmeans._families.constrained import KMeansConstrained
from fleetmeans._families.medoids import KMedoids
from fleetmeans._families.modes import BaseModes, KModes, KPrototypes
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.hierarchical import HierarchicalKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans
from fleetmeans._kmeans.quantizer import ProductQuantizer
from fleetmeans._storage import checks, model_file
from fleetmeans_kernels.runtime.jit import Array

FORMAT = "fleetmeans"
VERSION = 1
#: The version of pickled state that a file's state is turned into.
STATE_VERSION_OF_FILE = 1

Storable = (
    KMeans
    | MiniBatchKMeans
    | BisectingKMeans
    | HierarchicalKMeans
    | KMeansConstrained
    | KMedoids
    | KModes
    | KPrototypes
    | ProductQuantizer
)
Loaded = TypeVar("Loaded", bound=Storable)

_ESTIMATORS = {kind.__name__: kind for kind in get_args(Storable)}
#: For each family of estimators, what checks the centers in a file's state and returns k and d.
#: A file's *state* is the model's fitted attributes, under the names that they have in a file.
_SHAPES = {
    BaseKMeans: checks.centers_shape,
    KMedoids: checks.medoids_shape,
    BaseModes: checks.modes_shape,
    ProductQuantizer: checks.codebooks_shape,
}


def _check(kind: type, state: dict[str, Any], parameters: dict[str, Any]) -> None:
    """Refuse a file's state for the class `kind`, if it is malformed or its parts disagree."""
    shape_of = next(shape for family, shape in _SHAPES.items() if issubclass(kind, family))
    k, d = shape_of(state, parameters)
    checks.check_state(state, k, d, parameters["n_clusters"])


def save(model: Storable, path: str | os.PathLike[str], *, labels: bool = True) -> None:
    """Write a fitted estimator to a regular file, whole or not at all.

    Functions cannot be stored: a `callback` is left out, and a callable `init` with a warning. The
    lazy `labels_` of a fit on Dask are left out too.

    Parameters
    ----------
    model : a fitted estimator
        One of the K-Means estimators, `KMedoids`, `KModes`, `KPrototypes` or `ProductQuantizer`.
    path : str or path
        The file, which is a NumPy `.npz` archive whatever its name.
    labels : bool, default=True
        Store `labels_`, which take four bytes for each row of the fit. Predicting does not need
        them.
    """
    name = type(model).__name__
    kind = type(model)
    if kind not in _ESTIMATORS.values():
        raise ValueError(
            f"Only fleetmeans's {', '.join(_ESTIMATORS)} can be saved, "
            f"not {kind.__module__}.{name}."
        )
    check_is_fitted(model)
    if callable(model.init):
        warn("A callable init is not saved. The loaded model has the default.")
    stored = model.__getstate__()
    arrays = dict[str, Array]()
    if not checked("save", "labels", labels):
        stored.pop("labels_", None)
    # `_rules` has a rule for each parameter, and `checked` returns a value that passes as plain.
    values = {key: checked(name, key, stored[key], model._rules) for key in model._rules}
    parameters = {key: value for key, value in values.items() if not callable(value)}
    entries = file_entries(kind)
    # `entries` maps each name in a file to its attribute. `plain` makes NumPy's scalars Python's.
    state = {
        key: plain(stored[attribute]) for key, attribute in entries.items() if attribute in stored
    }
    try:
        _check(kind, state, parameters)
        header = {
            "format": FORMAT,
            "version": VERSION,
            "estimator": name,
            "parameters": model_file.encode(parameters, "parameters", arrays),
            "state": model_file.encode(state, "state", arrays),
        }
    except ValueError as error:
        raise ValueError(f"This model cannot be saved, since {error}.") from None
    model_file.write(path, header, arrays)


def _build(header: dict[str, Any], arrays: dict[str, Array]) -> Any:
    """Return the estimator that a file's header and arrays describe, after checking them."""
    kind = _ESTIMATORS[header["estimator"]]
    model = kind(**model_file.decode(header["parameters"], arrays))
    # `_plain` refuses a parameter that breaks its rule.
    parameters = {name: model._plain(name) for name in model._rules}
    state = model_file.decode(header["state"], arrays)
    _check(kind, state, parameters)
    if "sha256" in header and header["sha256"] != model_file.digest(header, arrays):
        raise ValueError("its contents have changed since it was saved")
    entries = file_entries(kind)
    fitted = {entries[name]: value for name, value in state.items()}
    model.__setstate__(vars(model) | fitted | {"_version": STATE_VERSION_OF_FILE})
    return model


def _read(path: str | os.PathLike[str]) -> Any:
    """Return the estimator in a file. Whatever is wrong with its contents raises `ValueError`."""
    with open(path, "rb") as file:
        try:
            header, arrays = model_file.read(file)
            if (
                header["format"] != FORMAT
                or not checks.is_count(header["version"])
                or not header["version"]
            ):
                raise ValueError("it names another format")
            if header["version"] <= VERSION:
                return _build(header, arrays)
        except MemoryError:
            raise
        except Exception as error:  # damage can take any path through zipfile, NumPy and SciPy
            raise ValueError(
                f"{path} is not a fleetmeans model, or is cut or damaged: {error}"
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}; this reads {VERSION}. Upgrade fleetmeans."
    )


@overload
def load(path: str | os.PathLike[str]) -> BaseKMeans: ...
@overload
def load(path: str | os.PathLike[str], kind: type[Loaded]) -> Loaded: ...
def load(path: str | os.PathLike[str], kind: Any = None) -> Any:
    """Read an estimator that `save` wrote, or raise `ValueError`. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
        The file.
    kind : class, optional
        The class that the model must have. Without it, a type checker takes the result for one of
        the K-Means estimators.
    """
    model = _read(path)
    if kind is not None and not isinstance(model, kind):
        raise ValueError(f"{path} holds a {type(model).__name__}, and not a {kind.__name__}.")
    return model
