"""A frozen model for serving."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fleetmeans._common.public import public
from fleetmeans_kernels.runtime.jit import Array

if TYPE_CHECKING:
    from fleetmeans._kmeans.base import BaseKMeans


@public
class Predictor:
    """Rows in, the labels of `predict` out. Made by `model.predictor()`; thread-safe.

    Parameters
    ----------
    model : a fitted K-Means estimator
        It is copied, so later changes to it do not reach the predictor.
    sparse_input : bool
        Whether to get ready for sparse rows or for dense ones. Both are served.
    """

    def __init__(self, model: "BaseKMeans", sparse_input: bool) -> None:
        self._model = model._for_predicting()
        self._sparse_input = sparse_input
        self._names = self._model.__dict__.pop("feature_names_in_", None)
        # Labeling one row lays the centers out, so that the first real call is as quick as any.
        centers = self._model._fitted
        shape = (1, centers.shape[1])
        row = sparse.csr_array(shape, dtype=centers.dtype) if sparse_input else np.zeros(shape)
        self(row)

    def __getstate__(self) -> tuple["BaseKMeans", bool]:
        """Return the arguments of `__init__`, which lays the centers out again on unpickling."""
        return self._for_frames(), self._sparse_input

    def __setstate__(self, state: tuple["BaseKMeans", bool]) -> None:
        Predictor.__init__(self, *state)

    def _for_frames(self) -> "BaseKMeans":
        """Return the model with its column names. `_model` lacks them, so arrays get no warning."""
        if self._names is None:
            return self._model
        return self._model._with(feature_names_in_=self._names)

    def _model_for(self, X: Any) -> "BaseKMeans":
        """Return the model with column names if X has any, and otherwise the one without."""
        return self._for_frames() if hasattr(X, "columns") else self._model

    def __call__(self, X: Any) -> Array:
        """Return each row's label: its nearest center, or its leaf in a bisecting model's tree."""
        return self._model_for(X).predict(X)

    def nearest(self, X: Any, m: int) -> tuple[Array, Array]:
        """Return the (n, `m`) indices of each row's nearest centers and its distances to them.

        The nearest comes first. Distances are not squared, and are 1 - cosine under that metric.
        """
        return self._model_for(X).nearest(X, m)
