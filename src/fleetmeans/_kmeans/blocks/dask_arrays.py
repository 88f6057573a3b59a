"""Dask arrays in blocks of whole rows: their weights, a sample of them, and lazy predictions."""

import contextlib
import uuid
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np

from fleetmeans._common.inputs import as_matrix, as_weights, check_values
from fleetmeans._common.tables import as_numbers
from fleetmeans._sources.pieces import weights_of_rows
from fleetmeans._sources.sample import Sample
from fleetmeans.engine.data.layout import INPUT
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans_kernels.runtime.jit import Array


def _with_known_sizes(array: da.Array) -> da.Array:
    """Return an array whose chunks have known sizes, which are computed if they have none."""
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
        # A round trip lets the scheduler drop those tasks, or it warns when it sees them again.
        with contextlib.suppress(ValueError):  # no client
            distributed.get_client().nthreads()
    return array


def row_blocks(X: Any) -> da.Array:
    """Return a Dask array in blocks of whole rows, of known sizes."""
    if not isinstance(X, da.Array):
        raise ValueError(
            "Pass a Dask array, such as the result of `frame.to_dask_array(lengths=True)`."
        )
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {X.ndim}D array instead. To turn a column of "
            "vectors into one, map `np.stack` over its blocks."
        )
    X = _with_known_sizes(X)
    if 0 in X.shape:
        raise ValueError(f"Found array of shape {X.shape}, while a row and a feature are required.")
    return X.rechunk({0: tuple(filter(None, X.chunks[0])), 1: -1})


def row_weights(X: da.Array, sample_weight: Any) -> da.Array:
    """Return the weights as a Dask array, in the blocks of the rows of X."""
    weights = sample_weight
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array()
    if not isinstance(weights, da.Array):
        weights = as_numbers(weights, "sample_weight")
        weights = da.asarray(np.broadcast_to(weights, weights.shape or len(X)))
    weights = _with_known_sizes(weights)
    if weights.shape != X.shape[:1]:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {X.shape[:1]}.")
    return weights.rechunk(X.chunks[:1])


def _take(rows: Any, picks: Array) -> Matrix:
    """Return some rows of one block, whose values and indices are all checked first."""
    matrix = as_matrix(rows)
    check_values(matrix, 1, INPUT)
    return matrix[picks]


def draw(sample: Sample, X: da.Array, sample_weight: Any) -> tuple[Matrix, Array | None]:
    """Return the rows that `sample` draws from the result of `row_blocks`, and their weights.

    Only those rows come to this process, but all weights do.
    """
    weights = None
    if sample_weight is not None:
        weights = as_weights(row_weights(X, sample_weight).compute(), len(X))
    for size in X.chunks[0]:
        sample.offer_numbers(size, weights_of_rows(weights, sample.seen, size))
    numbers = sample.drawn().numbers
    firsts = np.cumsum([0, *X.chunks[0][:-1]])
    by_block = np.split(numbers, numbers.searchsorted(firsts[1:]))
    blocks = zip(X.to_delayed().ravel(), by_block, firsts, strict=True)
    parts = dask.compute(*(dask.delayed(_take)(rows, own - first) for rows, own, first in blocks))
    return stack_rows(list(parts)), None if weights is None else weights[numbers]


def lazily(model: Any, method: str, X: Any, sample_weight: Any = None) -> Any:
    """Return the lazy result of the `method` "predict", "transform" or "score" for X.

    `model` must be a light copy, as from its `_for_predicting`, since it is changed here and goes
    into the graph. The result is a Dask array, or for "score" a delayed number.
    """
    X = row_blocks(X)
    if X.shape[1] != model._centers.shape[1]:
        raise ValueError(
            f"X has {X.shape[1]} features, but the centers have {model._centers.shape[1]}."
        )
    for local in "feature_names_in_", "_sklearn_output_config":
        model.__dict__.pop(local, None)
    model.n_threads = model.n_threads or 1
    carried = dask.delayed(model, name=f"model-{uuid.uuid4().hex}", traverse=False)
    if method == "score":
        if sample_weight is None:
            weights = [None] * X.numblocks[0]
        else:
            weights = row_weights(X, sample_weight).to_delayed()
        blocks = zip(X.to_delayed().ravel(), weights, strict=True)
        scores = [dask.delayed(_score)(carried, rows, own) for rows, own in blocks]
        return dask.delayed(sum)(scores)
    if method == "predict":
        return X.map_blocks(_apply, carried, method, drop_axis=1, meta=np.empty(0, np.int32))
    dtype = np.promote_types(model._centers.dtype, np.float32 if X.dtype == np.float32 else float)
    return X.map_blocks(
        _apply,
        carried,
        method,
        chunks=(X.chunks[0], model._centers.shape[:1]),
        meta=np.empty((0, 0), dtype),
    )


def _apply(rows: Any, model: Any, method: str) -> Array:
    """Return a model's "predict" or "transform" of one block."""
    return getattr(model, method)(rows)


def _score(model: Any, rows: Any, weights: Array | None) -> float:
    """Return a model's score of one block."""
    if weights is None:
        return model.score(rows)
    weights = as_numbers(weights, "sample_weight").astype(np.float64)
    unit = min(np.abs(weights).max(), 1)  # a block's weights may all be too light for `score`
    return unit * model.score(rows, sample_weight=weights / unit) if unit else 0.0
