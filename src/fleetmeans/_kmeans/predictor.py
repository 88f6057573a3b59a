"""A frozen model for serving."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fleetmeans._common.estimator import public
from fleetmeans._common.parameters import checked
from fleetmeans.engine.assign.serving import MAX_ENTRIES, MAX_ROWS, ReadyCenters
from fleetmeans.engine.data.matrices import ALL_ONES, ALL_ROWS, as_dense
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import distance_slabs
from fleetmeans.engine.runtime.buffers import c_ordered
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows
from fleetmeans_kernels.runtime.jit import Array

if TYPE_CHECKING:
    from fleetmeans._kmeans.base import BaseKMeans


@public
class Predictor:
    """Rows in, the labels of `predict` out. Made by `model.predictor()`; thread-safe.

    Later changes to the model do not reach it. A NumPy array or a CSR matrix of up to 16 rows takes
    a short path; anything else takes that of `predict`.
    """

    def __init__(self, model: "BaseKMeans", sparse_input: bool) -> None:
        self._model, self._sparse_input = model._for_predicting(), sparse_input
        self._d: int = model._centers.shape[1]
        self._ready: dict[bool, ReadyCenters] = {}
        self(sparse.csr_array((1, self._d)) if sparse_input else np.zeros((1, self._d)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._model, self._sparse_input)  # packed centers suit one CPU only

    def _ready_for(self, is_sparse: bool) -> ReadyCenters:
        if is_sparse not in self._ready:
            centers = self._model.sparse_centers_ if is_sparse else as_dense(self._model._centers)
            self._ready[is_sparse] = ReadyCenters(
                centers.astype(np.float64), METRICS[self._model.metric]
            )
        return self._ready[is_sparse]

    def _plain_rows(self, X: Any) -> Rows | None:
        """Return a few well-formed rows as the kernels take them, or None."""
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
                c_ordered(X.astype(np.float64, copy=False)), ALL_ROWS, ALL_ONES, ALL_ONES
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
        values, terms, ends = (c_ordered(part.astype(dtype, copy=False)) for part, dtype in parts)
        return SparseRows(values, terms, ends, ALL_ROWS, ALL_ONES, ALL_ONES)

    def __call__(self, X: Any) -> Array:
        """Return the index of each row's nearest center."""
        if (rows := self._plain_rows(X)) is not None:
            labels = self._ready_for(isinstance(rows, SparseRows)).label(rows, X.shape[0])
            if labels is not None:
                return labels
        return self._model.predict(X)

    def nearest(self, X: Any, m: int) -> tuple[Array, Array]:
        """Return each row's m nearest centers in order, and the distances as in `transform`."""
        m = checked("nearest", "m", m)
        data, k = self._model._dataset(X, None, reset=False), self._model._centers.shape[0]
        if m > k:
            raise ValueError(f"m={m} should be <= n_clusters={k}.")
        # The ready table serves rows of any size, since these distances need no screen.
        centers = (
            self._ready_for(True).centers
            if data.layout.name == "csr"
            else place(data, self._model._centers.astype(np.float64))
        )
        check_fits(12 * data.n * m, f"The {m:,} nearest centers of {data.n:,} rows")
        labels, indices, distances = self(X), np.empty((data.n, m), np.int32), np.empty((data.n, m))
        for rows, slab in distance_slabs(data, centers):
            slab[np.arange(len(rows)), labels[rows]] = (
                -(least := slab.min(axis=1)) - 1
            )  # the label leads
            indices[rows] = slab.argsort(axis=1, kind="stable")[:, :m]
            distances[rows] = np.take_along_axis(slab, indices[rows], axis=1)
            distances[rows, 0] = least
        return indices, distances
