"""Models whose centers alone decide the labels: making, converting and serving them."""

from typing import Any, Self

import numpy as np
import sklearn.cluster
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from fleetmeans._common.inputs import as_matrix, checked_csr
from fleetmeans._common.tables import batch_as_table
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.predictor import Predictor


class FlatKMeans(BaseKMeans):
    """An estimator that labels a row by the nearest of all its centers."""

    @classmethod
    def from_centers(cls, centers: Any, **parameters: Any) -> Self:
        """Return a model that predicts by some dense or sparse `centers`, and fits from them.

        `centers` may be a fitted K-Means model of fleetmeans, whose metric and column names then
        carry over. The `parameters` go to the constructor.
        """
        if isinstance(centers, BaseKMeans):
            return cls._from_model(centers, parameters)
        if hasattr(centers, "fit"):
            raise ValueError(f"from_centers takes no {type(centers).__name__}. Pass its centers.")
        matrix = as_matrix(
            centers, "centers", dtype=[np.float64, np.float32], copy=True, ensure_all_finite=True
        )
        model = cls(**{"n_clusters": matrix.shape[0], "init": matrix, **parameters})
        if model.n_clusters != matrix.shape[0]:
            raise ValueError(
                f"n_clusters is {model.n_clusters}, but there are {matrix.shape[0]} centers."
            )
        # This sets `n_features_in_` and, for a data frame, `feature_names_in_`.
        validate_data(model, batch_as_table(centers), skip_check_array=True)
        model._sparse_input = sparse.issparse(matrix)
        model._centers = checked_csr(matrix) if model._sparse_input else np.array(matrix, order="C")
        return model

    @classmethod
    def _from_model(cls, old: BaseKMeans, parameters: dict[str, Any]) -> Self:
        """Return a model with the centers, the metric and the column names of the model `old`."""
        check_is_fitted(old)
        # A model of sparse rows may hold dense centers for now, but the new one is to be sparse.
        centers = old.sparse_centers_ if old._sparse_input else old._centers
        model = cls.from_centers(centers, **{"metric": old.metric, **parameters})
        if hasattr(old, "feature_names_in_"):
            model.feature_names_in_ = old.feature_names_in_.copy()
        return model

    def to_sklearn(self) -> Any:
        """Return a fitted `sklearn.cluster.KMeans` with these centers.

        Where that would give other labels, the result is a `Pipeline` that centers the rows first
        or, under the cosine metric, a linear classifier. If neither helps, it raises `ValueError`.
        """
        from fleetmeans._kmeans.conversion import convert_kmeans  # slow to import

        check_is_fitted(self)
        return convert_kmeans(self, sklearn.cluster.KMeans)

    def predictor(self) -> Predictor:
        """Return a frozen, thread-safe callable, ready for rows like those of the fit."""
        return Predictor(self, self._sparse_input)
