"""Saving a model as one .npz file without pickle. docs/models.md describes the format."""

import json
import os
import shutil
import uuid
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.inputs import checked_csr, is_dask
from fleetmeans._common.parameters import check_parameters
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans
from fleetmeans.engine.fit.bisecting import Tree
from fleetmeans.engine.fit.minibatch import Tally
from fleetmeans_kernels.runtime.jit import Array

FORMAT, VERSION = "fleetmeans", 1
_ESTIMATORS = {kind.__name__: kind for kind in (KMeans, MiniBatchKMeans, BisectingKMeans)}
#: Each entry of the file's state, and the attribute that it is.
_STATE = {
    "centers": "_centers",
    "sparse_input": "_sparse_input",
    "labels": "labels_",
    "inertia": "inertia_",
    "n_iter": "n_iter_",
    "n_steps": "n_steps_",
    "history": "history_",
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "tally": "_tally",
    "random_state": "_random_state",
    "tree": "_branches",
}
_RECORDS = {"tally": Tally, "tree": Tree}


def _encode(value: Any, key: str, arrays: dict[str, Array]) -> Any:
    """Return a value as JSON, with its arrays moved to `arrays`."""

    def fields(parts: dict[str, Any]) -> dict[str, Any]:
        return {name: _encode(part, f"{key}.{name}", arrays) for name, part in parts.items()}

    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict | Tally | Tree):
        return {"fields": fields(value if isinstance(value, dict) else value._asdict())}
    if isinstance(value, np.random.RandomState):
        return {"random": fields(dict(value.get_state(legacy=False)))}
    if sparse.issparse(value):
        csr = value.tocsr()
        return {
            "csr": fields(
                {
                    "data": csr.data,
                    "indices": csr.indices,
                    "indptr": csr.indptr,
                    "columns": csr.shape[1],
                }
            )
        }
    if (array := np.asarray(value)).dtype == object and array.ndim == 1:
        return {"strings": array.tolist()}
    arrays[key] = array.astype(np.float64) if array.dtype == object else array
    return {"array": key}


def _decode(value: Any, arrays: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("array", "strings"):
        return arrays[content] if kind == "array" else np.array(content, object)
    parts = {name: _decode(part, arrays) for name, part in content.items()}
    if kind == "csr":
        shape = len(parts["indptr"]) - 1, parts["columns"]
        return checked_csr(
            sparse.csr_array((parts["data"], parts["indices"], parts["indptr"]), shape)
        )
    if kind == "random":
        generator = {
            "MT19937": np.random.MT19937,
            "PCG64": np.random.PCG64,
            "PCG64DXSM": np.random.PCG64DXSM,
            "Philox": np.random.Philox,
            "SFC64": np.random.SFC64,
        }[parts["bit_generator"]]
        (state := np.random.RandomState(generator())).set_state(parts)
        return state
    return parts


def save(model: BaseKMeans, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a file, whole or not at all.

    Functions cannot be stored: a `callback` is left out, and a callable `init` with a warning. So
    are the lazy `labels_` of a fit on Dask.
    """
    if _ESTIMATORS.get(type(model).__name__) is not type(model):
        raise ValueError(
            f"Only fleetmeans's {', '.join(_ESTIMATORS)} can be saved, not {type(model).__name__}."
        )
    check_is_fitted(model)
    parameters = model.get_params(deep=False)
    if callable(parameters["init"]):
        warnings.warn(
            "A callable init is not saved. The loaded model has the default.", stacklevel=2
        )
    parameters = {name: value for name, value in parameters.items() if not callable(value)}
    state = {
        name: value
        for name, attribute in _STATE.items()
        if (value := vars(model).get(attribute)) is not None and not is_dask(value)
    }
    if state.get("sparse_input"):
        state["centers"] = model.sparse_centers_
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, "estimator": type(model).__name__}
    header |= {
        "parameters": _encode(parameters, "parameters", arrays),
        "state": _encode(state, "state", arrays),
    }
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():  # a private file stays private
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _build(header: dict[str, Any], arrays: Any) -> BaseKMeans:
    model = _ESTIMATORS[header["estimator"]](**_decode(header["parameters"], arrays))
    check_parameters(type(model).__name__, vars(model), model._rules)
    for name, value in _decode(header["state"], arrays).items():
        setattr(model, _STATE[name], _RECORDS[name](**value) if name in _RECORDS else value)
    if model._centers.ndim != 2:
        raise ValueError("its centers are no matrix")
    if (tally := getattr(model, "_tally", None)) and tally.counts.shape != tally.masses.shape:
        raise ValueError("its tally is inconsistent")
    if tree := getattr(model, "_branches", None):
        leaves = len(tree.children) + 1
        if not (
            (tree.children < leaves) | (tree.children > np.arange(leaves, 2 * leaves - 1)[:, None])
        ).all():
            raise ValueError("its tree has a cycle")
    return model


def load(path: str | os.PathLike[str]) -> BaseKMeans:
    """Read an estimator that `save` wrote. Nothing in the file is executed."""
    damage = zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError, AttributeError
    with open(path, "rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] <= VERSION:
                return _build(header, arrays)
        except damage as error:
            raise ValueError(
                f"{path} is not a fleetmeans model, or is cut or damaged: {error}"
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}; this reads {VERSION}. Upgrade fleetmeans."
    )
