"""A frozen model for serving."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fleetmeans._common.parameters import check_parameters
from fleetmeans.engine.assign.serving import MAX_ENTRIES, MAX_ROWS, Desk
from fleetmeans.engine.data.dataset import ALL_ONES, ALL_ROWS
from fleetmeans.engine.data.matrices import as_dense
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import distance_slabs
from fleetmeans.engine.runtime.memory import read_only
from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows
from fleetmeans_kernels.runtime.jit import Array

if TYPE_CHECKING:
    from fleetmeans._kmeans.base import BaseKMeans


class Predictor:
    """Rows in, the labels of `predict` out. Made by `model.predictor()`; thread-safe.

    Later changes to the model do not reach it. A NumPy array or a CSR matrix of up to 16 rows takes
    a short path; anything else takes that of `predict`.
    """

    def __init__(self, model: "BaseKMeans", sparse_input: bool) -> None:
        self._model, self._sparse_input = copy.copy(model), sparse_input
        self._model.__dict__.pop("labels_", None)
        self._model._centers = model.sparse_centers_ if sparse_input else model._centers.copy()
        self._d: int = model._centers.shape[1]
        self._desks: dict[bool, Desk] = {}
        self(sparse.csr_array((1, self._d)) if sparse_input else np.zeros((1, self._d)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._model, self._sparse_input)  # packed centers suit one CPU only

    def _desk(self, is_sparse: bool) -> Desk:
        if is_sparse not in self._desks:
            centers = self._model.sparse_centers_ if is_sparse else as_dense(self._model._centers)
            self._desks[is_sparse] = Desk(
                centers.astype(np.float64), self._model.metric == "cosine"
            )
        return self._desks[is_sparse]

    def _plain_rows(self, X: Any) -> Rows | None:
        """Return a few well-formed rows as the desk takes them, or None."""
        dense = type(X) is np.ndarray
        if (
            not (dense or type(X) in (sparse.csr_array, sparse.csr_matrix))
            or X.dtype.kind not in "fiub"
        ):
            return None
        if len(shape := X.shape) != 2 or shape[1] != self._d or not 0 < shape[0] <= MAX_ROWS:
            return None
        if dense:
            return DenseRows(
                read_only(X.astype(np.float64, copy=False)), ALL_ROWS, ALL_ONES, ALL_ONES
            )
        starts = X.indptr.tolist()
        sound = len(starts) == shape[0] + 1 and starts == sorted(starts) and starts[0] == 0
        if not sound or not starts[-1] == len(X.data) == len(X.indices) <= MAX_ENTRIES:
            return None
        if X.indices.dtype != np.int32 and not np.array_equal(
            X.indices, X.indices.astype(np.int32)
        ):
            return None
        parts = zip((X.data, X.indices, X.indptr), (np.float64, np.int32, np.int32), strict=True)
        values, terms, ends = (read_only(part.astype(dtype, copy=False)) for part, dtype in parts)
        return SparseRows(values, terms, ends, ALL_ROWS, ALL_ONES, ALL_ONES)

    def __call__(self, X: Any) -> Array:
        """Return the index of each row's nearest center."""
        if (rows := self._plain_rows(X)) is not None:
            labels = self._desk(isinstance(rows, SparseRows)).label(rows, X.shape[0])
            if labels is not None:
                return labels
        return self._model.predict(X)

    def nearest(self, X: Any, m: int) -> tuple[Array, Array]:
        """Return each row's m nearest centers in order, and the distances as in `transform`."""
        check_parameters("nearest", {"m": m})
        data, k = self._model._dataset(X, None, reset=False), self._model._centers.shape[0]
        if m > k:
            raise ValueError(f"m={m} should be <= n_clusters={k}.")
        # The desk's table serves rows of any size, since these distances need no screen.
        centers = (
            self._desk(True).centers
            if data.sparse
            else place(data, self._model._centers.astype(np.float64))
        )
        labels, indices, distances = self(X), np.empty((data.n, m), np.int32), np.empty((data.n, m))
        for rows, slab in distance_slabs(data, centers):
            slab[np.arange(len(rows)), labels[rows]] = (
                -(least := slab.min(axis=1)) - 1
            )  # the label leads
            indices[rows] = slab.argsort(axis=1, kind="stable")[:, :m]
            distances[rows] = np.take_along_axis(slab, indices[rows], axis=1)
            distances[rows, 0] = least
        return indices, distances
